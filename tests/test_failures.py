"""Failures end with their cause, harm nothing stored, and leave no partial output."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support import Remote, eventually, gate, joined, naive_sort, tree, url, write_random

from hetcdc.errors import HetcdcError
from hetcdc.testbed import start_cluster


@pytest.fixture
def own():
    """A cluster to break, with dataset:in stored twice."""
    with start_cluster([{}] * 3, tls=False) as running:
        cluster = Remote(running)
        cluster.data = write_random("in", 20_000, 300)
        cluster.ok("put", "in", "in", "--replication", 2)
        yield cluster
        for process in running.processes.running.values():
            process.send_signal(signal.SIGCONT)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_that_dies_in_a_job_is_named(own, blow):
    with own.start("sort", "dataset:in", "-o", url("out"), "--scheduler", gate("gate")) as job:
        eventually(Path("gate/reached").exists)
        own.running.processes.running["w1"].send_signal(blow)
        Path("gate/open").touch()
        _, message = job.communicate()
    assert job.returncode == 1 and "worker w1" in message and "Traceback" not in message
    assert sorted(os.listdir()) == ["gate", "in"]
    eventually(lambda: own.live() == ["w2", "w3"])
    assert own.json("status")["under_replicated_bytes"] == pytest.approx(len(own.data) * 2 / 3, rel=0.01)
    own.ok("sort", "dataset:in", "-o", "out", "--scheme", "coded")
    assert joined("out") == naive_sort(own.data)


def test_data_without_a_live_holder_is_named_and_comes_back(own):
    own.kill("w1")
    own.kill("w2")
    assert "00000.tera" in own.refused("sort", "dataset:in", "-o", "out")
    assert "00000.tera" in own.refused("get", "in", "copy")
    assert "unavailable" in own.ok("ls") and os.listdir() == ["in"]
    own.restart("w1")
    own.ok("get", "in", "copy")
    assert tree("copy") == tree("in")


def test_a_damaged_replica_is_never_used(own):
    flip_a_bit(*own.packs("w1"))
    own.ok("get", "in", "copy")
    assert tree("copy") == tree("in")
    assert "checksum" in own.refused("sort", "dataset:in", "-o", "out", "--scheme", "coded")
    own.kill("w2")
    own.kill("w3")
    own.restart("w2")
    for pack in own.packs("w2"):
        pack.write_bytes(pack.read_bytes()[:-5])
    assert "cannot fetch" in own.refused("get", "in", "second")
    assert sorted(os.listdir()) == ["copy", "in"]


def test_a_killed_client_leaves_nothing_on_the_cluster(own):
    stored = own.packs()
    with own.start("sort", "in", "-o", url("out"), "--scheduler", gate("gate")) as job:
        eventually(Path("gate/reached").exists)
        assert own.packs() != stored
        job.kill()
    eventually(lambda: own.packs() == stored and sorted(os.listdir()) == ["gate", "in"])
    Path("gate/open").touch()


def test_the_catalog_outlives_the_coordinator_and_a_new_one_deletes_nothing(own):
    processes, stored = own.running.processes, own.packs()
    own.ok("put", "doomed", "in")
    own.kill("w3")
    own.ok("rm", "doomed")
    processes.kill("coordinator")
    assert "cannot reach the coordinator" in own.refused("ls")
    own.running.start_coordinator()
    own.restart("w3")
    eventually(lambda: own.packs() == stored)
    own.ok("get", "in", "copy")
    assert tree("copy") == tree("in")

    processes.kill("coordinator")
    with closing(sqlite3.connect(processes.folder / "coordinator/catalog.sqlite")) as catalog:
        catalog.execute("PRAGMA user_version = 99")
    with pytest.raises(HetcdcError, match="upgrade hetcdc"):
        own.running.start_coordinator()
    shutil.rmtree(processes.folder / "coordinator")
    own.running.start_coordinator()
    own.running.wait_until_ready()
    own.ok("sort", "in", "-o", "out")
    assert own.json("ls") == [] and all(pack.exists() for pack in stored)


def test_a_worker_that_cannot_store_fails_the_put_and_keeps_the_old_dataset(own):
    write_random("new", 30_000)
    (own.running.processes.folder / "w2/scratch").rmdir()
    assert "worker w2" in own.refused("put", "in", "new", "--overwrite")
    own.ok("get", "in", "copy")
    assert tree("copy") == tree("in")
