"""The worked examples of the HetCDC thesis. A record's key is one byte here."""

from itertools import combinations
from pathlib import Path

import pytest
from support import joined, local, naive_sort, parts, with_keys, write_files

from hetcdc.cli.plan_summary import figures_of
from hetcdc.engine import coding
from hetcdc.engine.mapping import Cutter, scatter
from hetcdc.engine.memory import Budget
from hetcdc.engine.segments import read_buckets
from hetcdc.engine.spool import MemoryBlob, Spool
from hetcdc.formats import Boundaries, format_named
from hetcdc.formats.spans import Reader
from hetcdc.planning import File, Part, Problem, Worker, plan, schedule_shuffle
from hetcdc.planning.rules import Rules
from hetcdc.sources import Extent, read_extents


def records(keys):
    return with_keys(bytes([key]) for key in keys)


def mapped_keys(keys, first_keys):
    """The keys in each reducer's segment."""
    data, count = records(keys), len(first_keys) + 1
    boundaries = Boundaries([(bytes([key]) + bytes(9), 0) for key in first_keys])
    (chunk,) = format_named("tera").chunks(Reader(MemoryBlob(memoryview(data)), []), [Extent(0, len(data))], 10**5)
    with Spool(Budget(10**5), Path()) as spool:
        cutter = Cutter(spool, {lane: range(lane, lane + 1) for lane in range(count)}, range(count))
        cutter.add(scatter(chunk, chunk.records.buckets(boundaries, chunk.positions_of), count))
        return [
            [key for b in read_buckets([blob], 1, range(1)) for key in read_extents(b, [Extent(0, b.size)])[::100]]
            for blob, *_ in cutter.finish().values()
        ]


def test_example_3_1():
    problem = Problem([Worker(f"w{k}", 12) for k in range(3)], [File(f"f{n}", 3) for n in range(6)])
    found = plan(problem, "thesis")
    figures = figures_of(Rules(problem), found)
    assert (found.load, figures.uncoded, figures.plain) == pytest.approx((3, 6, 12))


def test_figure_4_1_puts_one_file_on_each_pair_of_workers():
    problem = Problem([Worker(name) for name in "1234"], [File(f"f{n}", 4) for n in range(6)], replication=2)
    assert [piece.workers for piece in plan(problem, "homogeneous").placement] == [
        set(pair) for pair in combinations("1234", 2)
    ]


def test_figure_4_2_maps_worker_1s_files_to_four_ranges():
    for keys in ([1, 26, 52, 75], [12, 29, 56, 83], [23, 37, 62, 88]):
        assert mapped_keys(keys[::-1], [25, 50, 75]) == [[key] for key in keys]


def test_figure_4_3_has_each_member_send_half_of_two_values():
    demands = [Part(name, frozenset("123") - {name}, 1) for name in "123"]
    packets = schedule_shuffle([Worker(name) for name in "123"], demands)
    assert {p.sender: {part.receiver: part.bytes for part in p.parts} for p in packets} == {
        "1": {"2": 0.5, "3": 0.5},
        "2": {"1": 0.5, "3": 0.5},
        "3": {"1": 0.5, "2": 0.5},
    }


def exchange(values, packet):
    """Encode, and decode on each receiver, which may read every value but its own."""
    payload = coding.encode(packet, lambda k, _, at, length: memoryview(values[k])[at : at + length])
    decoded = {}
    for receiver, _, _, length in packet:
        known = {k: memoryview(value) for k, value in values.items() if k != receiver}
        decoded[receiver] = bytearray(length)
        coding.decode(
            packet,
            receiver,
            payload,
            lambda k, _, at, n, known=known: known[k][at : at + n],
            memoryview(decoded[receiver]),
        )
    return payload, decoded


def test_figure_4_4_recovers_a_value_from_two_packets():
    values = {1: records([16]), 2: records([29]), 3: records([52])}
    _, from_2 = exchange(values, [(1, 0, 0, 50), (3, 0, 50, 50)])
    _, from_3 = exchange(values, [(1, 0, 50, 50), (2, 0, 50, 50)])
    assert from_2[1] + from_3[1] == values[1]


def test_figure_4_7_maps_unequal_files_to_three_ranges():
    files = ([1, 52, 26], [12, 56, 83], [37, 88], [64, 80])
    assert [mapped_keys(keys, [34, 67]) for keys in files] == [
        [[1, 26], [52], []],
        [[12], [56], [83]],
        [[], [37], [88]],
        [[], [64], [80]],
    ]


@pytest.mark.parametrize("for_worker_3", [[80], [80, 88]])
def test_figures_4_8_and_4_9_pad_to_the_longer_value(for_worker_3):
    values = {2: records([52]), 3: records(for_worker_3)}
    payload, decoded = exchange(values, [(k, 0, 0, len(value)) for k, value in values.items()])
    assert int.from_bytes(payload, "little") == int.from_bytes(values[2], "little") ^ int.from_bytes(
        values[3], "little"
    )
    assert len(payload) == len(values[3]) and decoded == values


def test_figures_4_5_and_4_6_sort_six_unequal_files_on_three_workers():
    """The figure's placement; the last two files' keys are our own."""
    keys = ([1, 52, 26], [12, 56, 83], [37, 88], [64, 80], [7], [96])
    data = write_files("in", [records(listed) for listed in keys])
    Path("figure.py").write_text(
        "def place(problem):\n"
        "    holders = ['13', '13', '12', '12', '23', '23']\n"
        "    return [(file.name, file.size, ['w' + k for k in held]) for file, held in zip(problem.files, holders)]\n"
    )
    report = local.report(
        "sort", "in", "-o", "out", "--workers", 3, "--replication", 2, "--reducers", 3, "--placement", "figure.py:place"
    )
    assert joined("out") == naive_sort(data) and len(parts("out")) == 3
    assert [worker["stored_bytes"] for worker in report["per_worker"]] == [1000, 600, 800]
    assert report["shuffle"]["load_bytes"] < report["shuffle"]["uncoded_bytes"]
