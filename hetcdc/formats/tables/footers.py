"""A Parquet file's footer: what is kept of it in `File.header`, and where it lets the file be cut."""

from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa
from pyarrow import parquet

from hetcdc.errors import BadInput
from hetcdc.formats.spans import Span

_MAGIC, _ENCRYPTED = b"PAR1", b"PARE"
_STEPS_TO_CUT = 16
"""A smaller file stays whole. So only some hundreds of a job's files can have footers that every worker is sent."""
READING = {"coerce_int96_timestamp_unit": "us", "page_checksum_verification": True, "pre_buffer": False}
"""In nanoseconds, Spark's timestamps beyond the year 2262 would wrap around."""


class Header(NamedTuple):
    columns: bytes
    """The Arrow schema, without its metadata."""
    footer: bytes
    """Only for a file that is cut, since the holder of its first rows may not have its end."""

    def serialise(self) -> bytes:
        return zstd.compress(len(self.columns).to_bytes(4) + self.columns + self.footer)

    @classmethod
    def parse(cls, header: bytes) -> Header:
        data = zstd.decompress(header)
        end = 4 + int.from_bytes(data[:4])
        return cls(data[4:end], data[end:])


@contextmanager
def naming(span: Span) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise BadInput(f"{span.path} is damaged, or is Parquet that pyarrow cannot read: {error}") from None


def index(whole: Span, step: int) -> None:
    with naming(whole):
        metadata = _parsed(footer := _read_footer(whole))
        schema = parquet.ParquetFile(pa.BufferReader(b""), metadata=metadata, **READING).schema_arrow
        cuts = list(_cuts(metadata, step)) if whole.file.size > _STEPS_TO_CUT * step else []
    whole.file.cuts.extend(cuts)
    whole.file.header = Header(bytes(schema.remove_metadata().serialize()), footer if cuts else b"").serialise()


def groups_in(span: Span) -> tuple[parquet.FileMetaData, list[int]]:
    """The file's metadata, and the span's row groups."""
    is_whole = span.extent.length == span.file.size
    metadata = _parsed(_read_footer(span)) if is_whole else _kept(span.file.header)
    return metadata, [
        number
        for number, group in _groups(metadata)
        if is_whole or 0 <= _start(group.column(0)) - span.offset < span.extent.length
    ]


def _read_footer(whole: Span) -> bytes:
    size = whole.file.size
    tail = whole.read(max(0, size - 8), 8)
    length = int.from_bytes(tail[:4], "little") + 8
    if tail.endswith(_ENCRYPTED):
        raise BadInput(f"{whole.path} is encrypted Parquet; decrypt it first")
    if not tail.endswith(_MAGIC) or length + len(_MAGIC) > size:
        if whole.read(0, 4) == _MAGIC:
            raise BadInput(f"{whole.path} has no Parquet footer; it is cut short, or is still being written")
        raise BadInput(f"{whole.path} is not a Parquet file; see --format")
    return whole.read(size - length, length)


def _parsed(footer: bytes) -> parquet.FileMetaData:
    return parquet.read_metadata(pa.BufferReader(_MAGIC + footer))


@lru_cache(4)
def _kept(header: bytes) -> parquet.FileMetaData:
    return _parsed(Header.parse(header).footer)


def _groups(metadata: parquet.FileMetaData) -> Iterator[tuple[int, parquet.RowGroupMetaData]]:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return ((number, group) for number, group in enumerate(groups) if group.num_rows and group.num_columns)


def columns_of(group: parquet.RowGroupMetaData) -> list[parquet.ColumnChunkMetaData]:
    return list(map(group.column, range(group.num_columns)))


def _start(column: parquet.ColumnChunkMetaData) -> int:
    return int(min(column.dictionary_page_offset or column.data_page_offset, column.data_page_offset))


def _cuts(metadata: parquet.FileMetaData, step: int) -> Iterator[int]:
    """There are none unless the row groups lie one after another."""
    bounds = [
        (min(map(_start, columns)), max(_start(column) + column.total_compressed_size for column in columns))
        for columns in (columns_of(group) for _, group in _groups(metadata))
    ]
    if all(end <= start for (_, end), (start, _) in pairwise(bounds)):
        cut = 0
        for start, _ in bounds[1:]:
            if start - cut >= step:
                yield (cut := start)
