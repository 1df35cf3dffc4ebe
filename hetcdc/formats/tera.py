"""TeraSort's records: 100 bytes each, ordered by the first 10."""

import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hetcdc.codecs import CODECS
from hetcdc.errors import BadInput
from hetcdc.feeds import Feed
from hetcdc.formats.ordering import Boundaries
from hetcdc.formats.protocol import ByteRecords, Chunk, Format, Stretch
from hetcdc.formats.spans import Reader, Span
from hetcdc.formats.strings import Integers, Strings
from hetcdc.sources import Buffer, Extent, Joined, read_extents
from hetcdc.v1.storage_pb2 import Dialect

RECORD_BYTES = 100
KEY_BYTES = 10

_ROW = np.dtype(f"V{RECORD_BYTES}")
_FIELDS = np.dtype({"names": ["high", "low"], "formats": [">u8", ">u2"], "offsets": [0, 8], "itemsize": RECORD_BYTES})


class TeraRecords(ByteRecords):
    def __init__(self, data: memoryview) -> None:
        self._data = np.frombuffer(data, np.uint8)
        self._rows = np.frombuffer(data, _ROW)
        self._fields = np.frombuffer(data, _FIELDS)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def size(self) -> int:
        return len(self._data)

    def offsets(self) -> Integers:
        return np.arange(0, len(self._data) + 1, RECORD_BYTES)

    def keys(self) -> Strings:
        return self._keys_of(np.arange(len(self)))

    def _keys_of(self, rows: Integers) -> Strings:
        return Strings(self._data, rows * RECORD_BYTES, np.full(len(rows), KEY_BYTES))

    def order(self) -> Integers:
        # Keys of one short length need only one pass, with the row in the low bits of the key.
        if not len(self):
            return np.empty(0, np.intp)
        packed = self._fields["high"].astype(np.uint64)
        packed -= packed.min()
        packed <<= np.uint64(min(63, 64 - int(packed.max()).bit_length()))
        row_mask = np.uint64((1 << len(self).bit_length()) - 1)
        packed &= ~row_mask
        packed |= np.arange(len(self), dtype=np.uint64)
        packed.sort()
        same_as_next = (packed[1:] ^ packed[:-1]) <= row_mask
        packed &= row_mask
        order = packed.view(np.intp)
        if same_as_next.any():
            tied = np.flatnonzero(np.append(same_as_next, False) | np.append(False, same_as_next))
            rows = order[tied]
            order[tied] = rows[np.lexsort((self._fields["low"][rows], self._fields["high"][rows]))]
        return order

    def buckets(self, boundaries: Boundaries, positions_of: Callable[[Integers], Integers]) -> Integers:
        return boundaries.locate(self._fields["high"].astype(np.uint64), self._keys_of, positions_of)

    def sizes(self, labels: Integers, rows: Integers) -> Integers:
        return rows * RECORD_BYTES

    def gather(self, rows: Integers, out: memoryview) -> int:
        # The default mode would buffer all of `out`.
        self._rows.take(rows, out=np.frombuffer(out, _ROW, len(rows)), mode="clip")
        return len(rows) * RECORD_BYTES


def _whole(limit: int) -> int:
    return max(RECORD_BYTES, limit - limit % RECORD_BYTES)


class Tera(Format):
    name = "tera"
    record_bytes = RECORD_BYTES
    is_text = False

    def index(self, whole: Span, dialect: Dialect, step: int) -> None:
        if whole.path.lower().endswith(tuple(codec.suffix for codec in CODECS.values())):
            raise BadInput(f"{whole.path} is compressed, which only text may be; decompress it first")
        if whole.file.size % RECORD_BYTES:
            raise BadInput(
                f"{whole.path} is {whole.file.size} bytes long, which is not a whole number of "
                f"{RECORD_BYTES}-byte tera records; it is cut short or in another format"
            )

    def whole_size(self, whole: Span) -> int:
        return whole.file.size - whole.file.size % RECORD_BYTES

    def chunks(self, reader: Reader, extents: Sequence[Extent], limit: int) -> Iterator[Chunk]:
        def chunk() -> Chunk:
            return Chunk(TeraRecords(read_extents(reader.source, [each.extent for each in stretches])), stretches)

        stretches: list[Stretch] = []
        size = 0
        for part in (part for extent in extents for part in extent.cut(_whole(limit))):
            if stretches and size + part.length > limit:
                yield chunk()
                stretches, size = [], 0
            stretches.append(Stretch(part, 0, size))
            size += part.length
        if stretches:
            yield chunk()

    def reread(self, runs: Joined, limit: int, buffer: Buffer) -> Iterator[TeraRecords]:
        for extent in Extent(0, runs.size).cut(_whole(limit)):
            yield TeraRecords(read_extents(runs, [extent], buffer.of(extent.length)))

    def feed(self, span: Span, limit: int, batches: bool) -> Iterator[Feed]:
        for part in span.extent.cut(_whole(limit)):
            data, offset = read_extents(span.source, [part]), span.offset + part.position - span.extent.position
            name = os.fsdecode(span.file.name)
            yield Feed("tera", data.tobytes(), name, span.path, span.extent.position, offset // RECORD_BYTES, offset)
