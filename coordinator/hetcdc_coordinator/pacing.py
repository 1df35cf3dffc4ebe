"""How fast each worker maps, and what follows from that."""

import statistics
from collections.abc import Iterator, Sequence
from itertools import islice

from hetcdc.planning.sets import WorkerSet, members
from hetcdc_coordinator.ledger import Ledger, Request

_PATIENCE_S = 2
_SLOW = 3
"""A worker that maps this many times slower than the median is worked around."""


class Pace:
    def __init__(self, ledger: Ledger, threads: Sequence[int]) -> None:
        self._ledger = ledger
        self._threads = threads
        self._mapped_bytes = [0] * len(threads)
        self._busy_s = [0.0] * len(threads)
        self._then: float | None = None
        self.slow: WorkerSet = 0

    def pass_time(self, now: float) -> None:
        for worker, queue in enumerate(self._ledger.queues):
            if queue and self._then is not None:
                self._busy_s[worker] += now - self._then
        self._then = now

    def count(self, worker: int, size: int) -> None:
        self._mapped_bytes[worker] += size

    def newly_slow(self) -> WorkerSet:
        ledger, before = self._ledger, self.slow
        rates = {k: self._mapped_bytes[k] / self._busy_s[k] for k in members(ledger.live) if self._busy_s[k]}
        for worker in rates:
            others = [rate for k, rate in rates.items() if k != worker] if self._busy_s[worker] > _PATIENCE_S else []
            if others and ledger.queues[worker]:
                # What it is mapping now may be all but done.
                begun = sum(ledger.blocks[n].block.size for n in islice(ledger.queues[worker], self._threads[worker]))
                if _SLOW * (self._mapped_bytes[worker] + begun) / self._busy_s[worker] < statistics.median(others):
                    self.slow |= 1 << worker
        return self.slow & ~before

    def steal(self) -> Iterator[Request]:
        """A worker with a free thread takes the last block that it can read from the longest queue."""
        ledger, threads = self._ledger, self._threads
        busy = [k for k in members(ledger.live) if len(ledger.queues[k]) > threads[k]]
        for thief in members(ledger.live & ~self.slow) if busy else ():
            if len(ledger.queues[thief]) >= threads[thief]:
                continue
            waiting = (
                (victim, block)
                for victim in sorted(busy, key=lambda k: -len(ledger.queues[k]) / threads[k])
                for block in reversed(list(ledger.queues[victim])[threads[victim] :])
                if (state := ledger.blocks[block]).readers >> thief & 1 and not state.made and len(state.asked) == 1
            )
            for victim, block in list(islice(waiting, 1)):
                yield ledger.move(block, victim, thief)
