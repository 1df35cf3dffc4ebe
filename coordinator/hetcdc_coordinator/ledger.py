"""The account of one attempt's segments: who has made which, which have reached their reducers, and what is due."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import NamedTuple

from hetcdc.errors import DataLoss
from hetcdc.planning.sets import WorkerSet, members, set_of
from hetcdc.v1.worker_pb2 import BlockResult, Lane, Segments
from hetcdc_coordinator.layout import Block

type LaneSet = int


class Mismatch(DataLoss):
    """Holders of a block have made different bytes, though the map is repeatable."""

    def __init__(self, holders: WorkerSet) -> None:
        self.holders = holders


@dataclass(slots=True)
class BlockState:
    block: Block
    readers: WorkerSet
    missing: LaneSet
    """The lanes whose reducers lack its segment."""
    flying: LaneSet = 0
    """Those of them that a wave is bringing."""
    local: LaneSet = 0
    received: LaneSet = 0
    result: BlockResult | None = None
    """The first. All that reaches any reducer is of its version."""
    made: dict[int, LaneSet] = field(default_factory=dict)
    """By live worker, for those that have that version."""
    asked: dict[int, LaneSet] = field(default_factory=dict)
    differing: WorkerSet = 0
    described: dict[int, tuple[int, int]] = field(default_factory=dict)
    """The length and digest of each lane's segment, as it travels."""


class Needed(NamedTuple):
    block: int
    lane: int
    holders: WorkerSet
    length: int
    digest: int


class Request(NamedTuple):
    worker: int
    block: int
    lanes: LaneSet
    """Empty to withdraw what was asked."""


