"""The shape of a job: which blocks are mapped where and in which round, and who reduces which partition."""

import math
import random
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from hetcdc.engine.memory import CACHED_BYTES, MemoryPlan
from hetcdc.errors import BadInput
from hetcdc.planning.cluster import Batches, Cluster
from hetcdc.planning.sets import WorkerSet, members
from hetcdc.sizes import KIB, MIB
from hetcdc.sources import Extent, merge_extents, runs_within, subtract_extents
from hetcdc_coordinator.cuts import Cuts

MAX_PARTITIONS = 10_000
_MAX_PARTS = 100_000
"""Their names have five digits."""
_PARTITIONS_PER_WORKER = 4
_MAX_ROUNDS = 6
_MIN_SLICE_BYTES = 96 * KIB
"""Each slice costs some microseconds of Python, which smaller ones would not repay."""
_SLOW_NETWORK_SAVING = 4
"""Where processors wait for the network, or for a user's map, slices may be this many times smaller."""
_MIN_RUN_BYTES = 8 * KIB
"""What one block puts in one bucket costs a microsecond of Python."""
_MANY_BLOCKS = 4096
_MIN_BLOCK_BYTES, _MAX_USER_BLOCK_BYTES = 16 * KIB, 128 * MIB
_PROBES_PER_WORKER, _PROBE_BYTES = 350, 8000

type Holdings = Mapping[WorkerSet, Sequence[Extent]]
"""The extents of the input in each batch, in order."""


class Block(NamedTuple):
    round: int
    mappers: WorkerSet
    readers: WorkerSet
    """Those that could map it."""
    extents: Sequence[Extent]
    partition: int | None = None
    """In a job that only maps, the partition that gets its output."""

    @property
    def size(self) -> int:
        return sum(extent.length for extent in self.extents)


@dataclass(frozen=True)
class Wish:
    """What a layout is made for."""

    kind: Literal["sort", "reduce", "map"]
    holdings: Holdings
    cuts: Cuts
    anywhere: Sequence[Extent] = ()
    """What every worker can read."""
    plain: bool = False
    partitions: int = 0
    """0 gives each worker several, sized by its share."""
    map_lead: float = 0
    growth: float = 1
    """The map's output for each byte of input."""
    bucket_bytes: int = CACHED_BYTES
    blocks_per_thread: int = 8
    """For a user's map. More can be shared out better, and fewer combine better."""


@dataclass(frozen=True)
class Layout:
    blocks: Sequence[Block]
    reducers: Sequence[int]
    """The worker that reduces each partition, in ascending order."""
    part_order: Sequence[int]
    """The partitions, in the output's order."""
    bucket_weights: Sequence[float]
    probes: Sequence[Sequence[tuple[Extent, int]]]
    """For each worker: what to sample, and the bytes that it stands for."""
    chunk_bytes: int
    window_bytes: int

    def batches(self) -> Batches:
        sizes: Counter[WorkerSet] = Counter()
        for block in self.blocks:
            sizes[block.mappers] += block.size
        return sizes


def sizes_of(holdings: Holdings) -> Batches:
    return {holders: sum(extent.length for extent in extents) for holders, extents in holdings.items()}


