"""Python jobs on tables."""

import json
import subprocess
import sys

import pyarrow as pa
import pytest
from pyarrow import parquet
from support import joined
from tables import write

from hetcdc.errors import BadInput
from hetcdc.files.listing import list_files
from hetcdc.files.reading import FileSet
from hetcdc.formats import format_named
from hetcdc.formats.spans import Reader
from hetcdc.jobs.records import Cursor
from hetcdc.sources import Extent

ROWS = [{"n": f"{number:03}", "day": "2026-01-02", "note": "a\nb" * (number % 2)} for number in range(3000)]
JOB = """
import hetcdc

class Notes(hetcdc.Job):
    def map(self, row):
        if row["n"] == self.params.get("fail"):
            raise ValueError("no good")
        yield row["note"], int(row["n"])

    def reduce(self, note, numbers):
        yield len(note), sum(numbers)
"""


def write_rows(format_name):
    if format_name == "csv":
        return write("in.csv", "n, day ,note\n" + "".join('{n},{day},"{note}"\n'.format(**row) for row in ROWS))
    if format_name == "jsonl":
        return write("in.jsonl", "".join(json.dumps(row) + "\n\n" for row in ROWS))
    parquet.write_table(pa.Table.from_pylist(ROWS), "in.parquet", row_group_size=400)
    return "in.parquet"


def fed(path, batches=False):
    files, name = list_files([path])
    (span,) = Reader(FileSet(files), files).spans(Extent(0, files[0].size))
    return [
        record for feed in format_named(name).feed(span, 5000, batches) for record in Cursor(feed, batches).records()
    ]


@pytest.mark.parametrize("format_name", ["csv", "jsonl", "parquet"])
def test_rows_and_batches(format_name):
    assert fed(path := write_rows(format_name)) == ROWS
    assert len(batches := fed(path, batches=True)) > 1
    assert pa.Table.from_batches(batches).to_pylist() == ROWS


@pytest.mark.parametrize(
    ("format_name", "place"), [("csv", "line 4352"), ("jsonl", "line 5801"), ("parquet", "record 2901")]
)
def test_a_job_on_a_dataset_and_the_place_of_its_error(cluster, format_name, place):
    cluster.ok("put", "table", write_rows(format_name), "--replication", 2)
    job = "run", write("job.py", JOB), "dataset:table", "--scheme", "coded"
    cluster.ok(*job, "-o", "out")
    assert sorted(joined("out").splitlines()) == [b"0\t2248500", b"3\t2250000"]
    assert f"in.{format_name}, {place}: " in cluster.refused(*job, "-o", "failed", "--param", "fail=2900")


def test_a_space_after_each_delimiter():
    assert fed(write("a.csv", "k, v\n1, a\n")) == [{"k": "1", "v": "a"}]
    assert fed(write("b.csv", "k,v\n1, a\n")) == [{"k": "1", "v": " a"}]


def test_rows_that_a_dict_or_a_batch_cannot_hold():
    with pytest.raises(BadInput, match="2 columns named 'k'"):
        fed(write("in.csv", "k,k\n1,2\n"))
    with pytest.raises(BadInput, match="define map in place of map_batch") as caught:
        fed(write("in.jsonl", '{"k": 1}\n\n{"k": "a"}\n'), batches=True)
    assert caught.value.line == 3


def test_the_coordinator_and_json_rows_need_no_pyarrow():
    code = (
        "import sys, hetcdc_coordinator.__main__, hetcdc.jobs.in_process as jobs\n"
        "assert list(jobs._feeds(['in.jsonl'], False)) and 'pyarrow' not in sys.modules"
    )
    write("in.jsonl", '{"k": 1}\n')
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
