"""Writing a sorted Parquet part."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from hetcdc.formats.protocol import Records, Write
from hetcdc.formats.strings import Integers
from hetcdc.formats.tables.arrays import whole
from hetcdc.formats.tables.batches import BatchRecords, plain
from hetcdc.formats.tables.by import Key
from hetcdc.sizes import MIB

_GROUP_BYTES, _GROUP_BUCKETS = 16 * MIB, 3
"""A row group ends at this size, or at so many of the largest bucket, which is sized by the worker's memory."""
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "LZ4_HADOOP": "LZ4", "UNKNOWN": "LZ4"}


class Style(NamedTuple):
    codec: str
    varied: Sequence[str]
    """Columns whose values seldom repeat. Trying a dictionary on them would cost more than the rest of the writing."""
    opaque: Sequence[str]
    """Those of them that are strings and not keys. Nobody prunes by their statistics."""


def style_for(codec: str, sample: pa.RecordBatch | None, keys: Sequence[Key]) -> Style:
    varied, opaque = [], []
    for field, column in zip(sample.schema, sample.columns, strict=True) if sample and len(sample) >= 1000 else ():
        is_string = field.type in (pa.string(), pa.binary())
        if (is_string or pa.types.is_primitive(field.type)) and 2 * len(column.unique()) > len(column):
            varied.append(field.name)
            opaque += [field.name] * (is_string and all(key.name != field.name for key in keys))
    return Style(_CODECS.get(codec, codec), varied, opaque)


def _is_ordered(field: pa.Field) -> bool:
    return bool(pa.types.is_dictionary(field.type) and field.type.ordered)


def template_for(schema: pa.Schema, sample: pa.RecordBatch | None) -> pa.Table:
    """Its one row only carries the categories of ordered dictionaries, since their order is their meaning."""
    columns = [
        sample.column(number).slice(0, 1)
        if sample and _is_ordered(field) and sample.schema.types[number] == field.type
        else pa.nulls(1, field.type)
        for number, field in enumerate(schema)
    ]
    return pa.Table.from_batches([pa.RecordBatch.from_arrays(columns, schema=schema)])


@contextmanager
def writing(out: IO[bytes], template: pa.Table, style: Style) -> Iterator[Write]:
    """Parquet stores a dictionary or a view as it does the plain type, so only the recorded Arrow schema tells them."""
    wide = [
        field.with_type(pa.dictionary(pa.int32(), plain(field).type, True)) if _is_ordered(field) else plain(field)
        for field in template.schema
    ]
    schema, pending = pa.schema(wide), list[pa.RecordBatch]()
    paths, pending_bytes, largest = _leaf_paths(schema), 0, 0

    def flush() -> None:
        table = pa.Table.from_batches(pending)
        columns = [
            _categories(whole(column), like.chunk(0).dictionary) if _is_ordered(field) else column
            for field, column, like in zip(schema, table.columns, template.columns, strict=True)
        ]
        writer.write_table(pa.Table.from_arrays(columns, schema=schema), len(table))
        pending.clear()

    def write(records: Records, rows: Integers) -> None:
        nonlocal pending_bytes, largest
        assert isinstance(records, BatchRecords)
        pending.append(records.take(rows))
        size = pending[-1].get_total_buffer_size()
        pending_bytes, largest = pending_bytes + size, max(largest, size)
        if pending_bytes >= min(_GROUP_BYTES, _GROUP_BUCKETS * largest):
            flush()
            pending_bytes = 0

    with parquet.ParquetWriter(
        out,
        schema,
        compression=style.codec,
        use_dictionary=[path for path in paths if path not in style.varied],
        write_statistics=[path for path in paths if path not in style.opaque],
        store_schema=False,
    ) as writer:
        yield write
        if pending:
            flush()
        recorded = {b"ARROW:schema": base64.b64encode(template.schema.serialize())}
        writer.add_key_value_metadata((template.schema.metadata or {}) | recorded)


def _categories(values: pa.Array, known: pa.Array) -> pa.Array:
    categories = pa.concat_arrays([known.cast(values.type), values.drop_null().unique()]).unique()
    return pa.DictionaryArray.from_arrays(pc.index_in(values, categories), categories, ordered=True)


def _leaf_paths(schema: pa.Schema) -> list[str]:
    sink = pa.BufferOutputStream()
    parquet.ParquetWriter(sink, schema).close()
    return [column.path for column in parquet.read_metadata(pa.BufferReader(sink.getvalue())).schema]
