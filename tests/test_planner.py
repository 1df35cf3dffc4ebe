"""The planner against brute force, against theory, and against its own rules."""

import json
import math
import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from hetcdc.errors import HetcdcError, NoRoom
from hetcdc.planning import (
    File,
    Part,
    Problem,
    Worker,
    check_plan,
    plan,
    plan_to_json,
    problem_from_json,
    schedule_shuffle,
)
from hetcdc.planning.designs import resolvable
from hetcdc.planning.planner import effort_for, place
from hetcdc.planning.records import cut_at_records
from hetcdc.planning.rules import Rules, batches_of
from hetcdc.planning.splitting import lay_files

PLACEMENTS = ("hetcdc", "thesis", "ncdc", "hct", "homogeneous")


def problem_of(capacities, sizes, shares=None, zones=None, **options):
    workers = [
        Worker(f"w{k + 1}", capacity, shares[k] if shares else 1, zone=zones[k] if zones else "")
        for k, capacity in enumerate(capacities)
    ]
    return Problem(workers, [File(f"f{n + 1}", size) for n, size in enumerate(sizes)], **options)


@st.composite
def problems(draw, most_workers, most_files, zones=False):
    count = draw(st.integers(2, most_workers))
    sizes = draw(st.lists(st.integers(1, 30), min_size=1, max_size=most_files))

    def each(values):
        return draw(st.lists(values, min_size=count, max_size=count))

    least = draw(st.integers(1, 2))
    return problem_of(
        each(st.integers(sum(sizes) // 4, sum(sizes))),
        sizes,
        each(st.sampled_from([1, 1, 2, 5])),
        each(st.sampled_from(["", "a", "b"])) if zones else None,
        min_replicas=least,
        replication=draw(st.none() | st.sampled_from([least, least + 0.5, least + 1])),
    )


def load_of(packets):
    return sum(max(part.bytes for part in packet.parts) for packet in packets)


def sent_by(packets):
    sent = Counter()
    for packet in packets:
        sent[packet.sender] += load_of([packet])
    return sent


def stored_on(found):
    stored = Counter()
    for _, size, workers in found.placement:
        stored.update(dict.fromkeys(workers, size))
    return stored


def brute_force(problem):
    """The least load of P1, over every placement of whole files."""
    workers, sizes = problem.workers, [file.size for file in problem.files]
    shares = {worker: worker.reduce_share / sum(w.reduce_share for w in workers) for worker in workers}
    sets = [frozenset(s) for n in range(1, len(workers) + 1) for s in combinations(workers, n)]
    best = math.inf
    for holders in product([s for s in sets if len(s) >= problem.min_replicas], repeat=len(sizes)):
        placed = list(zip(sizes, holders, strict=True))
        stored = [sum(size for size, held in placed if worker in held) for worker in workers]
        fits = all(size <= worker.capacity for size, worker in zip(stored, workers, strict=True))
        if fits and sum(stored) <= (problem.replication or len(workers)) * sum(sizes):
            groups = [
                [shares[k] * sum(size for size, held in placed if held == s - {k}) for k in s]
                for s in sets
                if len(s) > 1
            ]
            best = min(best, sum(max(*needs, sum(needs) / (len(needs) - 1)) for needs in groups))
    return best


@settings(max_examples=60)
@given(problems(3, 4) | problems(4, 3))
def test_thesis_equals_brute_force_and_hetcdc_is_no_worse(problem):
    optimum = brute_force(problem)
    if optimum == math.inf:
        for placement in PLACEMENTS:
            with pytest.raises(NoRoom):
                plan(problem, placement)
        return
    assert plan(problem, "thesis").load == pytest.approx(optimum, abs=1e-6)
    whole, split = plan(problem), plan(replace(problem, split=True))
    assert split.load - 1e-3 <= whole.load <= optimum + 1e-6
    assert split.lower_bound <= split.load and whole.lower_bound <= optimum + 1e-6


@settings(max_examples=50)
@given(problems(7, 14, zones=True), st.booleans())
def test_every_plan_is_valid_and_hetcdc_is_never_worse_than_the_heuristics(problem, split):
    problem = replace(problem, split=split)
    try:
        ours = plan(problem, time_limit=0.2)
    except NoRoom:
        assume(False)
    check_plan(problem, ours)
    for placement in ("hct", "homogeneous", "ncdc"):
        try:
            theirs = plan(problem, placement, time_limit=0.1)
        except NoRoom:
            assert split
            continue
        check_plan(problem, theirs)
        assert ours.lower_bound <= theirs.load + 1e-6
        assert placement == "ncdc" or ours.load <= theirs.load + 1e-6


@given(
    st.integers(1, 10).flatmap(lambda k: st.tuples(st.just(k), st.integers(1, k))),
    st.lists(st.integers(1, 999), min_size=1),
)
def test_equal_workers_get_the_symmetric_placement(shape, sizes):
    workers, copies = shape
    found = plan(problem_of([math.inf] * workers, sizes, split=True, replication=copies))
    assert found.load == found.lower_bound == pytest.approx(sum(sizes) * (1 - copies / workers) / copies)
    assert list(stored_on(found).values()) == pytest.approx([sum(sizes) * copies / workers] * workers)
    assert list(sent_by(found.schedule).values()) == pytest.approx(
        [found.load / workers] * workers * (copies < workers)
    )


@pytest.mark.parametrize("placement", ["hetcdc", "thesis", "ncdc", "homogeneous"])
@pytest.mark.parametrize(("workers", "copies"), [(4, 1), (4, 2), (5, 3)])
def test_equal_whole_files_reach_the_formula(placement, workers, copies):
    files = 2 * math.comb(workers, copies)
    found = plan(problem_of([math.inf] * workers, [1] * files, replication=copies), placement)
    assert found.load == pytest.approx(files * (1 - copies / workers) / copies)
    assert set(stored_on(found).values()) == {files * copies / workers}


@given(st.integers(2, 40), st.integers(1, 4), st.floats(0, 1), st.integers(0, 6), st.integers(0, 1000))
def test_designs_fit_with_all_their_replicas_and_zones(workers, least, extra, zones, seed):
    generator = random.Random(seed)
    assume(least + extra <= workers / 2)
    units = [generator.uniform(1, 2) for _ in range(workers)]
    capacities = [unit * (least + extra) * 1000 / sum(units) for unit in units]
    names = [str(generator.randrange(zones)) for _ in units] if zones else None
    rules = Rules(problem_of(capacities, [1000], zones=names, split=True, min_replicas=least))
    batches = resolvable(rules, max_batches=300)
    assert all(map(rules.allows, batches))
    assert rules.stored(batches_of(lay_files(rules, batches))) == pytest.approx(rules.capacities)


def test_a_large_cluster_still_codes():
    generator = random.Random(5)
    units = [generator.uniform(1, 2) for _ in range(40)]
    found = plan(problem_of([3000 * unit / sum(units) for unit in units], [1] * 1000, split=True), time_limit=60)
    assert found.load <= 0.55 * 1000 * (1 - 3 / 40)


@pytest.mark.parametrize("capacities", [[math.inf] * 12, [30, 30, 30, 40, 40, 50, 50, 60, 60, 70]])
def test_the_number_of_batches_is_bounded(capacities):
    found = plan(problem_of(capacities, [100], split=True, replication=4, max_batches=70))
    assert len({piece.workers for piece in found.placement}) <= 70
    assert found.load < 0.6 * 100 * (1 - 4 / len(capacities))


@settings(max_examples=60)
@given(problems(6, 6, zones=True))
def test_cutting_at_records_keeps_every_rule(problem):
    workers = [replace(worker, capacity=100 * worker.capacity) for worker in problem.workers]
    files = [replace(file, size=100 * file.size) for file in problem.files]
    try:
        rules = Rules(replace(problem, workers=workers, files=files, split=True))
    except NoRoom:
        assume(False)
    pieces = cut_at_records(rules, place(rules, "hetcdc", effort_for(rules, "hetcdc", None)).pieces, 100)
    assert all(size % 100 == 0 and rules.allows(holders) for _, size, holders in pieces)
    assert [sum(piece.size for piece in pieces if piece.file == n) for n in range(len(files))] == rules.sizes
    assert all(size <= worker.capacity for size, worker in zip(rules.stored(batches_of(pieces)), workers, strict=True))


def test_nesting_fills_what_would_be_padding():
    workers = [Worker(name) for name in "abcd"]
    demands = [Part("a", frozenset("bcd"), 5), Part("b", frozenset("ac"), 5)]
    assert load_of(schedule_shuffle(workers, demands)) == pytest.approx(5)


def test_scheduling_after_a_worker_has_gone():
    demands = [Part(k, frozenset(held), 6) for held in combinations("abcd", 3) for k in "abc" if k not in held]
    packets = schedule_shuffle([Worker(name) for name in "abc"], demands)
    assert load_of(packets) == pytest.approx(9) and "d" not in sent_by(packets)
    with pytest.raises(HetcdcError, match="no holder is left"):
        schedule_shuffle([Worker("a")], [Part("a", frozenset("d"), 1)])


def test_slow_uplinks_get_less_to_send_and_to_store():
    workers = [Worker("slow", uplink=10), Worker("fast", uplink=30), Worker("idle", uplink=30)]
    sent = sent_by(schedule_shuffle(workers, [Part("idle", frozenset({"slow", "fast"}), 100)]))
    assert sent == pytest.approx({"slow": 25, "fast": 75})
    found = plan(Problem(workers, [File("f", 700)], split=True, replication=1))
    assert stored_on(found) == pytest.approx({"slow": 100, "fast": 300, "idle": 300})


def test_a_tight_time_limit_still_gives_a_valid_plan():
    generator = random.Random(2)
    problem = problem_of(
        [generator.randint(900, 2000) for _ in range(9)], [generator.randint(1, 99) for _ in range(90)]
    )
    for placement in PLACEMENTS:
        check_plan(problem, plan(problem, placement, time_limit=0.001))


def test_files_that_fit_in_only_one_way():
    problem = problem_of([14, 10], [5, 5, 4, 4, 3, 3, 0])
    for placement in PLACEMENTS:
        assert stored_on(plan(problem, placement)) == {"w1": 14, "w2": 10}


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("copies", [1, 2])
def test_a_tiny_file_beside_huge_ones_is_not_lost_in_rounding(placement, copies):
    problem = problem_of([math.inf] * 3, [1, 1e17, 100, 3e11], replication=copies)
    found = plan(problem, placement, time_limit=1)
    check_plan(problem, found)
    with pytest.raises(HetcdcError, match="has 0 of f1"):
        check_plan(problem, replace(found, placement=found.placement[1:]))


def test_zones_too_small_for_a_whole_file_do_not_count():
    assert stored_on(plan(problem_of([2, 2, 1, 1], [2], zones="xxyz", min_replicas=2))) == {"w1": 2, "w2": 2}


def test_impossible_problems_say_why():
    lone = problem_of([200e6, 50e6, 50e6], [1e6, 1e6, 110e6], min_replicas=2, in_bytes=True)
    with pytest.raises(NoRoom, match="f3 is 110 MB and only one worker can hold it; 2 replicas need 2"):
        plan(lone)
    with pytest.raises(NoRoom, match="too little capacity"):
        plan(problem_of([5, 5], [4, 4, 4], split=True))
    with pytest.raises(NoRoom, match="let files be split"):
        plan(problem_of([6, 6], [4, 4, 4]))


@pytest.mark.parametrize("case", ["example-3-1", "kiamari-6-7-7", "k4-shares", "k5", "k5-nesting", "k6", "k8"])
def test_the_reference_cases(shared, tmp_path, case):
    loads = json.loads((shared / "planner-cases/loads.json").read_text())[case]
    document = json.loads((shared / f"planner-cases/{case}.json").read_text())
    runs = [("hetcdc", True, loads["split"])]
    if "nested_optimum" in loads:  # the larger cases take their time limits; they belong in a benchmark
        runs += [("thesis", False, loads["thesis_optimum"]), ("hetcdc", False, loads["nested_optimum"])]
    for placement, split, expected in runs:
        problem = document | {"split": split}
        found = plan(problem_from_json(problem), placement, time_limit=60)
        assert found.load == pytest.approx(expected, rel=1e-4)
        (tmp_path / "problem.json").write_text(json.dumps(problem))
        (tmp_path / "plan.json").write_text(json.dumps(plan_to_json(found)))
        subprocess.run([sys.executable, shared / "tools/check_plan.py", "problem.json", "plan.json"], check=True)
