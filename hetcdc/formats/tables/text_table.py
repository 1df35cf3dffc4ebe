"""What CSV and JSON Lines share. A sort moves each row's own text, and parses only the keys."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import IO, NamedTuple

import numpy as np

from hetcdc.formats.lines import LineRecords
from hetcdc.formats.protocol import Chunk, Stretch, Write
from hetcdc.formats.spans import Reader, Span
from hetcdc.formats.strings import SLACK, Integers, Strings
from hetcdc.formats.tables.by import Key
from hetcdc.formats.tables.rows import BadRow, Piece
from hetcdc.formats.tables.runs import SHORT_ROW_BYTES, whole_runs
from hetcdc.formats.text import Text, inflation_of, pack
from hetcdc.sizes import KIB, MIB
from hetcdc.sources import Buffer, Extent, Joined

HEAD_BYTES = 16 * KIB
_SAMPLE_BYTES = 2 * MIB
_PIECE_BYTES = 512 * KIB
"""Scanning makes several arrays as long as the text, and these stay in the processor's cache."""


class Plan(NamedTuple):
    """What `inspect` has learnt."""

    keys: Sequence[Key] = ()
    row_bytes: int = SHORT_ROW_BYTES
    header: str = ""
    delimiter: str = ""
    json_types: Sequence[str] = ()
    """Of each key."""

    def serialise(self) -> bytes:
        return json.dumps(self).encode()


class Rows(NamedTuple):
    """Pieces, end to end."""

    pieces: Sequence[Piece]
    data: bytes
    offsets: Integers

    @classmethod
    def of(cls, pieces: Sequence[Piece]) -> Rows:
        data = b"".join((*(piece.tidied() for piece in pieces), bytes(SLACK)))
        return cls(pieces, data, np.concatenate([[0], *(piece.sizes() for piece in pieces)]).cumsum())

    def lines(self) -> Strings:
        return Strings(np.frombuffer(self.data, np.uint8), self.offsets[:-1], np.diff(self.offsets) - 1)

    def row_bytes(self) -> int:
        return int(self.offsets[-1]) // (len(self.offsets) - 1) if self.offsets[-1] else SHORT_ROW_BYTES

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        try:
            yield
        except BadRow as bad:
            for piece in self.pieces:
                if bad.row < len(piece.starts):
                    raise piece.error(bad) from None
                bad.row -= len(piece.starts)
            raise


class TextTable(Text):
    is_table = True

    @cached_property
    def plan(self) -> Plan:
        plan = Plan(*json.loads(self.schema))
        return plan._replace(keys=[Key(*key) for key in plan.keys])

    @abstractmethod
    def pieces(self, span: Span, limit: int) -> Iterator[Piece]:
        """Only rows of data."""

    @abstractmethod
    def offsets_in(self, runs: memoryview) -> Integers | None:
        """Where each row starts, and last the size, unless every LF ends a row."""

    @abstractmethod
    def keys_of(self, lines: Strings) -> Strings:
        """The rows lie end to end, each with an LF. It raises `BadRow`."""

    def sampled(self, reader: Reader, extents: Sequence[Extent]) -> Rows:
        """The beginning of each extent."""
        limit = _SAMPLE_BYTES // max(1, len(extents))
        firsts = (next(self._packed(reader, [extent], limit), ([], []))[0] for extent in extents)
        return Rows.of([piece for pieces in firsts for piece in pieces])

    def chunks(self, reader: Reader, extents: Sequence[Extent], limit: int) -> Iterator[Chunk]:
        for pieces, stretches in self._packed(reader, extents, limit):
            rows = Rows.of(pieces)
            records = LineRecords(rows.data, self.keys_of, rows.offsets)
            with rows.naming_lines():
                records.keys()
            del rows, pieces[:]
            yield Chunk(records, stretches, inflation_of(reader))

    def _packed(
        self, reader: Reader, extents: Sequence[Extent], limit: int
    ) -> Iterator[tuple[list[Piece], list[Stretch]]]:
        def sized(span: Span) -> Iterator[tuple[Piece, int]]:
            pieces = self.pieces(span, max(1, min(_PIECE_BYTES, limit // 4)))
            return ((piece, int(piece.sizes().sum())) for piece in pieces if len(piece.starts))

        return pack(reader, extents, limit, sized, lambda one: max(len(one.text), SHORT_ROW_BYTES * len(one.starts)))

    def reread(self, runs: Joined, limit: int, buffer: Buffer) -> Iterator[LineRecords]:
        for extent in whole_runs(runs, limit, self.plan.row_bytes):
            data = buffer.of(extent.length + SLACK)
            runs.read_into(extent.position, data[:-SLACK])
            yield LineRecords(data, self.keys_of, self.offsets_in(data[:-SLACK]))

    @contextmanager
    def writer(self, out: IO[bytes]) -> Iterator[Write]:
        if self.plan.header:
            out.write(self.plan.header.encode() + b"\n")
        with super().writer(out) as write:
            yield write


def text_of(lines: Strings) -> memoryview:
    return lines.data[:-SLACK].data
