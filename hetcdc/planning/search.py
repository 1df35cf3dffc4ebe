"""Local search over placements of whole files."""

import math
import random
from collections.abc import Sequence

from hetcdc.planning.effort import Effort
from hetcdc.planning.groups import Routes, routes_of
from hetcdc.planning.packing import packed
from hetcdc.planning.rules import Rules
from hetcdc.planning.sets import WorkerSet, members

_BALANCE = 1e-7
"""The weight of even storage beside load: it only breaks ties."""

type _Move = list[tuple[int, WorkerSet]]


class _Group:
    __slots__ = ("cost", "lanes", "others")

    def __init__(self, size: int) -> None:
        self.lanes = [0.0] * size
        self.others = size - 1
        self.cost = 0.0


class _Search:
    """The load under fixed routes, kept up to date as files move."""

    def __init__(self, rules: Rules, holders: Sequence[WorkerSet], routes: Routes) -> None:
        self._rules = rules
        self._routes = routes
        self._groups: dict[WorkerSet, _Group] = {}
        self._rides: dict[WorkerSet, list[tuple[_Group, int, float]]] = {}
        self._random = random.Random(0)
        self.packer = packed(rules, holders)
        self.load = 0.0
        for size, held in zip(rules.sizes, holders, strict=True):
            self._add(held, size)

    def _add(self, holders: WorkerSet, size: float) -> None:
        if holders not in self._rides:
            self._rides[holders] = [
                (
                    self._groups.setdefault(group, _Group(group.bit_count())),
                    members(group).index(receiver),
                    fraction * self._rules.shares[receiver],
                )
                for receiver in members(self._rules.everyone ^ holders)
                for group, fraction in routes_of(self._routes, holders, receiver)
            ]
        for group, lane, weight in self._rides[holders]:
            lanes = group.lanes
            lanes[lane] += size * weight
            cost = max(max(lanes), sum(lanes) / group.others)
            self.load += cost - group.cost
            group.cost = cost

    def score(self) -> float:
        rules = self._rules
        rows = zip(rules.capacities, self.packer.room, rules.shares, strict=True)
        return self.load + _BALANCE * sum([(cap - room) ** 2 / share for cap, room, share in rows]) / rules.total

    def propose(self) -> _Move:
        """New holders for one or two files."""
        holders, below = self.packer.holders, self._random.randrange
        file, other = below(len(holders)), below(len(holders))
        ours, theirs = holders[file], holders[other]
        anyone, one_of_ours = 1 << below(self._rules.size), 1 << self._random.choice(members(ours))
        match below(6):
            case 0:
                return [(file, ours ^ anyone)]
            case 1:
                return [(file, ours ^ one_of_ours | anyone)]
            case 2:  # beside another batch, where it can be coded with it
                return [(file, theirs ^ 1 << self._random.choice(members(theirs)) | anyone)]
            case 3:
                return [(file, theirs), (other, ours)] if file != other else []
            case 4:
                return [(file, ours ^ one_of_ours), (other, theirs | one_of_ours)] if file != other else []
            case _:
                one_of_theirs = 1 << self._random.choice(members(theirs))
                trade = [(file, ours ^ one_of_ours | one_of_theirs), (other, theirs ^ one_of_theirs | one_of_ours)]
                return trade if file != other else []

    def apply(self, move: _Move, check: bool = True) -> _Move | None:
        """Make the move and return its undoing, or leave all as it was if it does not fit."""
        packer = self.packer
        undo = [(file, packer.holders[file]) for file, _ in move]
        if undo == move:
            return None
        for file, holders in move:
            packer.put(file, holders)
        if check and not (packer.within_capacity() and all(self._rules.allows(holders) for _, holders in move)):
            for file, holders in undo:
                packer.put(file, holders)
            return None
        for (file, after), (_, before) in zip(move, undo, strict=True):
            self._add(before, -self._rules.sizes[file])
            self._add(after, self._rules.sizes[file])
        return undo

    def tolerates(self, worsening: float, temperature: float) -> bool:
        return worsening <= 0 or (temperature > 0 and self._random.random() < math.exp(-worsening / temperature))


def improve(
    rules: Rules, holders: Sequence[WorkerSet], routes: Routes, effort: Effort, steps: int, heat: float = 0
) -> list[WorkerSet]:
    """Move and trade files at random, and return the best placement seen.

    With `heat`, this is simulated annealing: early on, a move may add that fraction of its file's own load.
    """
    search = _Search(rules, holders, routes)
    best = list(holders)
    score = best_score = search.score()
    load_per_byte = search.load / rules.total
    for step in range(steps):
        if step % 256 == 0 and not effort.left_s:
            break
        move = search.propose()
        if (undo := search.apply(move)) is None:
            continue
        moved = search.score()
        temperature = heat * load_per_byte * rules.sizes[move[0][0]] * (1 - step / steps) ** 2
        if not search.tolerates(moved - score, temperature):
            search.apply(undo, check=False)
            continue
        score = moved
        if score < best_score - rules.total * 1e-13:
            best, best_score = list(search.packer.holders), score
    return best
