"""What all formats with lines share: where their files may be cut, and reading many of them together."""

import codecs
import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from hetcdc.codecs import codec_of
from hetcdc.errors import BadInput
from hetcdc.feeds import Feed
from hetcdc.formats.protocol import Format, Stretch
from hetcdc.formats.spans import MAX_RECORD_BYTES, Reader, Span
from hetcdc.formats.strings import count_lines
from hetcdc.sizes import KIB, MIB
from hetcdc.sources import Extent
from hetcdc.v1.storage_pb2 import Dialect

COMPRESSED_INFLATION = 16
_HEAD_BYTES = 512
_PROBE_BYTES = 8 * KIB
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BINARY = {
    "a Parquet file": rb"PAR1\x15",
    "an Arrow file": rb"ARROW1\0",
    "an ORC file": rb"ORC[\0-\x08\x0e-\x1f\x80-\xff]|ORC\n[\0-\x08]",
    "an Avro file": rb"Obj\x01",
    "a Hadoop SequenceFile": rb"SEQ[\x04-\x06]",
    "a ZIP archive or an Office document": rb"PK(\x03\x04|\x05\x06)",
    "an old Office document": rb"\xd0\xcf\x11\xe0",
    "a tar archive": rb"[\0-\xff]{257}ustar(\x0000|  \0)",
    "a gzip file inside a compressed file": rb"\x1f\x8b\x08",
    "a 7z archive": rb"7z\xbc\xaf",
    "an LZ4 or Snappy file": rb"\x04\x22\x4d\x18|\xff\x06\0\0sNaPpY",
    "a SQLite database": rb"SQLite format 3\0",
    "a NumPy or HDF5 file": rb"\x93NUMPY|\x89HDF",
    "an image": rb"\x89PNG\r\n|\xff\xd8\xff[\xdb-\xee]|GIF8[79]a",
    "a PDF document": rb"%PDF-\d\.\d",
    "a program": rb"\x7fELF",
}
_ANY_BINARY = re.compile(b"|".join(_BINARY.values()))


def encoding_named(name: str) -> str:
    """Empty for UTF-8."""
    try:
        "".encode(name or "utf-8")
    except LookupError:
        raise BadInput(f"there is no encoding {name!r}; try utf-8, utf-16, cp1252 or latin-1") from None
    return "" if (found := codecs.lookup(name or "utf-8").name) in ("utf-8", "utf-8-sig") else found


def next_line(span: Span, offset: int) -> int:
    """The offset after the first line end from `offset` on, or the span's length."""
    first, length = offset, _HEAD_BYTES
    while offset < span.extent.length:
        if (found := span.read(offset, length).find(b"\n")) >= 0:
            return offset + found + 1
        offset, length = offset + length, min(8 * length, MIB)
        if offset - first > MAX_RECORD_BYTES:
            raise span.too_long()
    return span.extent.length


class Text(Format):
    def sniff(self, whole: Span, dialect: Dialect) -> bool:
        """Fill in the file's compression and encoding, and say whether it can be cut after any line feed."""
        if dialect.HasField("compression"):
            whole.file.compression = dialect.compression
            return not dialect.compression
        file, head = whole.file, whole.read(0, _HEAD_BYTES)
        file.compression = codec_of(whole.path, head)
        if file.compression:
            head = next(whole.texts(_HEAD_BYTES, whole_lines=False), b"")
        if dialect.format != "lines" and _ANY_BINARY.match(head):
            kind = next(kind for kind, magic in _BINARY.items() if re.match(magic, head))
            cure = (
                "--format parquet" if "Parquet" in kind else "--format lines if you do mean to read its bytes as lines"
            )
            raise BadInput(f"{whole.path} is {kind}, and would be read as {self.name}; pass {cure}")
        marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), "")
        file.encoding = encoding_named(dialect.encoding or marked)
        return not file.compression and "\n".encode(file.encoding or "utf-8") == b"\n"

    def index(self, whole: Span, dialect: Dialect, step: int) -> None:
        if self.sniff(whole, dialect) and whole.file.size > 2 * step:
            cut = 0
            while (cut := next_line(whole, cut + step)) < whole.file.size:
                whole.file.cuts.append(cut)

    def whole_size(self, whole: Span) -> int:
        size = end = whole.file.size
        if whole.read(max(0, size - 1), 1) in (b"", b"\n") or not self.sniff(whole, Dialect(format="lines")):
            return size
        while end > max(0, size - MAX_RECORD_BYTES):
            start = max(0, end - 64 * KIB)
            if (found := whole.read(start, end - start).rfind(b"\n")) >= 0:
                return start + found + 1
            end = start
        return end and size

    def probe(self, reader: Reader, extent: Extent) -> Extent:
        span = next(reader.spans(extent))
        if span.file.compression or span.file.encoding or span.extent.length < 2 * _PROBE_BYTES:
            return extent
        if bisect_right(span.file.cuts, span.offset) < bisect_left(span.file.cuts, span.offset + span.extent.length):
            return extent  # it could have been cut shorter, so all of it is wanted
        return Extent(extent.position, next_line(span, _PROBE_BYTES))


def feed_lines(kind: Literal["lines", "json", "pairs"], span: Span, limit: int) -> Iterator[Feed]:
    line, offset = 0, span.offset
    for text in span.texts(limit):
        yield Feed(kind, text, os.fsdecode(span.file.name), span.path, span.extent.position, line, offset)
        line, offset = line + count_lines(text), offset + len(text)


def pack[Piece](
    reader: Reader,
    extents: Sequence[Extent],
    limit: int,
    pieces_of: Callable[[Span], Iterable[tuple[Piece, int]]],
    memory_of: Callable[[Piece], int] | None = None,
) -> Iterator[tuple[list[Piece], list[Stretch]]]:
    """Gather pieces, each with its size, until they come to about `limit`. So many small files make one chunk.

    `memory_of` says what a piece counts for against the limit, if that is not its size.
    """
    pieces: list[Piece] = []
    stretches: list[Stretch] = []
    size = memory = 0
    for extent in extents:
        before = 0
        for span in reader.spans(extent):
            for piece, length in pieces_of(span):
                needed = memory_of(piece) if memory_of else length
                if pieces and memory + needed > limit:
                    yield pieces, stretches
                    pieces, stretches, size, memory = [], [], 0, 0
                if not stretches or stretches[-1].extent != extent:
                    stretches.append(Stretch(extent, before, size))
                pieces.append(piece)
                before, size, memory = before + length, size + length, memory + needed
    if pieces:
        yield pieces, stretches


def inflation_of(reader: Reader) -> int:
    return COMPRESSED_INFLATION if reader.is_compressed else 1
