"""A stable sort of each bucket, however large it is."""

from collections.abc import Callable, Iterator

from hetcdc.engine.mapping import Cutter, scatter
from hetcdc.engine.memory import CACHED_BYTES
from hetcdc.engine.sampling import KEY_BYTES, choose_boundaries, sample
from hetcdc.engine.segments import read_buckets
from hetcdc.engine.spool import Spool
from hetcdc.formats import Boundaries, Chunk, Format, Records
from hetcdc.formats.ordering import sort_strings
from hetcdc.formats.protocol import Stretch
from hetcdc.formats.strings import Integers
from hetcdc.sources import Buffer, Extent, Joined

MAX_FAN_OUT = 256
_ANYWHERE = Extent(0, 1 << 62)

type Sorted = Iterator[tuple[Records, Integers]]


class Sorter:
    """Sorts in a buffer of its own, so each thread needs one. `checkpoint` may raise to stop a long sort."""

    def __init__(self, record_format: Format, chunk_bytes: int, spool: Spool, checkpoint: Callable[[], None]) -> None:
        self._format = record_format
        self._chunk_bytes = chunk_bytes
        self._spool = spool
        self._checkpoint = checkpoint
        self._buffer = Buffer()
        self._last_key: list[bytes] = []
        self.records = 0
        """Those taken in. With -u, fewer come out."""

    def sort(self, bucket: Joined, key_bytes: int = KEY_BYTES) -> Sorted:
        """Yield records with the rows to write, in order. Each is valid until the next."""
        self._checkpoint()
        pieces = self._format.reread(bucket, self._chunk_bytes, self._buffer)
        if (records := next(pieces, None)) is None:
            return
        if next(pieces, None) is None:
            self.records += len(records)
            yield records, self._distinct(records) if self._format.sort.unique else records.order()
        else:
            del records, pieces
            yield from self._sort_externally(bucket, key_bytes)

    def _distinct(self, records: Records) -> Integers:
        keys = records.keys()
        order, differs = sort_strings(keys)
        differs[0] = keys.take(order[:1]).tolist() != self._last_key
        self._last_key = keys.take(order[-1:]).tolist()
        return order[differs]

    def _sort_externally(self, bucket: Joined, key_bytes: int) -> Sorted:
        """Scatter it into smaller buckets, as the map does. Marks hold positions, so equal keys part too."""
        fan_out = min(MAX_FAN_OUT, 4 + bucket.size // min(CACHED_BYTES, self._chunk_bytes // 2))
        marks = sample(self._chunks(bucket), 16 * fan_out, key_bytes=key_bytes)
        # With the last mark as a boundary, not even one huge record can keep all the others with it.
        boundaries = Boundaries([*choose_boundaries(marks, [1] * (fan_out - 1)), max(marks)[0]])
        with self._spool.sibling() as spool:
            cutter = Cutter(spool, {0: range(fan_out)}, wanted=[0])
            for chunk in self._chunks(bucket):
                cutter.add(scatter(chunk, chunk.records.buckets(boundaries, chunk.positions_of), fan_out))
            smaller = [one for one in read_buckets([cutter.finish()[0].blob], fan_out, range(fan_out)) if one.size]
            for one in smaller:  # if nothing has parted, the keys are alike for as far as the marks go
                yield from self.sort(one, key_bytes * (16 if len(smaller) == 1 else 1))

    def _chunks(self, bucket: Joined) -> Iterator[Chunk]:
        before = 0
        for records in self._format.reread(bucket, self._chunk_bytes, self._buffer):
            self._checkpoint()
            yield Chunk(records, [Stretch(_ANYWHERE, before, 0)])
            before += int(records.offsets()[-1])
