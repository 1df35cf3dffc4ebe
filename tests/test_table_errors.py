"""What is wrong with a table is named, with its file and its line."""

from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet
from tables import sort, write

from hetcdc.errors import BadInput, BadRecord

LATE = 9000
"""More rows than the sample has."""


def refusal(path, by, **dialect):
    """A line is given only if its file is not cut before it."""
    with pytest.raises(BadInput) as caught:
        sort(path, by, **dialect)
    return f"line {caught.value.line}: {caught.value}" if isinstance(caught.value, BadRecord) else str(caught.value)


@pytest.mark.parametrize(
    ("text", "by", "expected"),
    [
        ("k,v\n1,2\n", "", "--by COLUMN[:desc],...; the columns of /in.csv are 'k', 'v'"),
        ("k,v\n1,2\n", "k,x", "in.csv has no column 'x'; its columns are 'k', 'v'"),
        ("k,v\n1,2\n", "k:down", "after a colon come asc, desc, text"),
        ("k,k\n1,2\n", "k", "in.csv has 2 columns named 'k'"),
        ("k;v\n1;2\n", "k", "in.csv has one column, 'k;v'; the delimiter seems to be ';'"),
        ("k\tv\tprice, net\n1\t2\t3\n", "k", "pass --delimiter '\\t'"),
        ("Report\nk,v\n1,2\n", "k", "remove any title"),
        ('k,v\n1,"a\nb"\n\n3\n', "k", "line 5: the row has 1 fields and the header has 2"),
        ("k,v\r1,2\r3,4,5\r", "k", "line 3: the row has 3 fields"),
        ('k,v\n1,2\n3,"a\n4,b\n', "k", "in.csv, line 3: a quote is not closed"),
        ('k,v\n1,"a\n2,"b"\n', "k", "in.csv, line 2: a quote is not closed"),
        ('k,v\n1,"a \\"b\\" c"\n', "k", "in.csv, line 2: a quote is escaped"),
        ("k,v\n1,2\nk,v\n3,4\n", "k", "line 3: the header comes again"),
        (b"k,v\n1,\xe9\n", "k", "in.csv, line 2: the byte 0xE9 is not UTF-8"),
        ("k,v\n1,2\n".encode("utf-16-le"), "k", "--encoding utf-16-le"),
        ('k,v\n1,a\n"1,5",b\n', "k", "line 3: the column 'k' has '1,5', which is not a plain number"),
        ('k,v\n"1,234.50",a\n', "k:desc", "--by k:number:desc for 1,234.5"),
        ('k,v\n"1,5",a\n', "k:number", "does not fit --by k:number"),
        ("k,v\n1.5,a\n", "k:decimal-comma", "does not fit --by k:decimal-comma"),
        ("k,v\nkg,a\n10,b\n9,c\n", "k", "line 2: the column 'k' has 'kg', though most of it is numbers"),
        ("k,v\n\uff11\uff12,a\n", "k", "not a plain number"),
        ("k,v\n$5,a\n", "k", "remove any units"),
        ("k,v\n01/02/2026,a\n", "k", "--by k:dmy for 31/12/2026"),
        ("k,v\n2 Jan 2026,a\n", "k", "a date that is not year first"),
        ("k,v\n12/31/2026,a\n", "k:dmy", "does not fit --by k:dmy"),
        ("k,v\n1,a\nNA,b\n", "k", "'NA', among its numbers; pass --by k:number if that means null"),
    ],
)
def test_csv(text, by, expected):
    assert expected in refusal(write("in.csv", text), by).replace(str(Path.cwd()), "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"v": 1}\n', "in.jsonl has no column 'k'; its columns are 'v'"),
        ('[{"k": 1}, {"k": 2}]', "in.jsonl is one JSON array"),
        ('[\n{"k": 1},\n{"k": 2}\n]\n', "in.jsonl is one JSON array"),
        ('{"k": 1}\n\n{"k": 2\n', "line 3: it is not JSON"),
        ('{"k": 1}{"k": 2}\n', "line 1: it is not JSON"),
        ('{"k": 1}\n5\n', "line 2: it is not a JSON object"),
        ('{"k": "10"}\n{"k": "9"}\n', "line 1: the column 'k' has '10', a number in a string"),
        ('{"k": [1]}\n', "line 1: the column 'k' has a JSON array"),
        ('{"k": 1}\n{"k": "2"}\n', "line 2: the column 'k' has a string here, and elsewhere a number"),
        (b'{"k": 1}\n{"k": "\xff"}\n', "in.jsonl, line 2: the byte 0xFF is not UTF-8"),
    ],
)
def test_jsonl(text, expected):
    assert expected in refusal(write("in.jsonl", text), "k")


