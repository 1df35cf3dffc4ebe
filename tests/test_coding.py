"""Schedule, slice, encode and decode together return every segment."""

import random
from collections import defaultdict

from hypothesis import given
from hypothesis import strategies as st

from hetcdc.engine import coding
from hetcdc.planning import Worker
from hetcdc.planning.checking import check_schedule
from hetcdc.planning.cluster import Cluster
from hetcdc.planning.effort import Effort
from hetcdc.planning.nesting import find_routes, greedy_routes
from hetcdc.planning.scheduling import schedule
from hetcdc.planning.slicing import slice_segments
from hetcdc.transport.frames import pack, unpack
from hetcdc.v1.worker_pb2 import PullResponse

ROUTERS = {
    "uncoded": lambda *_: None,
    "unnested": lambda *_: {},
    "exact": lambda cluster, demands: find_routes(cluster, demands, Effort()),
    "greedy": lambda cluster, demands: greedy_routes(cluster, demands, Effort()) if demands else {},
}


@st.composite
def mapped_blocks(draw):
    workers = draw(st.integers(1, 6))
    lengths = st.lists(st.integers(0, 3) | st.integers(0, 700), min_size=workers, max_size=workers)
    return workers, draw(st.lists(st.tuples(st.integers(1, 2**workers - 1), lengths), max_size=14))


@given(mapped_blocks(), st.sampled_from(list(ROUTERS)), st.integers(1, 400), st.booleans())
def test_every_segment_is_decoded_for_any_placement_and_lengths(mapped, router, piece_bytes, running):
    workers, blocks = mapped
    cluster, generator = Cluster([Worker(f"w{k}") for k in range(workers)]), random.Random(1)
    segments = {(b, k): generator.randbytes(n) for b, (_, lengths) in enumerate(blocks) for k, n in enumerate(lengths)}
    needed = defaultdict(list)
    for (block, receiver), data in segments.items():
        if data and not blocks[block][0] >> receiver & 1:
            needed[blocks[block][0], receiver].append((block, len(data)))
    demands = {demand: sum(length for _, length in listed) for demand, listed in needed.items()}
    sends = schedule(cluster, demands, ROUTERS[router](cluster, demands), [0] * workers if running else None)
    check_schedule(cluster, demands, sends)

    def reader_on(worker):
        def read(receiver, block, offset, length):
            assert blocks[block][0] >> worker & 1, "it read a block that it does not hold"
            return memoryview(segments[block, receiver])[offset : offset + length]

        return read

    decoded = {(block, k): bytearray(length) for (_, k), listed in needed.items() for block, length in listed}
    received_bytes = 0
    for sender, packets in enumerate(slice_segments(sends, needed, workers)):
        for packet in (piece for scheduled in packets for piece in coding.cut(scheduled, piece_bytes)):
            payload = coding.encode(packet, reader_on(sender))
            assert len(payload) == max(length for *_, length in packet) <= piece_bytes
            for receiver, block, offset, length in packet:
                out = memoryview(decoded[block, receiver])[offset : offset + length]
                coding.decode(packet, receiver, payload[:length], reader_on(receiver), out)
                received_bytes += length
    assert decoded == {key: segments[key] for key in decoded}
    assert received_bytes == sum(demands.values())


@given(st.lists(st.sampled_from([0, 1, 127, 128, 16383, 16384, 2_100_000]), max_size=3), st.integers(0, 2**40))
def test_frames_are_ordinary_protobuf(lengths, position):
    payloads = [memoryview(bytes([n]) * length) for n, length in enumerate(lengths)]
    whole = PullResponse(payload=b"".join(payloads), position=position)
    assert PullResponse.FromString(pack(payloads, [PullResponse(position=position).SerializeToString()])) == whole
    rest, payload = unpack(whole.SerializeToString(), PullResponse)
    assert (rest.position, payload) == (position, whole.payload)
