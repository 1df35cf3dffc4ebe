"""Files that change under a job, or differ from worker to worker."""

import os
import shutil
import threading
from pathlib import Path

import pytest
from support import Remote, joined, naive_sort, random_records, url, write_files, write_random

from hetcdc.errors import HetcdcError
from hetcdc.files.listing import list_files
from hetcdc.files.reading import FileSet
from hetcdc.sources import Extent, read_extents
from hetcdc.testbed import start_cluster

MEDDLER = """
import os, pathlib
from hetcdc.planning import plan

def place(problem):
    path = pathlib.Path({path!r})
    {change}
    return plan(problem).placement
"""
CHANGES = {
    "rotated": "path.rename(path.with_name('old')); path.write_bytes(os.urandom(100_000))",
    "truncated": "path.write_bytes(b'')",
    "rewritten longer": "path.write_bytes(os.urandom(200_000))",
    "removed": "path.unlink()",
}


def changed_after_listing(change):
    Path("meddler.py").write_text(MEDDLER.format(path=str(Path("in/00000.tera").absolute()), change=change))
    return "--placement", "meddler.py:place"


@pytest.mark.parametrize("name", [str, url])
def test_a_file_that_grows_is_read_as_listed(cluster, name):
    data = write_random("in", 1000)
    cluster.ok("sort", name("in"), "-o", "out", *changed_after_listing("path.open('ab').write(bytes(150))"))
    assert Path("in/00000.tera").stat().st_size == len(data) + 150
    assert joined("out") == naive_sort(data)


@pytest.mark.parametrize("name", [str, url])
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_is_replaced_fails_the_job(cluster, name, change):
    write_random("in", 1000)
    assert "00000.tera" in cluster.refused("sort", name("in"), "-o", "out", *changed_after_listing(CHANGES[change]))
    assert not Path("out").exists()


def test_a_file_that_is_swapped_between_two_reads_is_noticed():
    write_random("in", 1000)
    files = FileSet(list_files(["in"]).files)
    read_extents(files, [Extent(0, 100)])
    shutil.copy2("in/00000.tera", "copy")
    Path("copy").rename("in/00000.tera")
    with pytest.raises(HetcdcError, match=r"00000\.tera"):
        read_extents(files, [Extent(100, 100)])


def test_a_file_in_mid_append_is_listed_to_its_last_whole_record():
    write_files("in", [bytes(250)])
    stop = threading.Event()

    def append():
        with Path("in/00000.tera").open("ab", buffering=0) as file:
            while not stop.wait(0.01):
                file.write(bytes(100))

    writer = threading.Thread(target=append)
    writer.start()
    try:
        (file,) = list_files(["in"]).files
    finally:
        stop.set()
        writer.join()
    assert file.size == file.origin.listed_size - 50


def test_a_disk_that_is_not_shared(tmp_path):
    """/proc/self/cwd is another folder for each worker, as an unshared mount would be."""
    write_random("shared", 10)
    for number, home in enumerate(("one", "two")):
        write_files(f"{home}/different", [random_records(10, number)])
        write_random(f"{home}/extra", *[10] * (number + 1))
    write_random("one/lonely", 10)
    os.chdir("one")
    with start_cluster([{}, {}], tls=False) as running:
        cluster = Remote(running)
        cluster.kill("w2")
        os.chdir(tmp_path / "two")
        cluster.restart("w2")
        os.chdir(tmp_path)
        for folder in ("different", "extra", "lonely"):
            assert "file:// means a shared disk" in cluster.refused(
                "sort", f"file:///proc/self/cwd/{folder}", "-o", "out"
            )
        assert not Path("out").exists()
