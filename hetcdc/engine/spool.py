"""Room for segments: in memory while the budget lasts, and after that in a spill file."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Protocol

from hetcdc.engine.memory import Budget
from hetcdc.errors import DataLoss, NoRoom
from hetcdc.sizes import MIB
from hetcdc.sources import Extent, Joined, Source, new_buffer, read_extents, write_at

_CHECK_BYTES = MIB
_HEADROOM_BYTES = 1024 * MIB
"""The last of a disk is left to the jobs that have spilled least."""


class Blob(Source, Protocol):
    """Bytes of a fixed size. They are valid until their spool is closed."""

    size: int

    def view(self, offset: int, length: int) -> memoryview: ...


class WritableBlob(Blob, Protocol):
    def writing(self, offset: int, length: int) -> AbstractContextManager[memoryview]:
        """Gives a buffer to fill."""


class MemoryBlob:
    __slots__ = ("_data", "size")

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self.size = len(data)

    def read_into(self, position: int, out: memoryview, /) -> None:
        out[:] = self._data[position : position + len(out)]

    def view(self, offset: int, length: int) -> memoryview:
        return self._data[offset : offset + length]

    def writing(self, offset: int, length: int) -> AbstractContextManager[memoryview]:
        return nullcontext(self._data[offset : offset + length])


class SpilledBlob:
    __slots__ = ("_file", "_start", "size")

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file = file
        self._start = start
        self.size = size

    def read_into(self, position: int, out: memoryview, /) -> None:
        if os.preadv(self._file.fileno(), [out], self._start + position) != len(out):
            raise DataLoss("a spill file is shorter than what was written to it")

    def view(self, offset: int, length: int) -> memoryview:
        out = new_buffer(length)
        self.read_into(offset, out)
        return out

    @contextmanager
    def writing(self, offset: int, length: int) -> Iterator[memoryview]:
        out = new_buffer(length)
        yield out
        write_at(self._file.fileno(), self._start + offset, out)


class _Chain(Joined):
    def view(self, offset: int, length: int) -> memoryview:
        return read_extents(self, [Extent(offset, length)])


def chained(blobs: Sequence[Blob]) -> Blob:
    return blobs[0] if len(blobs) == 1 else _Chain(blobs, [0] * len(blobs), [blob.size for blob in blobs])


class Spool(AbstractContextManager["Spool"]):
    """Hands out blobs, and frees them all at once."""

    def __init__(self, budget: Budget, spill_dir: Path) -> None:
        self._budget = budget
        self._spill_dir = spill_dir
        self._lock = threading.Lock()
        self._arena = budget.borrow_arena()
        self._memory_bytes = 0
        self._file: IO[bytes] | None = None
        self.spilled_bytes = 0

    def reserve(self, size: int) -> WritableBlob:
        with self._lock:
            if self._budget.take(size, self._memory_bytes):
                start, self._memory_bytes = self._memory_bytes, self._memory_bytes + size
                return MemoryBlob(memoryview(self._arena)[start : start + size])
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._spill_dir, buffering=0)  # noqa: SIM115
            start, self.spilled_bytes = self.spilled_bytes, self.spilled_bytes + size
            if (
                self._budget.spill(size, self.spilled_bytes)
                and start // _CHECK_BYTES != self.spilled_bytes // _CHECK_BYTES
            ):
                disk = shutil.disk_usage(self._spill_dir)
                if disk.free < min(_HEADROOM_BYTES, disk.total // 10):
                    raise NoRoom("the disk is nearly full, and this job has spilled more than its share of it")
            return SpilledBlob(self._file, start, size)

    def keep(self, data: memoryview) -> Blob:
        blob = self.reserve(len(data))
        with blob.writing(0, len(data)) as out:
            out[:] = data
        return blob

    def sibling(self) -> Spool:
        """A spool on the same budget and disk, for blobs with a shorter life."""
        return Spool(self._budget, self._spill_dir)

    def __exit__(self, *_: object) -> None:
        self._budget.give_back(self._memory_bytes)
        self._budget.spill(-self.spilled_bytes, 0)
        self._budget.return_arena(self._arena)
        if self._file:
            self._file.close()
