"""One worker's part in one attempt at a job: sample, map, encode and send, decode, reduce, deliver."""

import asyncio
from collections.abc import Callable, Collection, Coroutine
from contextlib import ExitStack, suppress

from hetcdc.engine.segments import read_buckets
from hetcdc.errors import explain
from hetcdc.failures import failure_of
from hetcdc.files.listing import describe_part, step_for
from hetcdc.transport.replicas import extents_from
from hetcdc.v1 import worker_pb2 as messages
from hetcdc.v1.storage_pb2 import File
from hetcdc.v1.worker_pb2 import RunJobResponse as Event
from hetcdc_worker.delivery import Delivery
from hetcdc_worker.inbox import Inbox
from hetcdc_worker.mapper import Mapper
from hetcdc_worker.outbox import Outbox
from hetcdc_worker.packs import Damaged
from hetcdc_worker.resources import Resources
from hetcdc_worker.threads import in_thread
from hetcdc_worker.workshop import Workshop

type Work = Coroutine[None, None, None]


class Job:
    """Each public method carries out one order. `spawn` runs work whose failure is the job's."""

    def __init__(
        self,
        resources: Resources,
        attempt: messages.Attempt,
        order: messages.StartOrder,
        emit: Callable[[Event], None],
        spawn: Callable[[Work], asyncio.Task[None]],
        cleanup: ExitStack,
    ) -> None:
        self._resources = resources
        self._attempt = attempt
        self._order = order
        self._emit = emit
        self._spawn = spawn
        self._cleanup = cleanup
        self._workshop = Workshop(resources, order.work, cleanup)
        self._delivery = Delivery(resources, attempt.job, order, self._workshop.folder)
        self._costs = messages.Stored()
        self._transfers: list[asyncio.Task[None]] = []
        self.mapper = Mapper(self._workshop, order, emit)
        self.inbox = Inbox(order.index, self._workshop.spool, self.mapper.read, order.compress)
        self._start_sending(range(len(order.workers)))

    def stop(self) -> None:
        self._workshop.stop()
        self._delivery.abandon()
        self.inbox.give_up()
        self._resources.bytes_by_kind["spilled"] += self._workshop.spool.spilled_bytes

    async def sample(self) -> None:
        order, workshop, marks = self._order, self._workshop, []
        await in_thread(workshop.open)
        await in_thread(self._delivery.open, self._cleanup)
        with suppress(Damaged):  # the others' samples will do
            if order.probes:
                probes = extents_from(order.probes)
                marks = await workshop.compute(workshop.program.sample, probes, order.probe_weights, order.marks)
        found = messages.Marks(keys=[key for (key, _), _ in marks], positions=[position for (_, position), _ in marks])
        self._emit(Event(sampled=messages.Sampled(marks=found, weights=[weight for _, weight in marks])))

    async def shuffle(self, order: messages.ShuffleOrder) -> None:
        self._outbox.waves.put_nowait(order)
        if await self.inbox.receive(order):
            self._emit(Event(shuffled=messages.Shuffled(wave=order.wave)))

    def regroup(self, order: messages.RegroupOrder) -> None:
        self._costs.epoch, self.mapper.lanes = order.epoch, order.lanes
        while self._transfers:
            self._transfers.pop().cancel()
        self._delivery.abandon()
        self._start_sending(order.live)
        self._emit(
            Event(regrouped=messages.Regrouped(epoch=order.epoch, received=self.inbox.give_up(order.first_wave)))
        )

    async def reduce(self, order: messages.ReduceOrder) -> None:
        start, lane, loop = self._order, self.mapper.lanes[order.lane], asyncio.get_running_loop()
        first_id = order.lane * start.blocks if order.lane >= len(start.workers) else 0
        segments = [self.mapper.segment(block, order.lane).blob for block in order.mapped]
        segments += [self.inbox.segments[first_id + block] for block in order.received]
        each, buckets = start.buckets_per_partition, len(self.mapper.buckets_of(order.lane))
        is_stored = not start.HasField("output") and not start.work.spec.output.startswith("scratch:")
        step = step_for(self._workshop.inputs.reader.size)

        def reduce_partition(rank: int) -> None:
            part = messages.Part(partition=lane.first + rank, worker=start.index, number=order.number)
            path = self._delivery.path_of(part)
            runs = read_buckets(segments, buckets, range(rank * each, (rank + 1) * each))
            records, effects = self._workshop.program.reduce(runs, path)
            size = path.stat().st_size
            if is_stored or start.work.intermediate:  # a later job must know where it may cut the part
                file = describe_part(path, self._delivery.dialect, max(step, size // 1024))
            else:
                file = File(size=size)
            reduced = messages.Reduced(part=part, file=file, records=records, effects=effects)
            loop.call_soon_threadsafe(self._emit, Event(reduced=reduced))

        await self._workshop.compute_each(reduce_partition, range(lane.end - lane.first))

    def deliver(self, order: messages.StoreOrder) -> None:
        async def store() -> None:
            self._outbox.waves.put_nowait(None)
            await self._outbox.all_sent.wait()
            self._costs.output_wire_bytes += await self._delivery.store(order)
            self._costs.spilled_bytes = self._workshop.spool.spilled_bytes
            self._costs.decode_seconds = self.inbox.decode_seconds
            self._emit(Event(stored=self._costs))

        self._transfer(store)

    async def commit(self, order: messages.CommitOrder) -> None:
        await self._delivery.commit(order.publish)
        self._emit(Event(committed=messages.Committed(published=order.publish)))

    def _start_sending(self, live: Collection[int]) -> None:
        outbox = self._outbox = Outbox(self._resources, self._order, self.mapper.read, self._costs)
        self._transfer(lambda: outbox.run(self._attempt, live))

    def _transfer(self, work: Callable[[], Work]) -> None:
        """A peer's failure is not this worker's. The coordinator decides what follows from it."""
        epoch = self._costs.epoch

        async def run() -> None:
            try:
                await work()
            except Exception as error:
                if (peer := explain(error).peer) is None:
                    raise
                self._emit(Event(stalled=messages.Stalled(epoch=epoch, peer=peer, failure=failure_of(error))))

        self._transfers.append(self._spawn(run()))