def test_a_bad_delimiter_or_encoding():
    assert "one ASCII character" in refusal(write("in.csv", "k\n"), "k", delimiter="::")
    assert "in.csv is not ascii text" in refusal(write("in.csv", "k\né\n"), "k", encoding="ascii")


@pytest.mark.parametrize(
    ("name", "usual", "late", "expected"),
    [
        ("in.csv", "1,a", "x,a", "has 'x', which is not a number"),
        ("in.csv", "1,a", "NA,a", "pass --by k:number if that means null"),
        ("in.csv", "2026-01-01,a", "2026-02-30,a", "has '2026-02-30', which is not a date"),
        ("in.csv", ",a", "5,a", "only nulls were sampled"),
        ("in.jsonl", '{"k": "a"}', '{"k": 5}', "has a number here"),
        ("in.jsonl", '{"k": 1}', '{"k": 1} {"k": 2}', "it is not JSON"),
    ],
)
def test_a_misfit_beyond_the_sample(name, usual, late, expected):
    assert expected in refusal(write(name, "k,v\n" * name.endswith("csv") + f"{usual}\n" * LATE + late), "k")


def test_a_cluster_names_the_file_and_the_line(cluster):
    write("in.csv", "k,v\n" + '1,"a\nb"\n' * LATE + "2\n")
    cluster.ok("put", "table", "in.csv", "--replication", 2)
    message = cluster.refused("sort", "dataset:table", "-o", "out", "--by", "k")
    assert f"in.csv, line {2 * LATE + 2}: the row has 1 fields" in message
    assert not Path("out").exists()


def test_files_whose_columns_disagree():
    write("csv/a.csv", "k,v\n1,2\n")
    write("csv/b.csv", "k,w\n1,2\n")
    assert "b.csv has 'w' where" in refusal("csv", "k")
    write("json/a.jsonl", '{"k": 1, "v": 1}\n')
    write("json/b.jsonl", '{"key": 0, "v": 2}\n')
    assert "b.jsonl have 'key', 'v' and no 'k'" in refusal("json", "k")
    assert sort("json", "k:number") == b'{"k": 1, "v": 1}\n{"key": 0, "v": 2}\n'
    parquet.write_table(pa.table({"k": [1]}), "a.parquet")
    parquet.write_table(pa.table({"k": ["1"]}), "b.parquet")
    assert "b.parquet has 'k string' where" in refusal("*.parquet", "k")


def test_parquet():
    parquet.write_table(pa.table({"k": [1] * 99, "list": [[1]] * 99}), "in.parquet")
    assert "in.parquet are 'k', 'list'" in refusal("in.parquet", "")
    assert "in.parquet has no column 'x'" in refusal("in.parquet", "x")
    assert "nested values cannot be sorted by" in refusal("in.parquet", "list")
    assert "has types of its own" in refusal("in.parquet", "k:text")
    parquet.write_table(pa.table({"k": [1], "v": pa.array([[1]], pa.list_view(pa.int8()))}), "view.parquet")
    assert "write it as a list" in refusal("view.parquet", "k")
    data = Path("in.parquet").read_bytes()
    assert "short.parquet has no Parquet footer" in refusal(write("short.parquet", data[:-9]), "k")
    assert "text.parquet is not a Parquet file" in refusal(write("text.parquet", "k\n1\n"), "k")
    assert "torn.parquet is damaged" in refusal(write("torn.parquet", data[:4] + bytes(40) + data[44:]), "k")
