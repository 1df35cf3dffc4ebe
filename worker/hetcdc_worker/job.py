"""One worker's part in one attempt at a job: sample, map, encode and send, decode, reduce, deliver."""

import asyncio
import os
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path

from hetcdc.engine import coding
from hetcdc.engine.blocks import Block
from hetcdc.engine.mapping import Partitioner, Segment, map_block
from hetcdc.engine.reducing import Sorter
from hetcdc.engine.sampling import Density, sample
from hetcdc.engine.segments import read_buckets
from hetcdc.engine.spool import Spool
from hetcdc.errors import Aborted
from hetcdc.files.outputs import attempt_name, discard
from hetcdc.files.reading import PlainFile
from hetcdc.formats import format_named
from hetcdc.sources import Extent, Joined
from hetcdc.transport.replicas import extents_from, holders_of, splits_within, upload
from hetcdc.v1 import worker_pb2 as messages
from hetcdc.v1.job_pb2 import Packet
from hetcdc.v1.storage_pb2 import Dataset, Route
from hetcdc.v1.worker_pb2 import RunJobResponse as Event
from hetcdc_worker.inbox import Inbox, slices_of
from hetcdc_worker.inputs import Inputs, require_shared
from hetcdc_worker.resources import Resources
from hetcdc_worker.threads import in_thread


