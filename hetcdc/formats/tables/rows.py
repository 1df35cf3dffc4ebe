"""Text tables as rows of raw text, each of which knows its line."""

import codecs
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hetcdc.errors import BadRecord
from hetcdc.feeds import Feed
from hetcdc.formats.spans import MAX_RECORD_BYTES, Span
from hetcdc.formats.strings import SLACK, Bytes, Integers, Strings, count_lines

LF, CR = b"\n\r"


class BadRow(Exception):
    """For code that knows rows, and not where they came from. `row` counts from 0."""

    def __init__(self, row: int, cause: str) -> None:
        self.row, self.cause = row, cause


class BadByte(BadRow):
    """The same, with an offset into some text in place of the row."""


type Ends = Callable[[bytes, bool], Integers]
"""Where rows end, in text that starts with one. It is told whether the text is the last."""


def line_ends(text: bytes, last: bool = False) -> Integers:
    """Each CR and each LF."""
    data = np.frombuffer(text, np.uint8)
    return np.flatnonzero((data == LF) | (data == CR) if CR in text else data == LF)


def _count_lines(text: bytes) -> int:
    feeds = count_lines(text)
    return feeds + text.count(b"\r") - text.count(b"\r\n") if CR in text else feeds


class Piece(NamedTuple):
    """Whole rows of one file."""

    span: Span
    line: int
    """The lines of the span that come before it."""
    offset: int
    """Likewise the bytes, in UTF-8."""
    text: bytes
    starts: Integers
    ends: Integers
    """Before the line end."""

    def take(self, rows: Integers | slice) -> Piece:
        return self._replace(starts=self.starts[rows], ends=self.ends[rows])

    def row(self, row: int) -> bytes:
        return self.text[self.starts[row] : self.ends[row]]

    def sizes(self) -> Integers:
        return self.ends - self.starts + 1

    def tidied(self) -> bytes | memoryview:
        """Its rows, each with an LF."""
        if not len(self.starts):
            return b""
        first, end, sizes = self.starts[0], self.ends[-1] + 1, self.sizes()
        if end - first == sizes.sum() and CR not in self.text:
            return memoryview(self.text)[first:end]
        packed = Strings.joined([Strings(np.frombuffer(self.text, np.uint8), self.starts, sizes - 1)], gap=1)
        packed.data[packed.starts + sizes - 1] = LF
        return packed.data[:-SLACK].data

    def feed(self, stream: bytes) -> Feed:
        """`stream` has its rows, as Arrow."""
        data, ends = np.frombuffer(self.text, np.uint8), line_ends(self.text)
        lines = ends[(data[ends] == LF) | (data.take(ends + 1, mode="clip") != LF)].searchsorted(self.starts)
        name, span = os.fsdecode(self.span.file.name), self.span
        return Feed("arrow", stream, name, span.path, span.extent.position, self.line, self.line, lines.tolist())

    def error(self, bad: BadRow) -> BadRecord:
        return _error(self.span, self.line, self.text[: self.starts[bad.row]], bad.cause)


def _error(span: Span, line: int, before: bytes, cause: str) -> BadRecord:
    return span.bad_line(line + _count_lines(before) + 1, cause)


def require_utf8(span: Span, line: int, text: bytes) -> None:
    if not span.offset and not line and b"\0" in text[:4]:
        raise span.bad_line(
            1, "it has zero bytes, as UTF-16 does; name the file's encoding, as in --encoding utf-16-le"
        )
    try:
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError as error:
        cause = f"the byte 0x{text[error.start]:02X} is not UTF-8; name the file's encoding, as in --encoding cp1252"
        raise _error(span, line, text[: error.start], cause) from None


def pieces_of(span: Span, limit: int, ends_of: Ends, blanks: bytes, checked: bool = True) -> Iterator[Piece]:
    """Lines that have only `blanks` are left out. If `checked`, the text must be UTF-8."""
    blocks, text, line, offset, scanned = span.texts(limit, whole_lines=False), b"", 0, 0, 0
    block, marked = next(blocks, None), not span.offset
    while block is not None:
        text, block = text + block, next(blocks, None)
        last = block is None
        # A long row is scanned only each time that it has doubled.
        if not last and len(text) < min(max(2 * scanned, len(codecs.BOM_UTF8)), MAX_RECORD_BYTES):
            continue
        if marked and text.startswith(codecs.BOM_UTF8):
            text, offset = text[len(codecs.BOM_UTF8) :], len(codecs.BOM_UTF8)
        marked = False
        if last and not text.endswith((b"\n", b"\r")):
            text += b"\n"
        try:
            # An LF may follow in the next block.
            ends = ends_of(text if last else text.removesuffix(b"\r"), last or len(text) > MAX_RECORD_BYTES)
        except BadByte as bad:
            raise _error(span, line, text[: bad.row], bad.cause) from None
        if len(ends):
            done, text = text[: ends[-1] + 1], text[ends[-1] + 1 :]
            if checked:
                require_utf8(span, line, done)
            piece = Piece(span, line, offset, done, np.append(0, ends[:-1] + 1), ends)
            yield _without_blank_rows(piece, blanks)
            line, offset = line + _count_lines(done), offset + len(done)
        if (scanned := len(text)) > MAX_RECORD_BYTES:
            raise span.too_long()


def _without_blank_rows(piece: Piece, blanks: bytes) -> Piece:
    data: Bytes = np.frombuffer(piece.text, np.uint8)
    kept, is_blank = piece.ends > piece.starts, np.zeros(256, np.bool_)
    is_blank[list(blanks)] = True
    for row in np.flatnonzero(kept & is_blank[data[piece.starts]] & is_blank[data[piece.ends - 1]]).tolist():
        kept[row] = bool(piece.row(row).strip(blanks))
    return piece if kept.all() else piece.take(np.flatnonzero(kept))
