"""Keys that are fields of a line, as `sort -t -k -n -r` reads them in the C locale."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hetcdc.errors import BadInput
from hetcdc.formats.strings import Flags, Integers, Strings

_KEY = re.compile(r"(\d{1,9})(?:\.(\d{1,9}))?([bnr]*)(?:,(\d{1,9})(?:\.(\d{1,9}))?([bnr]*))?", re.ASCII)


class _Edge(NamedTuple):
    field: int
    character: int
    skips_blanks: bool


class _Key(NamedTuple):
    start: _Edge
    end: _Edge | None
    numeric: bool
    reverse: bool


def _parse_key(text: str, numeric: bool, reverse: bool) -> _Key:
    match = _KEY.fullmatch(text)
    if not match or not all(int(match[group] or 1) for group in (1, 2, 4)):
        raise BadInput(
            f"-k {text} is not a key; write FIELD[.CHARACTER][bnr][,FIELD[.CHARACTER][bnr]], counting from 1"
        )
    start = _Edge(int(match[1]), int(match[2] or 1), "b" in match[3])
    end = _Edge(int(match[4]), int(match[5] or 0), "b" in match[6]) if match[4] else None
    flags = match[3] + (match[6] or "")
    return _Key(start, end, "n" in flags, "r" in flags) if flags else _Key(start, end, numeric, reverse)


def _skip(within: Flags, offsets: Integers) -> Integers:
    """From each offset, the first at which `within` is false."""
    ends = np.append(np.flatnonzero(within[:-1] & ~within[1:]) + 1, len(within))
    return np.where(within.take(offsets), ends.take(ends.searchsorted(offsets), mode="clip"), offsets)


class Fields:
    """With no separator, a field is a run of blanks and the other bytes after it."""

    def __init__(self, lines: Strings, separator: bytes) -> None:
        self._lines = lines
        self._ends = lines.starts + lines.lengths
        self._separator = separator
        breaks = lines.data == separator[0] if separator else np.append(False, self._blank[1:] & ~self._blank[:-1])
        self._breaks = np.append(np.flatnonzero(breaks), len(lines.data))
        self._first_breaks = self._breaks.searchsorted(lines.starts, "left" if separator else "right")

    @cached_property
    def _blank(self) -> Flags:
        blank: Flags = (self._lines.data == ord(" ")) | (self._lines.data == ord("\t"))
        return blank

    def end_of(self, field: int) -> Integers:
        breaks: Integers = self._breaks.take(self._first_breaks + (field - 1), mode="clip")
        return np.minimum(breaks, self._ends)

    def between(self, start: _Edge, end: _Edge | None) -> Strings:
        ends = self._ends if not end else self._within(end, end.character) if end.character else self.end_of(end.field)
        return self._lines.between(self._within(start, start.character - 1), ends)

    def _within(self, edge: _Edge, characters: int) -> Integers:
        offsets = self._lines.starts if edge.field == 1 else self.end_of(edge.field - 1) + len(self._separator)
        if edge.skips_blanks:
            offsets = _skip(self._blank, offsets)
        return np.minimum(offsets + characters, self._ends)


def _numbers(texts: Strings) -> Strings:
    """Terminated keys in the order of the numbers that the texts begin with, however many digits those have."""
    texts = Strings.joined([texts], gap=1)
    data = texts.data
    digit = data - np.uint8(ord("0")) < 10
    first = _skip((data == ord(" ")) | (data == ord("\t")), texts.starts)
    negative = data[first] == ord("-")
    first = _skip(data == ord("0"), first + negative)
    point = _skip(digit, first)
    decimals = point + (data[point] == ord("."))
    others = np.append(-1, np.flatnonzero(data != ord("0")))
    last = others[others.searchsorted(_skip(digit, decimals)) - 1]
    whole, fraction = texts.between(first, point), texts.between(decimals, last + 1)
    negative &= whole.lengths + fraction.lengths > 0
    magnitude = Strings.fixed((whole.lengths + (1 << 31)).astype(">u4"))
    return Strings.joined([magnitude, whole, fraction], gap=1).inverted(negative)


class LineKeys:
    """Turns lines into keys that compare as bytes."""

    def __init__(
        self, keys: Sequence[str] = (), separator: bytes = b"", numeric: bool = False, reverse: bool = False
    ) -> None:
        if len(separator) > 1 or separator == b"\n":
            raise BadInput(f"a field separator is one byte other than a line end, not {separator!r}")
        self._separator = separator
        self._whole_line = not keys
        self._keys = [_parse_key(key, numeric, reverse) for key in keys or ["1"]]
        self.last_start = max(key.start.field for key in self._keys)

    def __call__(self, lines: Strings) -> Strings:
        fields = None if self._whole_line else Fields(lines, self._separator)
        columns = []
        for number, key in enumerate(self._keys, 1):
            column = fields.between(key.start, key.end) if fields else lines
            if key.numeric:
                column = _numbers(column)
            elif key.reverse or number < len(self._keys):
                column = column.terminated()
            columns.append(column.inverted() if key.reverse else column)
        return columns[0] if len(columns) == 1 else Strings.joined(columns)
