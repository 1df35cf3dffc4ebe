"""Many byte strings in one buffer, copied and combined without a Python loop over them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

type Integers = NDArray[np.intp]
type Bytes = NDArray[np.uint8]
type Flags = NDArray[np.bool_]

SLACK = 8
"""A buffer of strings ends with this many spare bytes, so that a whole word can be read from any of its offsets."""
_LONG = 1 << 12
_WORD_MASKS = np.array([(1 << 64) - (1 << 8 * (8 - kept)) for kept in range(9)], np.uint64)


def starts_of(lengths: Integers) -> Integers:
    return lengths.cumsum() - lengths


def find_line_feeds(data: Bytes) -> Integers:
    """Looking at eight flags at once is quicker, where lines are long."""
    flags = np.zeros(-(-len(data) // 8) * 8, np.bool_)
    np.equal(data, ord("\n"), out=flags[: len(data)])
    words = np.flatnonzero(flags.view(np.uint64) != 0)
    within = np.flatnonzero(flags.view(np.uint64).take(words).view(np.bool_))
    return 8 * words.take(within >> 3) + (within & 7)


def count_lines(text: bytes | memoryview) -> int:
    """Its line feeds. This is ten times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _windows(data: Bytes, dtype: str) -> NDArray[np.generic]:
    """An item at every offset."""
    return np.ndarray(max(0, len(data) - np.dtype(dtype).itemsize + 1), dtype, data, strides=(1,))


def copy_runs(source: Bytes, starts: Integers, lengths: Integers, target: Bytes, places: Integers) -> None:
    """numpy copies only items of one size. So runs are grouped by size, and copied as two items that overlap."""
    if not len(lengths):
        return
    width, longest = max(1, int(lengths.min())), int(lengths.max())
    while width <= min(longest, _LONG):
        rows = np.flatnonzero((lengths >= width) & (lengths <= width + width // 2))
        read, write = _windows(source, f"V{width}"), _windows(target, f"V{width}")
        taken, put = starts.take(rows), places.take(rows)
        write[put] = read[taken]
        if (tail := min(width // 2, longest - width)) and len(rows):
            back = lengths.take(rows) - tail
            _windows(target, f"V{tail}")[put + back] = _windows(source, f"V{tail}")[taken + back]
        width += width // 2 + 1
    for row in np.flatnonzero(lengths >= width).tolist() if width <= longest else ():
        target[places[row] : places[row] + lengths[row]] = source[starts[row] : starts[row] + lengths[row]]


class Strings:
    """They compare as `bytes` do. `data` has `SLACK` bytes after the last of them."""

    __slots__ = ("data", "lengths", "starts")

    def __init__(self, data: Bytes, starts: Integers, lengths: Integers) -> None:
        self.data = data
        self.starts = starts
        self.lengths = lengths

    @classmethod
    def of(cls, items: Sequence[bytes]) -> Strings:
        lengths = np.array([len(item) for item in items], np.intp)
        return cls(np.frombuffer(b"".join((*items, bytes(SLACK))), np.uint8), starts_of(lengths), lengths)

    @classmethod
    def fixed(cls, values: NDArray[np.generic]) -> Strings:
        """The bytes of each item, or of each row, of an array."""
        data = np.append(np.ascontiguousarray(values).view(np.uint8), np.zeros(SLACK, np.uint8))
        width = values.nbytes // max(1, len(values))
        return cls(data, np.arange(len(values)) * width, np.full(len(values), width))

    @classmethod
    def joined(cls, columns: Sequence[Strings], gap: int = 0) -> Strings:
        """Each row's strings, end to end in a new buffer, with `gap` zeros after them."""
        lengths = sum((column.lengths for column in columns), np.full(len(columns[0]), gap))
        starts = places = starts_of(lengths)
        data = np.zeros(int(lengths.sum()) + SLACK, np.uint8)
        for column in columns:
            copy_runs(column.data, column.starts, column.lengths, data, places)
            places = places + column.lengths
        return cls(data, starts, lengths)

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: Integers) -> Strings:
        return Strings(self.data, self.starts.take(rows), self.lengths.take(rows))

    def between(self, starts: Integers, ends: Integers) -> Strings:
        return Strings(self.data, starts, np.maximum(ends - starts, 0))

    def tolist(self, most_bytes: int | None = None) -> list[bytes]:
        data, ends = self.data.data, self.starts + self.lengths.clip(max=most_bytes)
        return [data[start:end].tobytes() for start, end in zip(self.starts.tolist(), ends.tolist(), strict=True)]

    def words(self, depth: int = 0) -> NDArray[np.uint64]:
        """Each string's eight bytes from `depth` on as a number, padded with zeros."""
        offsets = self.starts + np.minimum(self.lengths, depth) if depth else self.starts
        words: NDArray[np.uint64] = _windows(self.data, ">u8")[offsets].astype(np.uint64)
        if len(self) and self.lengths.min() < depth + 8:
            words &= _WORD_MASKS.take(self.lengths - depth, mode="clip")
        return words

    def terminated(self) -> Strings:
        """In the same order, but none is a prefix of another. They can then be inverted, or joined to further keys."""
        packed = Strings.joined([self], gap=1)
        ends, low = packed.starts + packed.lengths - 1, packed.data < 2
        low[ends] = low[-SLACK:] = False
        if not low.any():
            return packed
        escapes = np.flatnonzero(low)
        packed.data[escapes] += 1
        starts = packed.starts + escapes.searchsorted(packed.starts)
        return Strings(np.insert(packed.data, escapes, 1), starts, ends + escapes.searchsorted(ends) + 1 - starts)

    def inverted(self, rows: Flags | None = None) -> Strings:
        """Reverses the order of strings that are terminated or of one length. They must lie end to end."""
        if rows is None:
            return Strings(~self.data, self.starts, self.lengths)
        flips = np.append((rows * np.uint8(255)).repeat(self.lengths), np.zeros(SLACK, np.uint8))
        return Strings(self.data ^ flips, self.starts, self.lengths)
