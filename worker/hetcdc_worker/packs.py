"""A pack: one file with some extents of one dataset, and a checksum for each chunk of them.

    the extents' bytes | PackIndex | the index's length and XXH3, the format's version, "HETCDCPK"

A pack is never changed once it is sealed.
"""

import errno
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from xxhash import xxh3_64, xxh3_64_intdigest

from hetcdc.errors import BadState, DataLoss
from hetcdc.sizes import KIB
from hetcdc.sources import Extent, merge_extents, write_at
from hetcdc.transport.replicas import extent_message, extents_from
from hetcdc.v1.storage_pb2 import PackIndex

VERSION = 1
SUFFIX = ".pack"
_MAGIC = b"HETCDCPK"
_TRAILER = struct.Struct("<QQI8s")
_CHUNK_BYTES = 32 * KIB


class Damaged(DataLoss):
    """This worker's replica cannot be read. Others' may be sound."""


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class PackWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("xb", buffering=0)
        self._extents: list[Extent] = []
        self._checksums: list[int] = []
        self._open_chunk = xxh3_64()
        self._size = 0

    def append(self, position: int, data: memoryview) -> None:
        write_at(self._file.fileno(), self._size, data)
        self._extents.append(Extent(position, len(data)))
        done = 0
        while done < len(data):
            end = min(len(data), done + _CHUNK_BYTES - (self._size + done) % _CHUNK_BYTES)
            self._open_chunk.update(data[done:end])
            done = end
            if (self._size + done) % _CHUNK_BYTES == 0:
                self._checksums.append(self._open_chunk.intdigest())
                self._open_chunk.reset()
        self._size += len(data)

    def seal(self, durable: bool) -> None:
        last = [self._open_chunk.intdigest()] if self._size % _CHUNK_BYTES else []
        extents = map(extent_message, merge_extents(self._extents))
        index = PackIndex(
            extents=extents, chunk_bytes=_CHUNK_BYTES, checksums=self._checksums + last
        ).SerializeToString()
        trailer = _TRAILER.pack(len(index), xxh3_64_intdigest(index, seed=VERSION), VERSION, _MAGIC)
        write_at(self._file.fileno(), self._size, memoryview(index + trailer))
        if durable:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


class Pack:
    """Read by offset into the pack. Every read is verified."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as file:
            end = file.seek(0, os.SEEK_END) - _TRAILER.size
            trailer = os.pread(file.fileno(), _TRAILER.size, max(0, end)).ljust(_TRAILER.size)
            length, checksum, version, magic = _TRAILER.unpack(trailer)
            if magic != _MAGIC or length > end:
                raise self._damaged()
            serialised = os.pread(file.fileno(), length, end - length)
        if xxh3_64_intdigest(serialised, seed=version) != checksum:  # so a flipped bit is not taken for a new version
            raise self._damaged()
        if version > VERSION:
            raise BadState(
                f"{path} has replica format {version}, and this worker reads up to {VERSION}; upgrade hetcdc"
            )
        self._index = PackIndex.FromString(serialised)
        self._size = end - length
        self.extents = extents_from(self._index.extents)

    def read_into(self, offset: int, out: memoryview, /) -> None:
        chunk = self._index.chunk_bytes
        end = offset + len(out)
        before, after = bytearray(offset % chunk), bytearray(min(-end % chunk, self._size - end))
        with self._opened() as file:
            count = os.preadv(file.fileno(), [before, out, after], offset - len(before))
        found = []
        for start in range(-len(before), len(out), chunk):
            data = out[max(0, start) : start + chunk]
            if len(data) < chunk:
                data = memoryview(b"".join((before * (start < 0), data, after * (start + chunk > len(out)))))
            found.append(xxh3_64_intdigest(data))
        first = offset // chunk
        if count != len(before) + len(out) + len(after) or found != self._index.checksums[first : first + len(found)]:
            raise self._damaged()

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            with self._path.open("rb", buffering=0) as file:
                yield file
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EIO):
                raise
            raise Damaged(f"the replica {self._path} cannot be read: {error.strerror}") from None

    def _damaged(self) -> Damaged:
        return Damaged(f"the replica {self._path} is damaged: it does not match its checksum")
