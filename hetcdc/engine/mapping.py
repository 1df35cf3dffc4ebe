"""Cutting a map's output into one segment for each lane."""

from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64

from hetcdc.engine.compression import compress, decompress
from hetcdc.engine.segments import index_of, pieces_in
from hetcdc.engine.spool import Blob, MemoryBlob, Spool, chained
from hetcdc.formats import Chunk
from hetcdc.formats.protocol import Runs
from hetcdc.formats.strings import Integers
from hetcdc.sources import new_buffer


class Scattered(NamedTuple):
    """Some map output, as a table of runs: one for each bucket and position."""

    positions: Integers
    runs: Runs
    records: int = 0

    def joined(self) -> memoryview:
        sizes, write = self.runs
        write(0, len(sizes), data := new_buffer(int(sizes.sum())))
        return data


def scatter(chunk: Chunk, buckets: Integers, count: int) -> Scattered:
    """`buckets` has each row's. The result depends only on the chunk, so it is the same on every holder."""
    # numpy's stable sort is a radix sort for integers of up to 16 bits.
    order = buckets.astype(np.min_scalar_type(count - 1)).argsort(kind="stable")
    stretches = len(chunk.positions)
    labels = buckets if stretches == 1 else buckets * stretches + chunk.stretch_of_each_row()
    return Scattered(chunk.positions, chunk.records.runs(order, labels, count * stretches), len(buckets))


class Segment(NamedTuple):
    blob: Blob
    digest: int
    raw_digest: int
    """Before any compression."""
    compressed: bool


class _SegmentWriter:
    def __init__(self, spool: Spool, compressed: bool) -> None:
        self._spool = spool
        self._compressed = compressed
        self._blobs: list[Blob] = []
        self._raw_digest = xxh3_64()
        self._digest = xxh3_64() if compressed else self._raw_digest

    def append(self, index: bytes, size: int, fill: Callable[[memoryview], None]) -> None:
        length = len(index) + size
        blob = MemoryBlob(new_buffer(length)) if self._compressed else self._spool.reserve(length)
        with blob.writing(0, length) as data:
            data[: len(index)] = index
            fill(data[len(index) :])
            self._raw_digest.update(data)
        if self._compressed:
            self._digest.update(data := compress(data))
        self._blobs.append(self._spool.keep(data) if self._compressed else blob)

    def finish(self) -> Segment:
        return Segment(chained(self._blobs), self._digest.intdigest(), self._raw_digest.intdigest(), self._compressed)


class Cutter:
    """Takes one block's output. `lanes` has each lane's buckets; those not in `wanted` are only measured."""

    def __init__(
        self, spool: Spool, lanes: Mapping[int, range], wanted: Container[int], compressed: Container[int] = ()
    ) -> None:
        self._lanes = lanes
        self._writers = {lane: _SegmentWriter(spool, lane in compressed) for lane in lanes if lane in wanted}
        self.raw_lengths = dict.fromkeys(lanes, 0)
        self.records = 0

    def add(self, scattered: Scattered) -> None:
        positions, (sizes, write), records = scattered
        self.records += records
        for lane, buckets in self._lanes.items():
            first, end = buckets.start * len(positions), buckets.stop * len(positions)
            if size := int(sizes[first:end].sum()):
                index = index_of(positions, sizes[first:end])
                self.raw_lengths[lane] += len(index) + size
                if lane in self._writers:
                    self._writers[lane].append(index, size, lambda out: write(first, end, out))  # noqa: B023

    def finish(self) -> dict[int, Segment]:
        return {lane: writer.finish() for lane, writer in self._writers.items()}


def recut(segment: Segment, buckets: range, cutter: Cutter, spool: Spool) -> None:
    """Pass a lane's segment to a cutter for lanes within it."""
    with spool.sibling() as passing:
        blob = decompress(segment.blob, passing) if segment.compressed else segment.blob
        for positions, offsets, lengths in pieces_in(blob, len(buckets)):
            skipped = buckets.start * len(positions)

            def write(first: int, end: int, out: memoryview) -> None:
                blob.read_into(int(offsets.flat[first - skipped]), out)  # noqa: B023

            cutter.add(Scattered(positions, Runs(np.append(np.zeros(skipped, np.intp), lengths), write)))
