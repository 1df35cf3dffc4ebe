"""Bytes that are read by position: files, replicas, spilled segments, and any of them laid end to end."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

import numpy as np


class Extent(NamedTuple):
    position: int
    length: int

    def cut(self, limit: int) -> Iterator[Extent]:
        end = self.position + self.length
        return (Extent(start, min(limit, end - start)) for start in range(self.position, end, limit))


class Source(Protocol):
    def read_into(self, position: int, out: memoryview, /) -> None:
        """Fill all of `out`, or raise."""


class Joined:
    """Runs of other sources, end to end. The three sequences are parallel."""

    def __init__(self, sources: Sequence[Source], offsets: Sequence[int], lengths: Sequence[int]) -> None:
        self._sources = sources
        self._offsets = offsets
        self._starts = [0, *accumulate(lengths)]
        self.size = self._starts[-1]

    def runs(self) -> list[Extent]:
        return [Extent(start, end - start) for start, end in pairwise(self._starts)]

    @classmethod
    def whole(cls, sources: Sequence[Source], sizes: Sequence[int]) -> Joined:
        return cls(sources, [0] * len(sources), sizes)

    def read_into(self, position: int, out: memoryview, /) -> None:
        for run, skip, start, end in runs_within(self._starts, position, len(out)):
            self._sources[run].read_into(self._offsets[run] + skip, out[start:end])


def runs_within(starts: Sequence[int], position: int, length: int) -> Iterator[tuple[int, int, int, int]]:
    """Find an extent in runs that lie end to end. `starts` has each run's position, and last the total size.

    For each run it yields the index, the offset into the run, and the start and end within the extent.
    """
    run = bisect_right(starts, position) - 1
    done = 0
    while done < length:
        end = min(starts[run + 1] - position, length)
        if end > done:
            yield run, position + done - starts[run], done, end
        done = end
        run += 1


def new_buffer(size: int) -> memoryview:
    """Unlike a bytearray, it is not zeroed first."""
    return np.empty(size, np.uint8).data


class Buffer:
    """Memory that is used again and again, since touching fresh pages can cost as much as the work itself."""

    def __init__(self) -> None:
        self._data = new_buffer(0)

    def of(self, size: int) -> memoryview:
        if size > len(self._data):
            self._data = new_buffer(size + size // 4)
        return self._data[:size]


def read_extents(source: Source, extents: Sequence[Extent], into: memoryview | None = None) -> memoryview:
    size = sum(extent.length for extent in extents)
    out = new_buffer(size) if into is None else into[:size]
    done = 0
    for position, length in extents:
        source.read_into(position, out[done : done + length])
        done += length
    return out


def write_at(descriptor: int, position: int, data: memoryview) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, data[done:], position + done)


def merge_extents(extents: Iterable[Extent]) -> list[Extent]:
    """Join each extent to the one before it where they touch."""
    merged: list[Extent] = []
    for extent in extents:
        if merged and sum(merged[-1]) == extent.position:
            merged[-1] = Extent(merged[-1].position, merged[-1].length + extent.length)
        elif extent.length:
            merged.append(extent)
    return merged


def subtract_extents(extents: Iterable[Extent], taken: Iterable[Extent]) -> list[Extent]:
    """In order. The extents of each argument must not overlap one another."""
    holes, left = sorted(taken), []
    for position, length in sorted(extents):
        end = position + length
        for index in range(bisect_right(holes, position, key=sum), len(holes)):
            if holes[index].position >= end:
                break
            left.append(Extent(position, max(0, holes[index].position - position)))
            position = sum(holes[index])
        left.append(Extent(position, max(0, end - position)))
    return merge_extents(left)
