"""The one encoding of keys. Equal keys have equal bytes, and the bytes sort as the keys do.

None < numbers < NaN < dates < times < str < bytes < tuples. No encoding is a prefix of another.
"""

import math
import struct
import sys
from datetime import UTC, date, datetime
from typing import Any

_DOUBLE, _WORD = struct.Struct(">d"), struct.Struct(">Q")
_INVERT = bytes(range(255, -1, -1))
_EXACT = 1 << 53


class MisusedJob(Exception):
    """The job's code has broken a rule. There is no frame of its own to show."""


def encode(key: Any) -> bytes:
    if isinstance(key, str):
        return b"\6%b\0\0" % key.encode("utf-8", "surrogatepass").replace(b"\0", b"\0\1")
    if isinstance(key, tuple):
        return b"\10%b\0" % b"".join([encode(item) for item in key])
    if isinstance(key, int):
        return _number(float(key)) + b"\1" if -_EXACT <= key <= _EXACT else _large(key)
    if isinstance(key, float):
        return b"\3" if math.isnan(key) else _number(key) + b"\1"
    if key is None:
        return b"\1"
    if isinstance(key, bytes):
        return b"\7%b\0\0" % key.replace(b"\0", b"\0\1")
    if isinstance(key, datetime):
        return b"\5%b\0" % (key.astimezone(UTC) if key.tzinfo else key).isoformat(timespec="microseconds").encode()
    if isinstance(key, date):
        return b"\4" + key.isoformat().encode()
    if hasattr(key, "dtype") and getattr(key, "shape", None) == ():
        return encode(key.item())
    raise unusable(key)


def unusable(key: object) -> MisusedJob:
    return MisusedJob(
        f"{repr(key)[:200]} cannot be a key: a key is None, a number, a date, a str, bytes, or a tuple of these"
    )


def _number(value: float) -> bytes:
    (bits,) = _WORD.unpack(_DOUBLE.pack(value + 0.0))  # the sum turns -0.0 into 0.0
    return b"\2" + _WORD.pack(bits ^ (1 << 64) - 1 if bits >> 63 else bits | 1 << 63)


def _large(value: int) -> bytes:
    """The nearest float, and then what the integer differs from that by."""
    nearest = float(max(-sys.float_info.max, min(sys.float_info.max, value)))
    if not (rest := value - int(nearest)):
        return _number(nearest) + b"\1"
    size = (abs(rest).bit_length() + 7) // 8
    magnitude = size.to_bytes(4) + abs(rest).to_bytes(size)
    return _number(nearest) + (b"\2" + magnitude if rest > 0 else b"\0" + magnitude.translate(_INVERT))
