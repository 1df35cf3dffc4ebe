"""Placement where files stay whole: round the split placement, search locally, then branch and cut."""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hetcdc.planning.cluster import Batches
from hetcdc.planning.designs import all_sets, copies_around, count_sets
from hetcdc.planning.effort import Effort
from hetcdc.planning.groups import Routes, coded_load
from hetcdc.planning.nesting import find_routes
from hetcdc.planning.packing import Packer, largest_first, pack, packed, whole_pieces
from hetcdc.planning.rules import DUST, Held, Rules, batches_of
from hetcdc.planning.search import FixedRoutes, improve
from hetcdc.planning.sets import WorkerSet
from hetcdc.planning.splitting import set_sizes, solve, weigh_batches

_MANY_FILES = 100
_NEAR = 1.012
"""With many files, a load within this factor of the split placement's is not worth more time."""
_MAX_EXACT_VARIABLES = 100_000
_STEPS_PER_S = 20_000
_HEAT = 0.12
_MAX_LARGE_FILES = 24


class Whole(NamedTuple):
    holders: Sequence[WorkerSet]
    routes: Routes
    load: float
    bound: float


def place_whole(rules: Rules, effort: Effort, nested: bool, exact: bool) -> Whole:
    """With `exact`, all the time left goes to branch and cut. Otherwise only small problems get that far."""
    files = len(rules.sizes)
    many = files > _MANY_FILES and not exact
    variables = count_sets(rules, range(1, rules.size + 1)) * len(set(rules.sizes))
    if exact:
        solvable = variables <= _MAX_EXACT_VARIABLES and rules.size <= 12
    else:
        solvable = variables <= 2000 * effort.scale_s and rules.size <= 7 + (effort.scale_s > 10)
    steps = int(min(_STEPS_PER_S * effort.scale_s * 10 / max(10, rules.size), 100 * rules.size * files))

    attempts = _Attempts(rules, effort, nested, many)
    attempts.round_around_large_files()
    if attempts.can_improve and not (solvable and rules.size <= 4):
        attempts.anneal(steps)
    if attempts.can_improve and nested and 4 < rules.size <= 8:
        attempts.anneal_large_files(solvable)
    if attempts.can_improve and solvable:
        attempts.branch_and_cut({})
    if not many or rules.replication == 1:
        attempts.even_out(min(2000, steps))
    return attempts.best


