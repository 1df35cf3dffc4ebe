"""Reading a span of a Parquet file as batches of a bounded size."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
from pyarrow import parquet

from hetcdc.formats.spans import Span
from hetcdc.formats.tables.batches import plain
from hetcdc.formats.tables.footers import READING, columns_of, groups_in, naming
from hetcdc.formats.tables.runs import SHORT_ROW_BYTES
from hetcdc.sizes import KIB
from hetcdc.sources import Extent, read_extents

UNITS_PER_BYTE = 1 << 16
"""A row's place in its file is counted in these, since many rows can be compressed into one byte."""
_FIRST_ROWS = 64
_MIN_BUFFER_BYTES = 16 * KIB


class Batch(NamedTuple):
    rows: pa.RecordBatch
    plain: pa.RecordBatch
    """The same, in the types that they travel as."""
    first: int
    """The rows of the file before it."""
    row_units: int
    """Each row's share of the file."""
    memory_bytes: int


class _Sparse(io.RawIOBase):
    """A file, of which only a span can be read. If `at_once`, that takes one read of the source."""

    def __init__(self, span: Span, at_once: bool) -> None:
        self._span = span
        self._data = read_extents(span.source, [span.extent]) if at_once else None
        self._offset = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._offset = offset + (0, self._offset, self._span.file.size)[whence]
        return self._offset

    def read(self, size: int = -1, /) -> memoryview:
        span, start = self._span, self._offset - self._span.offset
        size = max(0, min(size, span.extent.length - start)) * (start >= 0)
        self._offset += size
        if self._data is not None:
            return self._data[start : start + size]
        return read_extents(span.source, [Extent(span.extent.position + start, size)])


class RowGroups:
    def __init__(self, span: Span, limit: int) -> None:
        self._span = span
        self._limit = limit
        with naming(span):
            self.metadata, self.numbers = groups_in(span)
            self._source = _Sparse(span, at_once=span.extent.length <= limit // 8)
            self.schema = self._open(0).schema_arrow

    def _open(self, buffer_bytes: int) -> parquet.ParquetFile:
        return parquet.ParquetFile(self._source, metadata=self.metadata, buffer_size=buffer_bytes, **READING)

    def batches(self, row_bytes: int = 0, names: Sequence[str] | None = None) -> Iterator[Batch]:
        """The footer does not say how large rows are once decoded. Without a guess, the first batches are small."""
        metadata, first, counted = self.metadata, 0, 0
        with naming(self._span):
            for number in self.numbers:
                first += sum(metadata.row_group(before).num_rows for before in range(counted, number))
                group, counted = metadata.row_group(number), number + 1
                stored_bytes = sum(column.total_compressed_size for column in columns_of(group))
                units = max(1, stored_bytes * UNITS_PER_BYTE // group.num_rows)
                # Without a buffer, pyarrow reads each column's part of the group whole, and copies least.
                buffer_bytes = max(_MIN_BUFFER_BYTES, self._limit // group.num_columns)
                file = self._open(buffer_bytes if stored_bytes > 2 * self._limit else 0)
                least = max(SHORT_ROW_BYTES, 0 if names else group.total_byte_size // group.num_rows)
                count = self._rows(group.num_rows, max(row_bytes, least), group.num_rows if row_bytes else _FIRST_ROWS)
                left = group.num_rows
                for rows in file.iter_batches(count, [number], names, use_threads=False):
                    schema = pa.schema(map(plain, rows.schema))
                    decoded = rows if schema == rows.schema else rows.cast(schema)
                    size, left = decoded.get_total_buffer_size(), left - len(rows)
                    yield Batch(rows, decoded, first, units, max(size, SHORT_ROW_BYTES * len(rows)))
                    first += len(rows)
                    file.reader.set_batch_size(self._rows(left, max(size // len(rows), least), 16 * len(rows)))

    def _rows(self, left: int, row_bytes: int, most: int) -> int:
        """For the next batch, such that the group's last one is not left small."""
        batches = max(1, -(-left * row_bytes // self._limit))
        return max(1, min(most, -(-left // batches)))
