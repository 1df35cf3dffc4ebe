"""Transports on real, shaped networks. Bytes are the interfaces'; nothing here is timed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import Remote, eventually, joined, naive_sort, needs_testbed, tree, url, write_random

from hetcdc.testbed import start_cluster

pytestmark = needs_testbed
SIZE = 12_000_000


def probe_until(cluster, limit):
    """A probe measures time, and other tests may be using the processors."""
    eventually(lambda: cluster.json("probe")["limit"] == limit)


@pytest.fixture(scope="module")
def shared_medium():
    with start_cluster([{}] * 5, "shared", 100e6, multicast=True, relay=True) as running:
        remote = Remote(running)
        probe_until(remote, "shared medium")
        yield remote


@pytest.fixture
def medium(shared_medium):
    """With dataset:in stored three times."""
    shared_medium.sorted = naive_sort(write_random("in", SIZE // 100))
    shared_medium.ok("put", "in", url("in"), "--overwrite")
    yield shared_medium
    shared_medium.running.network.drop(0)


def counted(cluster, *arguments):
    before = cluster.running.network.sent_bytes()
    report = cluster.report(*arguments)
    return report, cluster.running.network.sent_bytes() - before


def start_and_wait_for_traffic(cluster, *arguments):
    before = cluster.running.network.sent_bytes()
    job = cluster.start(*arguments, "--report", "report.json")
    eventually(lambda: cluster.running.network.sent_bytes() - before > 1_000_000)
    return job


def finish(job):
    _, errors = job.communicate()
    assert job.returncode == 0, errors
    return json.loads(Path("report.json").read_text())


def test_auto_codes_over_multicast_and_the_interfaces_show_it(medium):
    before = medium.running.network.traffic()
    report, sent = counted(medium, "sort", "dataset:in", "-o", url("out"))
    assert joined("out") == medium.sorted
    assert (report["scheme"], report["transport"], report["compression"]) == ("coded", "multicast", "none")
    assert "share" in report["reason"]
    assert sent < 0.3 * (1 - 1 / 5) * SIZE
    assert report["shuffle"]["wire_bytes"] == pytest.approx(sent, rel=0.15)
    after = medium.running.network.traffic()
    assert after["relay"].received_bytes - before["relay"].received_bytes < 0.1 * sent  # the bridge spares it


def test_put_sends_the_data_once(medium):
    report, sent = counted(medium, "put", "again", "in")
    assert report["transport"] == "multicast" and SIZE < sent < 1.2 * SIZE
    medium.ok("get", "again", "copy")
    assert tree("copy") == tree("in")


def test_a_replicated_output_goes_once_too(medium):
    assert medium.report("sort", "dataset:in", "-o", "dataset:out")["output_wire_bytes"] < 1.3 * SIZE
    medium.ok("validate", "dataset:out", "--against", "in")


def test_auto_compresses_what_shrinks_and_chooses_a_replication(medium):
    medium.ok("gen", "text", "--size", "10MB")
    report = medium.report("sort", url("text"), "-o", url("out"))
    medium.ok("validate", "out", "--against", "text")
    assert report["replication"] > 1 or report["compression"] == "zstd"
    assert report["shuffle"]["wire_bytes"] < 0.3 * 10e6


@pytest.mark.parametrize("loss", [0.01, 0.2])
def test_lost_datagrams_are_repaired(medium, loss):
    medium.running.network.drop(multicast_loss=loss)
    shuffle = medium.report("sort", "dataset:in", "-o", url("out"))["shuffle"]
    assert joined("out") == medium.sorted
    assert 0 < shuffle["repair_bytes"] < (2 * loss + 0.1) * shuffle["uncoded_bytes"]


@pytest.mark.parametrize("command", [("sort", "dataset:in", "-o", "dataset:cut"), ("put", "cut", "in")])
def test_multicast_that_is_cut_off_midway(medium, command):
    with start_and_wait_for_traffic(medium, *command, "--transport", "multicast", "--overwrite") as job:
        medium.running.network.drop(multicast_loss=1)
        finish(job)
    medium.ok("get", "cut", "copy")
    fetched = b"".join(data for name, data in sorted(tree("copy").items()) if name != "_SUCCESS")
    assert fetched == (medium.sorted if command[0] == "sort" else Path("in/00000.tera").read_bytes())


def test_two_jobs_at_once_among_stray_datagrams(medium):
    stray = (
        "import os, socket, struct, time\n"
        "out = socket.socket(type=socket.SOCK_DGRAM)\n"
        "out.setsockopt(0, socket.IP_MULTICAST_IF, struct.pack('8xi', socket.if_nametoindex('eth0')))\n"
        "for n in range(1000):\n"
        "    out.sendto(os.urandom(n), ('239.255.77.255', 7077))\n"
        "    time.sleep(0.002)\n"
    )
    with subprocess.Popen([*medium.running.prefix(), sys.executable, "-c", stray]) as noise:
        jobs = [medium.start("sort", "dataset:in", "-o", url(name), "--report", "report.json") for name in "ab"]
        assert [finish(job)["transport"] for job in jobs] == ["multicast"] * 2
    assert noise.returncode == 0 and joined("a") == joined("b") == medium.sorted


def test_thin_uplinks_use_the_relay_and_outlive_it():
    expected = naive_sort(write_random("in", SIZE // 100))
    with start_cluster([{}] * 5, "thin-uplink", 50e6, relay=True) as running:
        cluster = Remote(running)
        cluster.ok("put", "in", url("in"), "--replication", 2)
        probe_until(cluster, "uplinks")
        assert "--multicast-interface" in cluster.refused("sort", "dataset:in", "-o", "x", "--transport", "multicast")
        before = running.network.traffic()["w1"].sent_bytes
        report = cluster.report("sort", "dataset:in", "-o", url("out"))
        assert (report["scheme"], report["transport"]) == ("coded", "relay") and joined("out") == expected
        assert running.network.traffic()["w1"].sent_bytes - before < 0.7 * report["shuffle"]["uncoded_bytes"] / 5

        with start_and_wait_for_traffic(cluster, "sort", "dataset:in", "-o", url("second")) as job:
            running.processes.kill("relay")
            assert finish(job)["shuffle"]["repair_bytes"] > 0
        assert joined("second") == expected


def test_a_worker_without_multicast_is_served_directly():
    expected = naive_sort(write_random("in", 30_000))
    with start_cluster([{}, {}, {}, {"multicast_interface": None}], "unshaped", multicast=True) as running:
        Remote(running).ok(
            "sort", "in", "-o", "out", "--scheme", "coded", "--replication", 2, "--transport", "multicast"
        )
    assert joined("out") == expected


def test_direct_streams_do_not_overrun_a_shared_link(medium):
    report, sent = counted(medium, "sort", "dataset:in", "-o", url("out"), "--scheme", "plain")
    assert sent == pytest.approx(report["shuffle"]["wire_bytes"], rel=0.1)


def test_the_testbed_command():
    script = "hetcdc status --json; ip route; exit 7"
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "hetcdc",
            "testbed",
            "--workers",
            "2",
            "--shape",
            "switch",
            "--loss",
            "1%",
            "--",
            "sh",
            "-c",
            script,
        ],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 7 and '"name": "w2"' in done.stdout and "default via" not in done.stdout
    assert "At the interfaces" in done.stderr
