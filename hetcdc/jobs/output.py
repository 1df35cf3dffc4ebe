"""A job's pairs as lines."""

import base64
import json
from collections.abc import Iterable, Iterator
from typing import Any

from hetcdc.jobs.keys import MisusedJob
from hetcdc.jobs.pages import dumps

_BATCH_BYTES = 1 << 18
_LINE_BYTES = 1 << 13


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    if isinstance(value, set | frozenset):
        return sorted(value)
    if hasattr(value, "__dataclass_fields__"):
        from dataclasses import asdict  # slow to import, for a process that may never need it

        return asdict(value)
    for method in ("isoformat", "tolist", "as_py", "to_eng_string"):  # times, numpy, Arrow and Decimal
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"{type(value).__name__} has no JSON form")


_JSON = json.JSONEncoder(ensure_ascii=False, default=_plain)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if type(value) is int:
        return str(value)
    try:
        return str(_plain(value)) if isinstance(value, bytes) else _JSON.encode(value)
    except (TypeError, ValueError) as error:
        raise MisusedJob(f"{repr(value)[:200]} cannot be written as output: {error}") from None


def as_lines(pairs: Iterable[tuple[Any, Any]], intermediate: bool) -> Iterator[tuple[bytes, int]]:
    """Batches of lines, each with its number of pairs. An intermediate line has several pairs, pickled."""
    items: list[Any] = []
    size = 0

    def batch() -> tuple[bytes, int]:
        if intermediate:
            return base64.b64encode(b"".join(items)) + b"\n", len(items)
        try:
            return "".join(items).encode("utf-8", "surrogateescape"), len(items)
        except UnicodeEncodeError as error:
            raise MisusedJob(f"the output has text that UTF-8 cannot hold: {error}") from None

    limit = _LINE_BYTES if intermediate else _BATCH_BYTES
    for key, value in pairs:
        items.append(item := dumps((key, value)) if intermediate else f"{_text(key)}\t{_text(value)}\n")
        size += len(item)
        if size > limit:
            yield batch()
            items, size = [], 0
    if items:
        yield batch()
