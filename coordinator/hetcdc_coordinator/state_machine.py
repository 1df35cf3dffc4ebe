"""One attempt at a job. Events from workers go in, and orders for workers come out; nothing here does I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from hetcdc.engine.sampling import choose_boundaries
from hetcdc.errors import DataLoss
from hetcdc.formats import Mark
from hetcdc.planning.sets import WorkerSet, members
from hetcdc.v1 import worker_pb2 as messages
from hetcdc.v1.job_pb2 import Progress
from hetcdc.v1.storage_pb2 import Dataset, Extent, Peer, Route
from hetcdc.v1.worker_pb2 import RunJobRequest as Order
from hetcdc.v1.worker_pb2 import RunJobResponse as Event
from hetcdc_coordinator.layout import Block, Layout
from hetcdc_coordinator.shuffles import Shuffle

type Orders = Iterator[tuple[int, Order]]

_COMMITTER = 0


class Phase(Enum):
    RUNNING = auto()
    AWAITING_DATASET = auto()
    """All is reduced, and `deliver` must now be told where the parts go."""
    DELIVERING = auto()
    DONE = auto()


@dataclass(frozen=True)
class Task:
    """All that is decided before an attempt starts."""

    attempt: messages.Attempt
    workers: Sequence[Peer]
    format: str
    inputs: Sequence[messages.Input]
    layout: Layout
    folder: messages.FolderOutput | None
    """None if the output is a dataset."""
    route: Route
    compress: bool


class JobMachine:
    def __init__(self, task: Task, shuffle: Shuffle) -> None:
        self._task = task
        self._shuffle = shuffle
        self._everyone = range(len(task.workers))
        self._blocks_of: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, block in enumerate(task.layout.blocks):
            for mapper in members(block.mappers):
                self._blocks_of[mapper, block.round].append(index)
        self._samples: dict[int, list[Mark]] = {}
        self._described: dict[int, tuple[list[int], list[int]]] = {}
        """Each mapped block's segments: their lengths and their digests."""
        self._reported: dict[int, set[int]] = defaultdict(set)
        self._rounds_due = [set(range(task.layout.rounds)) for _ in self._everyone]
        self._incoming: Counter[tuple[int, int]] = Counter()
        self._done_bytes: Counter[str] = Counter()
        self.phase = Phase.RUNNING
        self.parts: dict[int, messages.Reduced] = {}
        self.costs: dict[int, messages.Stored] = {}
        self.map_output: Counter[tuple[WorkerSet, int]] = Counter()
        """Bytes before compression, by (mappers, reducer)."""
        self.shuffled_bytes = 0
        """The segments that had to move, after compression."""
        self.spans: dict[str, tuple[float, float]] = {}
        """When each stage began and ended."""

    def start(self, now: float) -> Orders:
        self._touch("map", now)
        if self._task.folder:
            yield _COMMITTER, Order(stage=self._task.folder)
        else:
            yield from self._start_workers(staging_path=b"")

    def handle(self, worker: int, event: Event, now: float) -> Orders:
        if event.attempt != self._task.attempt:
            return
        match event.WhichOneof("event"):
            case "staged":
                yield from self._start_workers(event.staged.staging_path)
            case "sampled":
                yield from self._on_sampled(worker, event.sampled.marks)
            case "mapped":
                yield from self._on_mapped(worker, event.mapped, now)
            case "shuffled":
                yield from self._on_shuffled(worker, event.shuffled.round, now)
            case "reduced":
                yield from self._on_reduced(event.reduced, now)
            case "stored":
                yield from self._on_stored(worker, event.stored, now)
            case "committed":
                self._touch("output", now)
                self.phase = Phase.DONE

    def deliver(self, dataset: Dataset | None = None, route: Route | None = None) -> Orders:
        self.phase = Phase.DELIVERING
        for worker in self._everyone:
            yield worker, Order(store=messages.StoreOrder(dataset=dataset, route=route))

    def progress(self) -> list[Progress]:
        size = sum(one.size for one in self._task.inputs)
        totals = {"map": size, "shuffle": size, "reduce": size}
        return [
            Progress(stage=stage, done_bytes=self._done_bytes[stage], total_bytes=total)
            for stage, total in totals.items()
        ]

    def _start_workers(self, staging_path: bytes) -> Orders:
        task, layout = self._task, self._task.layout
        for worker in self._everyone:
            blocks = [
                messages.Block(
                    id=index,
                    round=block.round,
                    extents=[Extent(position=position, length=length) for position, length in block.extents],
                    sample=block.sampler == worker,
                    mappers=members(block.mappers),
                )
                for index, block in enumerate(layout.blocks)
                if block.mappers >> worker & 1
            ]
            order = messages.StartOrder(
                format=task.format,
                workers=task.workers,
                index=worker,
                inputs=task.inputs,
                blocks=blocks,
                rounds=layout.rounds,
                sampling=messages.Sampling(
                    stride_bytes=layout.density.stride_bytes, keep_every=layout.density.keep_every
                ),
                staging_path=staging_path,
                window_bytes=layout.window_bytes,
                route=task.route,
                compress=task.compress,
            )
            yield worker, Order(start=order)

    def _on_sampled(self, worker: int, marks: messages.Marks) -> Orders:
        self._samples[worker] = list(zip(marks.keys, marks.positions, strict=True))
        if len(self._samples) == len(self._everyone):
            layout = self._task.layout
            chosen = choose_boundaries(
                (mark for sample in self._samples.values() for mark in sample), layout.bucket_weights
            )
            boundaries = messages.Marks(keys=[key for key, _ in chosen], positions=[position for _, position in chosen])
            for receiver in self._everyone:
                yield receiver, Order(map=messages.MapOrder(boundaries=boundaries, reducers=layout.reducers))

    def _on_mapped(self, worker: int, mapped: messages.Mapped, now: float) -> Orders:
        self._touch("map", now)
        count = len(self._everyone)
        for rank, block in enumerate(self._blocks_of[worker, mapped.round]):
            own = slice(rank * count, (rank + 1) * count)
            described = mapped.segments.lengths[own], mapped.segments.digests[own]
            for mapper in members(self._task.layout.blocks[block].mappers):  # these stay where they are
                described[0][mapper] = described[1][mapper] = 0
            if block not in self._described:
                self._count_mapped(self._task.layout.blocks[block], mapped.raw_lengths[own])
            if self._described.setdefault(block, described) != described:
                holders = ", ".join(
                    self._task.workers[k].name for k in members(self._task.layout.blocks[block].mappers)
                )
                raise DataLoss(
                    f"workers {holders} read different bytes from the same input. A file has changed, "
                    "or is not the same on all of them: file:// means a shared disk"
                )
        self._reported[mapped.round].add(worker)
        if len(self._reported[mapped.round]) == count:
            self._touch("shuffle", now)
            yield from self._publish(mapped.round)

    def _count_mapped(self, block: Block, raw_lengths: Sequence[int]) -> None:
        size, output = block.size, sum(raw_lengths)
        self._done_bytes["map"] += size
        for receiver, length in enumerate(raw_lengths):
            self.map_output[block.mappers, receiver] += length
            self._incoming[receiver, block.round] += size * length // output

    def _publish(self, number: int) -> Orders:
        orders = [messages.ShuffleOrder(round=number) for _ in self._everyone]
        needed = defaultdict(list)
        for index, block in enumerate(self._task.layout.blocks):
            if block.round != number:
                continue
            lengths, digests = self._described.pop(index)
            for receiver, length in enumerate(lengths):
                if length:
                    needed[block.mappers, receiver].append((index, length))
                    self.shuffled_bytes += length
                    orders[receiver].expected_blocks.append(index)
                    orders[receiver].expected.lengths.append(length)
                    orders[receiver].expected.digests.append(digests[receiver])
        for worker, sends in enumerate(self._shuffle.schedule_round(needed).senders):
            orders[worker].sends.CopyFrom(sends)
            yield worker, Order(shuffle=orders[worker])

    def _on_shuffled(self, worker: int, number: int, now: float) -> Orders:
        self._touch("shuffle", now)
        self._done_bytes["shuffle"] += self._incoming.pop((worker, number), 0)
        self._rounds_due[worker].remove(number)
        if not any(self._rounds_due):
            self._done_bytes["shuffle"] = self._done_bytes["map"]
        if not self._rounds_due[worker]:
            self._touch("reduce", now)
            yield worker, Order(reduce=messages.ReduceOrder())
            yield from self._finish_reduce(now)

    def _on_reduced(self, part: messages.Reduced, now: float) -> Orders:
        self._touch("reduce", now)
        self.parts[part.partition] = part
        self._done_bytes["reduce"] += part.size
        yield from self._finish_reduce(now)

    def _finish_reduce(self, now: float) -> Orders:
        if len(self.parts) < len(self._task.layout.reducers) or any(self._rounds_due):
            return
        read, written = sum(one.size for one in self._task.inputs), self._done_bytes["reduce"]
        if read != written:
            raise DataLoss(f"the sort read {read} bytes and wrote {written}")
        self._touch("output", now)
        if self._task.folder:
            yield from self.deliver()
        else:
            self.phase = Phase.AWAITING_DATASET

    def _on_stored(self, worker: int, costs: messages.Stored, now: float) -> Orders:
        self._touch("output", now)
        self.costs[worker] = costs
        if len(self.costs) < len(self._everyone):
            return
        if self._task.folder:
            winners = [self._task.attempt.number] * len(self.parts)
            yield _COMMITTER, Order(commit=messages.CommitOrder(winners=winners))
        else:
            self.phase = Phase.DONE

    def _touch(self, stage: str, now: float) -> None:
        self.spans[stage] = self.spans.get(stage, (now,))[0], now
