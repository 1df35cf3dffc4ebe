"""Groups of workers that exchange coded packets, and the least that a group must send."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from hetcdc.planning.cluster import Demands
from hetcdc.planning.sets import WorkerSet

type Routes = Mapping[tuple[WorkerSet, int], Sequence[tuple[WorkerSet, float]]]
"""Nesting: the groups that a demand rides in, each with its fraction. A demand that is not listed rides in
the group of its holders and its receiver."""
type Lanes = dict[int, list[tuple[WorkerSet, float]]]
"""What one group carries for each of its members: bytes, by the holders of their batch."""


def group_cost(size: int, lanes: Collection[float]) -> float:
    """A member is served by what the others send, and a packet serves all members but its sender."""
    longest, shared = max(lanes), sum(lanes) / (size - 1)
    return max(shared, longest)


def routes_of(routes: Routes, holders: WorkerSet, receiver: int) -> Sequence[tuple[WorkerSet, float]]:
    return routes.get((holders, receiver)) or ((holders | 1 << receiver, 1.0),)


def fill_groups(demands: Demands, routes: Routes) -> dict[WorkerSet, Lanes]:
    groups: dict[WorkerSet, Lanes] = defaultdict(dict)
    for (holders, receiver), size in demands.items():
        if size > 0:
            for group, fraction in routes_of(routes, holders, receiver):
                groups[group].setdefault(receiver, []).append((holders, size * fraction))
    return groups


def lane_sizes(lanes: Lanes) -> dict[int, float]:
    return {receiver: sum([size for _, size in lane]) for receiver, lane in lanes.items()}


def coded_load(demands: Demands, routes: Routes) -> float:
    groups = fill_groups(demands, routes)
    return sum(group_cost(group.bit_count(), lane_sizes(lanes).values()) for group, lanes in groups.items())


def perfect_load(demands: Demands) -> float:
    """The load if no packet had any padding. No routes do better."""
    return sum(size / holders.bit_count() for (holders, _), size in demands.items())
