"""How a worker's `--memory` is shared out."""

import mmap
import threading
from contextlib import suppress
from dataclasses import dataclass

from hetcdc.errors import BadInput
from hetcdc.sizes import MIB, format_size

_MADV_FREE = getattr(mmap, "MADV_FREE", 8)  # some builds of Python for Linux lack the name
MIN_MEMORY_BYTES = 1_000_000
CACHED_BYTES = 4 * MIB
"""Blocks and buckets of about this size are handled within the processor's cache."""


def require_memory(memory_bytes: int) -> int:
    if memory_bytes < MIN_MEMORY_BYTES:
        raise BadInput(f"--memory must be at least {format_size(MIN_MEMORY_BYTES)}, not {format_size(memory_bytes)}")
    return memory_bytes


@dataclass(frozen=True)
class MemoryPlan:
    memory_bytes: int
    cores: int

    @property
    def threads(self) -> int:
        return max(1, min(self.cores, self.memory_bytes // (32 * MIB)))

    @property
    def chunk_bytes(self) -> int:
        """The most that a thread maps or sorts at once. That takes about three times as much memory."""
        return min(32 * MIB, self.memory_bytes // (8 * self.threads))

    @property
    def heaps(self) -> int:
        """More of them spare threads from waiting for malloc, and each holds on to some tens of megabytes."""
        return max(1, self.memory_bytes // (512 * MIB))

    @property
    def window_bytes(self) -> int:
        """The most on its way to peers. As much again is queued, and as much is arriving."""
        return min(16 * MIB, self.memory_bytes // 16)

    @property
    def segment_bytes(self) -> int:
        """What is left for keeping segments. The rest of them spill."""
        return self.memory_bytes - 3 * self.threads * self.chunk_bytes - 3 * self.window_bytes


class Budget:
    """Bytes of memory that several threads and jobs draw on."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.jobs = 0
        self._used_bytes = self._spilled_bytes = 0
        self._lock = threading.Lock()
        self._spare_arena: mmap.mmap | None = None

    def borrow_arena(self) -> mmap.mmap:
        """Address space for the whole budget. Its pages cost nothing until they are touched."""
        with self._lock:
            arena, self._spare_arena = self._spare_arena, None
        if arena is None:
            arena = mmap.mmap(-1, self.limit_bytes + 1, mmap.MAP_PRIVATE | mmap.MAP_NORESERVE)
            with suppress(AttributeError, OSError):
                arena.madvise(mmap.MADV_HUGEPAGE)  # several times cheaper to touch
        return arena

    def return_arena(self, arena: mmap.mmap) -> None:
        """Touching fresh pages can cost as much as the map. So an idle worker keeps them, until Linux wants them."""
        with self._lock:
            keep = not self._used_bytes and self._spare_arena is None
            # The mapping itself goes only with its last view, which a traceback may hold for a while.
            arena.madvise(_MADV_FREE if keep else mmap.MADV_DONTNEED)
            if keep:
                self._spare_arena = arena

    def take(self, size: int, held: int = 0) -> bool:
        """A job that already holds its fair share gets no more."""
        with self._lock:
            fits = max(self._used_bytes + size, (held + size) * self.jobs) <= self.limit_bytes
            if fits:
                self._used_bytes += size
            return fits

    def spill(self, size: int, held: int) -> bool:
        """Count bytes that go to the disk, and say whether a job that then has `held` there is above its share."""
        with self._lock:
            self._spilled_bytes += size
            return held * self.jobs > self._spilled_bytes

    def give_back(self, size: int) -> None:
        with self._lock:
            self._used_bytes -= size
