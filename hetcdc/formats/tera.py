"""TeraSort's records: 100 bytes each, ordered by the first 10."""

from collections.abc import Callable

import numpy as np

from hetcdc.formats.protocol import Boundaries, Integers

RECORD_BYTES = 100
KEY_BYTES = 10

_ROW = np.dtype(f"V{RECORD_BYTES}")
_FIELDS = np.dtype(
    {"names": ["key", "high", "low"], "formats": ["V10", ">u8", ">u2"], "offsets": [0, 0, 8], "itemsize": RECORD_BYTES}
)
_MARK = np.dtype([("key", "V10"), ("position", ">u8")])


class TeraRecords:
    def __init__(self, data: memoryview) -> None:
        self._rows = np.frombuffer(data, _ROW)
        self._fields = np.frombuffer(data, _FIELDS)

    def __len__(self) -> int:
        return len(self._rows)

    def offsets(self, rows: Integers) -> Integers:
        return rows * RECORD_BYTES

    def rows_at(self, offsets: Integers) -> Integers:
        return offsets // RECORD_BYTES

    def keys(self, rows: Integers) -> list[bytes]:
        keys: list[bytes] = self._fields["key"][rows].tolist()
        return keys

    def order(self) -> Integers:
        # Sorting integers is several times faster than argsort, so the row rides in the low bits of the key.
        if not len(self):
            return np.empty(0, np.intp)
        packed = self._fields["high"].astype(np.uint64)
        packed -= packed.min()
        packed <<= np.uint64(min(63, 64 - int(packed.max()).bit_length()))
        row_mask = np.uint64((1 << len(self).bit_length()) - 1)
        packed &= ~row_mask
        packed |= np.arange(len(self), dtype=np.uint64)
        packed.sort()
        same_as_next = (packed[1:] ^ packed[:-1]) <= row_mask
        packed &= row_mask
        order = packed.view(np.intp)
        if same_as_next.any():
            tied = np.flatnonzero(np.append(same_as_next, False) | np.append(False, same_as_next))
            rows = order[tied]
            order[tied] = rows[np.lexsort((self._fields["low"][rows], self._fields["high"][rows]))]
        return order

    def buckets(self, boundaries: Boundaries, positions_of: Callable[[Integers], Integers]) -> Integers:
        if boundaries.buckets == 1:
            return np.zeros(len(self), np.intp)
        high = self._fields["high"].astype(np.uint64)
        buckets = boundaries.prefixes.searchsorted(high)
        tied = np.flatnonzero(boundaries.prefixes.take(buckets, mode="clip") == high)
        if len(tied):
            marks = np.empty(len(tied), _MARK)
            marks["key"] = self._fields["key"][tied]
            marks["position"] = positions_of(tied)
            buckets[tied] = boundaries.packed.searchsorted(marks.view(boundaries.packed.dtype), "right")
        return buckets

    def sizes(self, labels: Integers, count: int) -> Integers:
        return np.bincount(labels, minlength=count) * RECORD_BYTES

    def gather(self, rows: Integers, out: memoryview) -> None:
        # The default mode would buffer all of `out`.
        self._rows.take(rows, out=np.frombuffer(out, _ROW), mode="clip")


class Tera:
    name = "tera"
    record_bytes = RECORD_BYTES

    def records(self, data: memoryview) -> TeraRecords:
        return TeraRecords(data)
