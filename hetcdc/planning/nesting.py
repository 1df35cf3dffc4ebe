"""Routes for given demands: which smaller groups carry the bytes that would otherwise be padded."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from hetcdc.planning.cluster import Cluster, Demands
from hetcdc.planning.effort import Effort
from hetcdc.planning.groups import Routes, coded_load, group_cost, perfect_load
from hetcdc.planning.sets import WorkerSet, members, subsets

_MAX_LANES = 400_000
_SLIVER = 0.01
"""The greedy search opens no group for less than this fraction of the mean demand."""


def find_routes(cluster: Cluster, demands: Demands, effort: Effort, good_enough: float = 1e-9) -> Routes:
    """Exact where the linear program fits the effort, and greedy beyond that."""
    unnested = coded_load(demands, {})
    if unnested <= perfect_load(demands) * (1 + good_enough):
        return {}
    batches = {holders for holders, _ in demands}
    shared = _shared_sets(batches, cluster.size)
    if sum(cluster.size - held.bit_count() for held in shared) <= 1.5 * effort.rows and effort.left_s:
        from hetcdc.planning.program import solve_routes

        if (routes := solve_routes(cluster, demands, shared, effort.left_s)) is not None:
            return routes
    routes = greedy_routes(cluster, demands, effort)
    return routes if coded_load(demands, routes) < unnested else {}


def _shared_sets(batches: Collection[WorkerSet], workers: int) -> dict[WorkerSet, list[WorkerSet]]:
    """Sets of workers that hold a batch in common, with those batches, the smallest first."""
    depth = max(map(int.bit_count, batches))

    def sizes(holders: WorkerSet) -> set[int]:
        count = holders.bit_count()
        return {min(2, count), *range(max(2, count - depth), count + 1)}

    def lanes() -> int:
        return min(1 << workers, sum(math.comb(held.bit_count(), size) for held in batches for size in sizes(held)))

    while depth and lanes() * workers > _MAX_LANES:
        depth -= 1
    shared = defaultdict(list)
    for holders in sorted(batches, key=lambda holders: (holders.bit_count(), holders)):
        for size in sizes(holders):
            for subset in subsets(holders, size):
                shared[subset].append(holders)
    return dict(shared)


def greedy_routes(cluster: Cluster, demands: Demands, effort: Effort) -> Routes:
    """Take first whatever can be coded with the highest gain, then with the next, and last fill the padding."""
    search = _GreedySearch(cluster, demands)
    groups = search.groups_with_lanes()
    for gain in range(max((lanes for _, lanes in groups), default=1), 0, -1):
        for visited, (group, lanes) in enumerate(groups):
            if visited % 1024 == 0 and not effort.left_s:
                return search.routes()
            if gain == 1:
                search.fill_padding(group)
            elif gain <= lanes:
                search.code(group, gain)
    return search.routes()


class _GreedySearch:
    def __init__(self, cluster: Cluster, demands: Demands) -> None:
        self._cluster = cluster
        self._demands = demands
        self._left: list[dict[WorkerSet, float]] = [{} for _ in range(cluster.size)]
        for (holders, receiver), size in demands.items():
            self._left[receiver][holders] = size
        self._shared = _shared_sets({holders for holders, _ in demands}, cluster.size)
        self._sliver = _SLIVER * sum(demands.values()) / len(demands)
        self._carried: dict[WorkerSet, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        self._taken: dict[tuple[WorkerSet, int], dict[WorkerSet, float]] = defaultdict(lambda: defaultdict(float))

    def groups_with_lanes(self) -> list[tuple[WorkerSet, int]]:
        """Groups in which two or more members can be served, with the highest gain that each could reach."""
        bits = [1 << worker for worker in range(self._cluster.size)]
        lanes = Counter(held | bit for held in self._shared for bit in bits if not held & bit)
        found = [(group, count) for group, count in lanes.items() if count > 1 and group.bit_count() > 2]
        found.sort(key=lambda item: (-item[0].bit_count(), -item[1]))
        return [(group, min(count, group.bit_count() - 1)) for group, count in found]

    def code(self, group: WorkerSet, gain: int) -> None:
        supplies = dict(self._supplies(group))
        if len(supplies) < gain:
            return
        largest_first = sorted(supplies.values(), reverse=True)
        length = min(sum(largest_first[full:]) / (gain - full) for full in range(gain))
        if length > self._sliver:
            for receiver, supply in supplies.items():
                self._take(group, receiver, min(supply, length))

    def fill_padding(self, group: WorkerSet) -> None:
        if carried := self._carried.get(group):
            cost = group_cost(group.bit_count(), carried.values())
            for receiver, supply in list(self._supplies(group)):
                free = min(cost - carried[receiver], cost * (group.bit_count() - 1) - sum(carried.values()))
                if free > self._sliver:
                    self._take(group, receiver, min(supply, free))

    def routes(self) -> Routes:
        routes = {}
        for (holders, receiver), taken in self._taken.items():
            if rest := self._left[receiver].pop(holders, 0):
                taken[holders | 1 << receiver] += rest
            size = self._demands[holders, receiver]
            routes[holders, receiver] = [(group, amount / size) for group, amount in taken.items()]
        return routes

    def _supplies(self, group: WorkerSet) -> Iterator[tuple[int, float]]:
        for receiver in members(group):
            left, supply = self._left[receiver], 0.0
            for holders in self._shared.get(group ^ 1 << receiver, ()):
                supply += left.get(holders, 0)
            if supply:
                yield receiver, supply

    def _take(self, group: WorkerSet, receiver: int, amount: float) -> None:
        left = self._left[receiver]
        for holders in self._shared[group ^ 1 << receiver]:
            if amount > 0 and holders in left:
                taken = left.pop(holders)
                if taken > amount * (1 + 1e-9):
                    left[holders], taken = taken - amount, amount
                self._taken[holders, receiver][group] += taken
                self._carried[group][receiver] += taken
                amount -= taken
