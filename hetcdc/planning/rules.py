"""What a placement must respect, and why some problems have none."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hetcdc.errors import BadInput, NoRoom
from hetcdc.planning.cluster import Batches, Cluster
from hetcdc.planning.model import Problem
from hetcdc.planning.sets import WorkerSet, members
from hetcdc.planning.waterfill import water_fill
from hetcdc.sizes import format_size

DUST = 1e-9
"""Relative differences below this are rounding."""


class Held(NamedTuple):
    """A piece, with its file and its holders by index."""

    file: int
    size: float
    holders: WorkerSet


def batches_of(pieces: Iterable[Held]) -> Batches:
    batches: dict[WorkerSet, float] = defaultdict(float)
    for piece in pieces:
        if piece.size:
            batches[piece.holders] += piece.size
    return dict(batches)


class Rules(Cluster):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.workers)
        self.problem = problem
        self.sizes = [file.size for file in problem.files]
        self.total = math.fsum(self.sizes)
        self.min_replicas = problem.min_replicas
        self.capacities = [min(worker.capacity, self.total) for worker in problem.workers]
        self.storage_limit = min(sum(self.capacities), (problem.replication or self.size) * self.total)
        self.replication = self.storage_limit / self.total if self.total else float(self.min_replicas)
        """The most copies that the average byte can have."""
        if abs(self.replication - round(self.replication)) < DUST:
            self.replication = round(self.replication)
        zones: dict[str | int, WorkerSet] = defaultdict(int)
        for index, worker in enumerate(problem.workers):
            zones[worker.zone or index] |= 1 << index
        self.zones = list(zones.values())
        self.zone_of = [zones[worker.zone or index] for index, worker in enumerate(problem.workers)]
        self._zone_capacities = [
            min(self.total, sum(self.capacities[worker] for worker in members(zone))) for zone in self.zones
        ]
        self._refuse_impossible()
        copies = sum(self._zone_capacities) / self.total if self.total else len(self.zones)
        whole = 0 if problem.split else max(self.sizes, default=0)
        able = sum(any(self.capacities[worker] >= whole for worker in members(zone)) for zone in self.zones)
        self.min_zones = min(self.min_replicas, int(copies + DUST), able)
        """Every byte is in this many zones: one for each required replica, if that many zones have room."""

    def show(self, size: float) -> str:
        return format_size(size) if self.problem.in_bytes else f"{size:.6g}"

    def zones_spanned(self, holders: WorkerSet) -> int:
        if len(self.zones) == self.size:
            return holders.bit_count()
        return len({self.zone_of[worker] for worker in members(holders)})

    def allows(self, holders: WorkerSet) -> bool:
        return holders.bit_count() >= self.min_replicas and self.zones_spanned(holders) >= self.min_zones

    def complete(self, holders: WorkerSet, preferred: Sequence[int], count: int) -> WorkerSet:
        """Add preferred workers until the zones are enough and there are `count` holders, or none is left."""
        for worker in preferred:
            if self.zones_spanned(holders) >= self.min_zones:
                break
            if not holders & self.zone_of[worker]:
                holders |= 1 << worker
        for worker in preferred:
            if holders.bit_count() >= count:
                break
            holders |= 1 << worker
        return holders

    def even_usage(self) -> list[float]:
        """The fraction of the input on each worker, when all that may be stored is spread by reduce share."""
        limits = [capacity / self.total for capacity in self.capacities]
        zone_shares = [sum(self.shares[worker] for worker in members(zone)) for zone in self.zones]
        zone_limits = [capacity / self.total for capacity in self._zone_capacities]
        required = [0.0] * self.size
        for zone, amount in zip(
            self.zones, water_fill(self.min_zones, zone_shares, [0] * len(self.zones), zone_limits), strict=True
        ):
            inside = members(zone)
            parts = water_fill(amount, [self.shares[k] for k in inside], [0] * len(inside), [limits[k] for k in inside])
            for worker, part in zip(inside, parts, strict=True):
                required[worker] = part
        room = [limit - used for limit, used in zip(limits, required, strict=True)]
        extra = water_fill(self.replication - self.min_zones, self.shares, required, room)
        return [used + more for used, more in zip(required, extra, strict=True)]

    def lower_bound(self) -> float:
        """No XOR packet serves more receivers than a part of it has holders, and each worker needs what it lacks."""
        largest_first = sorted(self.shares, reverse=True)

        def with_copies(copies: int) -> float:
            return max(0.0, 1 - sum(largest_first[:copies])) / copies

        # That is convex in the number of copies, so a mix of the two nearest numbers does best.
        whole = int(self.replication)
        beyond = self.replication - whole
        coded = self.total * ((1 - beyond) * with_copies(whole) + beyond * with_copies(whole + 1))
        lacking = max(share * (self.total - held) for share, held in zip(self.shares, self.capacities, strict=True))
        return max(coded, lacking) if whole < self.size else 0.0

    def _refuse_impossible(self) -> None:
        problem, needed = self.problem, self.min_replicas
        if needed > self.size:
            raise BadInput(f"{needed} replicas need {needed} workers, and there are only {self.size}")
        if problem.replication is not None and problem.replication < needed:
            raise BadInput(f"a replication of {problem.replication:g} cannot give every byte {needed} replicas")
        if not problem.split and problem.files:
            largest = max(problem.files, key=lambda file: file.size)
            able = sum(worker.capacity >= largest.size for worker in problem.workers)
            if able < needed:
                who = {0: "no worker", 1: "only one worker"}.get(able, f"only {able} workers")
                need = f"; {needed} replicas need {needed}" if needed > 1 else ""
                raise NoRoom(
                    f"{largest.name} is {self.show(largest.size)} and {who} can hold it{need}. "
                    "Add capacity, or let files be split"
                )
        self.require_room_for(needed)

    def require_room_for(self, replication: float) -> None:
        if sum(self.capacities) < replication * self.total * (1 - DUST):
            raise NoRoom(
                f"too little capacity: storing {self.show(self.total)} at replication {replication:g} takes "
                f"{self.show(replication * self.total)}, and the workers have room for "
                f"{self.show(sum(self.capacities))} of it. Add capacity or lower the replication"
            )
