"""Parquet. A file is cut between row groups, and a sort keeps its schema and its codec."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from hetcdc.errors import BadInput
from hetcdc.feeds import Feed
from hetcdc.formats.protocol import Chunk, Format, Write
from hetcdc.formats.spans import Reader, Span
from hetcdc.formats.tables import footers
from hetcdc.formats.tables.arrays import stream_of, table_in
from hetcdc.formats.tables.batches import BatchRecords, joined, plain
from hetcdc.formats.tables.by import Key, disagreeing, keys_named, require_distinct
from hetcdc.formats.tables.keys import is_sortable
from hetcdc.formats.tables.parquet_output import Style, style_for, template_for, writing
from hetcdc.formats.tables.row_groups import UNITS_PER_BYTE, Batch, RowGroups
from hetcdc.formats.tables.runs import SHORT_ROW_BYTES, whole_runs
from hetcdc.formats.text import pack
from hetcdc.sizes import MIB
from hetcdc.sources import Buffer, Extent, Joined
from hetcdc.v1.storage_pb2 import Dialect

_SAMPLE_BYTES, _SAMPLE_ROWS = MIB, 16_000


class _Plan(NamedTuple):
    """What `inspect` has learnt."""

    keys: Sequence[Key]
    row_bytes: int
    style: Style
    template: pa.Table

    def serialise(self) -> bytes:
        return json.dumps(self[:-1]).encode() + b"\n" + stream_of(self.template)


class Parquet(Format):
    name = "parquet"
    is_text = False
    is_table = True

    @cached_property
    def _plan(self) -> _Plan:
        line, _, stream = self.schema.partition(b"\n")
        keys, row_bytes, style = json.loads(line)
        return _Plan([Key(*key) for key in keys], row_bytes, Style(*style), table_in(stream))

    @cached_property
    def _travelling(self) -> pa.Schema:
        return pa.schema(map(plain, self._plan.template.schema))

    def index(self, whole: Span, dialect: Dialect, step: int) -> None:
        if whole.file.size:
            footers.index(whole, step)

    def inspect(self, reader: Reader, extents: Sequence[Extent]) -> bytes:
        spans = list(reader.spans(Extent(0, reader.size)))
        schema, path = _agreed_schema(spans), spans[0].path if spans else "the input"
        keys = keys_named(self.sort.by, schema.names, path) if spans or not self.sort.by else []
        for key in keys:
            if key.forced:
                raise BadInput(f"{key.spelled(key.kind)} is for csv and jsonl, and {path} has types of its own")
            if not is_sortable(plain(field := schema.field(key.name)).type):
                raise BadInput(
                    f"the column {key.name!r} of {path} is a {field.type}; nested values cannot be sorted by"
                )
        for field in schema:
            if "list_view<" in str(field.type):  # pyarrow can neither compact these nor cast them soundly
                raise BadInput(f"the column {field.name!r} of {path} is a {field.type}; write it as a list to sort it")
        metadata, codec, sample = None, "SNAPPY", list[Batch]()
        for span in (span for extent in extents for span in reader.spans(extent)):
            groups = RowGroups(span, _SAMPLE_BYTES)
            metadata = metadata or groups.schema.metadata
            if groups.numbers:
                codec = groups.metadata.row_group(groups.numbers[0]).column(0).compression
                for batch in groups.batches():
                    sample.append(batch)
                    if batch.first - sample[0].first > _SAMPLE_ROWS or 4 * batch.memory_bytes > _SAMPLE_BYTES:
                        break
                break
        rows = joined([batch.plain for batch in sample]) if sample else None
        row_bytes = max(1, rows.nbytes // len(rows)) if rows else SHORT_ROW_BYTES
        template = template_for(schema.with_metadata(metadata or {}), sample[-1].rows if sample else None)
        return _Plan(keys, row_bytes, style_for(codec, rows, keys), template).serialise()

    def chunks(self, reader: Reader, extents: Sequence[Extent], limit: int) -> Iterator[Chunk]:
        return self._chunks(reader, extents, limit, None)

    def sample(self, reader: Reader, extents: Sequence[Extent], limit: int) -> Iterator[Chunk]:
        return self._chunks(reader, extents, limit, list(dict.fromkeys(key.name for key in self._plan.keys)))

    def _chunks(
        self, reader: Reader, extents: Sequence[Extent], limit: int, names: list[str] | None
    ) -> Iterator[Chunk]:
        schema = pa.schema(map(self._travelling.field, names)) if names else self._travelling

        def batches_of(span: Span) -> Iterator[tuple[Batch, int]]:
            for batch in RowGroups(span, limit).batches(0 if names else self._plan.row_bytes, names):
                rows = batch.plain.select(names) if names else batch.plain
                rows = rows if rows.schema == schema else rows.cast(schema)
                yield batch._replace(rows=None, plain=rows), len(rows) * batch.row_units

        for batches, stretches in pack(reader, extents, limit, batches_of, lambda batch: batch.memory_bytes):
            units = np.repeat([0, *(one.row_units for one in batches)], [1, *(len(one.plain) for one in batches)])
            records = BatchRecords(joined([batch.plain for batch in batches]), self._plan.keys, units.cumsum())
            batches.clear()
            yield Chunk(records, stretches, UNITS_PER_BYTE)

    def reread(self, runs: Joined, limit: int, buffer: Buffer) -> Iterator[BatchRecords]:
        head = bytes(self._travelling.serialize())
        for extent in whole_runs(runs, limit, self._plan.row_bytes):
            stream = buffer.of(len(head) + extent.length)
            stream[: len(head)] = head
            runs.read_into(extent.position, stream[len(head) :])
            rows = joined(table_in(stream).to_batches())
            yield BatchRecords(rows, self._plan.keys, np.arange(len(rows) + 1) * max(1, extent.length // len(rows)))

    def writer(self, out: IO[bytes]) -> AbstractContextManager[Write]:
        return writing(out, self._plan.template, self._plan.style)

    def feed(self, span: Span, limit: int, batches: bool) -> Iterator[Feed]:
        groups, name = RowGroups(span, limit), os.fsdecode(span.file.name)
        require_distinct(groups.schema.names, span.path)
        for batch in groups.batches():
            stream = stream_of(pa.Table.from_batches([batch.rows]))
            yield Feed("arrow", stream, name, span.path, span.extent.position, batch.first, batch.first)


def _agreed_schema(spans: Sequence[Span]) -> pa.Schema:
    """Files may differ in how a type is laid out in memory, in nullability, and where a column has only nulls."""
    paths: dict[bytes, str] = {}
    for span in spans:
        paths.setdefault(footers.Header.parse(span.file.header).columns, span.path)
    agreed = None
    for columns, path in paths.items():
        schema = pa.ipc.read_schema(pa.py_buffer(columns))
        if agreed is None:
            agreed = schema
            continue
        fields = list(map(_agreed_field, agreed, schema, strict=False))
        if len(schema) != len(agreed) or any(field is None for field in fields):
            own, others = ([f"{field.name} {plain(field).type}" for field in one] for one in (schema, agreed))
            raise disagreeing(path, own, spans[0].path, others)
        agreed = pa.schema(fields)
    return pa.schema([]) if agreed is None else agreed


def _agreed_field(field: pa.Field, other: pa.Field) -> pa.Field | None:
    try:
        if field.name != other.name:
            return None
        (merged,) = pa.unify_schemas([pa.schema([plain(field)]), pa.schema([plain(other)])])
    except pa.ArrowException:
        return None
    return merged.with_type(field.type) if merged.type == plain(field).type else merged
