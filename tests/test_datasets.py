from collections import Counter
from pathlib import Path

import pytest
from support import Remote, eventually, gate, joined, naive_sort, tree, url, write_random

from hetcdc.testbed import start_cluster


@pytest.mark.parametrize("name", [str, url])
def test_get_restores_the_files_under_their_own_names(cluster, name):
    write_random("in", 30_000, 0, 7)
    write_random("in/sub földer", 11)
    report = cluster.report("put", "logs'; -- 2026/é", name("in"))
    cluster.ok("get", "logs'; -- 2026/é", "copy")
    assert tree("copy") == tree("in")
    (listed,) = cluster.json("ls")
    assert (listed["files"], listed["size_bytes"], listed["least_replicas"]) == (4, report["input_bytes"], 3)
    assert sum(worker["stored_bytes"] for worker in cluster.json("status")["workers"]) == 3 * report["input_bytes"]
    assert "healthy" in cluster.ok("ls") and "w4" in cluster.ok("status")
    assert "already exists" in cluster.refused("get", "logs'; -- 2026/é", "copy")


def test_overwrite_and_rm_free_the_disks(cluster):
    write_random("old", 100)
    write_random("new", 200)
    cluster.ok("put", "data", "old")
    old_packs = cluster.packs()
    assert "--overwrite" in cluster.refused("put", "data", "new")
    cluster.ok("put", "data", "new", "--overwrite")
    cluster.ok("get", "data", "copy")
    assert tree("copy") == tree("new") and not any(pack.exists() for pack in old_packs)
    cluster.ok("rm", "data")
    eventually(lambda: not cluster.packs())
    assert "no dataset:data" in cluster.refused("rm", "data")


def test_gen_into_a_dataset(cluster):
    cluster.ok("gen", "dataset:data", "--size", "3MB", "--file-sizes", "700kB")
    cluster.ok("gen", "here", "--size", "3MB", "--file-sizes", "700kB")
    cluster.ok("get", "data", "copy")
    assert tree("copy") == tree("here")


def test_refusals_store_nothing(cluster):
    write_random("a", 5)
    write_random("b", 5)
    cluster.ok("put", "a", "a")
    assert "both named 00000.tera" in cluster.refused("put", "x", "a", "b")
    assert "number of workers" in cluster.refused("put", "x", "a", "--replication", 5)
    assert "cannot give every byte 3" in cluster.refused("put", "x", "a", "--replication", 2, "--min-replicas", 3)
    assert "no placement" in cluster.refused("put", "x", "a", "--placement", "best")
    assert "also an input" in cluster.refused("sort", "dataset:a", "-o", "dataset:a", "--overwrite")
    assert "already exists" in cluster.refused("sort", "b", "-o", "dataset:a")
    assert "already placed" in cluster.refused("sort", "dataset:a", "-o", "out", "--replication", 2)
    assert "no dataset:x" in cluster.refused("sort", "dataset:x", "-o", "out")
    assert [dataset["name"] for dataset in cluster.json("ls")] == ["a"]
    eventually(lambda: len({pack.parent.name for pack in cluster.packs()}) == 1)


def test_a_job_finishes_reading_a_dataset_that_is_removed(cluster):
    data = write_random("in", 1000)
    cluster.ok("put", "in", "in")
    with cluster.start("sort", "dataset:in", "-o", "out", "--scheduler", gate("gate")) as job:
        eventually(Path("gate/reached").exists)
        cluster.ok("rm", "in")
        assert cluster.packs()
        Path("gate/open").touch()
        assert job.wait() == 0
    assert joined("out") == naive_sort(data)
    eventually(lambda: not cluster.packs())


def test_put_keeps_replicas_in_different_zones_and_never_trades_them_for_load():
    size = len(write_random("in", 10_000))
    workers = [
        {"zone": zone, "capacity": capacity}
        for zone, capacity in zip("aabb", ["1MB", "1MB", "600kB", "400kB"], strict=True)
    ]
    with start_cluster(workers, tls=False) as running:
        cluster = Remote(running)
        assert "too little capacity" in cluster.refused("put", "in", "in", "--replication", 4)
        report = cluster.report("put", "in", "in", "--replication", 2)
        by_zone = Counter()
        for zone, worker in zip("aabb", report["per_worker"], strict=True):
            by_zone[zone] += worker["stored_bytes"]
        assert by_zone == {"a": size, "b": size}
        cluster.kill("w1")
        cluster.kill("w2")
        cluster.ok("get", "in", "copy")
        assert tree("copy") == tree("in")
