"""What a worker's jobs share."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from hetcdc.engine.memory import Budget, MemoryPlan
from hetcdc.files.finding import Roots
from hetcdc.transport.routes import Outlets
from hetcdc_worker.store import Store


class Resources:
    def __init__(
        self, store: Store, memory: MemoryPlan, outlets: Outlets, shared_roots: Roots, local_roots: Roots
    ) -> None:
        self.name = ""
        self.store = store
        self.memory = memory
        self.outlets = outlets
        self.shared_roots = shared_roots
        self.local_roots = local_roots
        self.budget = Budget(memory.segment_bytes)
        self.pool = ThreadPoolExecutor(memory.threads, "compute")
        """numpy releases the interpreter's lock, so these threads use all the cores."""
        self.bytes_by_kind: Counter[str] = Counter(load=0, shuffle_wire=0, output_wire=0, repair=0, spilled=0)
