"""Placement and shuffle as one linear program, in PuLP.

There is a row for each receiver k and each set T that holds bytes k needs. In the group T + k, what the members
of T send must cover those bytes. Nesting lets bytes flow from the row of T to that of T less one member, since
whatever T holds, its subsets hold too. The load is all that is sent. Without the flows, this is the thesis's P1.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple, cast

import numpy as np
import pulp
from highspy import Highs, HighsModelStatus

from hetcdc.planning.cluster import Batches, Cluster, Demands
from hetcdc.planning.groups import Routes
from hetcdc.planning.rules import Held, Rules, batches_of
from hetcdc.planning.sets import WorkerSet, members

_SCALE = 1000.0
"""The input's size in the program, where the solver's absolute tolerances suit it."""
_ZERO = 1e-7
_TIE_BREAK = 1e-5
"""The weight of balance beside load: it chooses among optima, and no more."""

type _Row = tuple[WorkerSet, int]
type _Terms = list[tuple[pulp.LpVariable, float]]


class Program:
    """A PuLP problem whose variables need no names."""

    def __init__(self) -> None:
        self._problem = pulp.LpProblem("hetcdc")
        self._numbers = count()

    def variable(self, most: float | None = None, least: float = 0, whole: bool = False) -> pulp.LpVariable:
        return self._problem.add_variable(f"v{next(self._numbers)}", least, most, "Integer" if whole else "Continuous")

    def at_least(self, terms: _Terms, bound: float) -> None:
        self._problem.addConstraint(pulp.lpSum_vars_coefs(terms) >= bound)

    def at_most(self, terms: _Terms, bound: float) -> None:
        if terms:
            self._problem.addConstraint(pulp.lpSum_vars_coefs(terms) <= bound)

    def exactly(self, terms: _Terms, value: float) -> None:
        self._problem.addConstraint(pulp.lpSum_vars_coefs(terms) == value)

    def minimise(self, terms: _Terms, seconds: float, warm: bool = False, method: str = "ipm") -> pulp.LpSolveStats:
        """From cold, the interior-point method is several times faster on these programs than the simplex."""
        self._problem.setObjective(pulp.lpSum_vars_coefs(terms))
        options = {"gapRel": 1e-7, "warmStart": warm} if self._problem.isMIP() else {"solver": method}
        return self._problem.solve(pulp.HiGHS(msg=False, threads=1, timeLimit=seconds, **options))

    def solver(self) -> Highs:
        """The solver, with the model as it was last solved."""
        return cast(Highs, self._problem.solverModel)


def value_of(variable: pulp.LpVariable) -> float:
    value = variable.varValue or 0.0
    return value if value > _ZERO else 0.0


def nested_sets(batches: Iterable[WorkerSet], smallest: int) -> set[WorkerSet]:
    """The batches, and their subsets down to the given size."""
    sets = set(batches)
    for size in range(max(map(int.bit_count, sets)), max(2, smallest), -1):
        sets |= {held ^ 1 << worker for held in sets if held.bit_count() == size for worker in members(held)}
    return sets


class _Shuffle(Program):
    def __init__(self, cluster: Cluster, sets: Collection[WorkerSet], nested: bool) -> None:
        super().__init__()
        self._cluster = cluster
        self.rows: dict[_Row, _Terms] = {
            (held, receiver): [] for held in sorted(sets) for receiver in members(cluster.everyone ^ held)
        }
        self._sends: dict[tuple[WorkerSet, int], pulp.LpVariable] = defaultdict(self.variable)
        self._flows: dict[_Row, list[tuple[WorkerSet, pulp.LpVariable]]] = defaultdict(list)
        for (held, receiver), terms in self.rows.items():
            for sender in members(held):
                terms.append((self._sends[held | 1 << receiver, sender], 1))
                subset = held ^ 1 << sender
                # One holder could send those bytes just as cheaply in the larger group.
                if nested and subset.bit_count() > 1 and subset in sets:
                    flow = self.variable()
                    self._flows[held, receiver].append((subset, flow))
                    terms.append((flow, 1))
                    self.rows[subset, receiver].append((flow, -1))

    def load(self) -> _Terms:
        return [(sent, 1) for sent in self._sends.values()]

    def peak(self, work: Sequence[_Terms], speeds: Sequence[float]) -> pulp.LpVariable:
        """A variable that is no less than any worker's work over its speed."""
        peak, fastest = self.variable(), max(speeds)
        for terms, speed in zip(work, speeds, strict=True):
            self.at_most([*terms, (peak, -max(0.01, speed / fastest))], 0)
        return peak

    def busiest_sender(self) -> pulp.LpVariable:
        sent: list[_Terms] = [[] for _ in range(self._cluster.size)]
        for (_, sender), variable in self._sends.items():
            sent[sender].append((variable, 1))
        return self.peak(sent, self._cluster.speeds)

    def routes(self, demands: Demands) -> Routes:
        """Follow each demand, in the program's units, down the flows to the groups that carry it."""
        queues: dict[_Row, list[tuple[WorkerSet, float]]] = defaultdict(list)
        routes: dict[_Row, dict[WorkerSet, float]] = defaultdict(lambda: defaultdict(float))
        for held, receiver in sorted(self.rows, key=lambda row: -row[0].bit_count()):
            queue, group = queues[held, receiver], held | 1 << receiver
            if demands.get((held, receiver)):
                queue.append((held, demands[held, receiver]))
            excess = sum(size for _, size in queue) - sum(value_of(self._sends[group, k]) for k in members(held))
            for subset, flow in self._flows[held, receiver]:
                amount = min(excess, value_of(flow))
                excess -= amount
                while amount > _ZERO and queue:
                    holders, size = queue.pop(0)
                    if size > amount + _ZERO:
                        queue.insert(0, (holders, size - amount))
                        size = amount
                    queues[subset, receiver].append((holders, size))
                    amount -= size
            for holders, size in queue:
                routes[holders, receiver][group] += size / demands[holders, receiver]
        return {demand: list(fractions.items()) for demand, fractions in routes.items()}


