"""The multicast transport's parts, with no network: assembly, pacing and the cost model."""

import random
from collections import deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetcdc.planning import costs
from hetcdc.transport.multicast.assembly import Assembler
from hetcdc.transport.multicast.datagrams import INDEX, Codec, Header
from hetcdc.transport.multicast.pacing import Pacer
from hetcdc.v1.job_pb2 import Findings
from hetcdc.v1.worker_pb2 import Opening, Piece, Repair

CHUNK = 40


def opening(key=b"k" * 16):
    return Opening(
        transfer=7, key=key, index=1, map_bytes=1, chunk_bytes=CHUNK, receipt_seconds=99, receipt_bytes=10**9
    )


def chunks_of(codec, number, payload):
    sealed = codec.seal(number, Piece(wave=number), memoryview(payload))
    return [sealed[at : at + CHUNK] for at in range(0, len(sealed), CHUNK)]


def datagrams(codec, number, payload, receivers=0b10):
    chunks = chunks_of(codec, number, payload)
    header = codec.write_header(Header(number, len(chunks), 0, receivers))
    return [header + INDEX.pack(index) + chunk for index, chunk in enumerate(chunks)]


@given(st.lists(st.binary(max_size=200), min_size=1, max_size=8), st.randoms(use_true_random=False))
def test_each_block_is_delivered_once_whatever_happens_to_its_datagrams(payloads, generator):
    codec, assembler = Codec(opening()), Assembler(opening())
    unassembled, unaccounted = set(range(len(payloads))), set(range(len(payloads)))

    def repair(number, indexes=None):
        chunks = chunks_of(codec, number, payloads[number])
        indexes = range(len(chunks)) if indexes is None else indexes
        unaccounted.discard(number)
        assembler.repair(
            Repair(block=number, count=len(chunks), indexes=indexes), memoryview(b"".join(chunks[i] for i in indexes))
        )

    def exchange_receipt():
        receipt = assembler.take_receipt()
        unassembled.difference_update(receipt.assembled)
        unaccounted.difference_update(receipt.assembled)
        for missing in receipt.missing:
            repair(missing.block, missing.indexes)
        for number in [number for number in unaccounted if number < receipt.horizon]:
            repair(number)

    arriving = [one for number, payload in enumerate(payloads) for one in datagrams(codec, number, payload)]
    arriving += generator.choices(arriving, k=5)  # stale copies
    arriving += datagrams(Codec(opening(b"x" * 16)), 0, b"from an earlier attempt")
    for _, datagram in sorted((rank + generator.gauss(0, 3), one) for rank, one in enumerate(arriving)):
        fate = generator.random()
        if fate < 0.1:
            at = generator.randrange(len(datagram))
            datagram = datagram[:at] + bytes([datagram[at] ^ 4]) + datagram[at + 1 :]
        elif fate < 0.15:
            datagram = datagram[: generator.randrange(1, len(datagram))]
        if fate < 0.8:
            assembler.on_datagrams(datagram, len(datagram), 0)
        if generator.random() < 0.2:
            exchange_receipt()
    assembler.poll(len(payloads))
    for _ in range(3):
        exchange_receipt()
    assert not unassembled
    assert sorted((header.wave, bytes(payload)) for header, payload, _ in assembler.ready) == list(enumerate(payloads))


def test_only_the_lost_datagram_is_asked_for_and_others_blocks_are_ignored():
    codec, assembler = Codec(opening()), Assembler(opening())
    ours = datagrams(codec, 0, bytes(150))
    assembler.on_datagrams(b"".join(ours[:2] + ours[3:]), len(ours[0]), 0)
    for datagram in datagrams(codec, 1, b"for worker 0", receivers=0b01):
        assembler.on_datagrams(datagram, len(datagram), 0)
    assert list(assembler.take_receipt().missing) == [Repair(block=0, indexes=[2])] and not assembler.ready


def test_nothing_is_sent_in_the_clear():
    assert b"secret" not in b"".join(datagrams(Codec(opening()), 0, b"secret" * 30))


