"""The job state machine against imaginary workers that die, lag, repeat themselves and come back.

uv run tests/simulation.py [SCHEDULES]
"""

import random
import sys
from collections import Counter, deque
from functools import partial

from hetcdc.errors import DataLoss, Unreachable
from hetcdc.planning import Worker
from hetcdc.planning.cluster import Cluster
from hetcdc.planning.sets import members, set_of
from hetcdc.sources import Extent
from hetcdc.v1 import worker_pb2 as messages
from hetcdc.v1.job_pb2 import Failure
from hetcdc.v1.storage_pb2 import Dataset, Peer, Route
from hetcdc.v1.worker_pb2 import RunJobResponse as Event
from hetcdc_coordinator.layout import Block, Layout
from hetcdc_coordinator.shuffles import Shuffle
from hetcdc_coordinator.state_machine import JobMachine, Phase, Task

MAX_STEPS = 50_000


class Imagined:
    """A segment's content is (block, version, first partition, end). Work waits in `chores`, and ends in any order."""

    def __init__(self, world, index):
        self.world, self.index = world, index
        self.orders, self.events, self.chores, self.maps = deque(), deque(), [], deque()
        self.versions, self.made, self.received, self.expected = {}, {}, {}, {}
        self.epoch = self.first_wave = 0
        self.alive, self.speed = True, 1.0

    def emit(self, **event):
        self.events.append(Event(attempt=self.world.task.attempt, **event))

    def obey(self):
        order = self.orders.popleft()
        match order.WhichOneof("order"):
            case "stage":
                self.emit(staged=messages.Staged(staging_path=b"staging" * self.world.random.randrange(2)))
            case "start":
                self.lanes = list(order.start.lanes)
                self.chores.append(partial(self.emit, sampled=messages.Sampled()))
            case "map":
                self.maps = deque([*(b for b in self.maps if b.id not in order.map.withdrawn), *order.map.blocks])
            case "shuffle":
                wave, expected = order.shuffle.wave, order.shuffle.expected
                self.expected[wave] = {id: set(range(n)) for id, n in zip(expected.ids, expected.lengths, strict=True)}
                self.chores += [partial(self.send, self.epoch, wave, packet) for packet in order.shuffle.sends.packets]
                if not expected.ids:
                    self.emit(shuffled=messages.Shuffled(wave=wave))
            case "regroup":
                self.epoch, self.first_wave, self.lanes = (
                    order.regroup.epoch,
                    order.regroup.first_wave,
                    order.regroup.lanes,
                )
                received = messages.Segments(ids=self.received, digests=map(digest_of, self.received.values()))
                self.emit(regrouped=messages.Regrouped(epoch=self.epoch, received=received))
            case "reduce":
                lane, first_id = order.reduce.lane, self.world.first_id(order.reduce.lane)
                segments = [self.made[block, lane] for block in order.reduce.mapped]
                segments += [self.received[first_id + block] for block in order.reduce.received]
                for partition in range(self.lanes[lane].first, self.lanes[lane].end):
                    self.chores.append(partial(self.reduce, partition, order.reduce.number, segments))
            case "store":
                self.chores.append(partial(self.emit, stored=messages.Stored(epoch=order.store.epoch)))
            case "commit":
                self.world.publications += order.commit.publish
                self.emit(committed=messages.Committed(published=order.commit.publish))

    def map(self):
        world, block = self.world, self.maps.popleft()
        assert world.task.layout.blocks[block.id].readers >> self.index & 1, "it was asked for what it cannot read"
        if (block.id, self.index) in world.damaged:
            self.emit(mapped=messages.Mapped(blocks=[messages.BlockResult(id=block.id, unreadable="damaged")]))
            return
        version = self.versions.setdefault(block.id, 1 + self.index * (block.id in world.unrepeatable))
        contents = [(block.id, version, self.lanes[lane].first, self.lanes[lane].end) for lane in block.lanes]
        self.made.update(((block.id, lane), content) for lane, content in zip(block.lanes, contents, strict=True))
        segments = messages.Segments(
            ids=block.lanes, lengths=map(length_of, contents), digests=map(digest_of, contents)
        )
        self.emit(
            mapped=messages.Mapped(blocks=[messages.BlockResult(id=block.id, version=version, segments=segments)])
        )

    def content(self, receiver, segment):
        lane, block = divmod(segment, len(self.world.task.layout.blocks))
        return self.made[block, lane or receiver]

    def send(self, epoch, wave, packet):
        world, slices = (
            self.world,
            list(zip(packet.receivers, packet.blocks, packet.offsets, packet.lengths, strict=True)),
        )
        receivers = [world.workers[receiver] for receiver in packet.receivers]
        if epoch != self.epoch:
            return
        for receiver in receivers:
            if not receiver.alive or {self.index, receiver.index} in world.broken:
                stalled = messages.Stalled(
                    epoch=epoch, peer=str(receiver.index), failure=Failure(code=Unreachable.code)
                )
                self.emit(stalled=stalled)
                return
        if any(wave not in receiver.expected for receiver in receivers):  # a peer has yet to get its orders
            self.chores.append(partial(self.send, epoch, wave, packet))
            return
        for receiver, (_, segment, offset, length) in zip(receivers, slices, strict=True):
            for other, cancelled, _, _ in slices:
                assert other == receiver.index or receiver.content(other, cancelled) == self.content(other, cancelled)
            receiver.accept(wave, segment, set(range(offset, offset + length)), self.content(receiver.index, segment))

    def accept(self, wave, segment, offsets, content):
        if wave >= self.first_wave:
            missing = self.expected[wave]
            assert offsets <= missing[segment], "a byte came twice"
            missing[segment] -= offsets
            if not missing[segment]:
                self.received[segment] = content
            if not any(missing.values()):
                self.emit(shuffled=messages.Shuffled(wave=wave))

    def reduce(self, partition, number, segments):
        assert all(first <= partition < end for _, _, first, end in segments)
        self.world.consumed[partition, number] = [
            (block, version)
            for block, version, _, _ in segments
            if length_of((block, version, partition, partition + 1))
        ]
        self.emit(reduced=messages.Reduced(part=messages.Part(partition=partition, worker=self.index, number=number)))


