"""The runner for unit tests and debuggers, and through it the rules that a job must keep."""

import gzip
import pickle
from collections import Counter
from itertools import accumulate
from pathlib import Path

import pytest
from job_support import write

import hetcdc
from hetcdc.jobs.keys import MisusedJob
from hetcdc.jobs.loading import load_pickled
from hetcdc.jobs.pages import merge_runs, write_run
from hetcdc.jobs.tasks import Grouper, prepared


class Count(hetcdc.Job):
    def map(self, line):
        self.count("lines")
        return ((word, int(self.params.get("weight", 1))) for word in line.split())

    def reduce(self, word, counts):
        yield word, sum(counts)

    combine = reduce


class Swap(hetcdc.Job):
    def map(self, pair):
        yield pair[::-1]


class Both(hetcdc.Chain):
    def steps(self):
        return Count, Swap


def having(**methods):
    return type("Own", (hetcdc.Job,), methods)


def test_records_parameters_and_counters():
    assert hetcdc.run_in_process(Count, ["b a", "a"], params={"weight": 2}) == ([("a", 4), ("b", 2)], {"lines": 2})
    assert sorted(hetcdc.run_in_process(Both, ["b a", "a"], reducers=5).pairs) == [(1, "b"), (2, "a")]
    assert hetcdc.run_in_process(Both) == ([], {})


def test_files():
    write("in/a", "x\ny")
    write("in/b.gz", gzip.compress(b"z\n"))
    where = having(map=lambda self, line: [(line, (self.file, self.offset))])
    assert hetcdc.run_in_process(where, inputs="in").pairs == [("x", ("a", 0)), ("y", ("a", 2)), ("z", ("b.gz", 0))]


def test_the_jobs_own_exception_passes_through():
    with pytest.raises(ZeroDivisionError) as raised:
        hetcdc.run_in_process(having(map=lambda self, line: 1 / 0), ["a"])
    assert raised.traceback[-1].locals["line"] == "a"
    with pytest.raises(AttributeError, match="known only in map"):
        hetcdc.run_in_process(having(map=Count.map, reduce=lambda self, *_: self.file), ["a"])


def giving(*pairs):
    return lambda self, *_: pairs


@pytest.mark.parametrize(
    ("methods", "cause"),
    [
        ({"map": giving("ab")}, "map must yield .* 'ab'"),
        ({"map": giving((1, 2, 3)), "reduce": giving()}, "map must yield"),
        ({"map": giving(([1], 2)), "reduce": giving()}, r"\[1\] cannot be a key"),
        ({"map": giving((1, 2)), "combine": giving(([1], 2)), "reduce": giving()}, "cannot be a key"),
        ({"map": giving((1, lambda: 0)), "reduce": giving()}, "cannot be pickled"),
        ({"map": giving((1, 2)), "reduce": giving(7)}, "reduce must yield"),
        ({"map": giving((1, {(1, 2): 3}))}, "cannot be written"),
        ({"map": giving((1, 2)), "reduce": giving(), "partition": lambda *_: -1}, "from 0 to 0"),
        ({"map": giving(), "reducer": giving()}, "name it reduce"),
        ({"map": giving(), "combine": giving()}, "has no reduce"),
        ({"reduce": giving()}, "must define map"),
    ],
)
def test_broken_rules_are_named(methods, cause):
    with pytest.raises(hetcdc.HetcdcError, match=cause):
        hetcdc.run_in_process(having(**methods), ["a"])


def test_one_string_is_not_taken_for_its_characters():
    with pytest.raises(hetcdc.HetcdcError, match="splitlines"):
        hetcdc.run_in_process(Count, "some text")


def test_long_keys_count_against_memory():
    sizes = Counter()
    grouper = Grouper(prepared(Count(), {}), 1, 1_000_000, lambda runs: sizes.update([len(runs[0])]))
    grouper.add((str(number).rjust(10_000), 1) for number in range(1000))
    grouper.flush()
    assert max(sizes) < 1_000_000


def test_more_runs_than_can_be_merged_at_once():
    runs = [[(b"%d" % key, b"", key, [number]) for key in range(number % 5, 9)] for number in range(300)]
    written = [write_run(run, 10_000) for run in runs]
    places = [(end - len(data), len(data)) for data, end in zip(written, accumulate(map(len, written)), strict=True)]
    with write(Path("runs"), b"".join(written)).open("rb") as file:
        assert list(merge_runs(file, places, 0)) == sorted(entry for run in runs for entry in run)


def test_a_class_from_another_version_of_python_is_refused():
    with pytest.raises(MisusedJob, match=r"the client has 3\.2 "):
        load_pickled(pickle.dumps(((3, 2), b"")))


@pytest.mark.parametrize("odd", [("a", 2), ("a", True), ("a", 1.0), (7, 1), ["b", 1]])
def test_a_pair_that_ends_a_run_of_ones_keeps_its_place_and_type(odd):
    class Keep(hetcdc.Job):
        def map(self, pair):
            yield pair

        def combine(self, key, values):
            return ((key, value) for value in values)

        reduce = combine

    pairs = [("a", 1), ("b", 1)] * 20 + [tuple(odd)] + [("a", 1)] * 5
    found = hetcdc.run_in_process(Keep, [*pairs[:40], odd, *pairs[41:]]).pairs
    assert repr(found) == repr(sorted(pairs, key=lambda pair: str(pair[0])))
