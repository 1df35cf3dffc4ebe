"""Tables to files and back, in each format."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet
from pyarrow import json as jsonl

type Format = Literal["tera", "lines", "csv", "jsonl", "parquet"]
type Columns = dict[str, list[Any]]

_TERA = np.dtype([("k", "V10"), ("v", "V90")])
_BATCH_BYTES = 4_000_000
_ROW_GROUP_ROWS = 122_880
"""DuckDB's own, at which it reads in parallel."""


def write(path: Path, format: Format, tables: Iterable[pa.Table]) -> None:
    first = next(tables := iter(tables))
    tables = chain([first], tables)
    if format == "parquet":
        noise = first.column_names == list(_TERA.names)
        options = {"compression": "none", "use_dictionary": False} if noise else {"compression": "snappy"}
        with parquet.ParquetWriter(path, first.schema, **options) as writer:
            for table in tables:
                writer.write_table(table, _ROW_GROUP_ROWS)
        return
    with path.open("wb") as file:
        for table in tables:
            if format == "csv":
                csv.write_csv(table, file, csv.WriteOptions(include_header=table is first))
            elif format == "tera":
                file.write(_concatenated(*table.columns))
            else:
                file.write(_concatenated(*(_json_fields(table) if format == "jsonl" else table.columns), b"\n"))


def read(path: Path, format: Format) -> Iterator[Columns]:
    """In batches, so that a file of any size fits in memory."""
    with path.open("rb") as file:
        if format == "tera":
            while data := file.read(_BATCH_BYTES):
                records = np.frombuffer(data, _TERA)
                yield {name: records[name].tolist() for name in _TERA.names}
        elif format == "lines":
            while lines := file.readlines(_BATCH_BYTES):
                yield {"line": lines}
        elif file.peek(1):
            for batch in _batches(path, format):
                columns = (column.to_numpy(zero_copy_only=False).tolist() for column in batch.columns)
                yield dict(zip(batch.column_names, columns, strict=True))


def _batches(path: Path, format: Format) -> Iterable[pa.RecordBatch]:
    if format == "parquet":
        return parquet.ParquetFile(path).iter_batches()
    if format == "csv":
        return csv.open_csv(path, csv.ReadOptions(block_size=_BATCH_BYTES))
    return jsonl.open_json(path, jsonl.ReadOptions(block_size=_BATCH_BYTES))


def _concatenated(*fields: pa.ChunkedArray | bytes) -> pa.Buffer:
    parts = (field if isinstance(field, bytes) else _as_bytes(field.combine_chunks()) for field in fields)
    rows = pc.binary_join_element_wise(*parts, b"")
    return rows.buffers()[2][: rows.total_values_length]


def _as_bytes(column: pa.Array) -> pa.Array:
    return (column.cast(pa.string()) if pa.types.is_primitive(column.type) else column).cast(pa.binary())


def _json_fields(table: pa.Table) -> Iterator[pa.ChunkedArray | bytes]:
    """Arrow has no JSON writer. No generated string needs escaping."""
    for index, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        quote = b'"' * pa.types.is_string(column.type)
        yield from ((b"," if index else b"{") + json.dumps(name).encode() + b":" + quote, column, quote)
    yield b"}"
