"""CSV with a header, quoted as in RFC 4180."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from hetcdc.errors import BadInput
from hetcdc.feeds import Feed
from hetcdc.formats.spans import Reader, Span
from hetcdc.formats.strings import Integers, Strings
from hetcdc.formats.tables.arrays import stream_of, whole
from hetcdc.formats.tables.by import Key, disagreeing, keys_named, require_distinct
from hetcdc.formats.tables.keys import keys_of
from hetcdc.formats.tables.kinds import infer, parse
from hetcdc.formats.tables.quotes import QUOTE, row_ends
from hetcdc.formats.tables.rows import LF, BadRow, Piece, pieces_of
from hetcdc.formats.tables.text_table import HEAD_BYTES, Plan, Rows, TextTable, text_of
from hetcdc.sizes import KIB
from hetcdc.sources import Extent
from hetcdc.v1.storage_pb2 import Dialect, File

_USUAL_DELIMITERS = ",;\t|"
_DECLARED = re.compile(rb"sep=([^\w\"])")
"""A first line by which Excel is told the delimiter."""
_HEADER_BYTES, _SCAN_BYTES = 256, 512 * KIB


class Csv(TextTable):
    name = "csv"

    def index(self, whole: Span, dialect: Dialect, step: int) -> None:
        file, cuttable = whole.file, self.sniff(whole, dialect)
        file.delimiter = dialect.delimiter or ","
        if len(file.delimiter.encode()) != 1 or file.delimiter in '"\r\n\0':
            raise BadInput(f"--delimiter takes one ASCII character, such as ; or \\t, and not {file.delimiter!r}")
        with whole.naming_lines():
            _read_header(whole, dialect)
            # Where a character has several bytes, one of them may look like a quote.
            if (
                cuttable
                and file.size > 2 * step
                and len(bytes(range(256)).decode(file.encoding or "ascii", "replace")) == 256
            ):
                file.cuts.extend(_cuts(whole, step))

    def probe(self, reader: Reader, extent: Extent) -> Extent:
        if super().probe(reader, extent) == extent:
            return extent
        first = next(_rows(next(reader.spans(extent)), HEAD_BYTES // 2))
        return Extent(extent.position, min(extent.length, first.offset + len(first.text)))

    def inspect(self, reader: Reader, extents: Sequence[Extent]) -> bytes:
        spans = [span for span in reader.spans(Extent(0, reader.size)) if span.file.header]
        if not spans:
            if not self.sort.by:
                keys_named((), (), "the input")
            return Plan().serialise()
        first, names = spans[0], _names_of(spans[0].file)
        for span in spans:
            if span.file.delimiter != first.file.delimiter:
                raise BadInput(f"{span.path} and {first.path} have different delimiters; sort them separately")
            if _names_of(span.file) != names:
                raise disagreeing(span.path, _names_of(span.file), first.path, names)
        keys = keys_named(self.sort.by, names, first.path, _hint(first.file))
        rows = self.sampled(reader, extents)
        with rows.naming_lines():
            keys = list(map(infer, keys, _key_columns(first.file, keys, rows.lines()), strict=True))
        return Plan(keys, rows.row_bytes(), first.file.header.decode(), first.file.delimiter).serialise()

    def pieces(self, span: Span, limit: int) -> Iterator[Piece]:
        header, in_header = span.file.header, not span.offset
        for piece in _rows(span, limit):
            while in_header and len(piece.starts):
                in_header, piece = piece.row(0) != header, piece.take(slice(1, None))
            if len(_names_of(span.file)) > 1 and (row := _repeated(header, piece)) is not None:
                cause = "the header comes again, as when files are joined; remove it, or name the files separately"
                raise piece.error(BadRow(row, cause))
            yield piece

    def offsets_in(self, runs: memoryview) -> Integers | None:
        text = bytes(runs)
        return np.append(0, row_ends(self.plan.delimiter, text, True) + 1) if QUOTE in text else None

    def keys_of(self, lines: Strings) -> Strings:
        keys, file = self.plan.keys, File(header=self.plan.header.encode(), delimiter=self.plan.delimiter)
        return keys_of(
            list(map(parse, keys, _key_columns(file, keys, lines), strict=True)), [key.descending for key in keys]
        )

    def feed(self, span: Span, limit: int, batches: bool) -> Iterator[Feed]:
        names = _names_of(span.file)
        require_distinct(filter(None, names), span.path)  # spreadsheets add columns without names or values
        spaced = len(names) > 1 and span.file.header.count(f"{span.file.delimiter} ".encode()) >= len(names) - 1
        for piece in self.pieces(span, limit):
            if len(piece.starts):
                with (rows := Rows.of([piece])).naming_lines():
                    table = _parse(span.file, rows.lines(), range(len(names)), nulls=False).rename_columns(names)
                if spaced:  # as in "id, name", the space belongs to the delimiter
                    table = pa.Table.from_arrays([pc.ascii_ltrim(column, " ") for column in table.columns], names)
                yield piece.feed(stream_of(table))


def _rows(span: Span, limit: int, checked: bool = True) -> Iterator[Piece]:
    blanks = b" \t".replace(span.file.delimiter.encode(), b"")
    return pieces_of(span, limit, partial(row_ends, span.file.delimiter), blanks, checked)


def _read_header(whole: Span, dialect: Dialect) -> None:
    def first_rows() -> Iterator[bytes]:
        return (piece.row(row) for piece in _rows(whole, _HEADER_BYTES) for row in range(len(piece.starts)))

    file = whole.file
    file.header = next(first_rows(), b"")
    if declared := _DECLARED.fullmatch(file.header):
        file.delimiter = dialect.delimiter or declared[1].decode()
        next(rows := first_rows())
        file.header = next(rows, b"")
    if len(_names_of(file)) == 1 and (other := _other_delimiter(file)):
        raise BadInput(f"{whole.path} has one column, {file.header.decode()[:200]!r}{other}, or quote that name")


def _cuts(whole: Span, step: int) -> Iterator[int]:
    """Only all that comes before a line end can tell whether it is quoted, so the whole file is read."""
    raw, cut, rows = whole._replace(file=File(delimiter=whole.file.delimiter)), 0, 0
    for piece in _rows(raw, _SCAN_BYTES, checked=False):
        # The header stays in the first stretch, and so does a line before it.
        starts, rows = piece.starts[max(0, 2 - rows) :], rows + len(piece.starts)
        starts = starts[np.frombuffer(piece.text, np.uint8)[starts - 1] == LF] + piece.offset
        while (row := starts.searchsorted(cut + step)) < len(starts):
            yield (cut := int(starts[row]))


def _repeated(header: bytes, piece: Piece) -> int | None:
    data = np.frombuffer(piece.text, np.uint8)
    for text in (header, codecs.BOM_UTF8 + header):
        rows = np.flatnonzero(piece.ends - piece.starts == len(text))
        for offset, byte in enumerate(text):
            if not len(rows := rows[data[piece.starts[rows] + offset] == byte]):
                break
        else:
            return int(rows[0])
    return None


def _names_of(file: File) -> list[str]:
    return _fields(file.header, file.delimiter)


@lru_cache(64)
def _fields(row: bytes, delimiter: str) -> list[str]:
    try:
        return [name.strip() for name in next(csv.reader([row.decode()], delimiter=delimiter or ","))]
    except csv.Error as error:
        raise BadInput(f"the header that begins {row[:80].decode(errors='replace')!r} is not CSV: {error}") from None


def _other_delimiter(file: File) -> str:
    """A cure, if another delimiter would give the header more columns."""
    other = max(_USUAL_DELIMITERS, key=lambda delimiter: len(_fields(file.header, delimiter)))
    if len(_fields(file.header, other)) <= len(_names_of(file)):
        return ""
    return f"; the delimiter seems to be {other!r} and not {file.delimiter!r}, so pass --delimiter {other!r}"


def _hint(file: File) -> str:
    titled = len(_names_of(file)) == 1 or "" in _names_of(file) or file.header.startswith(b"#")
    return _other_delimiter(file) or "; the first line must be the header, so remove any title above it" * titled


def _key_columns(file: File, keys: Sequence[Key], lines: Strings) -> list[pa.Array]:
    numbers = [_names_of(file).index(key.name) for key in keys]
    table = _parse(file, lines, sorted(set(numbers)), nulls=True)
    return [whole(table[str(number)]) for number in numbers]


def _parse(file: File, lines: Strings, columns: Sequence[int], nulls: bool) -> pa.Table:
    """These columns as strings, named by their numbers. With `nulls`, an empty field is null. It raises `BadRow`."""
    text, count, wanted = text_of(lines), len(_names_of(file)), list(map(str, columns))
    if not text or bytes(text[:3]) == codecs.BOM_UTF8:  # pyarrow would refuse the one, and drop the other
        text = memoryview(b"\n" + text)
    try:
        return arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=list(map(str, range(count)))
            ),
            arrow_csv.ParseOptions(delimiter=file.delimiter, newlines_in_values=True),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=wanted,
                null_values=[""],
                strings_can_be_null=nulls,
            ),
        )
    except pa.ArrowInvalid as error:
        if not (ragged := re.search(r"Row #(\d+): Expected \d+ columns, got (\d+)", str(error))):
            raise
        cure = _hint(file) or "; give every row a field for each column, and quote those that contain the delimiter"
        raise BadRow(int(ragged[1]) - 1, f"the row has {ragged[2]} fields and the header has {count}{cure}") from None
