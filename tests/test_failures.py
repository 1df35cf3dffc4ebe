"""Jobs outlive their workers and their coordinator, or end with the cause and leave nothing behind."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support import Remote, eventually, flip_a_bit, gate, joined, naive_sort, tree, url, write_random

from hetcdc.errors import HetcdcError
from hetcdc.testbed import start_cluster

RANDOM_KEYS = """
import random, hetcdc
class Scatter(hetcdc.Job):
    def map(self, line):
        self.count("mapped")
        yield random.random(), line
    def reduce(self, key, lines):
        for line in lines:
            yield line, ""
"""
SLOW_ON_ONE = """
import os, time, hetcdc
class Slow(hetcdc.Job):
    def map(self, line):
        while "/w1/" in os.getcwd():
            time.sleep(1)
        yield line, 1
    def reduce(self, key, ones):
        yield key, sum(ones)
"""


@pytest.fixture
def own():
    """A cluster to break, with dataset:in stored twice."""
    with start_cluster([{}] * 3, tls=False, coordinator={"worker_timeout": 6}) as running:
        cluster = Remote(running)
        cluster.data = write_random("in", 20_000, 300)
        cluster.ok("put", "in", "in", "--replication", 2)
        yield cluster
        for process in running.processes.running.values():
            process.send_signal(signal.SIGCONT)


def struck_in_mid_shuffle(cluster, blow, *command):
    with cluster.start(*command, "--scheduler", gate("gate")) as job:
        eventually(Path("gate/reached").exists)
        blow()
        Path("gate/open").touch()
        said, complained = job.communicate()
    shutil.rmtree("gate")
    return job.returncode, said + complained


@pytest.mark.parametrize(("blow", "output"), [(signal.SIGKILL, "dataset:out"), (signal.SIGSTOP, "file")])
def test_a_job_goes_on_without_a_worker(own, blow, output):
    worker, output = own.running.processes.running["w1"], url("out") if output == "file" else output
    status, text = struck_in_mid_shuffle(own, lambda: worker.send_signal(blow), "sort", "dataset:in", "-o", output)
    assert status == 0 and "went on without worker w1" in text
    assert own.json("ls")[0]["under_replicated_bytes"] == pytest.approx(len(own.data) * 2 / 3, rel=0.01)
    if blow == signal.SIGSTOP:  # it comes back, and still believes that the job is running
        worker.send_signal(signal.SIGCONT)
        eventually(lambda: len(own.live()) == 3)
    else:
        own.ok("get", "out", "out")
    assert joined("out") == naive_sort(own.data) and sorted(os.listdir()) == ["in", "out"]


def test_random_keys_lose_and_double_nothing_when_a_worker_dies(own):
    Path("job.py").write_text(RANDOM_KEYS)
    Path("text").write_text("".join(f"{number}\n" for number in range(30_000)))
    own.ok("put", "text", "text", "--replication", 2)
    status, text = struck_in_mid_shuffle(own, lambda: own.kill("w2"), "run", "job.py", "dataset:text", "-o", "out")
    assert status == 0 and "mapped: 30,000" in text and "fell back to uncoded: dataset:text/text" in text
    assert sorted(map(int, joined("out").split())) == list(range(30_000))


@pytest.mark.parametrize("name", [str, url])
def test_files_without_replicas_are_read_again(own, name):
    command = "sort", name("in"), "-o", "out", "--replication", 1
    status, text = struck_in_mid_shuffle(own, lambda: own.kill("w3"), *command)
    assert status == 0, text
    assert joined("out") == naive_sort(own.data)


def test_more_losses_than_replicas_fail_the_job_naming_the_file(own):
    def kill_two():
        own.kill("w1")
        own.kill("w2")

    status, text = struck_in_mid_shuffle(own, kill_two, "sort", "dataset:in", "-o", url("out"))
    assert status == 1 and "00000.tera" in text and "Traceback" not in text
    assert os.listdir() == ["in"]


@pytest.mark.parametrize("scheme", ["coded", "plain"])
def test_a_worker_that_never_finishes_mapping_holds_nobody_up(own, scheme):
    Path("job.py").write_text(SLOW_ON_ONE)
    Path("text").write_text("".join(f"{number:07}\n" for number in range(60_000)))
    own.ok("put", "text", "text", "--replication", 2)
    report = own.report("run", "job.py", "dataset:text", "-o", "out", "--scheme", scheme, "--reducers", 1)
    assert report["output_records"] == 60_000 and "worker w1 mapped slowly" in " ".join(report["incidents"])


@pytest.mark.parametrize(
    ("source", "blow"), [("dataset:in", signal.SIGKILL), ("dataset:in", signal.SIGTERM), ("in", signal.SIGKILL)]
)
def test_a_job_and_its_client_outlive_the_coordinator(own, source, blow):
    def restart():
        with own.running.processes.running.pop("coordinator") as coordinator:
            coordinator.send_signal(blow)
            coordinator.wait()
        own.running.start_coordinator()

    own.ok("sort", "dataset:in", "-o", "dataset:earlier")
    status, text = struck_in_mid_shuffle(own, restart, "sort", source, "-o", url("out"))
    assert status == 0, text
    assert joined("out") == naive_sort(own.data) and sorted(os.listdir()) == ["in", "out"]
    states = [job["state"] for job in own.json("jobs")]
    assert states == (["succeeded", "succeeded"] if source != "in" else ["succeeded", "failed", "succeeded"])


def test_data_without_a_live_holder_is_named_and_comes_back(own):
    own.kill("w1")
    own.kill("w2")
    assert "00000.tera" in own.refused("sort", "dataset:in", "-o", "out")
    assert "00000.tera" in own.refused("get", "in", "copy")
    assert "unavailable" in own.ok("ls") and os.listdir() == ["in"]
    own.restart("w1")
    own.ok("get", "in", "copy")
    assert tree("copy") == tree("in")


def test_a_damaged_replica_is_never_used_and_is_mended(own):
    flip_a_bit(*own.packs("w1"))
    report = own.report("sort", "dataset:in", "-o", "out", "--scheme", "coded")
    assert joined("out") == naive_sort(own.data) and "checksum" in report["incidents"][0]
    eventually(lambda: len(own.packs("w1")) == 2 and not own.json("status")["under_replicated_bytes"])
    own.kill("w2")
    own.ok("get", "in", "copy")
    assert tree("copy") == tree("in")
    for pack in own.packs("w3"):
        pack.write_bytes(pack.read_bytes()[:-5])
    assert "cannot fetch" in own.refused("get", "in", "second")
    assert sorted(os.listdir()) == ["copy", "in", "out"]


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


def test_jobs_wait_for_workers_that_start_long_after_the_coordinator(own):
    job = own.ok("sort", "dataset:in", "-o", url("out"), "--detach", "--scheduler", gate("gate")).strip()
    eventually(Path("gate/reached").exists)
    for name in ("coordinator", "w1", "w2", "w3"):
        own.running.processes.kill(name)
    Path("gate/open").touch()
    own.running.start_coordinator()
    assert "no live workers" in own.refused("sort", "dataset:in", "-o", url("other"))
    own.restart("w1")
    own.restart("w2")
    own.ok("wait", job)
    assert joined("out") == naive_sort(own.data)
