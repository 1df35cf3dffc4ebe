"""The reduce step of a sort: a stable sort of each bucket, however large it is."""

from collections.abc import Callable, Iterator

from hetcdc.engine.blocks import Block
from hetcdc.engine.mapping import Partitioner, map_block
from hetcdc.engine.memory import CACHED_BYTES
from hetcdc.engine.sampling import PROBE_RECORDS, Density, choose_boundaries, sample
from hetcdc.engine.segments import read_buckets
from hetcdc.engine.spool import Spool
from hetcdc.formats import Format
from hetcdc.sources import Extent, Joined, new_buffer

MAX_FAN_OUT = 256


class Sorter:
    """Sorts in buffers of its own, so each thread needs one. `checkpoint` may raise to stop a long sort."""

    def __init__(self, record_format: Format, chunk_bytes: int, spool: Spool, checkpoint: Callable[[], None]) -> None:
        self._format = record_format
        self._chunk_bytes = chunk_bytes - chunk_bytes % record_format.record_bytes
        self._spool = spool
        self._checkpoint = checkpoint
        self._unsorted = self._sorted = new_buffer(0)
        self.records = 0

    def sort(self, bucket: Joined) -> Iterator[memoryview]:
        """Yield the bucket's records in order. Each buffer is reused for the next."""
        self._checkpoint()
        if bucket.size > self._chunk_bytes:
            yield from self._sort_externally(bucket)
        elif bucket.size:
            records = self._read(bucket, Extent(0, bucket.size)).records
            out = self._sorted[: bucket.size]
            records.gather(records.order(), out)
            self.records += len(records)
            yield out

    def _sort_externally(self, bucket: Joined) -> Iterator[memoryview]:
        """Scatter it into smaller buckets, as the map does. Marks hold positions, so equal keys part too."""
        whole = Extent(0, bucket.size)
        fan_out = min(MAX_FAN_OUT, 2 + bucket.size // min(CACHED_BYTES, self._chunk_bytes // 2))
        probes = min(16 * fan_out, 1 + self._chunk_bytes // (PROBE_RECORDS * self._format.record_bytes))
        density = Density.of(self._format, bucket.size, probes, marks=32 * fan_out)
        boundaries = choose_boundaries(sample(self._format, bucket, [whole], density), [1] * fan_out)
        partitioner = Partitioner(boundaries, reducers=[0], workers=1)
        with self._spool.sibling() as spool:
            segments = []
            for extent in whole.cut(self._chunk_bytes):
                self._checkpoint()
                segments.append(map_block(self._read(bucket, extent), partitioner, spool)[0].blob)
            for smaller in read_buckets(segments, fan_out, range(fan_out)):
                yield from self.sort(smaller)

    def _read(self, bucket: Joined, extent: Extent) -> Block:
        if extent.length > len(self._unsorted):
            size = min(self._chunk_bytes, 2 * extent.length)
            self._unsorted, self._sorted = new_buffer(size), new_buffer(size)
        return Block(self._format, bucket, [extent], self._unsorted)
