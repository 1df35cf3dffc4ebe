"""Sets of workers, as bit masks: worker k is bit k."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import combinations

type WorkerSet = int


def set_of(workers: Iterable[int]) -> WorkerSet:
    mask = 0
    for worker in workers:
        mask |= 1 << worker
    return mask


@lru_cache(maxsize=1 << 16)
def members(mask: WorkerSet) -> tuple[int, ...]:
    found = []
    while mask:
        found.append((mask & -mask).bit_length() - 1)
        mask &= mask - 1
    return tuple(found)


def subsets(mask: WorkerSet, size: int) -> Iterator[WorkerSet]:
    return map(sum, combinations([1 << worker for worker in members(mask)], size))
