"""Columns as bytes that sort as their values do: nulls last either way, NaN above all numbers, and -0.0 as 0.0."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hetcdc.formats.strings import SLACK, Flags, Strings
from hetcdc.formats.tables.arrays import flags_of, nulls_of, values_of


class Column(NamedTuple):
    """Rows compare by their words, and then by their tails."""

    nulls: Flags
    words: Sequence[NDArray[Any]] = ()
    """Arrays of numbers, the most significant first."""
    tails: Strings | None = None
    tails_follow_words: bool = False
    """Rows with equal words have tails of one length, which then need no terminator."""


def is_sortable(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return not pa.types.is_nested(kind) and not pa.types.is_interval(kind)


def column_of(array: pa.Array) -> Column:
    """It takes no dictionaries, views or large strings."""
    array = getattr(array, "storage", array)
    kind, nulls, types = array.type, nulls_of(array), pa.types
    if types.is_null(kind):
        return Column(nulls)
    if types.is_boolean(kind):
        return Column(nulls, [flags_of(array).view(np.uint8)])
    if types.is_string(kind) or types.is_binary(kind):
        offsets = values_of(array, np.int32, extra=1).astype(np.intp)
        data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
        padded = np.append(data, np.zeros(SLACK, np.uint8))
        return Column(nulls, tails=Strings(padded, offsets[:-1] - offsets[0], np.diff(offsets)))
    width = kind.byte_width
    if types.is_fixed_size_binary(kind):
        return Column(nulls, tails=Strings.fixed(values_of(array, f"V{width}")))
    if width > 8:  # a decimal, in two's complement
        *low, high = values_of(array, np.dtype((np.uint64, width // 8))).reshape(-1, width // 8).T
        return Column(nulls, [high.view(np.int64), *reversed(low)])
    letter = "f" if types.is_floating(kind) else "u" if types.is_unsigned_integer(kind) else "i"
    return Column(nulls, [values_of(array, f"{letter}{width}")])


def keys_of(columns: Sequence[Column], descending: Sequence[bool]) -> Strings:
    parts = []
    for number, (column, reverse) in enumerate(zip(columns, descending, strict=True), 1):
        parts.append(_head(column, reverse))
        if (tails := column.tails) is not None and (not column.tails_follow_words or tails.lengths.any()):
            tails = Strings(tails.data, tails.starts, tails.lengths * ~column.nulls)
            if (reverse or number < len(columns)) and not column.tails_follow_words:
                tails = tails.terminated()
            parts.append(tails.inverted() if reverse else tails)
    return parts[0] if len(parts) == 1 else Strings.joined(parts)


def _head(column: Column, reverse: bool) -> Strings:
    """A byte that says whether the row is null, and its words."""
    rows, layout = len(column.nulls), np.dtype([("", "u1"), *(("", f">u{word.itemsize}") for word in column.words)])
    data = np.zeros(rows * layout.itemsize + SLACK, np.uint8)
    heads = data[:-SLACK].view(layout)
    heads["f0"] = column.nulls
    for number, word in enumerate(map(_unsigned, column.words), 1):
        heads[f"f{number}"] = ~word if reverse else word
        heads[f"f{number}"][column.nulls] = 0
    return Strings(data, np.arange(rows) * layout.itemsize, np.full(rows, layout.itemsize))


def _unsigned(values: NDArray[Any]) -> NDArray[Any]:
    """Of the same width, and in the same order."""
    unsigned = np.dtype(f"u{values.itemsize}")
    sign = unsigned.type(1 << 8 * values.itemsize - 1)
    if values.dtype.kind != "f":
        return values if values.dtype.kind == "u" else values.view(unsigned) ^ sign
    bits = values.view(unsigned)
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(values), ~unsigned.type(0), np.where(values < 0, ~bits, bits | sign))
