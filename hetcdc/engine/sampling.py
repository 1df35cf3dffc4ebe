"""Choosing range boundaries from a sample of all the input."""

import random
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from hetcdc.formats import Chunk, Mark
from hetcdc.formats.ordering import sort_strings
from hetcdc.formats.strings import Integers

type Weighted = tuple[Mark, float]
"""A mark, and the bytes that it stands for."""

KEY_BYTES = 1024
"""A mark keeps this much of its key."""
_ROWS_PER_MARK = 32


def sample(
    chunks: Iterable[Chunk],
    count: int,
    scale_at: Callable[[Integers], NDArray[np.float64]] | None = None,
    key_bytes: int = KEY_BYTES,
) -> list[Weighted]:
    """About `count` evenly spaced marks. `scale_at` says how many bytes one byte at each position stands for."""
    found: list[Weighted] = []
    for number, chunk in enumerate(chunks, 1):
        if not (total := len(chunk.records)):
            continue
        wanted = max(16, count // number)
        stride = -(-total // (wanted * _ROWS_PER_MARK))
        rows = np.arange(0, total, stride)
        if stride > 1:  # a fixed stride would be fooled by periodic input
            rows = np.minimum(
                rows + np.frombuffer(random.Random(0).randbytes(4 * len(rows)), "<u4") % stride, total - 1
            )
        keys, offsets = chunk.records.keys().take(rows), chunk.records.offsets()
        order = sort_strings(keys)[0]
        rows, keys = rows.take(order), keys.take(order)
        positions = chunk.positions_of(rows)
        weights = (offsets.take(rows + 1) - offsets.take(rows)) * (scale_at(positions) if scale_at else 1.0) * stride
        kept, weights = _evenly(weights, wanted)
        marks = zip(keys.take(kept).tolist(key_bytes), positions.take(kept).tolist(), strict=True)
        found += zip(marks, weights.tolist(), strict=True)
        if len(found) > 32 * count:
            found = _thinned(found, 8 * count)
    return _thinned(found, count) if len(found) > count + 1 else found


def _evenly(weights: NDArray[np.float64], count: int) -> tuple[Integers, NDArray[np.float64]]:
    """Which of some sorted marks to keep, and their new weights. The last is always kept."""
    below = weights.cumsum()
    picks = below.searchsorted((np.arange(count) + 0.5) * (below[-1] / count))
    shares = np.bincount(picks, minlength=len(weights))
    kept = np.append(np.flatnonzero(shares[:-1]), len(weights) - 1)
    return kept, shares.take(kept) * (below[-1] / count)


def _thinned(marks: list[Weighted], count: int) -> list[Weighted]:
    marks.sort()
    kept, weights = _evenly(np.array([weight for _, weight in marks]), count)
    return [(marks[index][0], weight) for index, weight in zip(kept.tolist(), weights.tolist(), strict=True)]


def choose_boundaries(marks: Iterable[Weighted], weights: Sequence[float]) -> list[Mark]:
    """Cut the sorted order into one bucket for each weight, in proportion."""
    ordered = sorted(marks)
    if not ordered:
        return [(b"", 0)] * (len(weights) - 1)
    ends = list(accumulate(weight for _, weight in ordered))
    scale, last = ends[-1] / sum(weights), len(ordered) - 1
    return [ordered[min(bisect_right(ends, below * scale), last)][0] for below in accumulate(weights[:-1])]
