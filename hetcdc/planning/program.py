"""Placement and shuffle as one linear program, in PuLP.

There is a row for each receiver k and each set T that holds bytes k needs. In the group T + k, what the members
of T send must cover those bytes. Nesting lets bytes flow from the row of T to that of T less one member, since
whatever T holds, its subsets hold too. The load is all that is sent. Without the flows, this is the thesis's P1.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from typing import NamedTuple, cast

import pulp
from highspy import Highs

from hetcdc.planning.cluster import Batches, Cluster, Demands
from hetcdc.planning.groups import Routes
from hetcdc.planning.rules import Rules
from hetcdc.planning.sets import WorkerSet, members

SCALE = 1000.0
"""The input's size in the program, where the solver's absolute tolerances suit it."""
ZERO = 1e-7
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
    return value if value > ZERO else 0.0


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
                while amount > ZERO and queue:
                    holders, size = queue.pop(0)
                    if size > amount + ZERO:
                        queue.insert(0, (holders, size - amount))
                        size = amount
                    queues[subset, receiver].append((holders, size))
                    amount -= size
            for holders, size in queue:
                routes[holders, receiver][group] += size / demands[holders, receiver]
        return {demand: list(fractions.items()) for demand, fractions in routes.items()}


def solve_routes(cluster: Cluster, demands: Demands, sets: Collection[WorkerSet], seconds: float) -> Routes | None:
    """The routes of least load for given demands, and of those the ones whose busiest sender ends first."""
    scale = SCALE / sum(demands.values())
    scaled = {demand: size * scale for demand, size in demands.items()}
    program = _Shuffle(cluster, sets, nested=True)
    for row, terms in program.rows.items():
        program.at_least(terms, scaled.get(row, 0))
    solved = program.minimise([*program.load(), (program.busiest_sender(), _TIE_BREAK)], seconds)
    return program.routes(scaled) if solved.status == pulp.LpSolveStatus.Optimal else None


class PlacementProgram(_Shuffle):
    """Bytes may nest down to sets of `nest_to` holders. With 0 they may not nest at all."""

    def __init__(self, rules: Rules, candidates: Collection[WorkerSet], nest_to: int) -> None:
        super().__init__(rules, nested_sets(candidates, nest_to) if nest_to else set(candidates), bool(nest_to))
        self.unit = rules.total / SCALE
        self.batches = {holders: self.variable() for holders in candidates}
        for (held, receiver), terms in self.rows.items():
            needed = [(self.batches[held], -rules.shares[receiver])] if held in self.batches else []
            self.at_least(terms + needed, 0)
        self.exactly([(size, 1) for size in self.batches.values()], SCALE)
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
    program = PlacementProgram(rules, candidates, nest_to)
    for holders, size in (least or {}).items():
        program.at_least([(program.batches[holders], 1)], size / program.unit)
    balance = [(program.busiest_sender(), 4 * _TIE_BREAK), (program.peak(program.stored, rules.shares), _TIE_BREAK)]
    solved = program.minimise(program.load() + balance, seconds)
    if solved.status != pulp.LpSolveStatus.Optimal:
        return None
    scaled = {holders: value_of(size) for holders, size in program.batches.items() if value_of(size)}
    unit = rules.total / sum(scaled.values())
    most_for_balance = _TIE_BREAK * SCALE * (4 / min(rules.speeds) + max(rules.shares) / min(rules.shares))
    return Weighed(
        {holders: size * unit for holders, size in scaled.items()},
        program.routes(rules.demands(scaled)),
        max(0.0, (solved.objective or 0.0) - most_for_balance) * program.unit,
    )