class _Attempts:
    """The best placement so far, and ways to better it."""

    def __init__(self, rules: Rules, effort: Effort, nested: bool, many: bool) -> None:
        self._rules = rules
        self._effort = effort
        self._nested = nested
        self._many = many
        # A file larger than this is as large as a whole batch.
        self._large_size = rules.total / min(count_sets(rules, copies_around(rules)), rules.problem.max_batches)
        self._rough = (
            many and max(rules.sizes) > self._large_size and set_sizes(rules, effort, True) != set_sizes(rules, effort)
        )
        self._split = weigh_batches(rules, effort, nested, self._rough)
        self._attainable = self._split.load
        self.best = Whole([], {}, math.inf, self._split.bound)

    @property
    def can_improve(self) -> bool:
        enough = self._attainable * _NEAR if self._many else self.best.bound * (1 + 1e-7)
        return self.best.load > enough and self._effort.left_s > 0

    def round_around_large_files(self) -> None:
        """A file larger than its batch upsets the weights. So fix such files, and weigh the others around them."""
        rules, split = self._rules, self._split
        rounded = _round_to_files(rules, split.batches, {}, self._effort)
        self._consider(rounded, split.routes)
        large = largest_first(rules)[: min(len(rounded) // 2, len(split.batches) // 8 + 1)]
        if self.best.load > (split.bound if self._rough else split.load) * _NEAR:
            self._round_around({file: rounded[file] for file in large})

    def anneal(self, steps: int) -> None:
        """Without nesting, since that load is quick to keep track of."""
        self._consider(self.best.holders, None)
        if self.can_improve:
            judge = FixedRoutes(self._rules, {})
            self._consider(improve(self._rules, self.best.holders, judge, self._effort.part(0.7), steps, _HEAT), None)

    def anneal_large_files(self, solvable: bool) -> None:
        """The large files decide the load. Search for their places as if the others could be split."""
        from hetcdc.planning.whole_programs import RestMaySplit

        rules = self._rules
        large = [file for file in largest_first(rules)[:_MAX_LARGE_FILES] if rules.sizes[file] > max(rules.sizes) / 4]
        alone = Rules(replace(rules.problem, files=[rules.problem.files[file] for file in large], replication=None))
        alone.min_zones = rules.min_zones
        judge = RestMaySplit(rules, all_sets(rules, range(1, rules.size + 1)), self._effort.left_s)
        steps = int(self._effort.scale_s * 150 * len(large) ** 2)
        start, floor = [self.best.holders[file] for file in large], self._split.load * 1.001
        found = improve(alone, start, judge, self._effort.part(0.75), steps, _HEAT, floor)
        fixed = dict(zip(large, found, strict=True))
        if solvable and len(fixed) < len(rules.sizes):
            self.branch_and_cut(fixed)
        else:
            self._round_around(fixed)

    def branch_and_cut(self, fixed: Mapping[int, WorkerSet]) -> None:
        from hetcdc.planning.whole_programs import solve_whole

        rules, seconds = self._rules, self._effort.left_s * (0.7 if fixed else 1)
        start = {file: holders for file, holders in enumerate(self.best.holders) if file not in fixed}
        solved = solve_whole(rules, all_sets(rules, range(1, rules.size + 1)), int(self._nested), seconds, start, fixed)
        if not fixed:
            self.best = self.best._replace(bound=max(self.best.bound, solved.bound))
        holders = [held for _, held in sorted(solved.holders.items())]
        if holders and packed(rules, holders).within_capacity():  # the solver's tolerance could let too much in
            self._consider(holders, solved.routes)

    def even_out(self, steps: int) -> None:
        """Among placements of equal load, look for one that fills the workers evenly."""
        judge, effort = FixedRoutes(self._rules, self.best.routes), Effort(self._effort.limit_s / 30)
        self._consider(improve(self._rules, self.best.holders, judge, effort, steps), self.best.routes)

    def _round_around(self, fixed: Mapping[int, WorkerSet]) -> None:
        rules = self._rules
        for sizes in set_sizes(rules, self._effort)[:1]:
            candidates = {*self._split.batches, *fixed.values(), *all_sets(rules, sizes)}
            if found := solve(rules, candidates, sizes.start * self._nested, self._effort, _batches_of(rules, fixed)):
                self._attainable = found.load
                self._consider(
                    _round_to_files(rules, found.batches, fixed, self._effort), found.routes if self._many else None
                )

    def _consider(self, holders: Sequence[WorkerSet], routes: Routes | None) -> None:
        """Without routes, the best ones are sought."""
        batches = batches_of(whole_pieces(self._rules, holders))
        self._effort.reserve_for(len(batches) * self._rules.size)
        demands = self._rules.demands(batches)
        if routes is None:
            routes = find_routes(self._rules, demands, self._effort) if self._nested else {}
        if (load := coded_load(demands, routes)) <= self.best.load * (1 + DUST):
            self.best = Whole(holders, routes, load, self.best.bound)


def _batches_of(rules: Rules, holders: Mapping[int, WorkerSet]) -> Batches:
    return batches_of(Held(file, rules.sizes[file], held) for file, held in holders.items())


def _round_to_files(rules: Rules, batches: Batches, fixed: Mapping[int, WorkerSet], effort: Effort) -> list[WorkerSet]:
    """Each file, the largest first, goes to the batch that is furthest below its weight and has room."""
    settled = _batches_of(rules, fixed)
    lacking = [(settled.get(holders, 0) - size, holders) for holders, size in batches.items()]
    heapq.heapify(lacking)

    def wish(packer: Packer, file: int) -> WorkerSet:
        if file in fixed:
            return fixed[file]
        passed: list[tuple[float, WorkerSet]] = []
        while lacking and len(passed) < 40 and not packer.fits(file, lacking[0][1]):
            passed.append(heapq.heappop(lacking))
        surplus, holders = heapq.heappop(lacking) if lacking and len(passed) < 40 else passed.pop(0)
        for entry in (*passed, (surplus + rules.sizes[file], holders)):
            heapq.heappush(lacking, entry)
        return holders

    return pack(rules, effort, wish)
