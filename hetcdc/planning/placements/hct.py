"""Heterogeneous Coded TeraSort's heuristic: files of like size are replicated within one block of workers."""

import math
from collections import Counter
from collections.abc import Sequence

from hetcdc.planning.effort import Effort
from hetcdc.planning.packing import Packer, pack, whole_pieces
from hetcdc.planning.placements.result import Placed
from hetcdc.planning.rules import Rules
from hetcdc.planning.sets import WorkerSet, set_of

_TIERS = 3


def place(rules: Rules, effort: Effort) -> Placed:
    copies = int(rules.replication)
    tiers = _tiers(rules.sizes)
    blocks = _blocks(rules, tiers, copies)
    files_held = [0] * rules.size
    shared: list[Counter[int]] = [Counter() for _ in range(rules.size)]

    def wish(packer: Packer, file: int) -> WorkerSet:
        block = blocks[tiers[file]]
        cutoff = sorted((packer.room[worker], -files_held[worker]) for worker in block)[-copies]
        chosen = [worker for worker in block if (packer.room[worker], -files_held[worker]) > cutoff]
        tied = [worker for worker in block if (packer.room[worker], -files_held[worker]) == cutoff]
        while len(chosen) < copies:  # always the same companions would leave nothing to code
            chosen.append(min(tied, key=lambda worker: sum([shared[worker][other] for other in chosen])))
            tied.remove(chosen[-1])
        for worker in chosen:
            files_held[worker] += 1
            shared[worker].update(chosen)
        return set_of(chosen)

    return Placed(whole_pieces(rules, pack(rules, effort, wish)), rules.lower_bound())


def _tiers(sizes: Sequence[float]) -> list[int]:
    """Cut the range of sizes in three, on a logarithmic scale. Tier 0 is the large one."""
    largest = max(sizes)
    span = math.log(largest / min(sizes))
    return [min(_TIERS - 1, int(_TIERS * math.log(largest / size) / span)) if span else 0 for size in sizes]


def _blocks(rules: Rules, tiers: Sequence[int], copies: int) -> list[list[int]]:
    """Lay the tiers along the workers, largest capacity first, each in proportion to its bytes.

    A block has at least r + 1 workers, the size of a group, so blocks overlap in a small cluster.
    """
    workers = sorted(range(rules.size), key=lambda worker: -rules.capacities[worker])
    blocks, start = [], 0.0
    for tier in range(_TIERS):
        fraction = sum(size for size, of in zip(rules.sizes, tiers, strict=True) if of == tier) / rules.total
        end = start + fraction * sum(rules.capacities)
        covered, reached = [], 0.0
        for rank, worker in enumerate(workers):
            if reached < end and reached + rules.capacities[worker] > start:
                covered.append(rank)
            reached += rules.capacities[worker]
        width = min(rules.size, max(len(covered), copies + 1))
        first = min(covered[0] if covered else 0, rules.size - width)
        blocks.append(workers[first : first + width])
        start = end
    return blocks
