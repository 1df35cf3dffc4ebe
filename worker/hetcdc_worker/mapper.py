"""Mapping the blocks that the coordinator asks for, and keeping their segments until the job ends."""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from xxhash import xxh3_64_intdigest

from hetcdc.engine.mapping import Cutter, Segment, recut
from hetcdc.engine.program import Target
from hetcdc.formats import Boundaries
from hetcdc.transport.replicas import extents_from
from hetcdc.v1 import worker_pb2 as messages
from hetcdc.v1.worker_pb2 import RunJobResponse as Event
from hetcdc_worker.packs import Damaged
from hetcdc_worker.threads import in_thread
from hetcdc_worker.workshop import Workshop

_REPORT_INTERVAL_S = 0.25


@dataclass
class _Mapped:
    lock: threading.Lock = field(default_factory=threading.Lock)
    result: messages.BlockResult | None = None
    segments: dict[int, Segment] = field(default_factory=dict)
    """By lane."""


class Mapper:
    def __init__(self, workshop: Workshop, order: messages.StartOrder, emit: Callable[[Event], None]) -> None:
        self._workshop = workshop
        self._order = order
        self._emit = emit
        self.lanes: Sequence[messages.Lane] = order.lanes
        self._own_lanes = range(len(order.workers))
        self._boundaries = Boundaries([])
        self._mapped: dict[int, _Mapped] = defaultdict(_Mapped)
        self._queue: deque[messages.Block] = deque()
        self._running_rounds: list[int] = []
        self._tasks = 0
        self._results: list[messages.BlockResult] = []
        self._reported_at = time.monotonic()

    def segment(self, block: int, lane: int) -> Segment:
        return self._mapped[block].segments[lane]

    def read(self, receiver: int, segment: int, offset: int, length: int) -> memoryview:
        lane, block = divmod(segment, self._order.blocks)
        return self._mapped[block].segments[lane or receiver].blob.view(offset, length)

    def buckets_of(self, lane: int) -> range:
        each = self._order.buckets_per_partition
        return range(self.lanes[lane].first * each, self.lanes[lane].end * each)

    async def map(self, order: messages.MapOrder) -> None:
        if order.HasField("boundaries"):
            self._boundaries = Boundaries(list(zip(order.boundaries.keys, order.boundaries.positions, strict=True)))
        if withdrawn := set(order.withdrawn):
            self._queue = deque(block for block in self._queue if block.id not in withdrawn)
        self._queue.extend(order.blocks)
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._workshop.width - self._tasks):
                self._tasks += 1
                tasks.create_task(self._work())

    async def _work(self) -> None:
        while self._queue:
            block = self._queue.popleft()
            self._running_rounds.append(block.round)
            result = await self._workshop.compute(self._answer, block, self._mapped[block.id])
            self._running_rounds.remove(block.round)
            if not self._queue and not self._running_rounds:
                await in_thread(self._workshop.inputs.verify)
            self._results.append(result)
            round_goes_on = block.round in self._running_rounds or (self._queue and self._queue[0].round == block.round)
            if not (round_goes_on and self._queue) or time.monotonic() - self._reported_at > _REPORT_INTERVAL_S:
                self._emit(Event(mapped=messages.Mapped(blocks=self._results)))
                self._results, self._reported_at = [], time.monotonic()
        self._tasks -= 1

    def _answer(self, block: messages.Block, mapped: _Mapped) -> messages.BlockResult:
        with mapped.lock:
            lacking = [lane for lane in block.lanes if lane not in mapped.segments]
            try:
                if mapped.result is None or any(self._root_of(lane) not in mapped.segments for lane in lacking):
                    mapped.result = self._map(block, mapped, lacking)
                else:
                    self._recut(mapped, lacking)
            except Damaged as error:
                return messages.BlockResult(id=block.id, unreadable=str(error))
            segments = [mapped.segments[lane] for lane in block.lanes]
        answer = messages.BlockResult(
            segments=messages.Segments(
                ids=block.lanes, lengths=[s.blob.size for s in segments], digests=[s.digest for s in segments]
            )
        )
        answer.MergeFrom(mapped.result)
        return answer

    def _map(self, block: messages.Block, mapped: _Mapped, lacking: Sequence[int]) -> messages.BlockResult:
        """Of a user's map, all is kept, so that it never runs twice. A sort skips what nobody has asked for."""
        program = self._workshop.program
        cutter = self._cutter(
            {*self._own_lanes, *lacking}, lacking if program.is_ours else [*self._own_lanes, *lacking]
        )
        only = block.partition if block.HasField("partition") else None
        buckets = self.buckets_of(self._own_lanes[-1]).stop
        effects = program.map(extents_from(block.extents), Target(buckets, self._boundaries, only, cutter.add))
        mapped.segments |= cutter.finish()
        result = messages.BlockResult(
            id=block.id, raw_lengths=[cutter.raw_lengths[lane] for lane in self._own_lanes], effects=effects
        )
        if program.is_ours:
            result.effects.records = cutter.records
        else:
            result.version = xxh3_64_intdigest(
                b"".join(mapped.segments[k].raw_digest.to_bytes(8) for k in self._own_lanes)
            )
        return result

    def _recut(self, mapped: _Mapped, lanes: Sequence[int]) -> None:
        for root in set(map(self._root_of, lanes)):
            within = [lane for lane in lanes if self._root_of(lane) == root]
            cutter = self._cutter(within, within)
            recut(mapped.segments[root], self.buckets_of(root), cutter, self._workshop.spool)
            mapped.segments |= cutter.finish()

    def _cutter(self, lanes: Iterable[int], wanted: Sequence[int]) -> Cutter:
        leaving = [lane for lane in wanted if self._order.compress and self.lanes[lane].reducer != self._order.index]
        return Cutter(self._workshop.spool, {lane: self.buckets_of(lane) for lane in lanes}, set(wanted), set(leaving))

    def _root_of(self, lane: int) -> int:
        return next(k for k in self._own_lanes if self.lanes[k].first <= self.lanes[lane].first < self.lanes[k].end)
