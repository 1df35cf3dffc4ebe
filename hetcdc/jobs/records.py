"""From a feed to the records that `map` gets, and knowing which of them it is at."""

import base64
import codecs
import io
import json
import pickle
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import length_hint
from typing import Any

from hetcdc.feeds import Feed
from hetcdc.jobs.keys import MisusedJob


class Cursor:
    """It works out the record's place only when asked, so that it costs nothing for each record."""

    def __init__(self, feed: Feed, batches: bool, as_bytes: bool = False) -> None:
        self.feed = feed
        self._skipped = len(codecs.BOM_UTF8) * (feed.offset == 0 and feed.data.startswith(codecs.BOM_UTF8))
        self._offsets: list[int] = []
        self._items = self._split(batches, as_bytes)
        self._remaining = iter(self._items)

    def records(self) -> Iterator[Any]:
        return _json_values(self._remaining) if self.feed.kind == "json" else self._remaining

    def line(self) -> int:
        """Counted from 1, as `Feed.line` is."""
        feed, rows = self.feed, self.feed.row_lines
        if feed.kind in ("lines", "json") and b"\n" in feed.data:  # as editors count, whatever a lone CR has cut
            return feed.line + 1 + feed.data.count(b"\n", 0, self.offset() - feed.offset)
        return feed.line + 1 + (rows[self._index()] if rows is not None and len(rows) else self._index())

    def offset(self) -> int:
        feed = self.feed
        if feed.kind not in ("lines", "json"):
            return feed.offset + self._index() * (100 if feed.kind == "tera" else 1)
        if not feed.data:
            return 0
        if not self._offsets:
            self._offsets = [0, *accumulate(map(len, feed.data.splitlines(keepends=True)))]
        return feed.offset + self._offsets[self._index()]

    def _index(self) -> int:
        return max(0, len(self._items) - length_hint(self._remaining) - 1)

    def _split(self, batches: bool, as_bytes: bool) -> Sequence[Any]:
        data = self.feed.data
        match self.feed.kind:
            case "lines" if as_bytes:
                return data[self._skipped :].splitlines()
            case "tera":
                return [data[start : start + 100] for start in range(0, len(data), 100)]
            case "pairs":
                return [pair for line in data.split() for pair in _unpickled(base64.b64decode(line))]
            case "arrow":
                import pyarrow

                table = pyarrow.ipc.open_stream(data).read_all()
                return list(table.combine_chunks().to_batches() if batches else table.to_pylist())
        text = str(memoryview(data)[self._skipped :], "utf-8", "surrogateescape")
        lines = (re.sub("\r\n?", "\n", text) if "\r" in text else text).split("\n")
        return lines if lines[-1] else lines[:-1]


def _unpickled(data: bytes) -> Iterator[Any]:
    stream = io.BytesIO(data)
    while stream.tell() < len(data):
        yield pickle.load(stream)


def _json_values(lines: Iterator[str]) -> Iterator[Any]:
    for line in lines:
        if line.strip():
            try:
                value = json.loads(line)
            except ValueError as error:
                raise MisusedJob(f"it is not JSON ({error}); jsonl has one value on each line") from None
            yield value
