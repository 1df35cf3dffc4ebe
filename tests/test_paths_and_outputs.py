"""What can be named as input and output, and what is refused. Each runs on client paths and on file:// URLs."""

import os
from pathlib import Path

import pytest
from support import joined, naive_sort, parts, random_records, tree, url, write_files, write_random


@pytest.fixture(params=["path", "url"])
def sort(request, cluster):
    name = url if request.param == "url" else str

    def run(*inputs, output="out", options=(), refused=False):
        arguments = ("sort", *map(name, inputs), "-o", name(output), *options)
        if not refused:
            return cluster.ok(*arguments)
        before = tree("."), sorted(Path().rglob("*"))
        message = cluster.refused(*arguments)
        assert (tree("."), sorted(Path().rglob("*"))) == before
        return message

    return run


@pytest.mark.parametrize("pattern", ["missing", "in/*.gz", "empty"])
def test_a_path_that_matches_nothing(sort, pattern):
    write_random("in", 5)
    Path("empty").mkdir()
    assert pattern in sort("in", pattern, refused=True)


def test_a_torn_record(sort):
    write_files("in", [random_records(3), bytes(250)])
    os.utime("in/00001.tera", (0, 0))
    message = sort("in", refused=True)
    assert "00001.tera" in message and "250 bytes" in message


def test_hidden_files_are_skipped_and_names_are_just_names(sort):
    folder = Path("_in [é] 100%25 #?")
    data = write_random(folder / "nested dïr", 7)
    for name, content in (("part-0", random_records(5, 9)), (os.fsdecode(b"z\xff*"), random_records(2, 8))):
        (folder / name).write_bytes(content)
        data += content
    (folder / "_SUCCESS").write_text("x")
    (folder / ".part-0.crc").write_text("x")
    (folder / "loop").symlink_to(".")
    sort(folder, output="new/sörted $x", options=["--format", "tera"])
    assert joined("new/sörted $x") == naive_sort(data)


def test_globs(sort):
    data = write_random("a [1]/x", 3, 4) + write_random("a [1]/y/z", 5)
    Path("a [1]/x/notes.txt").write_text("x")
    sort("a [1]/**/*.tera")
    assert joined("out") == naive_sort(data)


def test_an_output_is_an_input_without_naming_its_format(sort):
    data = write_random("in", 50)
    sort("in", output="first")
    sort(*sorted(Path("first").iterdir()))  # as the shell expands first/*
    assert joined("out") == naive_sort(data)


def test_a_binary_file_with_an_unknown_extension_asks_for_the_format(sort):
    Path("table.bin").write_bytes(b"PAR1\x15" + bytes(95))
    assert "--format parquet" in sort("table.bin", refused=True)


def test_a_pipe_is_refused_without_hanging(sort):
    os.mkfifo("pipe.tera")
    assert "not a regular file" in sort("pipe.tera", refused=True)


def test_overwrite_leaves_no_stale_part_and_a_failed_job_leaves_the_old_output(sort):
    write_random("old", 90)
    data = write_random("in", 40)
    sort("old", options=["--reducers", 9])
    assert "--overwrite" in sort("in", refused=True)
    Path("broken.py").write_text("def schedule(workers, demands):\n    raise ValueError('on purpose')\n")
    assert "on purpose" in sort("in", options=["--overwrite", "--scheduler", "broken.py:schedule"], refused=True)
    sort("in", options=["--overwrite", "--reducers", 2])
    assert sorted(os.listdir("out")) == ["_SUCCESS", "part-00000", "part-00001"]
    assert joined("out") == naive_sort(data)


def test_an_output_never_replaces_an_input(sort):
    write_random("in", 40)
    sort("in")
    Path("alias").symlink_to("out")
    for source, output in (("in", "in"), ("out", "out"), ("out/part-00001", "out"), ("alias", "out"), ("in", ".")):
        message = sort(source, output=output, options=["--overwrite"], refused=True)
        assert "would replace the input" in message or "also an input" in message


@pytest.mark.parametrize("foreign", ["notes.txt", "part-00099", ".hidden"])
def test_an_output_with_other_files_is_never_replaced(sort, foreign):
    write_random("in", 40)
    sort("in")
    Path("out", foreign).write_text("mine")
    assert foreign in sort("in", options=["--overwrite"], refused=True)


def test_a_report_never_replaces_an_input(sort):
    write_random("in", 4)
    assert "not an earlier report" in sort("in", options=["--report", "in/00000.tera"], refused=True)


def test_an_output_that_is_a_file(sort):
    write_random("in", 4)
    Path("out").write_text("mine")
    assert "not a folder" in sort("in", options=["--overwrite"], refused=True)
    assert "cannot write" in sort("in", output="out/below", refused=True)


def test_an_empty_folder_is_filled_in_place(sort):
    write_random("in", 4)
    Path("out").mkdir()
    inode = Path("out").stat().st_ino
    sort("in")
    assert Path("out").stat().st_ino == inode and len(b"".join(parts("out"))) == 400


def test_more_replicas_than_workers(sort):
    write_random("in", 4)
    assert "number of workers, which is 4" in sort("in", options=["--replication", 5], refused=True)


def test_validate_misses_no_part(cluster):
    write_random("in", 400)
    cluster.ok("sort", "in", "-o", "out")
    Path("out/part-00003").unlink()
    assert "lacks part-00003" in cluster.refused("validate", "out")


@pytest.mark.parametrize(
    ("output", "cause"), [("file://relative/x", "three slashes"), ("ftp://host/x", "not supported"), ("", "empty")]
)
def test_malformed_locations(cluster, output, cause):
    write_random("in", 4)
    assert cause in cluster.refused("sort", "in", "-o", output)
