"""From a schedule's amounts to the very bytes of the segments that each packet carries."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate

from hetcdc.planning.scheduling import Send, side_by_side
from hetcdc.planning.sets import WorkerSet
from hetcdc.sources import runs_within

type Segments = Mapping[tuple[WorkerSet, int], Sequence[tuple[int, int]]]
"""The (block, length) of each segment that a receiver needs from a batch, by (holders, receiver)."""
type Slices = list[tuple[int, int, int, int]]
"""One packet: the receiver, block, offset and length of each slice."""


def slice_segments(sends: Sequence[Send], segments: Segments, workers: int) -> list[list[Slices]]:
    """Each worker's packets in sending order. Amounts are rounded so that every byte is sent exactly once."""
    planned: dict[tuple[WorkerSet, int], float] = defaultdict(float)
    for send in sends:
        for receiver, holders, size in send.parts:
            planned[holders, receiver] += size
    starts = {demand: [0, *accumulate(length for _, length in needed)] for demand, needed in segments.items()}
    done: dict[tuple[WorkerSet, int], float] = defaultdict(float)

    def next_runs(demand: tuple[WorkerSet, int], size: float) -> list[tuple[int, int, int]]:
        if not size or demand not in starts:
            return []
        scale = starts[demand][-1] / planned[demand]
        first = round(done[demand] * scale)
        done[demand] += size
        runs = runs_within(starts[demand], first, round(done[demand] * scale) - first)
        return [(segments[demand][index][0], offset, end - start) for index, offset, start, end in runs]

    turns: list[list[tuple[int, Slices]]] = [[] for _ in range(workers)]
    for sender, parts in sends:
        runs = {receiver: next_runs((holders, receiver), size) for receiver, holders, size in parts}
        turns[sender] += enumerate(side_by_side(runs, 0))
    for sender, packets in enumerate(turns):
        # Receivers take turns, in another order for each sender, so that all links are busy at once.
        random.Random(sender).shuffle(packets)
        packets.sort(key=lambda packet: packet[0])
    return [[slices for _, slices in packets] for packets in turns]
