"""JSON Lines: a value on each line. Only a sort and `map_batch` need pyarrow."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from types import ModuleType

from hetcdc.errors import BadInput, needing_extra
from hetcdc.feeds import Feed
from hetcdc.formats.spans import Reader, Span
from hetcdc.formats.strings import Strings
from hetcdc.formats.tables.by import Key, keys_named, listed
from hetcdc.formats.tables.json_values import objects_in
from hetcdc.formats.tables.rows import Piece, line_ends, pieces_of, require_utf8
from hetcdc.formats.tables.text_table import HEAD_BYTES, Plan, Rows, TextTable
from hetcdc.formats.text import feed_lines
from hetcdc.sources import Extent
from hetcdc.v1.storage_pb2 import Dialect

_HEAD_ROWS = 100


class JsonLines(TextTable):
    name = "jsonl"

    def index(self, whole: Span, dialect: Dialect, step: int) -> None:
        """`File.header` gets the names in the first rows."""
        super().index(whole, dialect, step)
        rows: list[bytes] = []
        with whole.naming_lines():
            for piece in self.pieces(whole, HEAD_BYTES):
                rows += (piece.row(row).strip() for row in range(min(_HEAD_ROWS, len(piece.starts))))
                if len(rows) > 1:
                    break
        if rows and rows[0].startswith(b"[") and (len(rows) == 1 or not rows[0].endswith(b"]")):
            raise BadInput(
                f"{whole.path} is one JSON array, and jsonl has a value on each line; convert it with jq -c '.[]'"
            )
        names: dict[str, None] = {}
        for row in rows:
            with suppress(ValueError, RecursionError):  # the job will name the line
                if isinstance(value := json.loads(row), dict):
                    names |= dict.fromkeys(value)
        whole.file.header = json.dumps(list(islice(names, 1000)), separators=(",", ":")).encode() if names else b""

    def inspect(self, reader: Reader, extents: Sequence[Extent]) -> bytes:
        spans = reader.spans(Extent(0, reader.size))
        heads = {span.path: json.loads(span.file.header) for span in spans if span.file.header}
        with (rows := self.sampled(reader, extents)).naming_lines():
            objects = objects_in(rows.lines())
            names = list(dict.fromkeys(name for some in (*heads.values(), *objects) for name in some))
            if self.sort.by and not names and not objects:
                return Plan().serialise()
            keys = keys_named(self.sort.by, names, next(iter(heads), "the input"))
            for key in keys:
                _require_agreement(key, heads)
            keys, types = zip(*(_arrow().infer_from(key, objects) for key in keys), strict=True)  # type: ignore[assignment]
        return Plan(keys, rows.row_bytes(), json_types=types).serialise()

    def pieces(self, span: Span, limit: int) -> Iterator[Piece]:
        return pieces_of(span, limit, line_ends, b" \t")

    def offsets_in(self, runs: memoryview) -> None:
        return None

    def keys_of(self, lines: Strings) -> Strings:
        if not self.plan.keys:
            objects_in(lines)
            raise BadInput(f"the input's first rows have no columns, so it cannot be sorted by {self.sort.by[0]!r}")
        keys: Strings = _arrow().keys_in(lines, self.plan.keys, self.plan.json_types)
        return keys

    def feed(self, span: Span, limit: int, batches: bool) -> Iterator[Feed]:
        if not batches:
            for feed in feed_lines("json", span, limit):
                require_utf8(span, feed.line, feed.data)
                yield feed
            return
        for piece in self.pieces(span, limit):
            if len(piece.starts):
                with (rows := Rows.of([piece])).naming_lines():
                    yield piece.feed(_arrow().batch_of(rows.lines()))


def _arrow() -> ModuleType:
    with needing_extra("tables", "sorting jsonl, or reading it in batches,"):
        from hetcdc.formats.tables import json_columns
    return json_columns


def _require_agreement(key: Key, heads: dict[str, list[str]]) -> None:
    """Rows may leave a key out. But a file that has other names in its place is likely to be another table."""
    usual = {name for names in heads.values() if key.name in names for name in names}
    for path, names in heads.items() if usual and not key.forced else ():
        if not usual.issuperset(names) and key.name not in names:
            raise BadInput(
                f"the files' columns disagree: the first rows of {path} have {listed(names)} and no {key.name!r}; "
                f"to sort such rows last, name the column's kind, as in {key.spelled('number')} or :text"
            )
