"""Sorting tables gives what DuckDB's ORDER BY does."""

import csv
import datetime as dt
import gzip
import io
import json
import random
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from tables import Input, sort, sorted_text, write

from hetcdc.engine.mapping import scatter
from hetcdc.formats.tables.quotes import row_ends
from hetcdc.formats.tables.rows import BadByte

NAN, INF = float("nan"), float("inf")
WORDS = ["a", "ab", "a b", "B", "é", "007", 'say "hi"', "x,y", "two\nlines", "cr\r\nlf", "\ufeffa", "long " * 9, "😀"]
MOMENTS = [dt.datetime(1969, 12, 31, 23, 59, 59), dt.datetime(2026, 1, 2), dt.datetime(2026, 1, 2, 0, 0, 0, 5)]
COMMON = {
    "int": (pa.int64(), [0, -1, 9, 10, 2**53, 2**53 + 1, 2**63 - 1, 2**63 - 2, -(2**63), 1 - 2**63]),
    "float": (pa.float64(), [0.0, -0.0, 1.5, -1.5, 1e-300, 1e300, NAN, -NAN, INF, -INF]),
    "flag": (pa.bool_(), [True, False]),
    "word": (pa.string(), WORDS),
    "day": (pa.date32(), [dt.date(1, 1, 1), dt.date(1969, 12, 31), dt.date(2026, 10, 2), dt.date(2026, 2, 10)]),
    "moment": (pa.timestamp("us"), MOMENTS),
    "clock": (pa.time64("us"), [dt.time(0), dt.time(9, 30), dt.time(23, 59, 59, 1)]),
}
DECIMALS = [Decimal(text) for text in ("0", "-0.01", "0.01", "-9999.99", "9999.99")]
TYPED = COMMON | {
    "tiny": (pa.int8(), [-128, -1, 0, 127]),
    "unsigned": (pa.uint64(), [0, 2**63, 2**64 - 1]),
    "single": (pa.float32(), [0.0, -0.0, -2.5, NAN, INF]),
    "money": (pa.decimal128(30, 2), [*DECIMALS, Decimal(2**64), Decimal(-(2**64))]),
    "cents": (pa.decimal32(6, 2), DECIMALS),
    "blob": (pa.binary(), [b"", b"\0", b"\0\0", b"\1", b"\1\0", b"\xff", b"\xff\xff"]),
    "fixed": (pa.binary(2), [b"\0\0", b"\0\1", b"\xff\0"]),
    "zoned": (pa.timestamp("ms", "Asia/Tokyo"), MOMENTS[:2]),
    "category": (pa.dictionary(pa.int8(), pa.string()), WORDS),
    "large": (pa.large_string(), ["", *WORDS]),
    "view": (pa.string_view(), ["", *WORDS]),
    "uuid": (pa.uuid(), [uuid.UUID(int=number).bytes for number in (0, 1, 2**127)]),
}
NESTED = {
    "list": (pa.list_(pa.int32()), [[], [1, None], [2] * 9]),
    "struct": (pa.struct({"a": pa.bool_(), "b": pa.list_(pa.string())}), [{"a": True}, {"b": ["x", None]}]),
    "map": (pa.map_(pa.string(), pa.float64()), [[], [("k", None), ("l", 1.0)]]),
    "pair": (pa.list_(pa.int16(), 2), [[1, 2], [None, 3]]),
    "nothing": (pa.null(), []),
}


def table_of(columns, rows, seed):
    generator = random.Random(seed)
    arrays = {name: pa.array(generator.choices([*some, None], k=rows), kind) for name, (kind, some) in columns.items()}
    return pa.table({"id": range(rows), **arrays})


