"""The fast sorts equal the naive one and GNU sort, in memory and externally."""

import io
import random
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import naive_sort, random_records, with_keys

from hetcdc.engine.mapping import Cutter, recut, scatter
from hetcdc.engine.memory import Budget
from hetcdc.engine.reducing import Sorter
from hetcdc.engine.sampling import choose_boundaries, sample
from hetcdc.engine.segments import read_buckets
from hetcdc.engine.spool import MemoryBlob, Spool
from hetcdc.errors import NoRoom
from hetcdc.formats import Boundaries, format_named
from hetcdc.formats.spans import Reader
from hetcdc.sources import Extent, Joined
from hetcdc.v1.job_pb2 import Sort

TERA = format_named("tera")
EDGES = st.sampled_from([b"\0", b"\1", b"\x7f", b"\x80", b"\xff"])
PREFIXES = st.sampled_from([bytes(8), bytes(7) + b"\1", b"\xff" * 8, b"\xff" * 7 + b"\xfe", b"same key"])
KEYS = st.lists(st.binary(min_size=10, max_size=10) | st.tuples(PREFIXES, EDGES, EDGES).map(b"".join), max_size=200)
EDGE = r"[123](\.[123])?(n|r|b|nr)?"
SORTS = st.builds(
    Sort,
    keys=st.lists(st.from_regex(rf"{EDGE}(,{EDGE})?", fullmatch=True), max_size=2),
    field_separator=st.sampled_from([b"", b","]),
    numeric=st.booleans(),
    reverse=st.booleans(),
    unique=st.booleans(),
)


def sort_bucket(bucket, chunk_bytes, spool, record_format=TERA):
    if isinstance(bucket, bytes):
        bucket = Joined.whole([MemoryBlob(memoryview(bucket))], [len(bucket)])
    with record_format.writer(out := io.BytesIO()) as write:
        for records, rows in Sorter(record_format, chunk_bytes, spool, lambda: None).sort(bucket):
            write(records, rows)
    return out.getvalue()


def new_spool(budget_bytes):
    return Spool(Budget(budget_bytes), Path(tempfile.gettempdir()))


@given(KEYS, st.sampled_from([400, 3000, 10**6]), st.sampled_from([0, 2000, 10**6]))
def test_a_bucket_sorts_like_the_naive_sort(keys, chunk_bytes, budget_bytes):
    with new_spool(budget_bytes) as spool:
        assert sort_bucket(with_keys(keys), chunk_bytes, spool) == naive_sort(with_keys(keys))


@settings(max_examples=300)
@given(
    SORTS,
    st.sampled_from([b"ab", b"a\0\1", b"01 .-", b"a ,\t1209-.", b"\xff\0 ,\r"]),
    st.sampled_from([0, 7, 30, 1500]),
    st.sampled_from([5, 400]),
    st.sampled_from([3000, 10**7]),
    st.integers(0, 99),
)
def test_lines_sort_as_gnu_sort_does(sort, alphabet, shared_bytes, count, chunk_bytes, seed):
    generator = random.Random(seed)
    lengths = generator.choices([0, 1, 2, 3, 9, 17, 40], k=count)
    data = b"".join(b"x" * shared_bytes + bytes(generator.choices(alphabet, k=length)) + b"\n" for length in lengths)
    flags = {"-t,": sort.field_separator, "-n": sort.numeric, "-r": sort.reverse, "-u": sort.unique}
    command = ["sort", "-s", *(f"-k{key}" for key in sort.keys), *filter(flags.get, flags)]
    expected = subprocess.run(command, input=data, capture_output=True, env={"LC_ALL": "C"}, check=True).stdout
    with new_spool(10**7) as spool:
        assert sort_bucket(data, chunk_bytes + 8 * shared_bytes, spool, format_named("lines", sort)) == expected


@given(KEYS, st.integers(1, 3), st.booleans(), st.randoms(use_true_random=False))
def test_map_recut_and_reduce_is_a_stable_sort_however_the_input_is_cut(keys, each, compressed, generator):
    data, buckets = with_keys(keys), 4 * each
    reader, whole = Reader(MemoryBlob(memoryview(data)), []), Extent(0, len(data))
    boundaries = Boundaries(choose_boundaries(sample(TERA.chunks(reader, [whole], 5000), 20), [1] * buckets))
    blocks = [[], [], []]
    for extent in whole.cut(100 * generator.randint(1, 30)):
        generator.choice(blocks).append(extent)
    lanes = {0: range(each), 1: range(each, buckets)}
    halves = {2: range(each, 2 * each), 3: range(2 * each, buckets)}
    with new_spool(5000) as spool:
        mapped = []
        for extents in blocks:
            cutter, recutter = Cutter(spool, lanes, lanes, [1] * compressed), Cutter(spool, halves, halves)
            for chunk in TERA.chunks(reader, extents, 2000):
                cutter.add(scatter(chunk, chunk.records.buckets(boundaries, chunk.positions_of), buckets))
            recut(cutter.finish()[1], lanes[1], recutter, spool)
            mapped.append(cutter.finish() | recutter.finish())
        output = [
            sort_bucket(bucket, 10**6, spool)
            for lane, own in ((0, lanes[0]), *halves.items())
            for bucket in read_buckets([segments[lane].blob for segments in mapped], len(own), range(len(own)))
        ]
    assert b"".join(output) == naive_sort(data)


def test_an_idle_workers_memory_is_used_again(tmp_path):
    budget, arenas = Budget(1000), []
    for _ in range(2):
        with Spool(budget, tmp_path) as spool:
            arenas.append(spool.keep(memoryview(b"segment")).view(0, 7).obj)
    assert arenas[0] is arenas[1]


def test_a_job_keeps_to_its_share_of_the_memory(tmp_path):
    budget = Budget(1000)
    budget.jobs = 2
    with Spool(budget, tmp_path) as greedy, Spool(budget, tmp_path) as other:
        for spool in (greedy, greedy, other):
            spool.reserve(400)
        assert (greedy.spilled_bytes, other.spilled_bytes) == (400, 0)


def test_the_last_of_a_disk_is_left_to_the_job_that_has_spilled_less(tmp_path):
    budget = Budget(0)
    budget.jobs = 2
    with Spool(budget, tmp_path) as greedy, Spool(budget, tmp_path) as modest:
        greedy.reserve(50_000_000)
        with mock.patch("shutil.disk_usage", return_value=mock.Mock(total=10**9, free=10**7)):
            modest.reserve(2_000_000)
            with pytest.raises(NoRoom, match="its share"):
                greedy.reserve(2_000_000)


def test_an_external_sort_spills_and_gives_its_memory_back(tmp_path):
    data, budget = random_records(30_000), Budget(100_000)
    with Spool(budget, tmp_path) as spool:
        assert sort_bucket(data, 20_000, spool) == naive_sort(data)
    assert budget.take(budget.limit_bytes)
    assert not list(tmp_path.iterdir())