def simulate(senders, capacity, guess, queue_s, random_loss=0.0):
    """Paced senders on one link. Returns the link's use and its drops over the last 10 of 20 seconds."""
    generator, step = random.Random(0), 0.002
    pacers = [Pacer() for _ in range(senders)]
    for pacer in pacers:
        pacer.start(guess, 0)
    due, counts, receipts = [0.0] * senders, [[0, 0] for _ in pacers], deque()
    queued = carried = dropped = 0
    for tick in range(10_000):
        now = tick * step
        sent = min(queued, capacity * step)
        queued -= sent
        carried += sent * (now >= 10)
        for index, pacer in enumerate(pacers):
            while due[index] <= now:
                size = max(1500, int(pacer.batch_bytes / 4))
                due[index] = now + pacer.take_turn(size, now)
                full = queued + size > capacity * queue_s
                queued += size * (not full)
                dropped += size * full * (now >= 10)
                counts[index][0] += size // 1500 * (full or generator.random() < random_loss)
                counts[index][1] += size // 1500
            if (tick + index) % 15 == 0:
                receipts.append((now + 0.005 + 2 * queued / capacity, pacer, queued / capacity, *counts[index]))
                counts[index] = [0, 0]
        while receipts and receipts[0][0] <= now:
            _, pacer, delay, lost, counted = receipts.popleft()
            pacer.on_delay(delay, now)
            pacer.on_loss(lost, counted, now)
    return carried / (10 * capacity), dropped / carried


@pytest.mark.parametrize("senders", [1, 10])
@pytest.mark.parametrize("guessed", [0.1, 1, 4])
def test_the_pace_finds_the_link_from_a_wrong_guess(senders, guessed):
    use, drops = simulate(senders, 12e6, guessed * 12e6 / senders, queue_s=0.05)
    assert use > 0.95 and drops < 0.005


def test_the_pace_copes_with_a_short_queue_and_with_random_loss():
    use, drops = simulate(5, 12e6, 2.4e6, queue_s=0.005)
    assert use > 0.8 and drops < 0.08
    assert simulate(5, 12e6, 2.4e6, queue_s=0.05, random_loss=0.01)[0] > 0.95
    assert simulate(5, 12e6, 2.4e6, queue_s=0.05, random_loss=0.2)[0] > 0.5
    assert simulate(1, 12e6, 12e6, queue_s=0.05, random_loss=0.6)[0] > 0.5


NETWORKS = {
    "shared": {"send_rate": 12e6, "receive_rate": 12e6, "total_rate": 12e6, "relay_rate": 3e6},
    "switch": {"send_rate": 12e6, "receive_rate": 12e6, "total_rate": 110e6, "relay_rate": 4e6},
    "thin": {"send_rate": 1.2e6, "receive_rate": 12e6, "total_rate": 12e6, "relay_rate": 11e6},
    "fast": {"send_rate": 1e12, "receive_rate": 1e12, "total_rate": 1e12},
}


@pytest.mark.parametrize(
    ("network", "transports", "ratio", "expected"),
    [
        ("shared", ["multicast", "relay"], 1, "coded multicast none"),
        ("shared", ["relay"], 1, "uncoded direct none"),
        ("shared", ["multicast"], 3.5, "coded multicast zstd"),
        ("switch", ["multicast", "relay"], 1, "uncoded direct none"),
        ("thin", ["relay"], 1, "coded relay none"),
        ("fast", ["multicast"], 3.5, "plain direct none"),
    ],
)
def test_the_cost_model(network, transports, ratio, expected):
    findings = Findings(
        workers=10, compute_rate=3e9, multicast_workers=list("0123456789"), relay_fan_out=3, **NETWORKS[network]
    )
    work, ways = costs.Workload.symmetric(1e9, 10, 3, ratio), costs.ways("auto", ["direct", *transports], "auto", True)
    assert " ".join(costs.quickest((way, costs.job_seconds(findings, work, way)) for way in ways)[0]) == expected