def lay_out(cluster: Cluster, memory: Sequence[MemoryPlan], wish: Wish) -> Layout:
    total, chunk_bytes = int(sum(sizes_of(wish.holdings).values())), min(plan.chunk_bytes for plan in memory)
    if wish.kind == "sort":
        # Larger blocks afford more buckets, and a bucket larger than a chunk takes another pass over the disk.
        one_pass = total * _MIN_RUN_BYTES // (chunk_bytes * 2 // 3)
        block_bytes = min(chunk_bytes, max(CACHED_BYTES, total // _MANY_BLOCKS, one_pass))
    else:
        even = -(-total // (wish.blocks_per_thread * sum(plan.threads for plan in memory)))
        block_bytes = max(_MIN_BLOCK_BYTES, min(_MAX_USER_BLOCK_BYTES, even * 21 // 20), total // _MANY_BLOCKS)
    blocks = _blocks(cluster, wish, total, block_bytes)
    reducers, weights = _partitions(cluster, memory, wish.partitions)
    part_order, probes, each = list(range(len(reducers))), [[] for _ in memory], 1  # type: ignore[var-annotated]
    if wish.kind == "sort":
        output = total * wish.growth
        wanted = output / min(wish.bucket_bytes, chunk_bytes // 2) * max(weights) * len(weights) / sum(weights)
        affordable = min(output / max(1, len(blocks)), chunk_bytes) / _MIN_RUN_BYTES
        each = max(1, math.ceil(min(wanted, affordable) / len(reducers)))
        count = max(_PROBES_PER_WORKER * cluster.size, 4 * each * len(reducers))
        probes = _probes(cluster, blocks, wish.cuts, max(_PROBE_BYTES, total // count))
        chunk_bytes = min(chunk_bytes, 2 * block_bytes)
    elif wish.kind == "map" and wish.partitions:
        blocks = [b._replace(partition=b.extents[0].position * wish.partitions // total) for b in blocks]
    elif wish.kind == "map" and blocks:  # a part for each block, on its mapper, so that nothing travels
        if len(blocks) > _MAX_PARTS:
            raise BadInput(f"the output would have more than {_MAX_PARTS:,} parts; pass --reducers")
        blocks = [block._replace(partition=n) for n, block in enumerate(sorted(blocks, key=lambda b: b.mappers))]
        reducers, weights = [members(block.mappers)[0] for block in blocks], [1] * len(blocks)
        part_order = sorted(range(len(blocks)), key=lambda n: blocks[n].extents[0])
    bucket_weights = [weight for weight in weights for _ in range(each)]
    window_bytes = min(plan.window_bytes for plan in memory)
    return Layout(blocks, reducers, part_order, bucket_weights, probes, chunk_bytes, window_bytes)


def _blocks(cluster: Cluster, wish: Wish, total: int, block_bytes: int) -> list[Block]:
    slices = sum(1 if wish.plain else holders.bit_count() for holders in wish.holdings) * cluster.size
    slice_bytes = _MIN_SLICE_BYTES // (_SLOW_NETWORK_SAVING if wish.map_lead > 1 or wish.kind != "sort" else 1)
    output = total * min(1, wish.growth) if wish.kind != "map" else 0
    rounds = max(1, min(_MAX_ROUNDS, int(output // max(1, slices * slice_bytes, cluster.size * block_bytes))))
    # A slow network idles until the first round is mapped, so that one is small. The next ones grow
    # only as fast as the map can stay ahead of the shuffle.
    round_weights = [min(6, min(2, max(1, wish.map_lead)) ** number) for number in range(rounds)]

    blocks = []
    for holders, extents in wish.holdings.items():
        # For plain, a batch's blocks are dealt to its holders, and many small ones even out better.
        dealt = wish.plain and holders.bit_count() > 1 and wish.kind == "sort"
        most = min(block_bytes, max(_MIN_BLOCK_BYTES, total // (24 * cluster.size))) if dealt else block_bytes
        for number, in_round in enumerate(_divide(merge_extents(extents), round_weights, wish.cuts)):
            # A user's map takes one extent at a time, so that its values keep the input's order.
            for run in [in_round] if wish.kind == "sort" else [[extent] for extent in in_round]:
                count = math.ceil(sum(extent.length for extent in run) / (most - 100))
                for part in filter(None, _divide(run, [1] * count, wish.cuts) if count else ()):
                    readers = holders if subtract_extents(part, wish.anywhere) else cluster.everyone
                    blocks.append(Block(number, holders, readers, part))
    blocks.sort(key=lambda block: block.round)
    return _map_once(cluster, blocks) if wish.plain else blocks


def _map_once(cluster: Cluster, blocks: Sequence[Block]) -> list[Block]:
    """Give each block to one of its holders, so that all have about as much to map and send."""
    speeds = [share * speed for share, speed in zip(cluster.shares, cluster.speeds, strict=True)]
    dealt, sizes = list(blocks), [block.size for block in blocks]
    mapped = [0] * cluster.size
    order = sorted(range(len(blocks)), key=lambda n: (blocks[n].round, blocks[n].mappers.bit_count(), -sizes[n]))
    for again in (False, True, True):
        for n in order:
            mapped[dealt[n].mappers.bit_length() - 1] -= sizes[n] * again
            mapper = min(members(blocks[n].mappers), key=lambda k: (mapped[k] + sizes[n]) / speeds[k])
            dealt[n] = blocks[n]._replace(mappers=1 << mapper)
            mapped[mapper] += sizes[n]
    return dealt


def _partitions(cluster: Cluster, memory: Sequence[MemoryPlan], count: int) -> tuple[list[int], list[float]]:
    """Each partition's reducer and weight."""
    if count:  # equal parts, dealt by share
        ends = [round(share * count) for share in accumulate(cluster.shares)]
        counts = [end - start for start, end in pairwise([0, *ends])]
    else:
        counts = [partitions_per_worker(memory)] * cluster.size
    reducers = [worker for worker, dealt in enumerate(counts) for _ in range(dealt)]
    return reducers, [1.0 if count else cluster.shares[worker] for worker in reducers]


def partitions_per_worker(memory: Sequence[MemoryPlan]) -> int:
    return max(_PARTITIONS_PER_WORKER, *(min(32, plan.threads) for plan in memory))


def _probes(cluster: Cluster, blocks: Sequence[Block], cuts: Cuts, stride: int) -> list[list[tuple[Extent, int]]]:
    """One probe from each stride of the input, read by a mapper of its block."""
    held = sorted((extent, number) for number, block in enumerate(blocks) for extent in block.extents)
    probes: list[list[tuple[Extent, int]]] = [[] for _ in range(cluster.size)]
    total, generator, done = sum(held[-1][0]) if held else 0, random.Random(0), 0

    def add(block: int, start: int, end: int, weight: int) -> None:
        sampler = min(members(blocks[block].mappers), key=lambda worker: len(probes[worker]))
        probes[sampler].append((Extent(start, end - start), weight))

    if stride < 2 * _PROBE_BYTES:
        for extent, block in held:
            add(block, extent.position, sum(extent), extent.length)
        return probes
    for stratum in range(0, total, stride):
        # At a fixed place in its stride, a probe would be fooled by periodic input.
        place = generator.randrange(stratum, min(total, stratum + stride))
        if (start := cuts.before(place)) >= done:
            extent, block = held[bisect_right(held, start, key=lambda item: item[0].position) - 1]
            done = min(cuts.after(start + _PROBE_BYTES), sum(extent))
            add(block, start, done, max(stride, done - start))
    return probes


def _divide(extents: Sequence[Extent], weights: Sequence[float], cuts: Cuts) -> Iterator[list[Extent]]:
    """Cut the extents, between records, into one part for each weight."""
    starts, total = [0, *accumulate(extent.length for extent in extents)], sum(weights)

    def between_records(offset: float) -> int:
        index = min(bisect_right(starts, offset), len(extents)) - 1
        shift = extents[index].position - starts[index]
        return cuts.nearest(offset + shift) - shift

    inner = [between_records(starts[-1] * below / total) for below in accumulate(weights[:-1])]
    for first, last in pairwise([0, *inner, starts[-1]]):
        runs = runs_within(starts, first, last - first)
        yield [Extent(extents[index].position + skip, end - start) for index, skip, start, end in runs]
