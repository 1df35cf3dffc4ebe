"""Placement where files stay whole: round the split placement, search locally, then branch and cut."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from hetcdc.planning.cluster import Batches
from hetcdc.planning.designs import all_sets, copies_around, count_sets
from hetcdc.planning.effort import Effort
from hetcdc.planning.groups import Routes, coded_load
from hetcdc.planning.nesting import find_routes
from hetcdc.planning.packing import Packer, pack, packed, whole_pieces
from hetcdc.planning.rules import DUST, Rules, batches_of
from hetcdc.planning.search import improve
from hetcdc.planning.sets import WorkerSet
from hetcdc.planning.splitting import weigh_batches

_NEAR = 1.012
"""With many files, a load within this factor of the split placement's is not worth more time."""
_MANY_FILES = 100
_MAX_EXACT_VARIABLES = 100_000
_STEPS_PER_S = 20_000


class Whole(NamedTuple):
    holders: Sequence[WorkerSet]
    routes: Routes
    load: float
    bound: float


def place_whole(rules: Rules, effort: Effort, nested: bool, exact: bool) -> Whole:
    """With `exact`, all the time left goes to branch and cut. Otherwise only small problems get that far."""
    split = weigh_batches(rules, effort, nested)
    enough = split.load * _NEAR if len(rules.sizes) > _MANY_FILES and not exact else split.bound * (1 + DUST)

    def judge(holders: Sequence[WorkerSet], hint: Routes) -> Whole:
        demands = rules.demands(batches_of(whole_pieces(rules, holders)))
        options = [hint, {}] if hint else [hint]
        if nested and coded_load(demands, hint) > enough:
            options.append(find_routes(rules, demands, effort))
        return min((Whole(holders, routes, coded_load(demands, routes), split.bound) for routes in options), key=_load)

    steps = int(min(_STEPS_PER_S * effort.scale_s * 10 / max(10, rules.size), 100 * rules.size * len(rules.sizes)))
    best = judge(round_to_files(rules, split.batches, effort), split.routes)
    if best.load > enough and len(rules.sizes) > _MANY_FILES:
        best = min(best, judge(improve(rules, best.holders, best.routes, effort, steps // 4), best.routes), key=_load)
    if best.load > enough * (1.03 if len(rules.sizes) > _MANY_FILES else 1):
        best = min(best, judge(improve(rules, best.holders, {}, effort, steps, heat=0.15), {}), key=_load)

    every = copies_around(rules, rules.size)
    variables = count_sets(rules, every) * len(set(rules.sizes))
    affordable = (
        variables <= _MAX_EXACT_VARIABLES and rules.size <= 12
        if exact
        else (variables <= 1000 * effort.scale_s and rules.size <= 7 + (effort.scale_s > 10))
    )
    if best.load > enough and affordable and effort.left_s:
        from hetcdc.planning.program import solve_whole

        holders, routes, bound = solve_whole(rules, all_sets(rules, every), nested, effort.left_s, best.holders)
        if packed(rules, holders).within_capacity():  # the solver's tolerance could let a few bytes too many in
            best = min(best, judge(holders, routes), key=_load)
        best = best._replace(bound=max(best.bound, bound))
    if len(rules.sizes) <= _MANY_FILES or rules.replication == 1:
        evened = improve(rules, best.holders, best.routes, Effort(effort.limit_s / 10), min(2000, steps))
        load = coded_load(rules.demands(batches_of(whole_pieces(rules, evened))), best.routes)
        if load <= best.load * (1 + DUST):
            best = best._replace(holders=evened, load=load)
    return best


def _load(placement: Whole) -> float:
    return placement.load


def round_to_files(rules: Rules, batches: Batches, effort: Effort) -> list[WorkerSet]:
    """Each file, the largest first, goes to the batch that is furthest below its weight and has room."""
    lacking = [(-size, holders) for holders, size in batches.items()]
    heapq.heapify(lacking)

    def wish(packer: Packer, file: int) -> WorkerSet:
        passed: list[tuple[float, WorkerSet]] = []
        while lacking and len(passed) < 40 and not packer.fits(file, lacking[0][1]):
            passed.append(heapq.heappop(lacking))
        surplus, holders = heapq.heappop(lacking) if lacking and len(passed) < 40 else passed.pop(0)
        for entry in (*passed, (surplus + rules.sizes[file], holders)):
            heapq.heappush(lacking, entry)
        return holders

    return pack(rules, effort, wish)