def write_table(folder, format_name, rows, seed):
    """In three files of different sizes. It returns the table."""
    table = table_of(TYPED | NESTED if format_name == "parquet" else COMMON, rows, seed)
    Path(folder).mkdir()
    for number, (first, end) in enumerate([(0, rows // 8), (rows // 8, rows // 2), (rows // 2, rows)]):
        path, some = Path(folder, f"{number}.{format_name}"), table[first:end]
        if format_name == "parquet":
            parquet.write_table(some, path, row_group_size=rows // 9, compression="zstd")
        elif format_name == "jsonl":
            path.write_text("".join(json.dumps(row, default=str) + "\n" for row in some.to_pylist()))
        else:
            with path.open("w", newline="") as file:
                quoting = csv.QUOTE_ALL if number == 1 else csv.QUOTE_MINIMAL
                csv.writer(file, quoting=quoting).writerows([some.column_names, *map(dict.values, some.to_pylist())])
    return table


def duck(folder, format_name, by=None):
    """The ids, sorted by DuckDB or as they stand."""
    order = " ORDER BY " + ", ".join([*('"{}" {}'.format(*key.partition(":")[::2]) for key in by), "id"]) if by else ""
    files = [str(path) for path in sorted(Path(folder).glob("[!_]*"))]
    read = {"csv": "read_csv", "jsonl": "read_ndjson", "parquet": "read_parquet"}[format_name]
    types = ", types={'float': 'DOUBLE'}" * (format_name == "csv")  # it would take this mix of doubles for text
    return [int(row[0]) for row in duckdb.execute(f"SELECT id FROM {read}($1{types}){order}", [files]).fetchall()]


@pytest.mark.parametrize("format_name", ["csv", "jsonl", "parquet"])
def test_any_keys_sort_as_in_duckdb(format_name):
    write_table("in", format_name, 300, seed=1)
    names, generator = list(TYPED if format_name == "parquet" else COMMON), random.Random(2)
    orders = [[name + direction] for name in names for direction in ("", ":desc")]
    orders += [[name + generator.choice(["", ":desc"]) for name in generator.sample(names, 3)] for _ in range(10)]
    for number, by in enumerate(orders):
        limit = 1 << 20 if number % 5 else 40_000 if format_name == "parquet" else 4000
        write(f"{number}/part", sort("in", ",".join(by), limit=limit))
        assert duck(str(number), format_name) == duck("in", format_name, by), by


@pytest.mark.parametrize("format_name", ["csv", "jsonl", "parquet"])
def test_coded_sorts_of_files_and_datasets(cluster, format_name):
    table = write_table("in", format_name, 4000, seed=3)
    options = "--scheme", "coded", "--transport", "direct"
    report = cluster.report("sort", "in", "-o", "out", "--by", "word:desc,float", "--replication", 2, *options)
    assert report["scheme"] == "coded"
    assert duck("out", format_name) == duck("in", format_name, ["word:desc", "float"])
    read = {"csv": pd.read_csv, "jsonl": lambda path: pd.read_json(path, lines=True), "parquet": pd.read_parquet}
    frames = [read[format_name](path) for path in sorted(Path("out").glob("part-*"))]
    assert [number for frame in frames for number in frame["id"]] == duck("out", format_name)

    cluster.ok("put", "stored", "in", "--replication", 2)
    cluster.ok("sort", "dataset:stored", "-o", "dataset:first", "--by", "int", "--reducers", 2, *options)
    cluster.ok("sort", "dataset:first", "-o", "again", "--by", "flag", *options)
    ids = duck("again", format_name)
    assert ids == duck("in", format_name, ["flag", "int"])
    if format_name == "parquet":
        output = pa.concat_tables(map(parquet.read_table, sorted(Path("again").glob("part-*"))))
        assert output.schema == parquet.read_schema("in/0.parquet")
        rows = table.to_pylist()
        assert repr(output.to_pylist()) == repr([rows[number] for number in ids])


def test_parquet_keeps_nullability_metadata_codec_and_categories():
    levels = pd.Categorical(["high", "low", "low"], ["low", "unused", "high"], ordered=True)
    table = pa.Table.from_pandas(pd.DataFrame({"n": [3, 1, 2], "level": levels}))
    schema = table.schema.set(0, pa.field("n", pa.int64(), nullable=False, metadata={"unit": "kg"}))
    parquet.write_table(table.cast(schema), "in.parquet", compression="gzip")
    write("out", sort("in.parquet", "n"))
    assert parquet.read_schema("out").equals(parquet.read_schema("in.parquet"), check_metadata=True)
    assert parquet.read_metadata("out").row_group(0).column(0).compression == "GZIP"
    level = pd.read_parquet("out")["level"]
    assert (list(level), level.dtype) == (["low", "low", "high"], levels.dtype)


def test_parquet_files_may_differ_in_layout_and_be_empty():
    Path("in").mkdir()
    schema = pa.schema([pa.field("k", pa.large_string(), nullable=False)])
    parquet.write_table(schema.empty_table(), "in/0.parquet")
    parquet.write_table(pa.table({"k": ["b"]}, schema), "in/1.parquet")
    parquet.write_table(pa.table({"k": [None]}), "in/2.parquet")
    duckdb.execute("COPY (SELECT 'a' AS k) TO 'in/3.parquet'")
    write("in/4.parquet", b"")
    assert parquet.read_table(io.BytesIO(sort("in", "k")))["k"].to_pylist() == ["a", "b", None]
    assert parquet.read_table(io.BytesIO(sort("in/0.parquet", "k"))) == schema.empty_table()


def test_sparks_timestamps_do_not_wrap_around():
    moments = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), dt.datetime(2026, 1, 1)]
    parquet.write_table(pa.table({"t": moments}), "in.parquet", use_deprecated_int96_timestamps=True)
    assert parquet.read_table(io.BytesIO(sort("in.parquet", "t")))["t"].to_pylist() == sorted(moments)


def test_every_holder_makes_the_same_parquet_runs():
    write_table("in", "parquet", 900, seed=4)
    source = Input("in", "word")

    def runs(filler):
        for size in [64 << shift for shift in range(12)]:  # what pyarrow allocates next is dirty
            dirty = [pa.allocate_buffer(size) for _ in range(200)]
            for buffer in dirty:
                np.frombuffer(buffer, np.uint8).fill(filler)
            del dirty, buffer
        for chunk in source.format.chunks(source.reader, source.extents, 30_000):
            sizes, fill = scatter(chunk, np.arange(len(chunk.records)) % 7, 7).runs
            fill(0, len(sizes), out := memoryview(bytearray([filler]) * int(sizes.sum())))
            yield bytes(out)

    assert list(runs(0x00)) == list(runs(0xFF))


def test_a_huge_row_group_is_read_a_little_at_a_time():
    parquet.write_table(pa.table({"k": range(20_000), "v": ["x" * 1000] * 20_000}), "in.parquet")
    source = Input("in.parquet", "k")
    chunks = source.format.chunks(source.reader, source.extents, 500_000)
    rows = [len(chunk.records) for chunk in chunks]
    assert sum(rows) == 20_000
    assert 400 < max(rows) <= 500


def test_small_parquet_files_carry_no_footer():
    parquet.write_table(table_of(COMMON, 100, 0), "in.parquet", row_group_size=50)
    (file,) = Input("in.parquet", "id").reader.files
    assert not file.cuts
    assert len(file.header) < 400


@given(st.text('a,"\n', max_size=30))
def test_rows_end_where_a_csv_reader_ends_them(text):
    reader = csv.reader(io.StringIO(text := text + "\n", newline=""))
    try:
        ends = row_ends(",", text.encode(), True)
    except BadByte:
        with pytest.raises(csv.Error):
            list(csv.reader(io.StringIO(text, newline=""), strict=True))
    else:
        assert [text.count("\n", 0, end + 1) for end in ends] == [reader.line_num for _ in reader]


def test_cuts_never_tear_a_row():
    generator = random.Random(5)
    fields = ['5" disk', '"a\n\n1,b"', '""', '"""\n"', '"Big" Joe', 'x""', '"' + "9,9\n" * 400 + '"']
    rows = [f"{generator.randrange(50)},{generator.choice(fields)}\n" for _ in range(300)]
    write("in.csv", "k,v\n" + "".join(rows))
    assert len(Input("in.csv", "k").extents) > 20
    for limit in (700, 1 << 20):
        assert sort("in.csv", "k", limit).decode() == "k,v\n" + "".join(
            sorted(rows, key=lambda r: int(r.split(",")[0]))
        )


CSV, JSONL = 'k,v\n10,"é"\n9,007\n', '{"k": 10, "v": "é"}\n{"k":9.0}\n'
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "unended": lambda text: text.rstrip().encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n \t\n")).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_text_was_saved(way):
    for limit in (1, 1000):
        assert sort(write("in.csv", SAVED[way](CSV)), "k", limit).decode() == 'k,v\n9,007\n10,"é"\n'
        assert sort(write("in.jsonl", SAVED[way](JSONL)), "k", limit).decode() == '{"k":9.0}\n{"k": 10, "v": "é"}\n'


def test_delimiters_and_encodings():
    text = "k;v\n2;é,\n1;b\n"
    assert (
        sort(write("a.csv", text.encode("cp1252")), "k", delimiter=";", encoding="cp1252")
        == "k;v\n1;b\n2;é,\n".encode()
    )
    assert sort(write("b.csv", "sep=;\n" + text), "k") == "k;v\n1;b\n2;é,\n".encode()


def test_every_part_has_the_header(cluster):
    for name, text in {"in/a.csv": "", "in/b.csv": "k,v", "in/c.csv": '"k",v\n2,b\n1,a\n'}.items():
        write(name, text)
    cluster.ok("sort", "in", "-o", "out", "--by", "k", "--reducers", 5)
    parts = [path.read_text() for path in sorted(Path("out").glob("part-*"))]
    assert [part[:4] for part in parts] == ["k,v\n"] * 5
    assert "".join(part[4:] for part in parts) == "1,a\n2,b\n"


def test_inputs_without_rows():
    assert sort(write("a.csv", "k,v\n"), "k") == b"k,v\n"
    assert sort(write("b.csv", ""), "k") == sort(write("c.jsonl", "\n"), "k") == b""


@pytest.mark.parametrize(
    ("by", "values"),
    [
        ("k", ["007", "10", "9"]),
        ("k:number", ["\N{MINUS SIGN}4", "+3", "007", "10", "1,234.5", "NA"]),
        ("k:text", ["10", "9"]),
        ("k:decimal-comma:desc", ["1.234,5", "10", "9,5", ""]),
        ("k", [" 9 ", "10", " "]),
        ("k", ["-inf", "9", "1e1", "10.5", "inf", "NaN"]),
        ("k", ["0.5", *(str(10**power + more) for power in (17, 19, 40) for more in (0, 1))]),
        ("k:desc", [str(-(10**40) - more) for more in (-(10**10), 0, 1, 10**10)]),
        ("k", ["false", "True"]),
        ("k", ["2026/1/2", "2026/1/10"]),
        ("k", ["2026-01-02T10:00:00+05:00", "2026-01-02 06:00:00", "2026-01-02T06:00:00.000000001Z"]),
        ("k", ["12:30 AM", "9:00", "10:00:01", "1:00 pm"]),
        ("k:dmy", ["31/12/2025", "2.1.2026", "01/02/2026 10:00"]),
        ("k:mdy", ["12/31/2025", "01/02/2026", "2/1/2026"]),
        ("k", ["1.10.2", "1.2.10", "10.0.0.1"]),
    ],
)
def test_kinds_of_csv_keys(by, values):
    rows = [f'"{value}",1' for value in values]
    assert sorted_text("in.csv", ["k,v", *rows[::-1]], by) == ["k,v", *rows]


@pytest.mark.parametrize(
    ("by", "values"),
    [
        ("k", ['""', '"10"', '"9"', '"a"', '"\\ud800"', "null"]),
        ("k", ["-Infinity", "0.5", str(2**64), str(2**64 + 1), "NaN"]),
        ("k:number", ['"9"', "10", '"11"']),
        ("k:text", ["10", '"9"', "true"]),
        ("k", ['"2026-01-02T10:00:00+05:00"', '"2026-01-02T06:00:00Z"']),
    ],
)
def test_kinds_of_json_keys(by, values):
    rows = [f'{{"k": {value}}}' for value in values]
    assert sorted_text("in.jsonl", rows[::-1], by) == rows


def test_names_with_commas_colons_and_other_case():
    header, rows = '"a,b",a,t:desc, Name', ["1,2,2,b", "2,1,1,a"]
    for by, expected in {"a,b": rows, "a,b:desc,a": rows[::-1], "t:desc": rows[::-1], "t:desc:desc": rows}.items():
        assert sorted_text("in.csv", [header, *rows], by)[1:] == expected
    assert sorted_text("in.csv", [header, *rows], "name")[1:] == rows[::-1]


def test_rare_parquet_types():
    tags = pa.array([["b"], None, ["a", "b"]], pa.list_(pa.dictionary(pa.int8(), pa.string())))
    columns = {
        "half": pa.array(np.array([1.5, -2, 0], np.float16)),
        "a.wide": pa.array([10**70, -(10**70), 0], pa.decimal256(75, 0)),
        "span": pa.array([5, -5, 0], pa.duration("ms")),
        "tags": tags,
        "long": pa.array([[1], None, [2, 3]], pa.large_list(pa.int8())),
    }
    parquet.write_table(pa.table(columns), "in.parquet")
    table = parquet.read_table("in.parquet")
    for by in ("half", "a.wide", "span"):
        output = parquet.read_table(io.BytesIO(sort("in.parquet", by)))
        assert output.schema == table.schema
        assert output.to_pylist() == [table.to_pylist()[row] for row in (1, 2, 0)]