def length_of(content):
    block, _, first, end = content
    return sum((7 * block + 3 * partition) % 5 for partition in range(first, end))


def digest_of(content):
    return hash(content) % (1 << 64)


class World:
    def __init__(self, seed):
        self.random = generator = random.Random(seed)
        count = generator.randint(1, 6)
        self.replication, scheme = generator.randint(1, min(3, count)), generator.choice(["coded", "uncoded", "plain"])
        blocks = []
        for number in range(generator.randint(0, 14)):
            holders = generator.sample(range(count), self.replication)
            mappers = set_of(holders[:1] if scheme == "plain" else holders)
            blocks.append(Block(generator.randrange(3), mappers, set_of(holders), [Extent(100 * number, 100)]))
        reducers = sorted(generator.choices(range(count), k=generator.randint(1, 3 * count)))
        layout = Layout(blocks, reducers, range(len(reducers)), [1] * len(reducers), [[]] * count, 1, 1)
        cluster = Cluster([Worker(f"w{index}") for index in range(count)])
        self.task = Task(
            messages.Attempt(job="job", number=2),
            [Peer(id=str(index), name=f"w{index}") for index in range(count)],
            cluster.shares,
            [1] * count,
            messages.Work(),
            layout,
            generator.choice([None, messages.Output(location="file:///out")]),
            Route(),
            compress=False,
            steals=scheme == "plain",
            files_in=lambda extents: [f"file{extent.position}" for extent in extents],
        )
        self.machine = JobMachine(self.task, Shuffle(cluster, layout.batches(), scheme == "coded", nested=False))
        self.workers = [Imagined(self, index) for index in range(count)]
        generator.choice(self.workers).speed = generator.choice([1, 1, 0.03])
        self.unrepeatable = {n for n in range(len(blocks)) if generator.random() < 0.3 and seed % 3 == 0}
        self.damaged = {(n, generator.randrange(count)) for n in range(len(blocks)) if generator.random() < 0.03}
        self.broken = [set(generator.sample(range(count), 2))] if count > 1 and generator.random() < 0.15 else []
        self.deaths = Counter(
            generator.randrange(generator.choice([40, 150, 500])) for _ in range(generator.randint(0, 3))
        )
        self.consumed, self.history, self.publications, self.now = {}, [], 0, 0.0

    def first_id(self, lane):
        return len(self.task.layout.blocks) * (lane if lane >= len(self.workers) else 0)

    def run(self):
        machine, generator = self.machine, self.random
        for step in range(MAX_STEPS):
            self.now += 0.02
            for _ in range(self.deaths[step]):
                self.kill(generator.choice(self.workers))
            if generator.random() < 0.3:
                self.post(machine.advance(self.now))
            if machine.phase is Phase.AWAITING_DATASET:
                self.post(machine.deliver(Dataset()))
            elif machine.phase is Phase.AWAITING_COMMIT and self.task.output:
                self.post(machine.commit())
            elif machine.phase in (Phase.AWAITING_COMMIT, Phase.DONE):
                return
            self.move(generator.choice(self.workers))
        raise AssertionError(f"it hangs in {machine.phase}")

    def post(self, orders):
        for worker, order in orders:
            assert self.machine.ledger.live >> worker & 1, "an order went to a worker that was lost"
            self.workers[worker].orders.append(order)

    def kill(self, worker):
        """The coordinator may hear of it long afterwards, and then hear from it again."""
        if worker.alive:
            worker.alive, unsent = False, list(worker.events)
            worker.events = deque(unsent[: self.random.randint(0, len(unsent))])
            worker.emit(failure=Failure(code=Unreachable.code, message="it has died"))
            worker.events += unsent

    def move(self, worker):
        generator = self.random
        match generator.randrange(5):
            case 0 if worker.alive and worker.orders:
                worker.obey()
            case 1 if worker.alive and worker.maps and generator.random() < worker.speed:
                worker.map()
            case 2 if worker.alive and worker.chores:
                worker.chores.pop(generator.randrange(len(worker.chores)))()
            case 3 if worker.events:
                self.history.append((worker.index, worker.events.popleft()))
                self.machine.handle(*self.history[-1], self.now)
            case 4 if self.history and generator.random() < 0.3:  # a duplicate, or a stray from before a restart
                sender, event = generator.choice(self.history)
                stray = Event(attempt=messages.Attempt(job="job", number=1), failure=Failure(code="INTERNAL"))
                self.machine.handle(sender, generator.choice([event, stray]), self.now)

    def check_success(self):
        layout, versions = self.task.layout, {}
        assert self.publications == bool(self.task.output)
        for partition, reduced in enumerate(self.machine.winners()):
            consumed = self.consumed[partition, reduced.part.number]
            filled = [n for n in range(len(layout.blocks)) if length_of((n, 0, partition, partition + 1))]
            assert sorted(block for block, _ in consumed) == filled, "a segment was lost or reduced twice"
            assert all(versions.setdefault(block, version) == version for block, version in consumed), "versions mixed"

    def justify(self, error):
        ledger = self.machine.ledger
        lost = {worker.index for worker in self.workers if not worker.alive}
        evicted = set(range(len(self.workers))) - set(members(ledger.live)) - lost
        assert len(evicted) <= len(self.broken) and all(evicted <= link for link in self.broken)
        if isinstance(error, DataLoss):
            for number in ledger.unreadable:
                readers = members(self.task.layout.blocks[number].readers)
                assert all(k in lost | evicted or (number, k) in self.damaged for k in readers)
            assert f"file{100 * min(ledger.unreadable)}" in str(error) or len(ledger.unreadable) > 5
            return "failed: all holders of a block were lost"
        if self.machine.phase in (Phase.STAGING, Phase.COMMITTING):
            assert lost
            return "started again: a loss while staging or committing"
        assert len(lost | evicted) == len(self.workers)
        return "failed: all workers were lost"


def simulate(seed):
    """How the schedule ended. It raises unless that was right."""
    world = World(seed)
    try:
        try:
            world.run()
        except (DataLoss, Unreachable) as error:
            return world.justify(error)
        world.check_success()
    except Exception as error:
        error.add_note(f"in schedule {seed}")
        raise
    whole = world.machine.ledger.live.bit_count() == len(world.workers)
    return "succeeded" + (" with all workers" if whole else " after a loss")


if __name__ == "__main__":
    for outcome, times in Counter(map(simulate, range(int(sys.argv[1]) if sys.argv[1:] else 10_000))).most_common():
        print(f"{times:6} {outcome}")
