"""Line sorts against GNU sort."""

import bz2
import gzip
import lzma
import random
from compression import zstd
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from job_support import both_schemes, gnu_sort, write
from support import joined, local, parts

from hetcdc.formats.lines import Lines
from hetcdc.v1.job_pb2 import Sort

PIECES = [*(bytes([byte]) for byte in b"  \t,,=-.0019ab+\0\1\r\xfd"), b"00", b"1e3", b"9" * 25]
EDGE = st.builds("{}{}{}".format, st.integers(1, 3), st.sampled_from(["", "", ".1", ".3"]), st.text("bnr", max_size=2))


def fielded(count, seed=0):
    generator = random.Random(seed)
    return b"".join(b"".join(generator.choices(PIECES, k=generator.randrange(12))) + b"\n" for _ in range(count))


@given(
    st.lists(EDGE | st.builds("{},{}".format, EDGE, EDGE), max_size=3),
    st.sampled_from(["", "", ",", " ", "\t", "0"]),
    st.booleans(),
    st.booleans(),
    st.integers(0, 1000),
)
def test_keys_order_lines_as_sort_does(keys, separator, numeric, reverse, seed):
    data = fielded(300, seed)
    sort = Sort(keys=keys, field_separator=separator.encode(), numeric=numeric, reverse=reverse)
    records = Lines(sort).records([data])
    options = [f"-k{key}" for key in keys] + [f"-t{separator}"] * bool(separator) + ["-n"] * numeric + ["-r"] * reverse
    assert records.lines().take(records.order()).tolist() == gnu_sort(data, *options).split(b"\n")[:-1]


@both_schemes
@pytest.mark.parametrize(
    "options",
    ["", "-u", "-nr", "-n -u", "-t, -k2,2n", "-t = -k 3 -k 1,1r -s", "-k2b,2 -ru", "--key=1.2,1.3 --reverse", "-nk2"],
)
def test_a_sort_equals_gnu_sort(cluster, scheme, options):
    files = [fielded(count, seed) for seed, count in enumerate([9000, 1, 4000])]
    for number, data in enumerate(files):
        write(f"in/{number}", data)
    cluster.ok("sort", *options.split(), "in", "-o", "out", "--scheme", scheme)
    assert joined("out") == gnu_sort(b"".join(files), *options.split())


@both_schemes
@pytest.mark.parametrize(
    "line", [lambda n: f"same {n}", lambda n: f"8 shared{n * 7919 % 60000}", "{:06}".format, lambda n: 10**6 - n]
)
def test_no_part_is_much_above_its_share(cluster, scheme, line):
    data = "".join(f"{line(number)}\n" for number in range(60000)).encode()
    options = ["-k1,1"] * data.startswith(b"same")
    cluster.ok("sort", write("in", data), "-o", "out", "--scheme", scheme, "--reducers", 4, *options)
    assert joined("out") == gnu_sort(data, *options)
    assert max(map(len, parts("out"))) <= 1.2 * len(data) / 4


@both_schemes
def test_unique_keys_that_are_alike_for_long(cluster, scheme):
    data = b"".join(b"x" * 3000 + b"%d\n" % (number % 7) for number in range(200))
    cluster.ok("sort", "-u", write("in", data), "-o", "out", "--scheme", scheme)
    assert joined("out") == gnu_sort(data, "-u")


def test_a_sort_that_spills():
    data = fielded(20_000) * 4 + b"a,7\n" * 100_000
    write("in.gz", gzip.compress(data, 1))
    report = local.report("sort", "in.gz", "-o", "out", "-t,", "-k2,2n", "-u", "--memory", "1MB", "--workers", 2)
    assert joined("out") == gnu_sort(data, "-t,", "-k2,2n", "-u")
    assert sum(worker["spilled_bytes"] for worker in report["per_worker"])


@pytest.mark.parametrize(
    ("codec", "suffix", "module"),
    [("gzip", "gz", gzip), ("bz2", "bz2", bz2), ("xz", "xz", lzma), ("zstd", "zst", zstd)],
)
def test_compressed_output_is_valid_even_when_empty(cluster, codec, suffix, module):
    cluster.ok("sort", write("in", b"b\na\n"), "-o", "out", "--output-compression", codec, "--reducers", 3)
    assert sorted(path.name for path in Path("out").glob("part-*")) == [f"part-0000{n}.{suffix}" for n in range(3)]
    assert all(parts("out"))
    assert b"".join(map(module.decompress, parts("out"))) == b"a\nb\n"
    assert "records: 2" in cluster.ok("validate", "out", "--against", "in")


def test_validate_finds_disorder_and_loss():
    write("in", b"a\nc\nb")
    assert "line 3 of" in local.refused("validate", "in")
    assert "differs" in local.refused("validate", write("less", b"a\nb\n"), "--against", "in")
    assert "records: 3" in local.ok("validate", write("all", b"a\nb\nc\n"), "--against", "in")


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["-k0"], "counting from 1"), (["-k2,2g"], "not a key"), (["-t", "ab"], "one byte"), (["-t", ""], "empty")],
)
def test_bad_options(cluster, options, cause):
    assert cause in cluster.refused("sort", write("in", b"a\n"), "-o", "out", *options)
    assert not Path("out").exists()