class Ledger:
    def __init__(self, blocks: Sequence[Block], reducers: Sequence[int], shares: Sequence[float]) -> None:
        self._shares = shares
        counts, self.lanes = Counter(reducers), list[Lane]()
        for worker in range(len(shares)):
            first = self.lanes[-1].end if worker else 0
            self.lanes.append(Lane(first=first, end=first + counts[worker], reducer=worker))
        self.owned: list[LaneSet] = [bool(counts[worker]) << worker for worker in range(len(shares))]
        self.live: WorkerSet = (1 << len(shares)) - 1
        self.blocks = [
            BlockState(block, block.readers, self.active, asked=dict.fromkeys(members(block.mappers), 0))
            for block in blocks
        ]
        self.queues: list[dict[int, None]] = [{} for _ in shares]
        """The blocks that each worker has been asked for, in order."""
        self.lacking = Counter(dict.fromkeys(members(self.active), len(blocks)))
        """For each lane, how many blocks' segments."""
        self.unrepeatable: set[int] = set()
        self.unreadable: set[int] = set()
        """Blocks that are needed, and that no live worker can read."""
        self._changed = set(range(len(blocks)))
        self._due: dict[int, set[int]] = defaultdict(set)
        """By round: the blocks with a segment that is missing and not flying."""

    @property
    def active(self) -> LaneSet:
        return reduce(or_, self.owned)

    def segment_id(self, block: int, lane: int) -> int:
        return block + len(self.blocks) * (lane if lane >= len(self.owned) else 0)

    def record(self, worker: int, result: BlockResult) -> bool:
        """Says whether the block's version has changed, which voids all that was reduced."""
        state, lanes, voided = self.blocks[result.id], set_of(result.segments.ids), False
        self._changed.add(result.id)
        differs = state.result is not None and result.version != state.result.version
        if result.unreadable or (differs and (state.made or not state.missing)):
            if result.unreadable:
                state.readers &= ~(1 << worker)
                state.made.pop(worker, None)
            else:
                state.differing |= 1 << worker
                self.unrepeatable.add(result.id)
            self._set_asked(result.id, worker, 0)
            return False
        if differs:  # all who had the old version are gone, and some lane still needs it
            self.lacking.update(members(self.active & ~state.missing))
            state.missing, state.described, state.result, voided = self.active, {}, None, True
            state.flying = state.local = state.received = state.differing = 0
            self.unrepeatable.add(result.id)
        state.result = state.result or result
        state.made[worker] = state.made.get(worker, 0) | lanes
        self._set_asked(result.id, worker, state.asked.get(worker, 0) & ~lanes)
        segments = result.segments
        for lane, described in zip(segments.ids, zip(segments.lengths, segments.digests, strict=True), strict=True):
            if self.lanes[lane].reducer != worker and state.described.setdefault(lane, described) != described:
                raise Mismatch(set_of(state.made))
        return voided

    def arrive(self, block: int, lane: int) -> None:
        state = self.blocks[block]
        if state.flying >> lane & 1:
            state.received |= 1 << lane
            self._satisfy(state, 1 << lane)

    def land(self, worker: int, received: Segments) -> None:
        """The worker has given up its waves, and has only these segments."""
        digests = dict(zip(received.ids, received.digests, strict=True))
        for block, state in enumerate(self.blocks):
            for lane in members(state.flying & self.owned[worker]):
                if digests.get(self.segment_id(block, lane)) == state.described[lane][1]:
                    self.arrive(block, lane)
                self._changed.add(block)
            state.flying &= ~self.owned[worker]

    def lose(self, worker: int) -> None:
        """Cut its lanes into new ones for the others."""
        self.live &= ~(1 << worker)
        dead, self.owned[worker], first_new = self.owned[worker], 0, len(self.lanes)
        self.queues[worker].clear()
        for lane in members(dead):
            del self.lacking[lane]
            self._share_out(range(self.lanes[lane].first, self.lanes[lane].end))
        new = set_of(range(first_new, len(self.lanes)))
        self.lacking.update(dict.fromkeys(members(new), len(self.blocks)))
        for state in self.blocks:
            state.missing, state.flying = state.missing & ~dead | new, state.flying & ~dead
            state.made.pop(worker, None)
            state.asked.pop(worker, None)
        self.reconsider()

    def reconsider(self) -> None:
        self._changed.update(range(len(self.blocks)))

    def requests(self, slow: WorkerSet) -> Iterator[Request]:
        """What to ask of whom, so that every missing segment gets made. Slow workers are a last resort."""
        changed, self._changed = self._changed, set()
        for block in sorted(changed):
            state = self.blocks[block]
            for worker, lanes in state.made.items():
                own = lanes & self.owned[worker] & state.missing & ~state.flying
                state.local |= own
                self._satisfy(state, own)
            empty = (lane for lane in members(state.missing) if state.described.get(lane, (1,))[0] == 0)
            self._satisfy(state, set_of(empty))
            self.unreadable.discard(block)
            if need := state.missing & ~state.flying:
                self._due[state.block.round].add(block)
                yield from self._ask_for(block, need, slow)
            else:
                self._due[state.block.round].discard(block)

    def move(self, block: int, source: int, target: int) -> Request:
        """Have another reader map a block that is still waiting its turn."""
        self._set_asked(block, source, 0)
        self.blocks[block].asked[target] = 0
        self._changed.add(block)
        return Request(source, block, 0)

    def next_wave(self) -> list[Needed]:
        """All that is due in the first round whose mappers have answered. It then counts as flying."""
        for number, due in sorted(self._due.items()):
            if due and not any(self.blocks[block].asked for block in due):
                del self._due[number]
                return [needed for block in sorted(due) for needed in self._launch(block)]
        return []

    def has_due(self) -> bool:
        return any(self._due.values())

    def _launch(self, block: int) -> Iterator[Needed]:
        state = self.blocks[block]
        for lane in members(state.missing & ~state.flying):
            holders = set_of([worker for worker, lanes in state.made.items() if lanes >> lane & 1])
            yield Needed(block, lane, holders, *state.described[lane])
        state.flying = state.missing

    def _ask_for(self, block: int, need: LaneSet, slow: WorkerSet) -> Iterator[Request]:
        state = self.blocks[block]
        mappers = set_of([*state.made, *state.asked])
        if not state.made and not mappers & ~slow:
            able = state.readers & self.live
            if not able:
                self.unreadable.add(block)
                return
            if able & ~slow or not mappers:
                mappers |= 1 << min(members(able & ~slow or able), key=lambda worker: len(self.queues[worker]))
        mappers = mappers & ~slow or set_of(state.made) or mappers
        for worker in members(set_of(state.asked) & ~mappers):
            self._set_asked(block, worker, 0)
            yield Request(worker, block, 0)
        served = reduce(or_, [self.owned[worker] for worker in members(mappers)])
        for worker in members(mappers):
            asked = state.asked.get(worker, 0)
            wanted = need & ~(served & ~self.owned[worker]) & ~state.made.get(worker, 0) & ~asked
            self._set_asked(block, worker, asked | wanted)
            if wanted:
                yield Request(worker, block, wanted)

    def _set_asked(self, block: int, worker: int, lanes: LaneSet) -> None:
        if lanes:
            self.blocks[block].asked[worker] = lanes
            self.queues[worker][block] = None
        else:
            self.blocks[block].asked.pop(worker, None)
            self.queues[worker].pop(block, None)

    def _satisfy(self, state: BlockState, lanes: LaneSet) -> None:
        state.missing &= ~lanes
        state.flying &= ~lanes
        for lane in members(lanes):
            self.lacking[lane] -= 1

    def _share_out(self, partitions: range) -> None:
        loads = {
            k: sum(self.lanes[n].end - self.lanes[n].first for n in members(self.owned[k])) for k in members(self.live)
        }
        taken: Counter[int] = Counter()
        for _ in partitions:
            taken[min(loads, key=lambda k: (loads[k] + taken[k] + 1) / self._shares[k])] += 1
        first = partitions.start
        for worker, count in taken.items():
            self.owned[worker] |= 1 << len(self.lanes)
            self.lanes.append(Lane(first=first, end=first + count, reducer=worker))
            first += count
