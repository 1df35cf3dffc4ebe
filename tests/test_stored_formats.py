"""What a released version stored must open in every later one. `stored/vN.tar.xz` is never made again."""

import tarfile
from pathlib import Path

import pytest
from support import Remote, joined

from hetcdc.testbed import start_cluster

TEXT = b"".join(b"line %d\n" % (number * 7919 % 3001) for number in range(3001))


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).with_name("stored").glob("v*.tar.xz")), ids=lambda path: path.name
)
def test_a_catalog_its_replicas_and_an_output_folder_still_open(archive):
    with start_cluster([], tls=False) as running:
        running.processes.kill("coordinator")
        for old in (running.processes.folder / "coordinator").iterdir():
            old.unlink()
        with tarfile.open(archive) as stored:
            stored.extractall(running.processes.folder)
        running.start_coordinator()
        running.workers.update(w1={}, w2={})
        for name in running.workers:
            running.start_worker(name)
        running.wait_until_ready()
        cluster, in_order = Remote(running), b"".join(sorted(TEXT.splitlines(keepends=True)))
        assert [job["state"] for job in cluster.json("jobs")] == ["succeeded"]
        cluster.ok("get", "text", "copy")
        assert Path("copy/text").read_bytes() == TEXT
        cluster.ok("sort", "dataset:text", "-o", "again", "--scheme", "coded")
        assert joined("again") == joined(running.processes.folder / "output") == in_order
        cluster.ok("sort", "dataset:text", "-o", running.processes.folder / "output", "--overwrite")
