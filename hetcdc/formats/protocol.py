"""What the engine needs from a format."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

type Integers = NDArray[np.intp]
type Mark = tuple[bytes, int]
"""A place in the sorted order: a key, and the input position that tells equal keys apart."""


class Boundaries:
    """The first mark of each bucket but the first, in forms that numpy can search."""

    def __init__(self, marks: Sequence[Mark]) -> None:
        self.buckets = len(marks) + 1
        self.prefixes = np.array([int.from_bytes(key[:8].ljust(8, b"\0")) for key, _ in marks], np.uint64)
        self.packed = np.array([key + position.to_bytes(8) for key, position in marks], np.bytes_)


class Records(Protocol):
    """A buffer of whole records. A row is a record's index in it."""

    def __len__(self) -> int: ...

    def offsets(self, rows: Integers) -> Integers:
        """Where the rows start in the buffer."""

    def rows_at(self, offsets: Integers) -> Integers:
        """The rows that start at the offsets."""

    def keys(self, rows: Integers) -> list[bytes]: ...

    def order(self) -> Integers:
        """The rows in sorted order. The sort is stable."""

    def buckets(self, boundaries: Boundaries, positions_of: Callable[[Integers], Integers]) -> Integers:
        """For each row, the number of boundaries that are not above its mark."""

    def sizes(self, labels: Integers, count: int) -> Integers:
        """The bytes that the rows with each label take."""

    def gather(self, rows: Integers, out: memoryview) -> None: ...


class Format(Protocol):
    name: str
    record_bytes: int
    """Input is cut only at multiples of this."""

    def records(self, data: memoryview) -> Records: ...