class Job:
    """Each public method carries out one order. What the job holds is freed by `cleanup`."""

    def __init__(
        self,
        resources: Resources,
        attempt: messages.Attempt,
        order: messages.StartOrder,
        emit: Callable[[Event], None],
        cleanup: ExitStack,
    ) -> None:
        self._resources = resources
        self._attempt = attempt
        self._order = order
        self._emit = emit
        self._format = format_named(order.format)
        self._spool = cleanup.enter_context(Spool(resources.budget, resources.store.scratch))
        self._parts_dir = (
            Path(os.fsdecode(order.staging_path))
            if order.staging_path
            else resources.store.scratch / secrets.token_hex(8)
        )
        cleanup.callback(discard, self._parts_dir)
        self._mapped: dict[int, list[Segment]] = {}
        self._to_send: asyncio.Queue[messages.ShuffleOrder] = asyncio.Queue()
        self._all_sent = asyncio.Event()
        self._costs = messages.Stored()
        self._stopped = False
        self.inbox = Inbox(order.index, self._spool, self._read_mapped, order.compress)

    def stop(self) -> None:
        self._stopped = True
        self.inbox.close()

    async def sample(self) -> None:
        order = self._order
        self._inputs = await in_thread(Inputs, order.inputs, self._resources.store)
        if order.staging_path:
            require_shared(self._parts_dir)
        else:
            self._parts_dir.mkdir()
        extents = [extent for block in order.blocks if block.sample for extent in extents_from(block.extents)]
        density = Density(order.sampling.stride_bytes, order.sampling.keep_every)
        marks = await self._compute(sample, self._format, self._inputs.source, extents, density)
        found = messages.Marks(keys=[key for key, _ in marks], positions=[position for _, position in marks])
        self._emit(Event(sampled=messages.Sampled(marks=found)))

    async def map(self, order: messages.MapOrder) -> None:
        boundaries = list(zip(order.boundaries.keys, order.boundaries.positions, strict=True))
        self._partitioner = Partitioner(boundaries, order.reducers, len(self._order.workers))
        for number in range(self._order.rounds):
            blocks = [block for block in self._order.blocks if block.round == number]
            await self._compute_each(self._map_block, blocks)
            if number == self._order.rounds - 1:
                await in_thread(self._inputs.verify)
            segments = [segment for block in blocks for segment in self._mapped[block.id]]
            described = messages.Segments(lengths=[s.blob.size for s in segments], digests=[s.digest for s in segments])
            raw_lengths = [segment.raw_bytes for segment in segments]
            self._emit(Event(mapped=messages.Mapped(round=number, segments=described, raw_lengths=raw_lengths)))

    def _map_block(self, block: messages.Block) -> None:
        records = Block(self._format, self._inputs.source, extents_from(block.extents))
        leaving, fellows = (
            set(range(len(self._order.workers))) - set(block.mappers),
            set(block.mappers) - {self._order.index},
        )
        compressed = leaving if self._order.compress else ()
        self._mapped[block.id] = map_block(records, self._partitioner, self._spool, compressed, skip=fellows)

    def _read_mapped(self, receiver: int, block: int, offset: int, length: int) -> memoryview:
        return self._mapped[block][receiver].blob.view(offset, length)

    async def send(self) -> None:
        """Encode and send each round's packets, as its schedule arrives."""
        order, destination = self._order, messages.PushRequest(attempt=self._attempt)
        others = set(range(len(order.workers))) - {order.index}
        async with self._resources.outlets.open(
            order.route, order.workers, others, destination, order.window_bytes
        ) as transport:
            for _ in range(order.rounds):
                shuffle = await self._to_send.get()
                for scheduled in shuffle.sends.packets:
                    for packet in coding.cut(slices_of(scheduled), transport.piece_bytes):
                        started = time.perf_counter()
                        payload = coding.encode(packet, self._read_mapped)
                        self._costs.encode_seconds += time.perf_counter() - started
                        receivers, blocks, offsets, lengths = zip(*packet, strict=True)
                        header = Packet(receivers=receivers, blocks=blocks, offsets=offsets, lengths=lengths)
                        needs = dict(zip(receivers, lengths, strict=True))
                        await transport.send(messages.Piece(round=shuffle.round, packet=header), payload, needs)
                        self._resources.bytes_by_kind["load"] += len(payload)
        self._costs.shuffle_wire_bytes, self._costs.repair_bytes = transport.wire_bytes, transport.repair_bytes
        self._all_sent.set()

    async def shuffle(self, order: messages.ShuffleOrder) -> None:
        self._to_send.put_nowait(order)
        await self.inbox.receive(order)
        self._emit(Event(shuffled=messages.Shuffled(round=order.round)))

    async def reduce(self) -> None:
        partitions = self._partitioner.partitions_of(self._order.index)
        segments = [mapped[self._order.index].blob for mapped in self._mapped.values()]
        segments += self.inbox.segments.values()
        each, loop = self._partitioner.buckets_per_partition, asyncio.get_running_loop()

        def reduce_partition(rank: int) -> None:
            sorter = Sorter(self._format, self._resources.memory.chunk_bytes, self._spool, self._checkpoint)
            with self._part_path(partitions[rank]).open("xb") as part:
                for bucket in read_buckets(segments, each * len(partitions), range(rank * each, (rank + 1) * each)):
                    part.writelines(sorter.sort(bucket))
                reduced = messages.Reduced(partition=partitions[rank], size=part.tell(), records=sorter.records)
            loop.call_soon_threadsafe(self._emit, Event(reduced=reduced))

        await self._compute_each(reduce_partition, range(len(partitions)))

    async def deliver(self, order: messages.StoreOrder) -> None:
        await self._all_sent.wait()
        if order.HasField("dataset"):
            await self._upload_parts(order.dataset, order.route)
        self._costs.spilled_bytes = self._spool.spilled_bytes
        self._resources.bytes_by_kind.update(
            shuffle_wire=self._costs.shuffle_wire_bytes,
            output_wire=self._costs.output_wire_bytes,
            repair=self._costs.repair_bytes,
            spilled=self._costs.spilled_bytes,
        )
        self._emit(Event(stored=self._costs))

    async def _upload_parts(self, dataset: Dataset, route: Route) -> None:
        resources, durable = self._resources, bool(dataset.name)
        starts = [0, *accumulate(file.size for file in dataset.files)]
        ours = self._partitioner.partitions_of(self._order.index)
        parts = Joined.whole(
            [PlainFile(self._part_path(n)) for n in range(len(dataset.files))], [file.size for file in dataset.files]
        )
        splits = [split for n in ours for split in splits_within(dataset, Extent(starts[n], dataset.files[n].size))]
        own_slot = [slot.id for slot in dataset.slots].index(resources.store.worker_id)
        destination = messages.PushRequest(upload=messages.Upload(dataset_id=dataset.id, durable=durable))
        async with (
            resources.store.receiving(dataset.id, durable) as here,
            resources.outlets.open(
                route, dataset.slots, holders_of(splits) - {own_slot}, destination, self._order.window_bytes
            ) as transport,
        ):
            await upload(splits, parts, transport, {own_slot: here})
        self._costs.output_wire_bytes = transport.wire_bytes

    def _part_path(self, partition: int) -> Path:
        return self._parts_dir / attempt_name(partition, self._attempt.number)

    def _checkpoint(self) -> None:
        if self._stopped:
            raise Aborted("the job was stopped")

    def _compute[*Arguments, T](self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> Awaitable[T]:
        return in_thread(function, *arguments, pool=self._resources.pool)

    async def _compute_each[T](self, function: Callable[[T], None], items: Iterable[T]) -> None:
        """On all compute threads, with few enough queued that other jobs get their turns."""
        remaining = iter(items)

        async def work() -> None:
            for item in remaining:
                await self._compute(function, item)

        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._resources.memory.threads + 1):
                tasks.create_task(work())
