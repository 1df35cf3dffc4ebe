"""The unit in which all work is priced: the time that scattering a byte of records takes."""

import os
import time
from functools import cache
from pathlib import Path

from hetcdc.engine.mapping import Cutter, scatter
from hetcdc.engine.memory import Budget
from hetcdc.engine.spool import MemoryBlob, Spool
from hetcdc.formats import Boundaries
from hetcdc.formats.spans import Reader
from hetcdc.formats.tera import Tera
from hetcdc.sources import Extent


@cache
def filler() -> memoryview:
    return memoryview(os.urandom(1_000_000))


def scatter_rate(seconds: float) -> float:
    """Bytes per second, on this thread."""
    data, done = filler(), 0
    boundaries = Boundaries([(bytes([first]) + bytes(9), 0) for first in range(4, 256, 4)])
    started = time.monotonic()
    while not done or time.monotonic() - started < seconds:
        with Spool(Budget(2 * len(data)), Path(os.devnull)) as spool:
            (chunk,) = Tera().chunks(Reader(MemoryBlob(data), []), [Extent(0, len(data))], len(data))
            buckets = chunk.records.buckets(boundaries, chunk.positions_of)
            Cutter(spool, {0: range(boundaries.buckets)}, [0]).add(scatter(chunk, buckets, boundaries.buckets))
        done += len(data)
    return done / (time.monotonic() - started)
