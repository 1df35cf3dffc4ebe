"""Fitting whole files into the capacities, as near as possible to where a scheme wants them."""

import math
from collections.abc import Callable, Sequence

from hetcdc.errors import NoRoom
from hetcdc.planning.effort import Effort
from hetcdc.planning.rules import DUST, Held, Rules
from hetcdc.planning.sets import WorkerSet, members, set_of


class Packer:
    """A placement of whole files in the making. It always leaves room, in bytes, for the files still to come."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.holders: list[WorkerSet] = [0] * len(rules.sizes)
        self.room = [capacity * (1 + DUST / 1000) for capacity in rules.capacities]
        self._room_in_all = rules.storage_limit * (1 + DUST / 1000)
        self._unplaced = rules.total

    def put(self, file: int, holders: WorkerSet) -> None:
        """Move the file to these holders. The empty set takes it off."""
        size, before = self.rules.sizes[file], self.holders[file]
        for worker in members(before):
            self.room[worker] += size
        for worker in members(holders):
            self.room[worker] -= size
        self._room_in_all -= size * (holders.bit_count() - before.bit_count())
        self._unplaced -= size * (bool(holders) - bool(before))
        self.holders[file] = holders

    def within_capacity(self) -> bool:
        return min(self._room_in_all, *self.room) >= 0

    def fits(self, file: int, holders: WorkerSet) -> bool:
        """Whether a file that is not placed may go to these holders."""
        rules, size = self.rules, self.rules.sizes[file]
        if not rules.allows(holders) or any(self.room[worker] < size for worker in members(holders)):
            return False
        to_come = self._unplaced - size
        if to_come < rules.total * DUST:
            return size * holders.bit_count() <= self._room_in_all
        needed = to_come * rules.min_replicas * (1 - DUST)
        usable = sum([min(to_come, room - size * (holders >> k & 1)) for k, room in enumerate(self.room)])
        return needed <= min(usable, self._room_in_all - size * holders.bit_count())

    def nearest(self, file: int, wish: WorkerSet) -> WorkerSet | None:
        """The wish itself, or it with roomier workers for the full ones, or with fewer replicas."""
        if self.fits(file, wish):
            return wish
        size = self.rules.sizes[file]
        roomiest = sorted((k for k, room in enumerate(self.room) if room >= size), key=lambda k: -self.room[k])
        wished_first = sorted(roomiest, key=lambda worker: not wish >> worker & 1)
        for count in range(max(wish.bit_count(), self.rules.min_replicas), self.rules.min_replicas - 1, -1):
            for preferred in (wished_first, roomiest):
                if self.fits(file, holders := self.rules.complete(0, preferred, count)):
                    return holders
        return None


def largest_first(rules: Rules) -> list[int]:
    return sorted(range(len(rules.sizes)), key=lambda file: -rules.sizes[file])


def pack(rules: Rules, effort: Effort, wish: Callable[[Packer, int], WorkerSet]) -> list[WorkerSet]:
    """Each file's holders. `wish` is asked once for each file, the largest first."""
    packer, wishes, stuck = Packer(rules), {}, False
    for file in largest_first(rules):
        wishes[file] = wish(packer, file)
        holders = None if stuck else packer.nearest(file, wishes[file])
        stuck = holders is None
        packer.put(file, holders or 0)
    if stuck:  # first make sure of the fewest replicas, and then grant what wishes still fit
        packer = _safely_packed(rules, effort)
        for file, wished in wishes.items():
            safe = packer.holders[file]
            packer.put(file, 0)
            packer.put(file, packer.nearest(file, wished) or safe)
    return packer.holders


def _safely_packed(rules: Rules, effort: Effort) -> Packer:
    packer = Packer(rules)
    for file in largest_first(rules):
        if (holders := packer.nearest(file, 0)) is None:
            break
        packer.put(file, holders)
    else:
        return packer
    from hetcdc.planning.whole_programs import solve_packing

    small = len(set(rules.sizes)) * rules.size <= 5000 * effort.limit_s + 500
    found = solve_packing(rules, max(1, effort.left_s)) if small else None
    if found is None:
        zones = f" in {rules.min_zones} zones" if len(rules.zones) < rules.size else ""
        raise NoRoom(
            f"the workers have the capacity in all, but no way was found to fit {rules.min_replicas} whole "
            f"replica(s) of each file{zones}. Add capacity, or let files be split"
        )
    return packed(rules, found)


def packed(rules: Rules, holders: Sequence[WorkerSet]) -> Packer:
    packer = Packer(rules)
    for file, held in enumerate(holders):
        packer.put(file, held)
    return packer


def whole_pieces(rules: Rules, holders: Sequence[WorkerSet]) -> list[Held]:
    return [Held(file, size, held) for file, (size, held) in enumerate(zip(rules.sizes, holders, strict=True))]


def nth_subset(workers: int, size: int, rank: int) -> WorkerSet:
    """The subset at this rank in lexicographic order, without listing those before it."""
    chosen: list[int] = []
    for worker in range(workers):
        if len(chosen) < size:
            starting_here = math.comb(workers - worker - 1, size - len(chosen) - 1)
            if rank < starting_here:
                chosen.append(worker)
            else:
                rank -= starting_here
    return set_of(chosen)
