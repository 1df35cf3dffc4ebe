"""The columns of JSON Lines, parsed by pyarrow wherever it can."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from hetcdc.formats.strings import Strings
from hetcdc.formats.tables.arrays import nulls_of, stream_of, values_of, whole
from hetcdc.formats.tables.by import Key
from hetcdc.formats.tables.json_values import objects_in, type_of
from hetcdc.formats.tables.keys import Column, column_of, keys_of
from hetcdc.formats.tables.kinds import EXACT_BELOW, UNSEEN, infer, numbers, parse, unseen
from hetcdc.formats.tables.rows import BadRow
from hetcdc.formats.tables.text_table import text_of

_ARROW_TYPES = {"number": pa.float64(), "boolean": pa.bool_(), "string": pa.string()}


def infer_from(key: Key, objects: Sequence[dict[str, Any]]) -> tuple[Key, str]:
    """The key with its kind, and the JSON type that its values have. It raises `BadRow`."""
    found = next((type_of(value) for one in objects if (value := one.get(key.name)) is not None), "string")
    texts = _texts(key, found, objects)
    if found == "string" or key.forced:
        return infer(key, texts, json_strings=True), found if found == key.kind else "string"
    return key._replace(kind=found), found


def keys_in(lines: Strings, keys: Sequence[Key], types: Sequence[str]) -> Strings:
    """It raises `BadRow`."""
    try:
        columns = _quickly(lines, keys, types)
    except pa.ArrowInvalid:
        objects = objects_in(lines)
        columns = [parse(key, _texts(key, found, objects)) for key, found in zip(keys, types, strict=True)]
    return keys_of(columns, [key.descending for key in keys])


def batch_of(lines: Strings) -> bytes:
    """An Arrow stream. It raises `BadRow`."""
    with suppress(pa.ArrowInvalid):
        table = _read(lines)
        # pyarrow takes strings for timestamps in the batches where all look like one.
        if (schema := pa.schema(_undated(pa.struct(table.schema)))) != table.schema:
            table = _read(lines, schema)
        return stream_of(table)
    objects = objects_in(lines, json.JSONDecoder())
    try:
        return stream_of(pa.Table.from_struct_array(pa.array(objects)))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        cause, row = str(error), 0
    try:
        _read(lines)
    except pa.ArrowInvalid as error:
        if placed := re.fullmatch(r"(?:JSON parse error: )?(.*) in row (\d+)", str(error)):
            cause, row = placed[1], int(placed[2])
    raise BadRow(row, f"the rows here do not fit one Arrow batch ({cause}); define map in place of map_batch")


def _undated(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_undated(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_undated(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _read(lines: Strings, schema: pa.Schema | None = None) -> pa.Table:
    text, data = text_of(lines), lines.data
    # pyarrow does not mind where lines end, and each must be one row.
    if (data[lines.starts] == ord("{")).all() and (data[lines.starts + lines.lengths - 1] == ord("}")).all():
        table = arrow_json.read_json(
            pa.BufferReader(pa.py_buffer(text)),
            arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            arrow_json.ParseOptions(
                explicit_schema=schema, unexpected_field_behavior="infer" if schema is None else "ignore"
            ),
        )
        if table.num_rows == len(lines):
            return table
    raise pa.ArrowInvalid("a line is not one object")


def _quickly(lines: Strings, keys: Sequence[Key], types: Sequence[str]) -> list[Column]:
    fields = {key.name: _ARROW_TYPES[found] for key, found in zip(keys, types, strict=True)}
    table, columns = _read(lines, pa.schema(fields)), []
    for key, found in zip(keys, types, strict=True):
        values = whole(table[key.name].cast(_ARROW_TYPES[found]))
        if found == "number":
            if (np.abs(values_of(values, np.float64)[~nulls_of(values)]) >= EXACT_BELOW).any():
                values = whole(_read(lines, pa.schema({key.name: pa.int64()}))[0])
            columns.append(numbers(values))
        else:
            columns.append(column_of(values) if found == "boolean" else parse(key, values))
    return columns


def _texts(key: Key, expected: str, objects: Sequence[dict[str, Any]]) -> pa.Array:
    texts = []
    for row, one in enumerate(objects):
        found = type_of(value := one.get(key.name))
        if found in ("array", "object"):
            raise BadRow(row, f"the column {key.name!r} has a JSON {found}, and nested values cannot be sorted by")
        if found not in (expected, "null") and not key.forced:
            cure = f"and elsewhere a {expected}; pass {key.spelled('number')} or {key.spelled('text')}"
            raise BadRow(
                row, f"the column {key.name!r} has a {found} here, {unseen(key) if key.kind == UNSEEN else cure}"
            )
        text = json.dumps(value) if found == "boolean" else value
        texts.append(None if text is None else text.encode(errors="surrogatepass"))
    return pa.array(texts, pa.binary()).view(pa.string())
