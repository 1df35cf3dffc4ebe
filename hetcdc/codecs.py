"""Compressed files, through the standard library."""

import re
from importlib import import_module
from typing import IO, Any, NamedTuple

from hetcdc.errors import BadInput


class Codec(NamedTuple):
    module: str
    suffix: str
    magic: bytes
    writing: dict[str, Any]


CODECS = {
    "gzip": Codec("gzip", ".gz", rb"\x1f\x8b\x08", {"compresslevel": 4}),
    "bz2": Codec("bz2", ".bz2", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", {}),
    "xz": Codec("lzma", ".xz", rb"\xfd7zXZ\x00", {"preset": 1}),
    "zstd": Codec("zstd", ".zst", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", {}),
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


def decompressing(stream: IO[bytes], codec: str) -> IO[bytes]:
    return _open(stream, codec, "rb") if codec else stream


def compressing(stream: IO[bytes], codec: str) -> IO[bytes]:
    """Closing the result may leave `stream` open."""
    return _open(stream, codec, "wb", **CODECS[codec].writing) if codec else stream


def _open(stream: IO[bytes], codec: str, mode: str, **options: Any) -> IO[bytes]:
    opened: IO[bytes] = import_module(f"compression.{CODECS[codec].module}").open(stream, mode, **options)
    return opened
