"""One attempt at a job. Events from workers go in, and orders for workers come out; nothing here does I/O.

`handle` only takes note. `advance` then compares what is with what should be, and orders the difference. So the
first map, the work after a loss and the work around a slow worker are all the same code.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from hetcdc.engine.sampling import Weighted, choose_boundaries
from hetcdc.errors import DataLoss, HetcdcError, NoRoom, Unreachable
from hetcdc.failures import error_of
from hetcdc.planning.sets import WorkerSet, members
from hetcdc.sources import Extent
from hetcdc.v1 import storage_pb2
from hetcdc.v1 import worker_pb2 as messages
from hetcdc.v1.job_pb2 import Failure, Progress
from hetcdc.v1.storage_pb2 import Dataset, Peer, Route
from hetcdc.v1.worker_pb2 import RunJobRequest as Order
from hetcdc.v1.worker_pb2 import RunJobResponse as Event
from hetcdc_coordinator.layout import Layout
from hetcdc_coordinator.ledger import Ledger, Mismatch, Needed, Request
from hetcdc_coordinator.pacing import Pace
from hetcdc_coordinator.shuffles import Shuffle

type Orders = Iterator[tuple[int, Order]]

_WORKERS_OWN = (DataLoss.code, NoRoom.code, Unreachable.code)
"""After these failures the job can go on without the worker."""
_MARKS_PER_WORKER, _MARKS_PER_BUCKET = 1000, 32
_STRIKES = 2


class Phase(Enum):
    STAGING = auto()
    RUNNING = auto()
    AWAITING_DATASET = auto()
    """All is reduced, and `deliver` must now be told where the parts go."""
    DELIVERING = auto()
    AWAITING_COMMIT = auto()
    """The parts are in place. A dataset can be committed; for other outputs, call `commit`."""
    COMMITTING = auto()
    DONE = auto()


@dataclass(frozen=True)
class Task:
    """All that is decided before an attempt starts."""

    attempt: messages.Attempt
    workers: Sequence[Peer]
    shares: Sequence[float]
    threads: Sequence[int]
    work: messages.Work
    layout: Layout
    output: messages.Output | None
    """None if the output is a dataset."""
    route: Route
    compress: bool
    steals: bool
    files_in: Callable[[Iterable[Extent]], list[str]]


class JobMachine:
    def __init__(self, task: Task, shuffle: Shuffle) -> None:
        self._task = task
        self._shuffle = shuffle
        self.ledger = Ledger(task.layout.blocks, task.layout.reducers, task.shares)
        self._pace = Pace(self.ledger, task.threads)
        self._outbox: list[tuple[int, Order]] = []
        self._unsampled: WorkerSet = self.ledger.live
        self._marks: list[Weighted] | None = []
        """None once the boundaries are out."""
        self._epoch = self._next_wave = self._next_number = 0
        self._must_regroup = False
        self._unanswered: WorkerSet = 0
        """Those that have yet to answer the latest order to regroup, store or commit."""
        self._waves: dict[tuple[int, int], list[Needed]] = {}
        """By wave and receiver."""
        self._reducing: dict[int, int] = {}
        """The number of each lane's order."""
        self._strikes: Counter[tuple[int, int]] = Counter()
        self._publisher: int | None = None
        self._mapped_bytes = 0
        self._size = sum(block.size for block in task.layout.blocks)
        self._out_of_room = False
        self.phase = Phase.STAGING
        self.parts: dict[int, messages.Reduced] = {}
        self.costs: dict[int, messages.Stored] = {}
        self.incidents: list[str] = []
        self.status = ""
        self.spans: dict[str, tuple[float, float]] = {}
        """When each stage began and ended."""
        if task.output:
            self._outbox.append((0, Order(stage=task.output)))
        else:
            self._start_workers()

    def handle(self, worker: int, event: Event, now: float) -> None:
        if event.attempt != self._task.attempt or not self.ledger.live >> worker & 1:
            return
        self._pace.pass_time(now)
        match event.WhichOneof("event"):
            case "staged" if self.phase is Phase.STAGING and self._task.output:
                self._task.output.staging_path = event.staged.staging_path
                if event.staged.committed:
                    self.phase = Phase.DONE
                else:
                    self._start_workers()
            case "sampled" if self._marks is not None and self._unsampled >> worker & 1:
                self._unsampled &= ~(1 << worker)
                marks = zip(event.sampled.marks.keys, event.sampled.marks.positions, strict=True)
                self._marks += zip(marks, event.sampled.weights, strict=True)
            case "mapped":
                self._touch("map", now)
                for result in event.mapped.blocks:
                    self._on_mapped(worker, result)
            case "shuffled":
                self._touch("shuffle", now)
                for needed in self._waves.pop((event.shuffled.wave, worker), ()):
                    self.ledger.arrive(needed.block, needed.lane)
            case "regrouped" if self._answers(worker, Phase.RUNNING, event.regrouped.epoch):
                self.ledger.land(worker, event.regrouped.received)
            case "reduced" if event.reduced.part.number in self._reducing.values():
                self._touch("reduce", now)
                self.parts[event.reduced.part.partition] = event.reduced
                self.status = event.reduced.effects.status or self.status
            case "stored" if self._answers(worker, Phase.DELIVERING, event.stored.epoch):
                self._touch("output", now)
                self.costs[worker] = event.stored
            case "committed" if event.committed.published:
                self._touch("output", now)
                self.phase = Phase.DONE
            case "committed":
                self._answers(worker, Phase.COMMITTING, self._epoch)
            case "stalled" if event.stalled.epoch == self._epoch and not self._must_regroup:
                self._on_stalled(worker, event.stalled)
            case "failure":
                self._lose(worker, event.failure)

    def advance(self, now: float) -> Orders:
        self.spans.setdefault("map", (now, now))
        self._pace.pass_time(now)
        outbox, self._outbox = self._outbox, []
        yield from ((worker, order) for worker, order in outbox if self.ledger.live >> worker & 1)
        if self._must_regroup:
            yield from self._regroup()
        if self.phase is Phase.RUNNING and not self._unsampled & self.ledger.live:
            yield from self._order_maps()
            if not self._unanswered:
                yield from self._order_waves(now)
            yield from self._order_reduces(now)
            if len(self.parts) == len(self._task.layout.reducers) and not self._unanswered:
                yield from self._finish_reduce(now)
        elif self.phase is Phase.DELIVERING and not self._unanswered:
            self.phase = Phase.AWAITING_COMMIT
        elif self.phase is Phase.COMMITTING and not self._unanswered and self._publisher is None:
            self._publisher = members(self.ledger.live)[0]
            yield self._publisher, Order(commit=messages.CommitOrder(publish=True))

    def winners(self) -> list[messages.Reduced]:
        return [self.parts[partition] for partition in self._task.layout.part_order]

    def deliver(self, dataset: Dataset | None = None, route: Route | None = None) -> Orders:
        self.phase, parts = Phase.DELIVERING, [reduced.part for reduced in self.winners()]
        yield from self._ask_all(
            Order(store=messages.StoreOrder(epoch=self._epoch, parts=parts, dataset=dataset, route=route))
        )

    def commit(self) -> Orders:
        self.phase = Phase.COMMITTING
        if self._task.output and not self._task.output.staging_path:  # each has uploads to complete
            yield from self._ask_all(Order(commit=messages.CommitOrder()))

    def progress(self) -> list[Progress]:
        ledger = self.ledger
        arrived = 1 - ledger.lacking.total() / max(1, len(ledger.blocks) * len(ledger.lacking))
        reduced = len(self.parts) / len(self._task.layout.reducers)
        done = {"map": self._mapped_bytes, "shuffle": arrived * self._size, "reduce": reduced * self._size}
        return [Progress(stage=stage, done_bytes=int(size), total_bytes=self._size) for stage, size in done.items()]

    def _ask_all(self, order: Order) -> Orders:
        self._unanswered = self.ledger.live
        return ((worker, order) for worker in members(self.ledger.live))

    def _answers(self, worker: int, phase: Phase, epoch: int) -> bool:
        current = self.phase is phase and epoch == self._epoch and not self._must_regroup
        if awaited := current and bool(self._unanswered >> worker & 1):
            self._unanswered &= ~(1 << worker)
        return awaited

    def _start_workers(self) -> None:
        task, layout = self._task, self._task.layout
        self.phase = Phase.RUNNING
        marks = max(_MARKS_PER_WORKER * len(task.workers), _MARKS_PER_BUCKET * len(layout.bucket_weights))
        for worker, probes in enumerate(layout.probes):
            order = messages.StartOrder(
                work=task.work,
                workers=task.workers,
                index=worker,
                lanes=self.ledger.lanes,
                buckets_per_partition=len(layout.bucket_weights) // len(layout.reducers),
                blocks=len(layout.blocks),
                probes=_extents(extent for extent, _ in probes),
                probe_weights=[weight for _, weight in probes],
                marks=1 + marks * sum(weight for _, weight in probes) // max(1, self._size),
                output=task.output,
                window_bytes=layout.window_bytes,
                route=task.route,
                compress=task.compress,
            )
            self._outbox.append((worker, Order(start=order)))

    def _on_mapped(self, worker: int, result: messages.BlockResult) -> None:
        state = self.ledger.blocks[result.id]
        if result.unreadable:
            self._note(f"{result.unreadable} (on worker {self._task.workers[worker].name})")
        elif worker not in state.made:
            self._pace.count(worker, state.block.size)
            self._mapped_bytes += state.block.size * (state.result is None)
            self.status = result.effects.status or self.status
        try:
            if self.ledger.record(worker, result):
                self.parts.clear()
                self._reducing.clear()
        except Mismatch as mismatch:
            raise DataLoss(
                f"workers {', '.join(self._task.workers[k].name for k in members(mismatch.holders))} read different "
                "bytes from the same input. A file has changed, or is not the same on all of them: "
                "file:// means a shared disk"
            ) from None

    def _on_stalled(self, sender: int, stalled: messages.Stalled) -> None:
        """If a link stays broken, the end that has more broken links must go."""
        self._must_regroup, self.phase = True, Phase.RUNNING
        peer = [worker.id for worker in self._task.workers].index(stalled.peer)
        self._strikes[sender, peer] += 1
        if stalled.failure.code != Unreachable.code:
            self._lose(
                peer,
                Failure(
                    code=NoRoom.code if stalled.failure.code == NoRoom.code else Unreachable.code,
                    message=stalled.failure.message,
                ),
            )
        elif self._strikes[sender, peer] >= _STRIKES:
            loser = max((peer, sender), key=lambda worker: sum(worker in link for link in self._strikes))
            message = f"{stalled.failure.message} (from worker {self._task.workers[sender].name})"
            self._lose(loser, Failure(code=Unreachable.code, message=message))

    def _lose(self, worker: int, failure: Failure) -> None:
        ledger, error = self.ledger, error_of(failure)
        if self.phase is Phase.DONE or not ledger.live >> worker & 1:
            return
        if self.phase is Phase.COMMITTING and self._publisher not in (None, worker):
            return  # its parts are on the shared disk, or the commit will say that they are not
        if failure.code not in _WORKERS_OWN or self.phase in (Phase.STAGING, Phase.COMMITTING):
            raise error
        if ledger.live == 1 << worker:
            raise error
        self._note(f"went on without worker {self._task.workers[worker].name}: {error}")
        self._out_of_room |= failure.code == NoRoom.code
        for lane in members(ledger.owned[worker]):
            self._reducing.pop(lane, None)
        self.parts = {partition: reduced for partition, reduced in self.parts.items() if reduced.part.worker != worker}
        ledger.lose(worker)
        self._must_regroup, self.phase = True, Phase.RUNNING

    def _regroup(self) -> Orders:
        self._epoch, self._must_regroup = self._epoch + 1, False
        self._waves.clear()
        order = messages.RegroupOrder(
            epoch=self._epoch, live=members(self.ledger.live), lanes=self.ledger.lanes, first_wave=self._next_wave
        )
        yield from self._ask_all(Order(regroup=order))

    def _order_maps(self) -> Orders:
        ledger, layout = self.ledger, self._task.layout
        orders: dict[int, messages.MapOrder] = defaultdict(messages.MapOrder)
        if self._marks is not None:
            chosen, self._marks = (
                choose_boundaries(self._marks, layout.bucket_weights) if any(layout.probes) else [],
                None,
            )
            together = self._task.work.spec.sort.unique  # equal keys must meet
            marks = messages.Marks(
                keys=[key for key, _ in chosen], positions=[0 if together else at for _, at in chosen]
            )
            orders.update({worker: messages.MapOrder(boundaries=marks) for worker in members(ledger.live)})
        # While the network is busy, a slow mapper holds nothing up, and coding around it would cost bytes.
        if not self._waves and (slow := self._pace.newly_slow()):
            ledger.reconsider()
            for worker in members(slow):
                self._note(f"worker {self._task.workers[worker].name} mapped slowly, so others served its blocks")
        requests: list[Request] = [*ledger.requests(self._pace.slow)]
        if self._task.steals:
            requests += [*self._pace.steal(), *ledger.requests(self._pace.slow)]
        if ledger.unreadable:
            raise self._loss_of(ledger.unreadable)
        for worker, number, lanes in requests:
            block, order = layout.blocks[number], orders[worker]
            if lanes:
                order.blocks.add(
                    id=number,
                    round=block.round,
                    extents=_extents(block.extents),
                    lanes=members(lanes),
                    partition=block.partition,
                )
            else:
                order.withdrawn.append(number)
        for worker, order in orders.items():
            yield worker, Order(map=order)

    def _loss_of(self, blocks: Iterable[int]) -> HetcdcError:
        files = self._task.files_in(extent for block in blocks for extent in self.ledger.blocks[block].block.extents)
        named = ", ".join(files[:5]) + f" and {len(files) - 5} more" * (len(files) > 5)
        kind = NoRoom if self._out_of_room else DataLoss
        return kind(f"no worker is left that can read all of {named}. Before that: {'; '.join(self.incidents[-4:])}")

    def _order_waves(self, now: float) -> Orders:
        ledger = self.ledger
        while wave := ledger.next_wave():
            self._touch("shuffle", now)
            number, self._next_wave = self._next_wave, self._next_wave + 1
            orders = {k: messages.ShuffleOrder(wave=number, last=not ledger.has_due()) for k in members(ledger.live)}
            segments = defaultdict(list)
            for needed in wave:
                receiver, segment = ledger.lanes[needed.lane].reducer, ledger.segment_id(needed.block, needed.lane)
                segments[needed.holders, receiver].append((segment, needed.length))
                self._waves.setdefault((number, receiver), []).append(needed)
                expected = orders[receiver].expected
                expected.ids.append(segment)
                expected.lengths.append(needed.length)
                expected.digests.append(needed.digest)
            senders = self._shuffle.schedule_round(segments).senders
            for worker, order in orders.items():
                order.sends.CopyFrom(senders[worker])
                yield worker, Order(shuffle=order)

    def _order_reduces(self, now: float) -> Orders:
        for lane, lacking in self.ledger.lacking.items():
            if not lacking and lane not in self._reducing:
                self._touch("reduce", now)
                self._reducing[lane] = self._next_number = self._next_number + 1
                order = messages.ReduceOrder(
                    lane=lane,
                    number=self._next_number,
                    mapped=[n for n, state in enumerate(self.ledger.blocks) if state.local >> lane & 1],
                    received=[n for n, state in enumerate(self.ledger.blocks) if state.received >> lane & 1],
                )
                yield self.ledger.lanes[lane].reducer, Order(reduce=order)

    def _finish_reduce(self, now: float) -> Orders:
        mapped = sum(state.result.effects.records for state in self.ledger.blocks if state.result)
        if mapped != (reduced := sum(part.effects.records for part in self.parts.values())):
            raise DataLoss(f"the sort mapped {mapped} records and reduced {reduced}")
        self._touch("output", now)
        if self._task.output:
            yield from self.deliver()
        else:
            self.phase = Phase.AWAITING_DATASET

    def _note(self, incident: str) -> None:
        if incident not in self.incidents:
            self.incidents.append(incident)

    def _touch(self, stage: str, now: float) -> None:
        self.spans[stage] = self.spans.get(stage, (now,))[0], now


def _extents(extents: Iterable[Extent]) -> list[storage_pb2.Extent]:
    return [storage_pb2.Extent(position=position, length=length) for position, length in extents]
