"""The checksums of `validate`. This imports no extension module, so that it can run in a subinterpreter."""

import struct
import zlib
from itertools import compress, count, pairwise, starmap
from operator import gt

type Checked = tuple[int, int, int | None, bytes, bytes]
"""The records, the sum of their CRC-32s, the first that is below the one before it, and the first and last keys."""


def check_tera(data: bytes) -> Checked:
    total = sum(starmap(zlib.crc32, struct.iter_unpack("100s", data)))
    return _checked([key for (key,) in struct.iter_unpack("10s90x", data)], total)


def check_lines(data: bytes) -> Checked:
    lines = data.removesuffix(b"\n").split(b"\n")
    return _checked(lines, sum(map(zlib.crc32, lines)))


def _checked(keys: list[bytes], total: int) -> Checked:
    return len(keys), total, next(compress(count(1), starmap(gt, pairwise(keys))), None), keys[0], keys[-1]
