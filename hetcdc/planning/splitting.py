"""Placement where files may be cut anywhere: weigh the batches, then lay the files over them."""

import math
from collections import defaultdict, deque
from collections.abc import Collection
from typing import NamedTuple

from hetcdc.planning.cluster import Batches
from hetcdc.planning.designs import all_sets, copies_around, count_sets, resolvable, spread_evenly
from hetcdc.planning.effort import Effort
from hetcdc.planning.groups import Routes, coded_load
from hetcdc.planning.nesting import greedy_routes
from hetcdc.planning.rules import DUST, Held, Rules
from hetcdc.planning.sets import WorkerSet, members

_SMALL_ROWS = 1100
"""Up to eight workers, the program over all sets of holders takes under a tenth of a second."""


class Weights(NamedTuple):
    batches: Batches
    routes: Routes
    load: float
    bound: float


def weigh_batches(rules: Rules, effort: Effort, nested: bool = True, rough: bool = False) -> Weights:
    """Start from a design. Where the linear program fits the effort, let it weigh ever more sets of holders."""
    max_batches = min(rules.problem.max_batches, effort.segments / rules.size)
    bound = rules.lower_bound()
    few_sets = count_sets(rules, copies_around(rules)) <= max_batches
    start = (spread_evenly(rules) if few_sets else None) or resolvable(rules, max_batches)
    effort.reserve_for(len(start) * rules.size)
    best = Weights(start, {}, coded_load(rules.demands(start), {}), bound)
    stored = rules.stored(start)
    symmetric = max(stored) <= min(stored) * (1 + DUST) and min(rules.speeds) == 1
    if best.load <= bound * (1 + DUST) and (symmetric or not best.load):
        return best

    solved = False
    for sizes in set_sizes(rules, effort, rough) if few_sets else ():
        if solved and best.load <= best.bound * 1.001:
            break
        found = solve(rules, {*start, *all_sets(rules, sizes)}, sizes.start * nested, effort)
        if found and len(sizes) == rules.size:
            best = best._replace(bound=max(best.bound, found.bound))
        if found and len(found.batches) > max_batches:
            heaviest = sorted(found.batches.keys() - start.keys(), key=found.batches.__getitem__, reverse=True)
            kept = {*start, *heaviest[: max(0, int(max_batches) - len(start))]}
            found = solve(rules, kept, sizes.start * nested, effort)
        if found and found.load <= best.load * (1 + 1e-7):
            best, solved = found._replace(bound=best.bound), True
    if not solved and nested and best.load > bound * 1.001:
        demands = rules.demands(start)
        routes = greedy_routes(rules, demands, effort)
        if (load := coded_load(demands, routes)) < best.load:
            best = Weights(start, routes, load, best.bound)
    return best


def set_sizes(rules: Rules, effort: Effort, rough: bool = False) -> list[range]:
    """For each program worth solving, in turn, the sizes of the sets in it. The best sizes are near r."""

    def rows(sizes: range) -> int:
        return sum(math.comb(rules.size, size) * (rules.size - size) for size in sizes)

    every, near = range(1, rules.size + 1), copies_around(rules)
    if rows(every) <= _SMALL_ROWS:
        return [every]
    wider = [range(max(1, near.start - 1), near.stop + more) for more in (1, 0)]
    affordable = [sizes for sizes in wider if rows(sizes) <= effort.rows][:1] + [every] * (rows(every) <= effort.rows)
    return affordable if affordable and not rough else [near] * (rows(near) <= 2.5 * effort.rows)


def solve(
    rules: Rules, candidates: Collection[WorkerSet], nest_to: int, effort: Effort, least: Batches | None = None
) -> Weights | None:
    if not effort.left_s:
        return None
    from hetcdc.planning.program import solve_split

    if not (found := solve_split(rules, sorted(candidates), nest_to, effort.left_s, least)):
        return None
    return Weights(found.batches, found.routes, coded_load(rules.demands(found.batches), found.routes), found.bound)


def lay_files(rules: Rules, batches: Batches) -> list[Held]:
    """Cut the files, in order, to fill the batches. A batch first takes what its own holders have now."""
    left = list(rules.sizes)
    wanted = dict(sorted(batches.items()))
    pieces: list[Held] = []

    def fill(holders: WorkerSet, amount: float, files: deque[int]) -> None:
        dust = batches[holders] * DUST
        while files and amount > dust:
            file = files[0]
            taken = left[file] if left[file] <= amount + dust else amount
            if taken:
                pieces.append(Held(file, taken, holders))
            left[file] -= taken
            amount -= taken
            wanted[holders] -= taken
            if not left[file]:
                files.popleft()

    at_origin: dict[int, deque[int]] = defaultdict(deque)
    for index, file in enumerate(rules.problem.files):
        if file.origin is not None:
            at_origin[rules.index_of(file.origin)].append(index)
    for evenly in (True, False) if at_origin else ():
        for holders in wanted:
            for worker in members(holders):
                fill(holders, batches[holders] / holders.bit_count() if evenly else wanted[holders], at_origin[worker])
    rest = deque(range(len(left)))
    largest = max(wanted, key=wanted.__getitem__)
    for holders in wanted:
        if holders != largest:
            fill(holders, wanted[holders], rest)
    fill(largest, math.inf, rest)  # it absorbs the rounding
    return sorted(pieces, key=lambda piece: piece.file)
