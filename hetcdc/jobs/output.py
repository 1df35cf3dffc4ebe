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


def _bytes(value: Any) -> bytes:
    try:
        if isinstance(value, str):
            return value.encode("utf-8", "surrogateescape")
        if type(value) is int:
            return b"%d" % value
        return value if isinstance(value, bytes) else _JSON.encode(value).encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        raise MisusedJob(f"the output has text that UTF-8 cannot hold: {error}") from None
    except (TypeError, ValueError) as error:
        raise MisusedJob(f"{repr(value)[:200]} cannot be written as output: {error}") from None


def as_lines(pairs: Iterable[tuple[Any, Any]], intermediate: bool) -> Iterator[tuple[bytes, int]]:
    """Batches of lines, each with its number of pairs. An intermediate line has several pairs, pickled."""
    items: list[bytes] = []
    size = 0

    def batch() -> tuple[bytes, int]:
        return base64.b64encode(b"".join(items)) + b"\n" if intermediate else b"".join(items), len(items)

    limit = _LINE_BYTES if intermediate else _BATCH_BYTES
    for key, value in pairs:
        items.append(item := dumps((key, value)) if intermediate else b"%b\t%b\n" % (_bytes(key), _bytes(value)))
        size += len(item)
        if size > limit:
            yield batch()
            items, size = [], 0
    if items:
        yield batch()
