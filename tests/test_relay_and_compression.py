"""What needs no shaped network: these run on loopback, without root."""

import asyncio
import time
from pathlib import Path

import pytest
from support import Remote, eventually, gate, joined, naive_sort, tree, url, write_random

from hetcdc.commands import run_until_signalled
from hetcdc.errors import Unreachable
from hetcdc.rpc.channels import Channels
from hetcdc.testbed import start_cluster
from hetcdc.transport.routes import Outlets
from hetcdc.v1.storage_pb2 import Peer, Route
from hetcdc.v1.worker_pb2 import Piece, PushRequest


@pytest.mark.parametrize("scheme", ["coded", "uncoded", "plain"])
def test_compression_comes_before_xor(cluster, scheme):
    cluster.ok("gen", "in", "--size", "8MB")
    options = ("sort", url("in"), "-o", url("out"), "--overwrite", "--scheme", scheme, "--replication", 2)
    whole = cluster.report(*options)
    shrunk = cluster.report(*options, "--compression", "zstd")
    cluster.ok("validate", "out", "--against", "in")
    assert (whole["compression"], shrunk["compression"]) == ("none", "zstd")
    assert shrunk["shuffle"]["load_bytes"] < whole["shuffle"]["load_bytes"] / 3


def test_a_transport_that_the_cluster_lacks_is_refused(cluster):
    write_random("in", 10)
    assert "hetcdc-relay" in cluster.refused("sort", "in", "-o", "out", "--transport", "relay")
    assert "--multicast-interface" in cluster.refused("put", "in", "in", "--transport", "multicast")
    assert "no network interface" in cluster.refused("put", "in", "in", "--multicast-interface", "nothing0")


def test_the_probe_forecasts(cluster):
    assert "multicast reaches" in cluster.ok("probe")
    assert [forecast["replication"] for forecast in cluster.json("probe", "--cached")["forecasts"]] == [1, 2, 3, 4]


def test_put_and_sort_through_a_relay_and_then_without_it():
    expected = naive_sort(write_random("in", 50_000))
    with start_cluster([{}] * 4, relay=True) as running:
        cluster = Remote(running)
        assert cluster.report("put", "in", "in", "--transport", "relay")["transport"] == "relay"
        cluster.ok("get", "in", "copy")
        assert tree("copy") == tree("in")
        job = ("sort", "dataset:in", "--transport", "relay")
        report = cluster.report(*job, "-o", url("out"))
        assert report["scheme"] == "coded" and joined("out") == expected
        shuffle = report["shuffle"]  # the relay's own sending counts too
        assert shuffle["wire_bytes"] == pytest.approx(shuffle["load_bytes"] + shuffle["uncoded_bytes"], rel=0.1)

        with cluster.start(*job, "-o", url("second"), "--scheduler", gate("gate")) as second:
            eventually(Path("gate/reached").exists)
            running.processes.kill("relay")
            Path("gate/open").touch()
            assert second.wait() == 0
        assert joined("second") == expected


def test_a_send_to_a_dead_peer_fails_even_if_its_channel_is_retired_first():
    async def send():
        peers = [Peer(id="1", name="dead", address="unix:nobody.sock")]
        async with (
            Channels(None) as channels,
            Outlets(channels).open(Route(), peers, [0], PushRequest(), 1 << 20) as out,
        ):
            await out.send(Piece(), memoryview(b"x"), {0: 1})
            for _ in range(8):
                await asyncio.sleep(0)
                time.sleep(0.003)
                await channels.to("unix:other.sock")

    with pytest.RaisesGroup(Unreachable):
        run_until_signalled(send())
