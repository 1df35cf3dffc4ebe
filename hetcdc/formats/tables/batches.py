"""Rows in Arrow's memory. Each run travels as one IPC message, without its schema."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from hetcdc.formats.protocol import Records, Runs
from hetcdc.formats.strings import Integers, Strings
from hetcdc.formats.tables.arrays import array_of
from hetcdc.formats.tables.by import Key
from hetcdc.formats.tables.keys import column_of, keys_of

_PLAIN = {
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
}


def plain(field: pa.Field) -> pa.Field:
    """The type that a column travels as. A slice of a dictionary or a view would carry all of its values along."""
    kind, types = field.type, pa.types
    if types.is_dictionary(kind):
        return plain(field.with_type(kind.value_type))
    if types.is_struct(kind):
        kind = pa.struct(map(plain, kind))
    elif types.is_map(kind):
        kind = pa.map_(plain(kind.key_field), plain(kind.item_field), kind.keys_sorted)
    elif types.is_fixed_size_list(kind):
        kind = pa.list_(plain(kind.value_field), kind.list_size)
    elif types.is_list(kind) or types.is_large_list(kind):
        kind = pa.list_(plain(kind.value_field))
    elif not isinstance(kind, pa.BaseExtensionType):
        kind = _PLAIN.get(kind, kind)
    return field.with_type(kind)


def joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


class BatchRecords(Records):
    def __init__(self, batch: pa.RecordBatch, keys: Sequence[Key], offsets: Integers) -> None:
        self._batch = batch
        self._by = keys
        self._offsets = offsets

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def offsets(self) -> Integers:
        return self._offsets

    @cached_property
    def _keys(self) -> Strings:
        return keys_of([column_of(self._batch[key.name]) for key in self._by], [key.descending for key in self._by])

    def keys(self) -> Strings:
        return self._keys

    def take(self, rows: Integers) -> pa.RecordBatch:
        return self._batch.take(array_of(rows))

    def runs(self, order: Integers, labels: Integers, count: int) -> Runs:
        # `take` also clears the slots of nulls, which the reader leaves as it found them. Holders must agree on them.
        batch, firsts = self.take(order), np.append(0, np.bincount(labels, minlength=count).cumsum()).tolist()
        messages = [
            batch.slice(first, end - first).serialize() if end > first else b"" for first, end in pairwise(firsts)
        ]

        def write(first: int, end: int, out: memoryview) -> None:
            target, done = out.cast("b"), 0
            for message in filter(len, messages[first:end]):
                target[done : (done := done + len(message))] = memoryview(message).cast("b")

        return Runs(np.array(list(map(len, messages)), np.intp), write)
