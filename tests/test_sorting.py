"""The fast sort equals the naive one, in memory and externally."""

import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from support import naive_sort, random_records, with_keys

from hetcdc.engine.blocks import Block
from hetcdc.engine.mapping import Partitioner, map_block
from hetcdc.engine.memory import Budget
from hetcdc.engine.reducing import Sorter
from hetcdc.engine.sampling import Density, choose_boundaries, sample
from hetcdc.engine.segments import read_buckets
from hetcdc.engine.spool import MemoryBlob, Spool
from hetcdc.formats import format_named
from hetcdc.sources import Extent, Joined

TERA = format_named("tera")
EDGES = st.sampled_from([b"\0", b"\1", b"\x7f", b"\x80", b"\xff"])
PREFIXES = st.sampled_from([bytes(8), bytes(7) + b"\1", b"\xff" * 8, b"\xff" * 7 + b"\xfe", b"same key"])
KEYS = st.lists(st.binary(min_size=10, max_size=10) | st.tuples(PREFIXES, EDGES, EDGES).map(b"".join), max_size=200)


def sort_bucket(bucket, chunk_bytes, spool):
    return b"".join(bytes(chunk) for chunk in Sorter(TERA, chunk_bytes, spool, lambda: None).sort(bucket))


@given(KEYS, st.sampled_from([400, 3000, 10**6]), st.sampled_from([0, 2000, 10**6]))
def test_a_bucket_sorts_like_the_naive_sort(keys, chunk_bytes, budget_bytes):
    data = with_keys(keys)
    with Spool(Budget(budget_bytes), Path(tempfile.gettempdir())) as spool:
        assert sort_bucket(Joined.whole([MemoryBlob(memoryview(data))], [len(data)]), chunk_bytes, spool) == naive_sort(
            data
        )


@given(KEYS, st.lists(st.integers(0, 2), min_size=1, max_size=5), st.integers(1, 3), st.randoms(use_true_random=False))
def test_map_then_reduce_is_a_stable_sort_however_the_input_is_cut(keys, reducers, each, generator):
    data = with_keys(keys)
    source, whole = MemoryBlob(memoryview(data)), Extent(0, len(data))
    marks = sample(TERA, source, [whole], Density.of(TERA, len(data), probes=3, marks=20))
    partitioner = Partitioner(choose_boundaries(marks, [1] * (each * len(reducers))), reducers, workers=3)
    blocks = [[], [], []]
    for extent in whole.cut(100 * generator.randint(1, 30)):
        generator.choice(blocks).append(extent)
    output = []
    with Spool(Budget(5000), Path(tempfile.gettempdir())) as spool:
        mapped = [map_block(Block(TERA, source, extents), partitioner, spool) for extents in blocks if extents]
        for partition, reducer in enumerate(reducers):
            own = partitioner.partitions_of(reducer)
            wanted = range(own.index(partition) * each, (own.index(partition) + 1) * each)
            buckets = read_buckets([segments[reducer].blob for segments in mapped], each * len(own), wanted)
            output += [sort_bucket(bucket, 10**6, spool) for bucket in buckets]
    assert b"".join(output) == naive_sort(data)


def test_an_idle_workers_memory_is_used_again(tmp_path):
    budget, arenas = Budget(1000), []
    for _ in range(2):
        with Spool(budget, tmp_path) as spool:
            arenas.append(spool.keep(memoryview(b"segment")).view(0, 7).obj)
    assert arenas[0] is arenas[1]


def test_an_external_sort_spills_and_gives_its_memory_back(tmp_path):
    data, budget = random_records(30_000), Budget(100_000)
    with Spool(budget, tmp_path) as spool:
        assert sort_bucket(Joined.whole([MemoryBlob(memoryview(data))], [len(data)]), 20_000, spool) == naive_sort(data)
    assert budget.take(budget.limit_bytes)
    assert not list(tmp_path.iterdir())
