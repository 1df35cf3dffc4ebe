"""The replica format."""

import random
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetcdc.errors import BadState, DataLoss
from hetcdc.sources import Extent, read_extents
from hetcdc_worker.packs import Pack, PackWriter


def write_pack(path, pieces):
    with closing(PackWriter(path)) as writer:
        for number, piece in enumerate(pieces):
            writer.append(number * 10**6, memoryview(piece))
        writer.seal(durable=False)


@given(st.lists(st.integers(1, 100) | st.integers(32_760, 70_000), min_size=1, max_size=5), st.data())
def test_any_range_reads_back_and_a_flipped_bit_in_it_is_noticed(lengths, data):
    pieces = [random.Random(seed).randbytes(length) for seed, length in enumerate(lengths)]
    whole = b"".join(pieces)
    start = data.draw(st.integers(0, len(whole) - 1))
    end = data.draw(st.integers(start + 1, len(whole)))
    with tempfile.TemporaryDirectory() as folder:
        write_pack(path := Path(folder, "a.pack"), pieces)
        assert read_extents(Pack(path), [Extent(start, end - start)]) == whole[start:end]
        damaged = bytearray(path.read_bytes())
        damaged[data.draw(st.integers(start, end - 1))] ^= 1
        path.write_bytes(damaged)
        with pytest.raises(DataLoss):
            read_extents(Pack(path), [Extent(start, end - start)])


def test_a_newer_format_is_refused():
    with mock.patch("hetcdc_worker.packs.VERSION", 2):
        write_pack(path := Path("a.pack"), [b"x"])
    with pytest.raises(BadState, match="upgrade hetcdc"):
        Pack(path)
