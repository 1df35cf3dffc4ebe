"""The shape of a job: which blocks are mapped where and in which round, and who reduces which partition."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from hetcdc.engine.memory import CACHED_BYTES, MemoryPlan
from hetcdc.engine.sampling import Density
from hetcdc.formats import Format
from hetcdc.planning.cluster import Batches, Cluster
from hetcdc.planning.sets import WorkerSet, members
from hetcdc.planning.waterfill import water_fill
from hetcdc.sizes import KIB
from hetcdc.sources import Extent, merge_extents, runs_within

MAX_PARTITIONS = 10_000
_PARTITIONS_PER_WORKER = 4
_MAX_ROUNDS = 6
_MIN_SLICE_BYTES = 96 * KIB
"""Each slice costs some microseconds of Python, which smaller ones would not repay."""
_SLOW_NETWORK_SAVING = 4
"""Where processors wait for the network, slices may be this many times smaller."""
_MIN_RUN_BYTES = 8 * KIB
"""What one block puts in one bucket costs a microsecond of Python."""
_MANY_BLOCKS = 4096
_PROBES_PER_WORKER = 350

type Holdings = Mapping[WorkerSet, Sequence[Extent]]
"""The extents of the input in each batch, in order."""


class Block(NamedTuple):
    round: int
    mappers: WorkerSet
    sampler: int
    extents: Sequence[Extent]

    @property
    def size(self) -> int:
        return sum(extent.length for extent in self.extents)


@dataclass(frozen=True)
class Layout:
    blocks: Sequence[Block]
    rounds: int
    reducers: Sequence[int]
    """The worker that reduces each partition."""
    bucket_weights: Sequence[float]
    density: Density
    window_bytes: int


def sizes_of(holdings: Holdings) -> Batches:
    return {holders: sum(extent.length for extent in extents) for holders, extents in holdings.items()}


def map_once(cluster: Cluster, holdings: Holdings, record_bytes: int) -> Holdings:
    """For `plain`: share each batch among its holders, so that all have about as much to map and send."""
    sizes, mapped = sizes_of(holdings), [0.0] * cluster.size
    amounts = {holders: [0.0] * holders.bit_count() for holders in holdings}
    speeds = [share * speed for share, speed in zip(cluster.shares, cluster.speeds, strict=True)]
    for _ in range(4):
        for holders, size in sizes.items():
            workers = members(holders)
            levels = [mapped[worker] - amount for worker, amount in zip(workers, amounts[holders], strict=True)]
            amounts[holders] = water_fill(size, [speeds[worker] for worker in workers], levels, [size] * len(workers))
            for worker, level, amount in zip(workers, levels, amounts[holders], strict=True):
                mapped[worker] = level + amount
    single: dict[WorkerSet, list[Extent]] = defaultdict(list)
    for holders, extents in holdings.items():
        for worker, part in zip(members(holders), _divide(extents, amounts[holders], record_bytes), strict=True):
            single[1 << worker] += part
    return {mapper: merge_extents(sorted(extents)) for mapper, extents in single.items() if extents}


def lay_out(
    cluster: Cluster,
    memory: Sequence[MemoryPlan],
    holdings: Holdings,
    record_format: Format,
    partitions: int,
    map_lead: float,
) -> Layout:
    """`partitions` of 0 gives each worker several, sized by its share."""
    sizes = sizes_of(holdings)
    total = int(sum(sizes.values()))
    chunk_bytes = min(plan.chunk_bytes for plan in memory)
    block_bytes = min(chunk_bytes, max(CACHED_BYTES, total // _MANY_BLOCKS))
    slices = sum(holders.bit_count() for holders in holdings) * cluster.size
    slice_bytes = _MIN_SLICE_BYTES // (_SLOW_NETWORK_SAVING if map_lead > 1 else 1)
    rounds = max(1, min(_MAX_ROUNDS, total // max(1, slices * slice_bytes, cluster.size * block_bytes)))
    # A slow network idles until the first round is mapped, so that one is small. The next ones grow
    # only as fast as the map can stay ahead of the shuffle.
    round_weights = [min(6, min(2, max(1, map_lead)) ** number) for number in range(rounds)]

    blocks, sampled = [], [0] * cluster.size
    for holders, extents in holdings.items():
        for number, in_round in enumerate(_divide(extents, round_weights, record_format.record_bytes)):
            count = math.ceil(sum(extent.length for extent in in_round) / (block_bytes - record_format.record_bytes))
            for part in _divide(in_round, [1] * count, record_format.record_bytes) if count else ():
                sampler = min(members(holders), key=sampled.__getitem__)
                blocks.append(Block(number, holders, sampler, part))
                sampled[sampler] += blocks[-1].size

    reducers, weights = _partitions(cluster, memory, partitions)
    wanted = total / min(CACHED_BYTES, chunk_bytes // 2) * max(weights) * len(weights) / sum(weights)
    affordable = total / max(1, len(blocks)) / _MIN_RUN_BYTES
    each = max(1, math.ceil(min(wanted, affordable) / len(reducers)))
    buckets = each * len(reducers)
    probes = max(_PROBES_PER_WORKER * cluster.size, 4 * buckets)
    density = Density.of(record_format, total, probes, marks=max(1000 * cluster.size, 32 * buckets))
    bucket_weights = [weight for weight in weights for _ in range(each)]
    return Layout(blocks, rounds, reducers, bucket_weights, density, min(plan.window_bytes for plan in memory))


def _partitions(cluster: Cluster, memory: Sequence[MemoryPlan], count: int) -> tuple[list[int], list[float]]:
    """Each partition's reducer and weight."""
    if count:  # equal parts, dealt by share
        ends = [round(share * count) for share in accumulate(cluster.shares)]
        counts = [end - start for start, end in pairwise([0, *ends])]
    else:
        counts = [max(_PARTITIONS_PER_WORKER, *(min(32, plan.threads) for plan in memory))] * cluster.size
    reducers = [worker for worker, dealt in enumerate(counts) for _ in range(dealt)]
    return reducers, [1.0 if count else cluster.shares[worker] for worker in reducers]


def _divide(extents: Sequence[Extent], weights: Sequence[float], record_bytes: int) -> Iterator[list[Extent]]:
    """Cut the extents, between records, into one part for each weight."""
    starts = [0, *accumulate(extent.length for extent in extents)]
    records, total = starts[-1] // record_bytes, sum(weights)
    cuts = [round(records * below / total) * record_bytes for below in accumulate(weights[:-1])]
    for first, last in pairwise([0, *cuts, starts[-1]]):
        runs = runs_within(starts, first, last - first)
        yield [Extent(extents[index].position + skip, end - start) for index, skip, start, end in runs]
