"""Compressed files, through the standard library."""

import io
import re
from collections.abc import Callable
from importlib import import_module
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from hetcdc.errors import BadInput

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_READ_BYTES = 1 << 16


class Codec(NamedTuple):
    module: str
    suffix: str
    magic: bytes


CODECS = {
    "gzip": Codec("gzip", ".gz", rb"\x1f\x8b\x08"),
    "bz2": Codec("bz2", ".bz2", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": Codec("lzma", ".xz", rb"\xfd7zXZ\x00"),
    "zstd": Codec("zstd", ".zst", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
}


def suffix_of(codec: str) -> str:
    if codec and codec not in CODECS:
        raise BadInput(f"there is no output compression {codec!r}; choose {', '.join(CODECS)}")
    return CODECS[codec].suffix if codec else ""


def codec_of(path: str, head: bytes) -> str:
    """By the file's first bytes, since rotated logs and downloads often lose their suffix."""
    for name, codec in CODECS.items():
        if re.match(codec.magic, head):
            return name
    for name, codec in CODECS.items():
        if head and path.lower().endswith(codec.suffix):
            raise BadInput(f"{path} is named as a {name} file, and is damaged or is not one")
    return ""


class _Streams(io.RawIOBase):
    """bz2.open and lzma.open take a damaged second stream, or xz's padding, for the end of the file."""

    def __init__(self, stream: IO[bytes], new_decompressor: Callable[[], Any]) -> None:
        self._stream = stream
        self._new_decompressor = new_decompressor
        self._decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        out, text = memoryview(buffer), b""
        while not text:
            data = b""
            if self._decompressor.eof:
                data = self._decompressor.unused_data
                while not (data := data.lstrip(b"\0")):
                    if not (data := self._stream.read(_READ_BYTES)):
                        return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (data := self._stream.read(_READ_BYTES)):
                raise EOFError("it ends in the middle of a stream")
            text = self._decompressor.decompress(data, len(out))
        out[: len(text)] = text
        return len(text)


def decompressing(stream: IO[bytes], codec: str) -> IO[bytes]:
    if codec in ("bz2", "xz"):
        module = _module(codec)
        return io.BufferedReader(
            _Streams(stream, module.BZ2Decompressor if codec == "bz2" else module.LZMADecompressor)
        )
    opened: IO[bytes] = _module(codec).open(stream) if codec else stream
    return opened


def compressing(stream: IO[bytes], codec: str) -> IO[bytes]:
    """Closing the result may leave `stream` open."""
    if codec == "gzip":  # without a name or a time, equal parts are equal files
        stream = _module(codec).GzipFile("", "wb", 4, stream, mtime=0)
    elif codec:
        stream = _module(codec).open(stream, "wb", **({"preset": 1} if codec == "xz" else {}))
        stream.write(b"")  # or an empty part would be no zstd file
    return stream


def _module(codec: str) -> Any:
    return import_module(f"compression.{CODECS[codec].module}")
