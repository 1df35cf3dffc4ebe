"""The workers of a problem, by index."""

from collections.abc import Iterable, Mapping, Sequence

from hetcdc.errors import BadInput
from hetcdc.planning.model import MAX_WORKERS, Worker
from hetcdc.planning.sets import WorkerSet, members, set_of

type Batches = Mapping[WorkerSet, float]
"""The bytes that each set of holders holds."""
type Demands = Mapping[tuple[WorkerSet, int], float]
"""The bytes that each receiver needs from each batch, by (holders, receiver)."""


class Cluster:
    def __init__(self, workers: Sequence[Worker]) -> None:
        if not 0 < len(workers) <= MAX_WORKERS:
            raise BadInput(f"a plan takes 1 to {MAX_WORKERS} workers, not {len(workers)}")
        self.workers = workers
        self.size = len(workers)
        self.everyone: WorkerSet = (1 << self.size) - 1
        total_share = sum(worker.reduce_share for worker in workers)
        self.shares = [worker.reduce_share / total_share for worker in workers]
        fastest = max(worker.uplink or 0 for worker in workers)
        self.speeds = [worker.uplink / fastest if worker.uplink else 1.0 for worker in workers]
        self._indexes = {worker.name: index for index, worker in enumerate(workers)}
        self._names: dict[WorkerSet, frozenset[str]] = {}

    def index_of(self, name: str) -> int:
        if name not in self._indexes:
            raise BadInput(f"there is no worker named {name!r}")
        return self._indexes[name]

    def set_named(self, names: Iterable[str]) -> WorkerSet:
        return set_of(map(self.index_of, names))

    def names(self, workers: WorkerSet) -> frozenset[str]:
        if workers not in self._names:
            self._names[workers] = frozenset(self.workers[index].name for index in members(workers))
        return self._names[workers]

    def demands(self, batches: Batches) -> Demands:
        """Takes the map output to be as large as its input, and spread by the reduce shares."""
        return {
            (holders, receiver): size * self.shares[receiver]
            for holders, size in batches.items()
            if size > 0
            for receiver in members(self.everyone ^ holders)
        }

    def stored(self, batches: Batches) -> list[float]:
        stored = [0.0] * self.size
        for holders, size in batches.items():
            for worker in members(holders):
                stored[worker] += size
        return stored
