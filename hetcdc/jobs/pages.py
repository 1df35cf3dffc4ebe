"""Sorted runs of groups, as they travel: pages of pickled entries, each after its length."""

import heapq
import io
import os
import pickle
import reprlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from operator import itemgetter
from typing import IO, Any

from hetcdc.jobs.keys import MisusedJob

type Entry = tuple[bytes, bytes, Any, list[Any]]
"""A key's encoding, the encoded `sort_key` of its values or nothing, the key, and some of the values."""

PAGE_BYTES = 1 << 16
ORDER = itemgetter(0, 1)
_MAX_OPEN_RUNS = 128


def dumps(value: object) -> bytes:
    """Equal values give equal bytes, whichever of their parts are the same objects."""
    out = io.BytesIO()
    pickler = pickle.Pickler(out, 5)
    pickler.fast = True
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise MisusedJob(f"{reprlib.repr(value)} cannot be pickled, so it cannot travel: {error}") from None
    return out.getvalue()


def write_run(entries: Sequence[Entry], value_bytes: int) -> bytes:
    """`value_bytes` is what a value is thought to take, with its share of its key."""
    most = max(1, PAGE_BYTES // value_bytes)
    if sum(map(len, map(itemgetter(3), entries))) <= most:
        return _page(entries) if entries else b""
    pages, page, size = [], [], 0
    for entry in entries:
        for part in (
            (entry,)
            if len(entry[3]) <= most
            else ((*entry[:3], list(v)) for v in batched(entry[3], most, strict=False))
        ):
            page.append(part)
            size += len(part[3])
            if size >= most:
                pages.append(_page(page))
                page, size = [], 0
    return b"".join((*pages, _page(page) if page else b""))


def _page(entries: Sequence[Entry]) -> bytes:
    data = dumps(entries)
    return len(data).to_bytes(8) + data


def _read_run(file: IO[bytes], start: int, length: int) -> Iterator[list[Entry]]:
    end = start + length
    while start < end:
        size = int.from_bytes(os.pread(file.fileno(), 8, start))
        yield pickle.loads(os.pread(file.fileno(), size, start + 8))
        start += 8 + size


def merge_runs(file: IO[bytes], runs: Sequence[tuple[int, int]], memory_bytes: int) -> Iterator[Entry]:
    """Entries that tie keep the order of their runs."""
    if 4 * sum(length for _, length in runs) <= memory_bytes:
        entries = [entry for run in runs for page in _read_run(file, *run) for entry in page]
        entries.sort(key=ORDER if any(map(itemgetter(1), entries)) else itemgetter(0))
        yield from entries
    elif len(runs) <= _MAX_OPEN_RUNS:
        yield from _merged(file, runs)
    else:
        with tempfile.TemporaryFile(dir=".") as fewer:
            longer = [_append(fewer, _merged(file, some)) for some in batched(runs, _MAX_OPEN_RUNS, strict=False)]
            fewer.flush()
            yield from merge_runs(fewer, longer, 0)


def _merged(file: IO[bytes], runs: Iterable[tuple[int, int]]) -> Iterator[Entry]:
    return heapq.merge(*(chain.from_iterable(_read_run(file, *run)) for run in runs), key=ORDER)


def _append(file: IO[bytes], entries: Iterator[Entry]) -> tuple[int, int]:
    start, page, size = file.tell(), [], 0
    for entry in entries:
        page.append(entry)
        size += len(dumps(entry))
        if size >= PAGE_BYTES:
            file.write(_page(page))
            page, size = [], 0
    file.write(_page(page))
    return start, file.tell() - start
