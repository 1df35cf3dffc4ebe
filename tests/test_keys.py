"""Equal keys have equal bytes, and the bytes sort as the keys do."""

import math
import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta, timezone
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hetcdc import Histogram
from hetcdc.jobs.keys import MisusedJob, encode

NEAR_EDGES = st.builds(
    lambda edge, step, sign: sign * (edge + step),
    st.sampled_from([0, 2**53, 2**64, 2**1023, 2**1024, 10**400]),
    st.integers(-300, 300),
    st.sampled_from([1, -1]),
)
ATOMS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    NEAR_EDGES,
    st.floats(),
    st.sampled_from([1.0, -0.0, 2.0**53, 2.0**64]),
    st.dates(),
    st.datetimes(),
    st.text("\0\1aé\udcfd\uffff\U0001f600", max_size=3),
    st.text("\0\1a", max_size=3).map(str.encode),
)
KEYS = st.recursive(ATOMS, lambda keys: st.lists(keys, max_size=3).map(tuple), max_leaves=5)


def naive(key):
    if isinstance(key, tuple):
        return 7, [naive(item) for item in key]
    if isinstance(key, float) and math.isnan(key):
        return 2, 0
    return {type(None): 0, date: 3, datetime: 4, str: 5, bytes: 6}.get(type(key), 1), 0 if key is None else key


@pytest.mark.parametrize("keys", [KEYS, NEAR_EDGES | st.floats()], ids=["any", "numbers"])
def test_the_bytes_compare_as_the_keys_do(keys):
    @given(st.lists(keys, min_size=2, max_size=20))
    def check(some):
        for a, b in combinations(some, 2):
            assert (encode(a) < encode(b), encode(a) == encode(b)) == (naive(a) < naive(b), naive(a) == naive(b))

    check()


def test_other_spellings_of_one_key():
    noon = datetime(2020, 1, 1, 12, tzinfo=UTC)
    assert encode(noon) == encode(noon.astimezone(timezone(timedelta(hours=-5))))
    assert {encode(key) for key in (1, 1.0, True, np.int8(1), np.float32(1), np.True_)} == {encode(1)}


@pytest.mark.parametrize("key", [[1], {1: 2}, frozenset(), (1, [2]), object(), 1j])
def test_what_cannot_be_a_key(key):
    with pytest.raises(MisusedJob, match="cannot be a key"):
        encode(key)


@settings(max_examples=30)
@given(st.lists(st.text("aé\0\n\udc80😀", max_size=20) | st.text("ab", max_size=18), min_size=1), st.integers(0, 9))
def test_a_histogram_counts_as_a_counter_does(words, seed):
    generator, histogram, counter = random.Random(seed), Histogram(), Counter()
    histogram.update(["warm"] * 100_000)
    histogram.clear()
    for _ in range(2):
        for size in (0, 1, 3, 500, 20_000):
            clean = [word for word in words if "\0" not in word] if size > 3 else []
            batch = generator.choices(clean or words, k=size) + [
                str(generator.getrandbits(20)) for _ in range(size // 4)
            ]
            histogram.update(batch)
            counter.update(batch)
        assert dict(histogram.items()) == counter
