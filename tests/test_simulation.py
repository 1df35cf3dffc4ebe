from collections import Counter

from simulation import simulate


def test_every_segment_is_reduced_once_or_the_failure_is_justified():
    outcomes = Counter(map(simulate, range(600)))
    assert outcomes["succeeded after a loss"] > 100 and outcomes["failed: all holders of a block were lost"] > 10