def solve_routes(cluster: Cluster, demands: Demands, sets: Collection[WorkerSet], seconds: float) -> Routes | None:
    """The routes of least load for given demands, and of those the ones whose busiest sender ends first."""
    scale = _SCALE / sum(demands.values())
    scaled = {demand: size * scale for demand, size in demands.items()}
    program = _Shuffle(cluster, sets, nested=True)
    for row, terms in program.rows.items():
        program.at_least(terms, scaled.get(row, 0))
    solved = program.minimise([*program.load(), (program.busiest_sender(), _TIE_BREAK)], seconds)
    return program.routes(scaled) if solved.status == pulp.LpSolveStatus.Optimal else None


class _Placement(_Shuffle):
    """Bytes may nest down to sets of `nest_to` holders. With 0 they may not nest at all."""

    def __init__(self, rules: Rules, candidates: Collection[WorkerSet], nest_to: int) -> None:
        super().__init__(rules, nested_sets(candidates, nest_to) if nest_to else set(candidates), bool(nest_to))
        self.unit = rules.total / _SCALE
        self.batches = {holders: self.variable() for holders in candidates}
        for (held, receiver), terms in self.rows.items():
            needed = [(self.batches[held], -rules.shares[receiver])] if held in self.batches else []
            self.at_least(terms + needed, 0)
        self.exactly([(size, 1) for size in self.batches.values()], _SCALE)
        self.at_most([(size, held.bit_count()) for held, size in self.batches.items()], rules.storage_limit / self.unit)
        self.stored: list[_Terms] = [[] for _ in range(rules.size)]
        for holders, size in self.batches.items():
            for worker in members(holders):
                self.stored[worker].append((size, 1))
        for terms, capacity in zip(self.stored, rules.capacities, strict=True):
            self.at_most(terms, capacity / self.unit)


class Weighed(NamedTuple):
    batches: Batches
    routes: Routes
    bound: float
    """No placement on the same candidates has less load."""


def solve_split(
    rules: Rules, candidates: Collection[WorkerSet], nest_to: int, seconds: float, least: Batches | None = None
) -> Weighed | None:
    """Weigh the candidate batches, each at least as in `least`: least load first, then balance."""
    program = _Placement(rules, candidates, nest_to)
    for holders, size in (least or {}).items():
        program.at_least([(program.batches[holders], 1)], size / program.unit)
    balance = [(program.busiest_sender(), 4 * _TIE_BREAK), (program.peak(program.stored, rules.shares), _TIE_BREAK)]
    solved = program.minimise(program.load() + balance, seconds)
    if solved.status != pulp.LpSolveStatus.Optimal:
        return None
    scaled = {holders: value_of(size) for holders, size in program.batches.items() if value_of(size)}
    unit = rules.total / sum(scaled.values())
    most_for_balance = _TIE_BREAK * _SCALE * (4 / min(rules.speeds) + max(rules.shares) / min(rules.shares))
    return Weighed(
        {holders: size * unit for holders, size in scaled.items()},
        program.routes(rules.demands(scaled)),
        max(0.0, (solved.objective or 0.0) - most_for_balance) * program.unit,
    )


class RestMaySplit:
    """A judge for the search that sees nesting: the least load if all but the added files could be split.

    Each verdict is a warm-started solve of about a millisecond. The load is convex in the batches' sizes, so each
    solve also gives a plane below it, and most moves are ruled out by those planes alone.
    """

    def __init__(self, rules: Rules, candidates: Sequence[WorkerSet], seconds: float) -> None:
        program = _Placement(rules, candidates, nest_to=1)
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
    program = _Placement(rules, candidates, nest_to)
    # Files of one size are interchangeable. Counting them spares the solver all their permutations.
    files_by_size = group_by_size({file: rules.sizes[file] for file in start})
    counts = {}
    for size, files in files_by_size.items():
        started = Counter(start[file] for file in files)
        for holders in candidates:
            most = min(rules.capacities[worker] for worker in members(holders)) / size
            counts[size, holders] = program.variable(min(len(files), int(most + _ZERO)), whole=True)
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
    scale = _SCALE / rules.total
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
