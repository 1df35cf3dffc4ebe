import zlib
from compression import zstd
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import local, naive_sort, random_records, tree, write_files

from hetcdc.sources import Extent, read_extents
from hetcdc.teragen import TeraGen


def naive_teragen(count):
    state = 0
    for row in range(count):
        state = (0x2360ED051FC65DA44385DF649FCCF645 * state + 0x4A696D47726179524950202020202001) % 2**128
        filler = "".join(digit * 4 for digit in f"{state:032X}"[-12:]).encode()
        yield state.to_bytes(16)[:10] + b"\0\x11" + b"%032X" % row + b"\x88\x99\xaa\xbb" + filler + b"\xcc\xdd\xee\xff"


REFERENCE = b"".join(naive_teragen(40_000))


def generated(folder):
    return [data for _, data in sorted(tree(folder).items())]


@given(st.integers(0, 2_000_000), st.integers(0, 2_000_000))
def test_any_range_matches_the_naive_generator(position, length):
    assert read_extents(TeraGen(), [Extent(position, length)]).tobytes() == REFERENCE[position : position + length]


def test_gen_matches_hadoops_own_output(shared):
    local.ok("gen", "data", "--size", "1MB")
    assert generated("data") == [(shared / "data/teragen-10000.bin").read_bytes()]


@pytest.mark.parametrize(("size", "checksum"), [("1MB", 0x139ABEFD74B2), ("1GB", 21472776955442690)])
def test_the_published_checksums(size, checksum):
    local.ok("gen", "data", "--size", size)
    result = local.call("validate", "data")
    for path in Path("data").iterdir():
        path.unlink()
    assert f"checksum: {checksum} " in result.stdout
    assert result.status == 1 and "not sorted" in result.stderr


def test_file_sizes_repeat_and_do_not_change_the_records():
    local.ok("gen", "data", "--size", "3000050", "--file-sizes", "1100kB,150kB,20KiB")
    assert [len(data) for data in generated("data")] == [1_100_000, 150_000, 20_400] * 2 + [459_200]
    assert b"".join(generated("data")) == REFERENCE[:3_000_000]


def test_random_values_keep_the_keys_and_do_not_compress():
    local.ok("gen", "data", "--size", "4MB", "--values", "random")
    (data,) = generated("data")
    assert all(data[at : at + 10] == REFERENCE[at : at + 10] for at in range(0, len(data), 100))
    assert len(zstd.compress(data)) >= len(data)


def test_gen_replaces_only_its_own_files():
    local.ok("gen", "data", "--size", "1000", "--file-sizes", "100")
    assert "--overwrite" in local.refused("gen", "data", "--size", "200")
    local.ok("gen", "data", "--size", "200", "--overwrite")
    assert generated("data") == [REFERENCE[:200]]
    Path("data/mine.tera").touch()
    assert "mine.tera" in local.refused("gen", "data", "--size", "200", "--overwrite")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["lots"], "not a size"),
        (["50"], "one record"),
        (["1GB", "--file-sizes", "100"], "files"),
        (["900TB", "--file-sizes", "100TB"], "free"),
    ],
)
def test_gen_refuses(arguments, cause):
    assert cause in local.refused("gen", "data", "--size", *arguments)
    assert not list(Path().iterdir())


def test_validate_accepts_a_sorted_copy():
    data = write_files("in", [random_records(500)])
    write_files("out", [naive_sort(data)[:20_000], b"", naive_sort(data)[20_000:]])
    checksum = sum(zlib.crc32(data[at : at + 100]) for at in range(0, len(data), 100))
    assert local.ok("validate", "out", "--against", "in").startswith(f"records: 500\nchecksum: {checksum} ")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: [data[2_000_000:], data[:2_000_000]], "record 1 of"),
        (lambda data: [data[:1_999_900] + data[2_000_000:2_000_100] + data[1_999_900:2_000_000]], "record 20001 of"),
        (lambda data: [data[100:]], "differs"),
        (lambda data: [data[:-1] + bytes([data[-1] ^ 1])], "differs"),
        (lambda data: [data[:-50]], "whole number"),
    ],
)
def test_validate_notices(spoil, cause):
    write_files("out", spoil(naive_sort(write_files("in", [random_records(30_000)]))))
    assert cause in local.refused("validate", "out", "--against", "in")
