"""From demands and routes to packets: who sends how much in each group."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hetcdc.planning.cluster import Cluster, Demands
from hetcdc.planning.groups import Lanes, Routes, fill_groups, group_cost, lane_sizes
from hetcdc.planning.rules import DUST
from hetcdc.planning.sets import WorkerSet, members
from hetcdc.planning.waterfill import water_fill

_SLACKS = (0.005, 0.01, 0.02)
_EVEN = 1.05
"""Senders within this factor of each other count as even."""


class Send(NamedTuple):
    """A packet, with workers by index. Each part is (receiver, holders, bytes)."""

    sender: int
    parts: Sequence[tuple[int, WorkerSet, float]]

    @property
    def load(self) -> float:
        return max([size for _, _, size in self.parts])


class _Group(NamedTuple):
    workers: tuple[int, ...]
    lanes: Lanes
    sizes: dict[int, float]
    cost: float


def schedule(
    cluster: Cluster, demands: Demands, routes: Routes | None, sent_before: Sequence[float] | None = None
) -> list[Send]:
    """The least load for the routes, shared so that the busiest sender ends first. No routes means uncoded.

    A running job passes what each worker has sent in earlier rounds. Its segments differ a little by chance,
    and a schedule of least load magnifies that, so there up to 2% more load may be spent on evening senders out.
    """
    if routes is None:
        filled = [(holders | 1 << k, {k: [(holders, size)]}) for (holders, k), size in demands.items() if size > 0]
    else:
        filled = list(fill_groups(demands, routes).items())
    groups = []
    for group, lanes in filled:
        sizes = lane_sizes(lanes)
        groups.append(_Group(members(group), lanes, sizes, group_cost(group.bit_count(), sizes.values())))

    settled = 1e-7 if sent_before is None else 1e-3
    amounts, spread = _share_out(cluster, groups, sent_before or [0.0] * cluster.size, 0, settled)
    if sent_before is not None and routes is not None and _EVEN < spread < 2:
        for slack in _SLACKS:
            evened, spread = _share_out(cluster, groups, sent_before, slack, settled)
            if spread <= _EVEN:
                amounts = evened
                break
    return [send for group, sent in zip(groups, amounts, strict=True) for send in _packets(group, sent)]


def _share_out(
    cluster: Cluster, groups: Sequence[_Group], sent_before: Sequence[float], slack: float, settled: float
) -> tuple[list[dict[int, float]], float]:
    """What each member of each group sends, and how many times longer the busiest takes than the idlest."""
    sent, speeds = list(sent_before), cluster.speeds
    amounts: list[dict[int, float]] = [{} for _ in groups]
    total = sum(group.cost for group in groups)
    # Where groups are many, giving each to one sender is balance enough, and makes fewer packets.
    grain = total / (100 * cluster.size)

    def assign(index: int) -> bool:
        """Share one group's cost given all the others', and say whether there was any choice."""
        workers, _, sizes, least = groups[index]
        cost = least * (1 + slack) if len(sizes) > 1 else least
        for worker, amount in amounts[index].items():
            sent[worker] -= amount
        limits = [cost - sizes.get(worker, 0) for worker in workers]
        free = sum(limits) > cost * (1 + DUST)
        idle = [worker for worker in workers if worker not in sizes]
        if not free:
            amounts[index] = dict(zip(workers, limits, strict=True))
        elif cost < grain and idle:
            amounts[index] = {min(idle, key=lambda worker: (sent[worker] + least) / speeds[worker]): least}
        else:
            shared = water_fill(cost, [speeds[k] for k in workers], [sent[k] for k in workers], limits)
            amounts[index] = dict(zip(workers, shared, strict=True))
        for worker, amount in amounts[index].items():
            sent[worker] += amount
        return free

    flexible = [index for index in range(len(groups)) if assign(index)]
    for _ in range(min(200, 1 + 20_000 // (len(flexible) + 1))):
        before = list(sent)
        for index in flexible:
            assign(index)
        if all(abs(old - new) <= settled * total for old, new in zip(before, sent, strict=True)):
            break
    times = [amount / speed for amount, speed in zip(sent, speeds, strict=True)]
    return amounts, max(times) / min(times) if min(times) > 0 else float("inf")


def _packets(group: _Group, amounts: Mapping[int, float]) -> Iterator[Send]:
    """Each member's lane is shared among the other members in proportion to what they send."""
    senders = {worker: amount for worker, amount in amounts.items() if amount > group.cost * DUST}
    for receiver, size in group.sizes.items():
        if senders.keys() <= {receiver}:  # its lane is so small beside the others that rounding has lost it
            senders[next(worker for worker in group.workers if worker != receiver)] = size
    covers = {receiver: sum([amount for k, amount in senders.items() if k != receiver]) for receiver in group.lanes}
    last = {receiver: next(k for k in reversed(senders) if k != receiver) for receiver in group.lanes}
    queues = {receiver: lane[::-1] for receiver, lane in group.lanes.items()}
    for sender, amount in senders.items():
        runs = {
            receiver: _take(
                queue, math.inf if sender == last[receiver] else group.sizes[receiver] * amount / covers[receiver]
            )
            for receiver, queue in queues.items()
            if receiver != sender
        }
        for parts in side_by_side(runs, group.cost * DUST):
            yield Send(sender, [(receiver, holders, size) for receiver, holders, _, size in parts])


def _take(queue: list[tuple[WorkerSet, float]], amount: float) -> list[tuple[WorkerSet, float, float]]:
    taken, dust = [], amount * DUST if amount < math.inf else 0
    while queue and amount > dust:
        holders, size = queue.pop()
        if size > amount + dust:
            queue.append((holders, size - amount))
            size = amount
        taken.append((holders, 0.0, size))
        amount -= size
    return taken


def side_by_side[N: (int, float)](
    runs: Mapping[int, list[tuple[int, N, N]]], dust: N
) -> Iterator[list[tuple[int, int, N, N]]]:
    """Lay each receiver's runs of (source, offset, length) side by side, and cut wherever one of them changes.

    That gives packets with one slice for each receiver, and no more load than the longest receiver's bytes.
    """
    queues = {receiver: queue[::-1] for receiver, queue in runs.items() if queue}
    while queues:
        step = min((queue[-1][2] for queue in queues.values() if len(queue) > 1), default=None)
        slices = []
        for receiver, queue in queues.items():
            source, offset, length = queue.pop()
            if step is not None and length > step + dust:
                queue.append((source, offset + step, length - step))
                length = step
            slices.append((receiver, source, offset, length))
        yield slices
        queues = {receiver: queue for receiver, queue in queues.items() if queue}
