"""Scheduling a job's rounds from their segments' real sizes, and keeping the account of what they send."""

from functools import lru_cache

from hetcdc.planning.checking import check_schedule
from hetcdc.planning.cluster import Batches, Cluster, Demands
from hetcdc.planning.costs import Workload
from hetcdc.planning.effort import Effort
from hetcdc.planning.groups import Routes, coded_load, perfect_load
from hetcdc.planning.model import SchedulerFunction, Worker
from hetcdc.planning.nesting import find_routes
from hetcdc.planning.planner import run_scheduler
from hetcdc.planning.scheduling import Send, schedule
from hetcdc.planning.sets import WorkerSet, members
from hetcdc.planning.slicing import Segments, slice_segments
from hetcdc.v1.job_pb2 import Schedule

_GOOD_ENOUGH = 0.003
_SURPRISE = 1.15
"""A round that codes this much worse than planned has skewed keys, and gets routes of its own."""


@lru_cache(maxsize=8)
def _planned_routes(workers: tuple[Worker, ...], batches: tuple[tuple[WorkerSet, float], ...]) -> Routes:
    cluster = Cluster(workers)
    return find_routes(cluster, cluster.demands(dict(batches)), Effort(), _GOOD_ENOUGH)


def workload(
    cluster: Cluster, batches: Batches, compression_ratio: float, growth: float, may_code: bool, nested: bool
) -> Workload:
    size, demands = sum(batches.values()), cluster.demands(batches)
    uncoded = coded = sum(demands.values())
    if may_code:
        coded = coded_load(demands, _planned_routes(tuple(cluster.workers), tuple(batches.items())) if nested else {})
    plain = sum(
        batch * (1 - sum(cluster.shares[k] for k in members(held)) / held.bit_count())
        for held, batch in batches.items()
    )
    copies = sum(cluster.stored(batches)) / size if size else 1
    return Workload(size, copies, growth * plain, growth * uncoded, growth * coded, compression_ratio)


class Shuffle:
    def __init__(
        self, cluster: Cluster, batches: Batches, coded: bool, nested: bool, scheduler: SchedulerFunction | None = None
    ) -> None:
        self._cluster = cluster
        self._batches = batches
        self._coded = coded
        self._nested = nested
        self._scheduler = scheduler
        self._routes: Routes | None = {} if coded else None
        self._planned_waste = 1.0
        self.rounds: list[Schedule] = []
        self.load_by_worker = [0] * cluster.size
        self.planned_load = 0.0
        self.padding_bytes = 0

    def prepare(self) -> None:
        """Solve the routes. It needs no segment, so it can run while the first round is mapped."""
        expected = self._cluster.demands(self._batches)
        if self._coded and self._nested and not self._scheduler:
            self._routes = _planned_routes(tuple(self._cluster.workers), tuple(self._batches.items()))
        self.planned_load = sum(expected.values()) if self._routes is None else coded_load(expected, self._routes)
        self._planned_waste = self.planned_load / perfect_load(expected) if expected else 1.0

    def schedule_round(self, segments: Segments) -> Schedule:
        demands = {demand: sum(length for _, length in needed) for demand, needed in segments.items()}
        sends = self._sends(demands)
        check_schedule(self._cluster, demands, sends)
        published = Schedule()
        for sender, packets in enumerate(slice_segments(sends, segments, self._cluster.size)):
            add_packet = published.senders.add().packets.add
            for packet in packets:
                receivers, blocks, offsets, lengths = zip(*packet, strict=True)
                add_packet(receivers=receivers, blocks=blocks, offsets=offsets, lengths=lengths)
                self.load_by_worker[sender] += max(lengths)
                self.padding_bytes += max(lengths) * len(lengths) - sum(lengths)
        self.rounds.append(published)
        return published

    def _sends(self, demands: Demands) -> list[Send]:
        if self._scheduler:
            return run_scheduler(self._cluster, demands, self._scheduler)
        routes = self._routes
        if routes is not None and self._nested:
            load = coded_load(demands, routes)
            if load > perfect_load(demands) * self._planned_waste * _SURPRISE:
                fresh = find_routes(self._cluster, demands, Effort(0.5))
                routes = fresh if coded_load(demands, fresh) < load else routes
        return schedule(self._cluster, demands, routes, self.load_by_worker)
