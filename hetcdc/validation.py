"""Checking a sort's output, with none of the code that sorted it."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, InterpreterPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hetcdc import machine
from hetcdc.checksums import sum_of_crc32s
from hetcdc.errors import DataLoss
from hetcdc.files.listing import Listing, list_files
from hetcdc.files.outputs import read_marker
from hetcdc.files.reading import FileSet
from hetcdc.formats.tera import KEY_BYTES, RECORD_BYTES
from hetcdc.sources import Extent, read_extents

_CHUNK_BYTES = 20_000 * RECORD_BYTES
_PARALLEL_FROM_BYTES = 50_000_000


class Summary(NamedTuple):
    records: int
    checksum: int
    """The sum of the records' CRC-32s, which does not depend on their order."""
    first_unsorted: str | None
    """Where a key is first below the one before it."""

    def __str__(self) -> str:
        return f"{self.records} records with checksum {self.checksum:#x}"


def summarise(listing: Listing, advance: Callable[[int], None] = lambda _: None) -> Summary:
    files, first_unsorted = FileSet(listing.files), None

    def chunks() -> Iterator[bytes]:
        nonlocal first_unsorted
        last_key = np.array([b""], f"S{KEY_BYTES}")
        for extent in Extent(0, files.size).cut(_CHUNK_BYTES):
            data = read_extents(files, [extent])
            if first_unsorted is None:
                keys = np.append(last_key, np.ndarray(len(data) // RECORD_BYTES, last_key.dtype, data, 0, RECORD_BYTES))
                for row in np.flatnonzero(keys[1:] < keys[:-1])[:1]:
                    first_unsorted = _locate(listing, extent.position + int(row) * RECORD_BYTES)
                last_key = keys[-1:]
            yield data.tobytes()
            advance(extent.length)

    # zlib holds the interpreter's lock for inputs this short, so only more interpreters use more cores.
    cores = min(8, machine.cores())
    pool: Executor = InterpreterPoolExecutor(cores) if files.size > _PARALLEL_FROM_BYTES else ThreadPoolExecutor(1)
    with pool:
        checksum = sum(pool.map(partial(sum_of_crc32s, record_bytes=RECORD_BYTES), chunks(), buffersize=2 * cores))
    return Summary(files.size // RECORD_BYTES, checksum, first_unsorted)


def _locate(listing: Listing, position: int) -> str:
    for file in listing.files:
        if position < file.size:
            break
        position -= file.size
    return f"record {position // RECORD_BYTES + 1} of {os.fsdecode(file.origin.path)}"


def list_output(path: str, format_name: str = "") -> Listing:
    marker = read_marker(Path(path))
    for part in sorted(marker.parts) if marker else ():
        if not (Path(path) / part).exists():
            raise DataLoss(f"{path} lacks {part}, which its job wrote")
    return list_files([path], format_name)


def require_valid(name: str, found: Summary, inputs: Sequence[str] = (), expected: Summary | None = None) -> None:
    if found.first_unsorted:
        raise DataLoss(f"{name} is not sorted: {found.first_unsorted} has a lower key than the one before it")
    if expected and found[:2] != expected[:2]:
        raise DataLoss(f"{name} differs from {', '.join(inputs)}: it has {found}, against {expected}")
