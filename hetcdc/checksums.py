"""TeraSort's checksum. It imports no extension module, so that it can run in a subinterpreter."""

import struct
import zlib
from itertools import starmap


def sum_of_crc32s(data: bytes | memoryview, record_bytes: int) -> int:
    return sum(starmap(zlib.crc32, struct.iter_unpack(f"{record_bytes}s", data)))
