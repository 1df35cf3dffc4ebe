"""Sorts on a running cluster."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Remote, joined, naive_sort, parts, random_records, url, with_keys, write_files, write_random

from hetcdc.testbed import start_cluster

SCHEMES = ("coded", "uncoded", "plain")
AWKWARD = {
    "one key": with_keys([b"same"] * 1000),
    "shared prefix": with_keys(b"prefix__" + (n * 7919 % 1000).to_bytes(2) for n in range(1000)),
    "sorted": naive_sort(random_records(1000)),
    "reversed": with_keys(n.to_bytes(10) for n in range(1000, 0, -1)),
    "one key, sampled": with_keys([b"same"] * 300_000),
    "periodic, sampled": with_keys((n % 75).to_bytes(1) for n in range(300_000)),
}


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_keys_are_sorted_stably_and_spread_evenly(cluster, kind, scheme):
    data = AWKWARD[kind]
    write_files("in", [data[:30_000], data[30_000:]])
    cluster.ok("sort", url("in"), "-o", url("out"), "--scheme", scheme, "--replication", 2)
    assert joined("out") == naive_sort(data)
    assert max(map(len, parts("out"))) <= 1.2 * len(data) / len(parts("out"))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("counts", [(0, 0, 0), (1,), (0, 3, 0)])
def test_fewer_records_than_workers(cluster, counts, scheme):
    data = write_random("in", *counts)
    cluster.ok("sort", "in", "-o", "out", "--scheme", scheme)
    assert joined("out") == naive_sort(data)
    assert f"records: {sum(counts)}\n" in cluster.ok("validate", "out", "--against", "in")


@pytest.mark.parametrize("source", ["path", "url", "dataset"])
@pytest.mark.parametrize("target", ["path", "url", "dataset"])
def test_every_kind_of_input_and_output(cluster, source, target):
    data = write_random("in", 9000, 20, 1500)
    if source == "dataset":
        cluster.ok("put", "in", "in")
    name = {"path": str, "url": url, "dataset": "dataset:{}".format}
    report = cluster.report("sort", name[source]("in"), "-o", name[target]("out"), "--scheme", "coded")
    if target == "dataset":
        assert [d["least_replicas"] for d in cluster.json("ls") if d["name"] == "out"] == [3]
        cluster.ok("validate", "dataset:out", "--against", "in")
        cluster.ok("get", "out", "out")
        cluster.ok("validate", "out")
    assert joined("out") == naive_sort(data)
    assert report["store_wire_bytes"] == pytest.approx(3 * len(data) * (source == "path"), rel=0.02)
    copies_sent = {"path": 1, "url": 0, "dataset": 2}[target]  # a reducer keeps one replica of its own parts
    assert report["output_wire_bytes"] == pytest.approx(copies_sent * len(data), rel=0.05)


def test_mixed_inputs_keep_their_order_among_equal_keys(cluster):
    data = with_keys([b"k"] * 400)
    for number, name in enumerate("abcd"):
        write_files(name, [data[number * 10_000 : (number + 1) * 10_000]])
    cluster.ok("put", "b", "b")
    cluster.ok("sort", "a", "dataset:b", url("c"), "d", "-o", "out")
    assert joined("out") == data


@pytest.mark.parametrize("replication", [1, 1.5, 2, 2.7, 3, 4])
def test_loads_follow_the_model(cluster, replication):
    size = len(data := write_random("in", 60_000, 9000, 800, 800))
    whole, beyond = divmod(replication, 1)
    coded = sum(weight * max(0, 1 - r / 4) / r for r, weight in ((whole, 1 - beyond), (whole + 1, beyond))) * size
    expected = {"coded": coded, "uncoded": (1 - replication / 4) * size, "plain": 0.75 * size}
    for scheme in SCHEMES:
        report = cluster.report("sort", url("in"), "-o", url(scheme), "--scheme", scheme, "--replication", replication)
        shuffle = report["shuffle"]
        assert joined(scheme) == naive_sort(data)
        assert (report["scheme"], report["replication"], report["input_bytes"]) == (scheme, replication, size)
        assert shuffle["load_bytes"] == pytest.approx(expected[scheme], rel=0.05)
        # On direct streams, coding saves nothing on the wire, and the report must not say that it does.
        assert shuffle["wire_bytes"] == pytest.approx(
            expected["plain" if scheme == "plain" else "uncoded"], rel=0.03, abs=100_000
        )
        assert shuffle["uncoded_bytes"] == pytest.approx(expected["uncoded"], rel=0.03, abs=1)
        assert shuffle["plain_bytes"] == pytest.approx(expected["plain"], rel=0.03)
        stored = [worker["stored_bytes"] for worker in report["per_worker"]]
        assert max(stored) <= 1.01 * min(stored)


@pytest.mark.parametrize("reducers", [1, 3, 50])
def test_reducers_sets_the_number_of_equal_parts(cluster, reducers):
    data = write_random("in", 5000)
    cluster.ok("sort", "in", "-o", "out", "--reducers", reducers, "--scheme", "coded")
    assert joined("out") == naive_sort(data)
    assert [len(part) for part in parts("out")] == pytest.approx([len(data) / reducers] * reducers, rel=0.02)


def test_several_jobs_at_once(cluster):
    inputs = [write_files(f"in{n}", [random_records(20_000, n)]) for n in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: cluster.running.run("sort", f"in{n}", "-o", f"out{n}", "--scheme", "coded"), range(6)))
    assert [joined(f"out{n}") for n in range(6)] == list(map(naive_sort, inputs))


def test_unequal_workers_with_little_memory_spill_in_several_rounds():
    data = write_random("in", 150_000, 40_000, 3000)
    workers = [
        {"capacity": "16MB", "reduce_share": 3, "memory": "2MB"},
        {"capacity": "12MB", "reduce_share": 1, "memory": "2MB"},
        {"capacity": "11MB", "reduce_share": 1, "memory": "3MB", "uplink": "10Mbit"},
    ]
    with start_cluster(workers, tls=False) as running:
        cluster = Remote(running)
        cluster.ok("put", "in", "in", "--replication", 2)
        for scheme in SCHEMES:
            report = cluster.report("sort", "dataset:in", "-o", scheme, "--scheme", scheme)
            assert joined(scheme) == naive_sort(data)
            assert report["shuffle"]["rounds"] > 1
            for worker, most, share in zip(report["per_worker"], (16e6, 12e6, 11e6), (0.6, 0.2, 0.2), strict=True):
                assert worker["stored_bytes"] <= most
                assert worker["reduced_bytes"] == pytest.approx(share * len(data), rel=0.05)
                assert worker["spilled_bytes"] > 0
        assert "too little capacity" in cluster.refused("put", "more", "in", "--replication", 1)
        assert not any("Traceback" in log.read_text() for log in running.processes.folder.glob("*.log"))
        assert not any(map(os.listdir, running.processes.folder.glob("*/scratch")))
