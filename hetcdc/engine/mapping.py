"""The map step of a sort: scatter a block's records into one segment for each reducer."""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from hetcdc.engine.blocks import Block
from hetcdc.engine.compression import compress
from hetcdc.engine.segments import digest, index_of
from hetcdc.engine.spool import Blob, MemoryBlob, Spool
from hetcdc.formats import Boundaries, Mark
from hetcdc.sources import new_buffer


class Segment(NamedTuple):
    blob: Blob
    digest: int
    raw_bytes: int
    """Its length before any compression."""


class Partitioner:
    """Keys fall into buckets, a run of buckets is a partition, and each partition has a reducer."""

    def __init__(self, boundaries: Sequence[Mark], reducers: Sequence[int], workers: int) -> None:
        self.boundaries = Boundaries(boundaries)
        self.reducers = list(reducers)
        self.buckets_per_partition = self.boundaries.buckets // len(reducers)
        reducer_of_bucket = np.repeat(self.reducers, self.buckets_per_partition)
        self.ranks = reducer_of_bucket.argsort(kind="stable").argsort()
        """Renumbers the buckets so that each reducer's lie together."""
        self.first_ranks: list[int] = [0, *np.bincount(reducer_of_bucket, minlength=workers).cumsum().tolist()]

    def partitions_of(self, worker: int) -> list[int]:
        return [partition for partition, reducer in enumerate(self.reducers) if reducer == worker]


def map_block(
    block: Block, partitioner: Partitioner, spool: Spool, compress_for: Container[int] = (), skip: Container[int] = ()
) -> list[Segment]:
    """The result depends only on the block's bytes and positions, so it is the same on every holder.

    The segments for the reducers in `skip` are only measured, and come back empty.
    """
    records, buckets, extents = block.records, partitioner.boundaries.buckets, len(block.positions)
    ranks = partitioner.ranks.take(records.buckets(partitioner.boundaries, block.positions_of))
    # numpy's stable sort is a radix sort for integers of up to 16 bits.
    order = ranks.astype(np.min_scalar_type(buckets - 1)).argsort(kind="stable")
    runs = ranks if extents == 1 else ranks * extents + block.extent_of_each_row()
    run_lengths = records.sizes(runs, buckets * extents).reshape(buckets, extents)
    edges = partitioner.first_ranks
    first_rows = np.append(0, np.bincount(ranks, minlength=buckets).cumsum())[edges].tolist()
    sizes = np.diff(np.append(0, run_lengths.sum(axis=1).cumsum())[edges]).tolist()
    indexes = [
        index_of(block.positions, run_lengths[edges[reducer] : edges[reducer + 1]]) if size else b""
        for reducer, size in enumerate(sizes)
    ]

    segments = []
    for reducer, (index, size) in enumerate(zip(indexes, sizes, strict=True)):
        length, compressed = len(index) + size, size and reducer in compress_for
        if reducer in skip:
            segments.append(Segment(spool.reserve(0), 0, length))
            continue
        blob = MemoryBlob(new_buffer(length)) if compressed else spool.reserve(length)
        with blob.writing(0, length) as data:
            data[: len(index)] = index
            records.gather(order[first_rows[reducer] : first_rows[reducer + 1]], data[len(index) :])
            final = compress(data) if compressed else data
            segments.append(Segment(spool.keep(final) if compressed else blob, digest(final), length))
    return segments
