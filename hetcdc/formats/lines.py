"""Lines of text. A sort keeps every byte of them, and orders them as `LC_ALL=C sort -s` does."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from hetcdc.feeds import Feed
from hetcdc.formats.fields import LineKeys
from hetcdc.formats.protocol import ByteRecords, Chunk, Stretch
from hetcdc.formats.spans import Reader, Span
from hetcdc.formats.strings import SLACK, Integers, Strings, copy_runs, find_line_feeds, starts_of
from hetcdc.formats.text import Text, feed_lines, inflation_of, next_line, pack
from hetcdc.sources import Buffer, Extent, Joined, read_extents
from hetcdc.v1.job_pb2 import Sort
from hetcdc.v1.storage_pb2 import File

_SHORT_LINE_BYTES = 32
"""Sorting takes several arrays of 8 bytes a line, so shorter lines come in smaller chunks."""


class LineRecords(ByteRecords):
    """`data` has whole lines, and then `SLACK` spare bytes. `offsets` is for records that may have several lines."""

    def __init__(
        self, data: bytes | memoryview, keys_of: Callable[[Strings], Strings], offsets: Integers | None = None
    ) -> None:
        self._data = np.frombuffer(data, np.uint8)
        self._keys_of = keys_of
        if offsets is None:
            offsets = np.append(0, find_line_feeds(self._data[:-SLACK]) + 1)
        self._offsets = offsets
        self._sizes = np.diff(self._offsets)

    def __len__(self) -> int:
        return len(self._sizes)

    def offsets(self) -> Integers:
        return self._offsets

    def lines(self) -> Strings:
        """Without their line feeds."""
        return Strings(self._data, self._offsets[:-1], self._sizes - 1)

    @cached_property
    def _keys(self) -> Strings:
        return self._keys_of(self.lines())

    def keys(self) -> Strings:
        return self._keys

    def gather(self, rows: Integers, out: memoryview) -> int:
        sizes = self._sizes.take(rows)
        copy_runs(self._data, self._offsets.take(rows), sizes, np.frombuffer(out, np.uint8), starts_of(sizes))
        return int(sizes.sum())


def ended(text: bytes) -> bytes:
    return text if text.endswith(b"\n") else text + b"\n"


class Lines(Text):
    name = "lines"

    def __init__(self, sort: Sort | None = None, schema: bytes = b"") -> None:
        super().__init__(sort, schema)
        self.keys_of: Callable[[Strings], Strings] = LineKeys(
            self.sort.keys, self.sort.field_separator, self.sort.numeric, self.sort.reverse
        )

    def records(self, texts: Iterable[bytes]) -> LineRecords:
        return LineRecords(b"".join((*texts, bytes(SLACK))), self.keys_of)

    def chunks(self, reader: Reader, extents: Sequence[Extent], limit: int) -> Iterator[Chunk]:
        def texts_of(span: Span) -> Iterator[tuple[bytes, int]]:
            return ((text, len(text)) for text in map(ended, span.texts(limit)))

        for texts, stretches in pack(reader, extents, limit, texts_of):
            yield Chunk(self.records(texts), stretches, inflation_of(reader))

    def chunk_at(self, position: int, records: LineRecords) -> Chunk:
        """For lines that a mapper has made of the input at this position."""
        return Chunk(records, [Stretch(Extent(position, 1), 0, 0)])

    def reread(self, runs: Joined, limit: int, buffer: Buffer) -> Iterator[LineRecords]:
        whole, start = Span(File(), "the map's output", runs, Extent(0, runs.size), 0), 0
        head = read_extents(runs, [Extent(0, min(runs.size, 1024))]).tobytes()
        limit = max(1, min(limit, limit * len(head) // (1 + _SHORT_LINE_BYTES * head.count(b"\n"))))
        while start < runs.size:
            end = next_line(whole, start + limit - 1)
            data = buffer.of(end - start + SLACK)
            runs.read_into(start, data[:-SLACK])
            yield LineRecords(data, self.keys_of)
            start = end

    def feed(self, span: Span, limit: int, batches: bool) -> Iterator[Feed]:
        return feed_lines("lines", span, limit)


class Pairs(Lines):
    """What one step of a chain hands to the next: on each line some keys and values, pickled, in Base64."""

    name = "pairs"

    def feed(self, span: Span, limit: int, batches: bool) -> Iterator[Feed]:
        return feed_lines("pairs", span, limit)
