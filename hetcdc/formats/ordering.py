"""Sorting byte strings, and finding their places among boundaries."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from hetcdc.formats.strings import Flags, Integers, Strings, copy_runs

type Mark = tuple[bytes, int]
"""A place in the sorted order: a key, and the input position that tells equal keys apart."""

_FEW = 150
"""Python sorts this many sooner than numpy makes another pass."""
_FIRST_WIDTH = 24


def sort_strings(keys: Strings) -> tuple[Integers, Flags]:
    """The stable order, and for each place in it whether the key differs from the one before.

    Each pass orders the runs that are still tied by their next few bytes. A run that is in order already, as a
    log's times are, is only cut where those bytes change.
    """
    # Padding makes "a" and "a\0" tie, and then the shorter must have been first.
    padded = bool(((keys.data[keys.starts + keys.lengths - 1] == 0) & (keys.lengths > 0)).any())
    order = keys.lengths.argsort(kind="stable") if padded else np.arange(len(keys))
    differs = np.zeros(len(keys), np.bool_)
    differs[:1] = True
    places, heads, rests = np.arange(len(keys)), differs.copy(), keys.take(order)
    while len(places) > _FEW:
        words, steps = rests.words(), np.full(len(places), 8)
        if len(rows := _disordered(words, heads)):
            moved, words[rows], steps[rows] = _sort_runs(rests.take(rows), words.take(rows), heads.take(rows))
            moved, sorted_places = rows.take(moved), places.take(rows)
            order[sorted_places] = order.take(places.take(moved))
            rests.starts[rows], rests.lengths[rows] = rests.starts.take(moved), rests.lengths.take(moved)
        heads[1:] |= words[1:] != words[:-1]
        np.minimum(steps, rests.lengths, out=steps)
        rests.starts += steps
        rests.lengths -= steps
        differs[places] = heads
        if len(unsettled := _unsettled(heads, rests.lengths)) < len(places):
            places, heads, rests = places.take(unsettled), heads.take(unsettled), rests.take(unsettled)
    if len(places):
        rows = order.take(places)
        rest = sorted(zip(heads.cumsum().tolist(), keys.take(rows).tolist(), rows.tolist(), strict=True))
        order[places] = [row for _, _, row in rest]
        differs[places[1:]] = [rest[index][:2] != rest[index - 1][:2] for index in range(1, len(rest))]
    if padded:
        differs[1:] |= np.diff(keys.lengths.take(order)) != 0
    return order, differs


def _disordered(words: NDArray[np.uint64], heads: Flags) -> Integers:
    """The members of the runs in which some word is below the one before it."""
    falls = np.flatnonzero((words[1:] < words[:-1]) > heads[1:])
    if not len(falls):
        return falls
    runs = heads.cumsum()
    marked = np.zeros(runs[-1] + 1, np.bool_)
    marked[runs.take(falls)] = True
    return np.flatnonzero(marked.take(runs))


def _sort_runs(keys: Strings, words: NDArray[np.uint64], heads: Flags) -> tuple[Integers, NDArray[np.uint64], int]:
    """Gives the new order, numbers that are equal where it ties, and how many bytes were compared.

    Sorting integers is several times faster than argsort, so the run, those bytes and the row are packed into one.
    """
    runs = heads.cumsum(dtype=np.uint64) - np.uint64(1)
    shared = (64 - int(np.bitwise_or.reduce((words[1:] ^ words[:-1]) * ~heads[1:])).bit_length()) // 8
    row_bits = len(words).bit_length()
    used = (64 - row_bits - int(runs[-1]).bit_length()) // 8
    words = keys.words(shared) if shared + used > 8 else words << np.uint64(8 * shared)
    packed = words >> np.uint64(64 - 8 * used)
    packed |= runs << np.uint64(8 * used)
    packed <<= np.uint64(row_bits)
    packed |= np.arange(len(words), dtype=np.uint64)
    packed.sort()
    return (packed & np.uint64((1 << row_bits) - 1)).view(np.intp), packed >> np.uint64(row_bits), shared + used


def _unsettled(heads: Flags, lengths: Integers) -> Integers:
    """The members of runs that have several, of which one has bytes left."""
    alone = heads.copy()
    alone[:-1] &= heads[1:]
    rows = np.flatnonzero(~alone)
    if not len(rows) or lengths.min():
        return rows
    firsts = np.flatnonzero(heads.take(rows))
    return rows[np.logical_or.reduceat(lengths.take(rows), firsts).repeat(np.diff(firsts, append=len(rows)))]


class Boundaries:
    """The first mark of each bucket but the first."""

    def __init__(self, marks: Sequence[Mark]) -> None:
        self.buckets = len(marks) + 1
        self._keys = Strings.of([key for key, _ in marks])
        self._positions = np.array([position for _, position in marks], np.intp)
        self._prefixes = self._keys.words()
        self._longest = int(self._keys.lengths.max(initial=1))
        self._by_width: dict[int, NDArray[np.bytes_]] = {}

    def locate(
        self,
        prefixes: NDArray[np.uint64],
        keys_of: Callable[[Integers], Strings],
        positions_of: Callable[[Integers], Integers],
    ) -> Integers:
        """For each row, the number of boundaries that are not above its mark. `prefixes` has the keys' first words."""
        if self.buckets == 1:
            return np.zeros(len(prefixes), np.intp)
        buckets = self._prefixes.searchsorted(prefixes)
        rows, width = np.flatnonzero(self._prefixes.take(buckets, mode="clip") == prefixes), _FIRST_WIDTH
        while len(rows):
            width = min(width, self._longest)
            if width not in self._by_width:
                self._by_width[width] = _comparable(self._keys, self._positions, width)
            keys, boundaries = keys_of(rows), self._by_width[width]
            marks = _comparable(keys, positions_of(rows), width)
            buckets[rows] = found = boundaries.searchsorted(marks, "right")
            rows = rows[(keys.lengths > width) & (boundaries.take(found - 1, mode="clip") == marks)]
            width *= 4
        return buckets


def _comparable(keys: Strings, positions: Integers, width: int) -> NDArray[np.bytes_]:
    """Marks as items of one size. Those whose keys go on beyond the width tie if their beginnings do."""
    marks = np.zeros(len(keys), [("key", f"V{width}"), ("length", ">u4"), ("position", ">u8")])
    places = np.arange(len(keys)) * marks.itemsize
    copy_runs(keys.data, keys.starts, np.minimum(keys.lengths, width), marks.view(np.uint8), places)
    marks["length"], marks["position"] = np.minimum(keys.lengths, width + 1), positions * (keys.lengths <= width)
    return marks.view(f"S{marks.itemsize}")


def hash_strings(keys: Strings) -> NDArray[np.uint64]:
    """The same on every machine. Of a long key, only the length and the two ends count."""
    hashes = keys.lengths.astype(np.uint64)
    rows, depth = np.arange(len(keys)), 0
    while len(rows):
        ends = keys.starts + keys.lengths
        words = (keys.words(depth) if depth < 128 else keys.between(ends - (depth - 120), ends).words()) ^ hashes[rows]
        words *= np.uint64(0x9E3779B97F4A7C15)
        words ^= words >> np.uint64(29)
        words *= np.uint64(0xBF58476D1CE4E5B9)
        hashes[rows] = words ^ (words >> np.uint64(32))
        depth += 8
        longer = np.flatnonzero((keys.lengths > depth) & (depth < 256))
        rows, keys = rows.take(longer), keys.take(longer)
    return hashes
