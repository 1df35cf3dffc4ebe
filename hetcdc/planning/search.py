"""Local search over placements of whole files."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from hetcdc.planning.effort import Effort
from hetcdc.planning.groups import Routes, group_cost, routes_of
from hetcdc.planning.packing import Packer, packed
from hetcdc.planning.rules import Rules
from hetcdc.planning.sets import WorkerSet, members

_BALANCE = 1e-7
"""The weight of even storage beside load: it only breaks ties."""

type _Move = list[tuple[int, WorkerSet]]


class Judge(Protocol):
    """Keeps the load up to date as files move."""

    def add(self, holders: WorkerSet, size: float) -> None: ...

    def load(self, limit: float) -> float:
        """If the load is above `limit`, any figure above that will do."""


class FixedRoutes:
    """A judge that takes some microseconds."""

    def __init__(self, rules: Rules, routes: Routes) -> None:
        self._rules = rules
        self._routes = routes
        self._lanes: dict[WorkerSet, list[float]] = {}
        self._costs: dict[WorkerSet, float] = defaultdict(float)
        self._rides: dict[WorkerSet, list[tuple[WorkerSet, list[float], int, float]]] = {}
        self._load = 0.0

    def add(self, holders: WorkerSet, size: float) -> None:
        if holders not in self._rides:
            self._rides[holders] = [
                (
                    group,
                    self._lanes.setdefault(group, [0.0] * group.bit_count()),
                    members(group).index(receiver),
                    fraction * self._rules.shares[receiver],
                )
                for receiver in members(self._rules.everyone ^ holders)
                for group, fraction in routes_of(self._routes, holders, receiver)
            ]
        for group, lanes, lane, weight in self._rides[holders]:
            lanes[lane] += size * weight
            cost = group_cost(len(lanes), lanes)
            self._load += cost - self._costs[group]
            self._costs[group] = cost

    def load(self, limit: float) -> float:
        return self._load


def improve(
    rules: Rules,
    holders: Sequence[WorkerSet],
    judge: Judge,
    effort: Effort,
    steps: int,
    heat: float = 0,
    floor: float = -1,
) -> list[WorkerSet]:
    """Move and trade files at random, and return the best placement seen. Reaching `floor` ends the search.

    With `heat`, this is simulated annealing: early on, a move may add that fraction of its file's own load.
    """
    packer, generator = packed(rules, holders), random.Random(0)
    for size, held in zip(rules.sizes, holders, strict=True):
        judge.add(held, size)

    def apply(move: _Move, undo: _Move) -> None:
        for (file, after), (_, before) in zip(move, undo, strict=True):
            judge.add(before, -rules.sizes[file])
            judge.add(after, rules.sizes[file])
            packer.put(file, after)

    def unevenness() -> float:
        rows = zip(rules.capacities, packer.room, rules.shares, strict=True)
        return _BALANCE * sum([(capacity - room) ** 2 / share for capacity, room, share in rows]) / rules.total

    best = list(holders)
    score = best_score = judge.load(math.inf) + unevenness()
    for step in range(steps):
        if best_score <= floor or not effort.left_s:
            break
        move = _propose(packer.holders, rules.size, generator)
        undo = [(file, packer.holders[file]) for file, _ in move]
        if move == undo or not _fits(packer, move, undo):
            continue
        apply(move, undo)
        temperature = heat * best_score * rules.sizes[move[0][0]] / rules.total * (1 - step / steps)
        tolerated = score - temperature * math.log(1 - generator.random()) if heat and best_score < math.inf else score
        moved = judge.load(tolerated) + unevenness()
        if moved > tolerated:
            apply(undo, move)
            continue
        score = moved
        if score < best_score - rules.total * 1e-13:
            best, best_score = list(packer.holders), score
    return best


def _fits(packer: Packer, move: _Move, undo: _Move) -> bool:
    if not all(packer.rules.allows(holders) for _, holders in move):
        return False
    for file, holders in move:
        packer.put(file, holders)
    fits = packer.within_capacity()
    for file, holders in undo:
        packer.put(file, holders)
    return fits


def _propose(holders: Sequence[WorkerSet], workers: int, generator: random.Random) -> _Move:
    """New holders for one or two files."""
    file, other = generator.randrange(len(holders)), generator.randrange(len(holders))
    ours, theirs = holders[file], holders[other]
    anyone = 1 << generator.randrange(workers)
    one_of_ours, one_of_theirs = 1 << generator.choice(members(ours)), 1 << generator.choice(members(theirs))
    match generator.randrange(3 if file == other else 6):
        case 0:
            return [(file, ours ^ anyone)]
        case 1:
            return [(file, ours ^ one_of_ours | anyone)]
        case 2:  # beside another batch, where it can be coded with it
            return [(file, theirs ^ one_of_theirs | anyone)]
        case 3:
            return [(file, theirs), (other, ours)]
        case 4:
            return [(file, ours ^ one_of_ours), (other, theirs | one_of_ours)]
        case _:
            return [(file, ours ^ one_of_ours | one_of_theirs), (other, theirs ^ one_of_theirs | one_of_ours)]
