"""A job's input as files: which of them an extent touches, and the text in them."""

import io
import lzma
import os
import zlib
from collections.abc import Iterator, Sequence
from compression import zstd
from contextlib import contextmanager
from itertools import accumulate
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from hetcdc.codecs import decompressing
from hetcdc.errors import BadInput, BadRecord
from hetcdc.sizes import MIB, format_size
from hetcdc.sources import Extent, Source, read_extents, runs_within
from hetcdc.v1.storage_pb2 import File

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_RECORD_BYTES = 256 * MIB


class _Window(io.RawIOBase):
    def __init__(self, source: Source, extent: Extent) -> None:
        self._source = source
        self._position, self._end = extent.position, extent.position + extent.length

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        out = memoryview(buffer).cast("B")[: self._end - self._position]
        self._source.read_into(self._position, out)
        self._position += len(out)
        return len(out)


class Span(NamedTuple):
    """Whole records of one file."""

    file: File
    path: str
    """How messages name the file."""
    source: Source
    extent: Extent
    """In the source."""
    offset: int
    """In the file."""

    def read(self, offset: int, length: int) -> bytes:
        """From the span's start, and no further than its end."""
        length = min(length, self.extent.length - offset)
        return read_extents(self.source, [Extent(self.extent.position + offset, length)]).tobytes()

    def open(self) -> IO[bytes]:
        stream = io.BufferedReader(_Window(self.source, self.extent), min(MIB, self.extent.length + 1))
        return decompressing(stream, self.file.compression)

    def texts(self, limit: int, whole_lines: bool = True) -> Iterator[bytes]:
        """About `limit` bytes at a time, decompressed. Text in another encoding comes as UTF-8."""
        limit = limit if self.file.compression or self.file.encoding else min(limit, self.extent.length + 1)
        stream: IO[Any] = self.open()
        if self.file.encoding:
            stream = io.TextIOWrapper(stream, self.file.encoding, newline="\n")
        try:
            while text := stream.read(limit):
                if whole_lines and len(text) == limit and text[-1] not in (10, "\n"):
                    text += stream.readline(MAX_RECORD_BYTES + 2)
                data = text.encode() if self.file.encoding else text
                if len(data) > MAX_RECORD_BYTES and len(data) - data.rfind(b"\n", 0, -1) > MAX_RECORD_BYTES + 2:
                    raise self.too_long()
                yield data
        except UnicodeError as error:
            raise BadInput(f"{self.path} is not {self.file.encoding} text: {error}; check --encoding") from None
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise BadInput(f"{self.path} is cut short or damaged: {error}") from None

    def too_long(self) -> BadInput:
        return BadInput(f"{self.path} has a record longer than 256 MiB ({format_size(MAX_RECORD_BYTES)}), the most")

    def bad_line(self, line: int, cause: str) -> BadRecord:
        """`line` counts from 1 at the start of the span. The coordinator adds the file and the lines before."""
        return BadRecord(cause, self.extent.position, line)

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """For a whole file that is being listed, where no coordinator will."""
        try:
            yield
        except BadRecord as error:
            raise BadInput(f"{self.path}, line {error.line}: {error}") from None


def path_of(file: File, label: str = "") -> str:
    if file.origin.worker or not file.origin.path:
        return f"{label}/" * bool(label) + os.fsdecode(file.name)
    return os.fsdecode(file.origin.path)


class Reader:
    """Files, end to end in a source. `labels` has the dataset that each belongs to, if any."""

    def __init__(self, source: Source, files: Sequence[File], labels: Sequence[str] = ()) -> None:
        self.source = source
        self.files = files
        self._labels = labels
        self._starts = [0, *accumulate(file.size for file in files)]
        self.size = self._starts[-1]
        self.is_compressed = any(file.compression for file in files)

    def spans(self, extent: Extent) -> Iterator[Span]:
        for index, offset, start, end in runs_within(self._starts, *extent):
            file = self.files[index]
            path = path_of(file, self._labels[index] if self._labels else "")
            yield Span(file, path, self.source, Extent(extent.position + start, end - start), offset)
