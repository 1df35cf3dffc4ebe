"""Placements built from structure, with no solver: they suit any number of workers."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from hetcdc.planning.cluster import Batches
from hetcdc.planning.rules import DUST, Rules
from hetcdc.planning.sets import WorkerSet, members, set_of, subsets


def copies_around(rules: Rules) -> range:
    """The numbers of copies nearest to the replication."""
    return range(math.floor(rules.replication), math.ceil(rules.replication) + 1)


def count_sets(rules: Rules, copies: range) -> int:
    return sum(math.comb(rules.size, count) for count in copies)


def all_sets(rules: Rules, copies: range) -> list[WorkerSet]:
    return [holders for count in copies for holders in subsets(rules.everyone, count) if rules.allows(holders)]


def spread_evenly(rules: Rules) -> Batches | None:
    """Use every set of r holders, as evenly as the capacities allow. Equal workers get classic CDC."""
    candidates = all_sets(rules, copies_around(rules))
    holds = np.array([[holders >> worker & 1 for holders in candidates] for worker in range(rules.size)], bool)
    usage = np.array(rules.even_usage())
    # Each number of copies starts with its share of the input, so that equal workers need no fitting.
    copies = holds.sum(axis=0)
    weights = (1 - abs(copies - rules.replication)) / np.bincount(copies)[copies]
    for _ in range(300):
        if abs(holds @ weights - usage).max() < DUST / 10 and abs(weights.sum() - 1) < DUST:
            kept = zip(candidates, weights.tolist(), strict=True)
            return {holders: weight * rules.total for holders, weight in kept if weight > DUST / 1000}
        for holding, wanted in zip(holds, usage, strict=True):  # iterative proportional fitting
            inside, outside = weights[holding].sum(), weights[~holding].sum()
            weights *= np.where(holding, wanted / (inside or 1), max(0, 1 - wanted) / (outside or 1))
    return None


class _Cell(NamedTuple):
    workers: tuple[int, ...]
    weight: float
    place: tuple[float, ...] = ()


type _Class = list[tuple[tuple[int, ...], float, float]]
"""Workers that hold one copy of the input between them: each with its start and length in [0, 1)."""


def resolvable(rules: Rules, max_batches: float) -> Batches:
    """Deal the workers into r classes that each hold one copy, and give each batch one holder from each.

    The first s classes form a full grid, and a batch's holder in each further class follows from its place in
    the grid, like a check symbol. Any s classes then meet in nearly all ways, which nesting turns into a gain of
    about s, from only (K / r) ** s batches. The grid is the largest that `max_batches` allows.
    """
    classes = _classes(rules)
    strength = min(len(classes), max(2, len(classes) - 1))
    while strength > 1 and math.prod(map(len, classes[:strength])) + sum(map(len, classes[strength:])) > max_batches:
        strength -= 1
    cells = [
        _Cell(
            sum((worker for worker, _, _ in corner), ()),
            math.prod(length for _, _, length in corner),
            tuple(start + length / 2 for _, start, length in corner),
        )
        for corner in product(*classes[:strength])
    ]
    for slope, further in enumerate(classes[strength:], 1):
        if strength > 1:
            cells.sort(key=lambda cell: (sum(at * slope**axis for axis, at in enumerate(cell.place)) + DUST) % 1)
        cells = list(_lay_along(cells, further))
    batches: dict[WorkerSet, float] = defaultdict(float)
    for cell in _separate(rules, cells):
        batches[set_of(cell.workers)] += cell.weight * rules.total
    return dict(batches)


def _classes(rules: Rules) -> list[_Class]:
    """Lay the workers' usage end to end and cut it at each whole copy. A worker may straddle two classes."""
    usage = rules.even_usage()
    zones = sorted(rules.zones, key=lambda zone: -sum(usage[worker] for worker in members(zone)))
    line: list[tuple[tuple[int, ...], float]] = [
        ((worker,), usage[worker]) for zone in zones for worker in members(zone)
    ]
    line.append(((), math.ceil(rules.replication) - rules.replication))
    classes: list[_Class] = [[] for _ in range(math.ceil(rules.replication))]
    start = 0.0
    for worker, length in line:
        for copy, workers in enumerate(classes):
            first, last = max(start, copy), min(start + length, copy + 1)
            if last - first > DUST:
                workers.append((worker, first - copy, last - first))
        start += length
    return classes


def _lay_along(cells: Sequence[_Cell], workers: _Class) -> Iterator[_Cell]:
    """Give the cells to the workers in order, cutting a cell where a worker is full."""
    turn, filled = 0, 0.0
    for cell in cells:
        left = cell.weight
        while left:
            worker, start, length = workers[turn]
            room = start + length - filled if turn + 1 < len(workers) else math.inf
            taken = left if left <= room + DUST / 1000 else room if room > DUST / 1000 else 0
            if taken:
                yield _Cell(cell.workers + worker, taken, cell.place)
            left, filled = left - taken, filled + taken
            turn += bool(left)


def _separate(rules: Rules, cells: list[_Cell]) -> list[_Cell]:
    """Where a cell has one worker or one zone twice, trade a holder with another cell. Usage stays the same."""

    def faults(workers: Sequence[int]) -> int:
        holders = set_of(workers)
        return len(workers) - holders.bit_count() + max(0, rules.min_zones - rules.zones_spanned(holders))

    def trades(bad: _Cell) -> Iterator[tuple[int, tuple[int, ...], tuple[int, ...]]]:
        for index, other in enumerate(cells):
            for given, taken in product(range(len(bad.workers)), range(len(other.workers))):
                ours = (*bad.workers[:given], other.workers[taken], *bad.workers[given + 1 :])
                theirs = (*other.workers[:taken], bad.workers[given], *other.workers[taken + 1 :])
                if faults(ours) + faults(theirs) < faults(bad.workers) + faults(other.workers):
                    yield index, ours, theirs

    while (faulty := next((index for index, cell in enumerate(cells) if faults(cell.workers)), None)) is not None:
        bad = cells.pop(faulty)
        if bad.weight > DUST / 1000 and (trade := next(trades(bad), None)):
            other = cells.pop(trade[0])
            traded = min(bad.weight, other.weight)
            made = [(trade[1], traded), (trade[2], traded)]
            made += [(cell.workers, cell.weight - traded) for cell in (bad, other)]
            cells += [_Cell(workers, weight) for workers, weight in made if weight > DUST / 1000]
    return cells
