"""The linear program put to work on whole files: as a judge for the search, and with integer variables."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from highspy import HighsModelStatus

from hetcdc.planning.groups import Routes
from hetcdc.planning.program import SCALE, ZERO, PlacementProgram, Program, value_of
from hetcdc.planning.rules import Held, Rules, batches_of
from hetcdc.planning.sets import WorkerSet, members


class RestMaySplit:
    """A judge for the search that sees nesting: the least load if all but the added files could be split.

    Each verdict is a warm-started solve of about a millisecond. The load is convex in the batches' sizes, so each
    solve also gives a plane below it, and most moves are ruled out by those planes alone.
    """

    def __init__(self, rules: Rules, candidates: Sequence[WorkerSet], seconds: float) -> None:
        program = PlacementProgram(rules, candidates, nest_to=1)
        program.minimise(program.load(), seconds, method="simplex")
        self._highs, self._unit = program.solver(), program.unit
        self._highs.setOptionValue("time_limit", math.inf)
        self._ranks = {holders: rank for rank, holders in enumerate(candidates)}
        self._columns = np.array([program.batches[holders].id for holders in candidates], np.int32)
        self._least = np.zeros(len(candidates))
        self._slopes, self._heights = np.zeros((1, len(candidates))), np.zeros(1)
        self._known: dict[bytes, float] = {}

    def add(self, holders: WorkerSet, size: float) -> None:
        self._least[self._ranks[holders]] += size / self._unit

    def load(self, limit: float) -> float:
        least = self._least.round(9) + 0.0  # no negative zero
        if (key := least.tobytes()) not in self._known:
            if (at_least := float((self._slopes @ least + self._heights).max()) * self._unit) > limit:
                return at_least
            self._highs.changeColsBounds(len(least), self._columns, least, np.full(len(least), math.inf))
            self._highs.run()
            self._known[key] = math.inf
            if self._highs.getModelStatus() == HighsModelStatus.kOptimal:
                load = self._highs.getObjectiveValue()
                slopes = np.array(self._highs.getSolution().col_dual)[self._columns].clip(0)
                self._slopes = np.vstack([self._slopes, slopes])
                self._heights = np.append(self._heights, load - slopes @ least)
                self._known[key] = load * self._unit
        return self._known[key]


class Solved(NamedTuple):
    holders: Mapping[int, WorkerSet]
    """By file. Empty if no solution was found."""
    routes: Routes
    bound: float


def solve_whole(
    rules: Rules,
    candidates: Collection[WorkerSet],
    nest_to: int,
    seconds: float,
    start: Mapping[int, WorkerSet],
    fixed: Mapping[int, WorkerSet],
) -> Solved:
    """Place the files in `start` by branch and cut, around those in `fixed`."""
    program = PlacementProgram(rules, candidates, nest_to)
    # Files of one size are interchangeable. Counting them spares the solver all their permutations.
    files_by_size = group_by_size({file: rules.sizes[file] for file in start})
    counts = {}
    for size, files in files_by_size.items():
        started = Counter(start[file] for file in files)
        for holders in candidates:
            most = min(rules.capacities[worker] for worker in members(holders)) / size
            counts[size, holders] = program.variable(min(len(files), int(most + ZERO)), whole=True)
            counts[size, holders].setInitialValue(started[holders], check=False)
        program.exactly([(counts[size, holders], 1) for holders in candidates], len(files))
    settled = batches_of(Held(file, rules.sizes[file], holders) for file, holders in fixed.items())
    for holders, batch in program.batches.items():
        counted = ((counts[size, holders], -size / program.unit) for size in files_by_size)
        program.exactly([(batch, 1), *counted], settled.get(holders, 0) / program.unit)
    solved = program.minimise(program.load(), seconds, warm=True)
    bound = (solved.best_bound or 0.0) * program.unit
    if not solved.has_solution:
        return Solved({}, {}, bound)
    found = dict(fixed)
    for size, files in files_by_size.items():
        places = [holders for holders in candidates for _ in range(round(value_of(counts[size, holders])))]
        found.update(zip(files, places, strict=True))
    scaled = {holders: value_of(size) for holders, size in program.batches.items()}
    return Solved(found, program.routes(rules.demands(scaled)), bound)


def group_by_size(sizes: Mapping[int, float]) -> Mapping[float, list[int]]:
    files_by_size = defaultdict(list)
    for file, size in sizes.items():
        files_by_size[size].append(file)
    return files_by_size


def solve_packing(rules: Rules, seconds: float) -> list[WorkerSet] | None:
    """Any placement of whole files with the fewest replicas allowed, where greedy packing has found none."""
    program = Program()
    files_by_size = group_by_size(dict(enumerate(rules.sizes)))
    everyone = range(rules.size)
    copies = {
        size: [program.variable(len(files), whole=True) for _ in everyone] for size, files in files_by_size.items()
    }
    for size, files in files_by_size.items():
        program.exactly([(held, 1) for held in copies[size]], rules.min_replicas * len(files))
        in_zones = [program.variable(len(files)) for _ in rules.zones]
        for in_zone, zone in zip(in_zones, rules.zones, strict=True):
            program.at_most([(in_zone, 1), *((copies[size][worker], -1) for worker in members(zone))], 0)
        program.at_least([(in_zone, 1) for in_zone in in_zones], rules.min_zones * len(files))
    scale = SCALE / rules.total
    for worker in everyone:
        program.at_most(
            [(held[worker], size * scale) for size, held in copies.items()], rules.capacities[worker] * scale
        )
    if not program.minimise([(program.variable(), 1)], seconds).has_solution:
        return None
    found = [0] * len(rules.sizes)
    for size, files in files_by_size.items():
        zones = [[k for k in members(zone) for _ in range(round(value_of(copies[size][k])))] for zone in rules.zones]
        # Dealt in turn, fullest zone first, no file gets a worker twice and each gets enough zones.
        dealt = (worker for zone in sorted(zones, key=len, reverse=True) for worker in zone)
        for turn, worker in enumerate(dealt):
            found[files[turn % len(files)]] |= 1 << worker
    return found
