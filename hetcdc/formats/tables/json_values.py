"""JSON Lines, a row at a time: slow, but it takes all that Python writes and knows which row is at fault."""

import json
from typing import Any

from hetcdc.formats.strings import Strings
from hetcdc.formats.tables.rows import BadRow


class Number(str):
    """As it was written."""


_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=Number)
_TYPES = {Number: "number", str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}


def type_of(value: object) -> str:
    return _TYPES[type(value)]


def objects_in(lines: Strings, decoder: json.JSONDecoder = _DECODER) -> list[dict[str, Any]]:
    """It raises `BadRow`."""
    objects = []
    for row, line in enumerate(lines.tolist()):
        try:
            value = decoder.decode(line.decode())
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
            raise BadRow(row, f"it is not JSON ({cause}); jsonl has one whole value on each line") from None
        if not isinstance(value, dict):
            raise BadRow(row, "it is not a JSON object, so it has no columns")
        objects.append(value)
    return objects
