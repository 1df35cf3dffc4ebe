"""Datasets stay whole as disks rot and workers come and go."""

import shutil
from contextlib import contextmanager

import pytest
from support import Remote, eventually, flip_a_bit, tree, write_random

from hetcdc.testbed import start_cluster


@contextmanager
def stored(workers, replication, **coordinator):
    with start_cluster(workers, tls=False, coordinator=coordinator) as running:
        cluster = Remote(running)
        cluster.size = len(write_random("in", 24_000, 300))
        cluster.ok("put", "in", "in", "--replication", replication)
        yield cluster


def join(cluster, name, **options):
    cluster.running.workers[name] = options
    cluster.running.start_worker(name)
    eventually(lambda: name in cluster.live())


def assert_intact(cluster):
    cluster.ok("get", "in", "copy")
    assert tree("copy") == tree("in")
    shutil.rmtree("copy")


def is_whole(cluster):
    return not cluster.json("status")["under_replicated_bytes"]


def coded_load(cluster):
    report = cluster.report("sort", "dataset:in", "-o", "out", "--overwrite", "--scheme", "coded")
    return report["shuffle"]["load_bytes"] / cluster.size


def on_disk(cluster, worker="*"):
    try:
        return sum(pack.stat().st_size for pack in cluster.packs(worker))
    except FileNotFoundError:
        return on_disk(cluster, worker)


def test_the_scrub_mends_what_nobody_reads():
    with stored([{}] * 2, 2, scrub_interval=0.2) as cluster:
        flip_a_bit(*cluster.packs("w1"))
        eventually(lambda: len(cluster.packs("w1")) == 2 and is_whole(cluster))
        shutil.rmtree(cluster.packs("w2")[0].parent)
        eventually(lambda: cluster.packs("w2") and is_whole(cluster))
        for worker in ("w1", "w2"):
            cluster.kill(worker)
            assert_intact(cluster)
            cluster.restart(worker)


def test_a_spare_worker_inherits_a_lost_ones_place_and_the_coding_gain_stays():
    with stored([{}] * 4, 2, repair_delay=0) as cluster:
        join(cluster, "spare")
        cluster.kill("w2")
        eventually(lambda: is_whole(cluster))
        assert coded_load(cluster) == pytest.approx(0.25, rel=0.08)
        cluster.kill("w1")  # now there is no spare, and the others share its replicas
        eventually(lambda: is_whole(cluster))
        assert coded_load(cluster) < 0.25
        cluster.restart("w1")
        eventually(lambda: not cluster.packs("w1"))
        cluster.kill("w3")
        assert_intact(cluster)


def test_nothing_moves_while_a_worker_may_only_be_rebooting_until_it_is_drained():
    with stored([{}] * 3, 2) as cluster:
        before = cluster.packs()
        cluster.kill("w1")
        assert "under-replicated" in cluster.ok("ls")
        cluster.restart("w1")
        assert "healthy" in cluster.ok("ls") and cluster.packs() == before
        cluster.kill("w1")
        assert "no worker named" in cluster.refused("drain", "w9")
        cluster.ok("drain", "w1")
        assert is_whole(cluster)


@pytest.mark.parametrize("replication", [1, 3])
def test_replacing_every_worker_in_turn_loses_nothing(replication):
    with stored([{"ephemeral": True}] * 3, replication) as cluster:
        for number, old in enumerate(("w1", "w2", "w3")):
            with cluster.running.processes.running.pop(old) as process:
                cluster.ok("drain", old) if number == 1 else process.terminate()
                assert process.wait(60) == 0
            shutil.rmtree(cluster.running.processes.folder / old)
            join(cluster, f"new{number}", ephemeral=True)
        eventually(lambda: cluster.json("ls")[0]["least_replicas"] == replication)
        assert_intact(cluster)
        for name in list(cluster.live()):
            cluster.running.processes.kill(name)


def test_the_last_copy_is_not_drained_away():
    with stored([{}], 1) as cluster:
        assert "add a worker" in cluster.refused("drain", "w1")
        assert_intact(cluster)


def test_rebalancing_gives_new_workers_a_share_and_frees_the_old_ones():
    with stored([{}] * 2, 2) as cluster:
        join(cluster, "w3")
        join(cluster, "w4")
        assert "Rebalanced 1 dataset" in cluster.ok("rebalance")
        shares = [worker["stored_bytes"] / cluster.size for worker in cluster.json("status")["workers"]]
        assert shares == pytest.approx([0.5] * 4, rel=0.02)
        eventually(lambda: on_disk(cluster) < 2.02 * cluster.size)
        assert "Rebalanced 0 dataset" in cluster.ok("rebalance")
        assert coded_load(cluster) == pytest.approx(0.25, rel=0.08)
        cluster.kill("w1")
        assert_intact(cluster)


def test_what_is_written_during_a_reboot_gets_its_replicas_afterwards():
    with stored([{}] * 3, 3) as cluster:
        cluster.kill("w1")
        cluster.kill("w2")
        cluster.ok("put", "in", "in", "--overwrite")
        cluster.ok("sort", "dataset:in", "-o", "dataset:out")
        assert "healthy" not in cluster.ok("ls")
        cluster.running.start_worker("w1")
        cluster.running.start_worker("w2")
        eventually(lambda: [dataset["least_replicas"] for dataset in cluster.json("ls")] == [3, 3])
        cluster.kill("w3")
        assert_intact(cluster)


def test_a_zone_that_comes_back_gets_its_replicas_back():
    with stored([{"zone": zone} for zone in "aab"], 2, repair_delay=0) as cluster:
        cluster.kill("w3")
        eventually(lambda: cluster.json("ls")[0]["least_replicas"] == 2)
        assert not is_whole(cluster)
        cluster.restart("w3")
        eventually(lambda: is_whole(cluster))
        assert cluster.json("ls")[0]["least_zones"] == 2


def test_a_drain_goes_round_a_broken_taker_and_a_damaged_dataset():
    with stored([{}], 1) as cluster:
        flip_a_bit(*cluster.packs())
        cluster.ok("put", "sound", "in")
        join(cluster, "broken")
        join(cluster, "working")
        (cluster.running.processes.folder / "broken/scratch").rmdir()
        cluster.ok("drain", "w1")
        cluster.ok("get", "sound", "copy")
        assert tree("copy") == tree("in") and "unavailable" in cluster.ok("ls")


def test_draining_and_removing_during_a_rebalance_lose_nothing():
    with stored([{}] * 2, 2) as cluster:
        for number in range(6):
            cluster.ok("put", f"more{number}", "in")
        join(cluster, "w3")
        join(cluster, "w4")
        with cluster.start("rebalance") as rebalance:
            eventually(lambda: cluster.packs("w3"))
            cluster.ok("rm", "more1")
            cluster.ok("drain", "w1", "w2")
            assert "internal error" not in rebalance.communicate()[1]
        assert [dataset["least_replicas"] for dataset in cluster.json("ls")] == [2] * 6
        assert_intact(cluster)
