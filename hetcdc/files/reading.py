"""Reading listed files, and noticing when one is no longer the file that was listed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from xxhash import xxh3_64_intdigest

from hetcdc.errors import Aborted
from hetcdc.sources import Joined, Source
from hetcdc.v1.storage_pb2 import File

_FINGERPRINT_BYTES = 4096


class FileChanged(Aborted):
    def __init__(self, path: bytes) -> None:
        self.path = os.fsdecode(path)
        super().__init__(f"{self.path} was replaced, rewritten or removed after it was listed; try again")


def fingerprint(descriptor: int, size: int) -> int:
    length = min(size, _FINGERPRINT_BYTES)
    return xxh3_64_intdigest(os.pread(descriptor, length, 0) + os.pread(descriptor, length, size - length))


class PlainFile:
    """A file of our own making, which nobody else changes."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read_into(self, position: int, out: memoryview, /) -> None:
        with self._path.open("rb") as file:
            file.seek(position)
            if file.readinto(out) != len(out):
                raise FileChanged(bytes(self._path))


class OpenFile(AbstractContextManager["OpenFile"]):
    """For many small reads in a row."""

    def __init__(self, path: bytes) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def read_into(self, position: int, out: memoryview, /) -> None:
        _read(self._descriptor, position, out, self._path)

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)


def _read(descriptor: int, position: int, out: memoryview, path: bytes) -> None:
    while out:
        count = os.preadv(descriptor, [out], position)
        if not count:
            raise FileChanged(path)
        position, out = position + count, out[count:]


class _Verifiable(Source, Protocol):
    def verify(self) -> None: ...


def source_of(file: File) -> _Verifiable:
    if file.origin.path.startswith(b"s3://"):
        from hetcdc.files.objects import ListedObject

        return ListedObject(file)
    return _ListedFile(file)


class _ListedFile:
    """It is opened for each read, so that any number of files fits the limit on descriptors."""

    def __init__(self, file: File) -> None:
        self._origin = file.origin
        self._inode: int | None = None

    @contextmanager
    def _opened(self) -> Iterator[tuple[int, os.stat_result]]:
        try:
            descriptor = os.open(self._origin.path, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            raise FileChanged(self._origin.path) from None
        try:
            status = os.fstat(descriptor)
            if self._inode not in (None, status.st_ino):
                raise FileChanged(self._origin.path)
            self._inode = status.st_ino
            yield descriptor, status
        finally:
            os.close(descriptor)

    def read_into(self, position: int, out: memoryview, /) -> None:
        with self._opened() as (descriptor, _):
            _read(descriptor, position, out, self._origin.path)

    def verify(self) -> None:
        origin = self._origin
        with self._opened() as (descriptor, status):
            untouched = (status.st_size, status.st_mtime_ns) == (origin.listed_size, origin.modified_ns)
            grown = status.st_size > origin.listed_size
            if not (untouched or grown) or fingerprint(descriptor, origin.listed_size) != origin.fingerprint:
                raise FileChanged(origin.path)


class FileSet(Joined):
    """Listed files, end to end. They may grow, but what was listed must stay as it was.

    Other workers' local files keep their place, and are never read.
    """

    def __init__(self, files: Sequence[File], worker: str = "") -> None:
        sources = [source_of(file) for file in files]
        self._files = [
            source for source, file in zip(sources, files, strict=True) if file.origin.worker in ("", worker)
        ]
        super().__init__(sources, [0] * len(files), [file.size for file in files])

    def verify(self) -> None:
        """Call this before the first read and after the last."""
        for file in self._files:
            file.verify()
