"""N-CDC, the thesis's baseline: nested coding, optimised as if every file had the mean size."""

from dataclasses import replace

from hetcdc.planning.effort import Effort
from hetcdc.planning.model import File
from hetcdc.planning.packing import pack, whole_pieces
from hetcdc.planning.placements.result import Placed
from hetcdc.planning.rules import DUST, Rules
from hetcdc.planning.whole_files import place_whole


def place(rules: Rules, effort: Effort) -> Placed:
    count = len(rules.sizes)
    slots = [int(capacity / rules.total * count + DUST) for capacity in rules.capacities]

    def imagine() -> Rules:
        workers = [replace(worker, capacity=held) for worker, held in zip(rules.workers, slots, strict=True)]
        return Rules(replace(rules.problem, workers=workers, files=[File(str(n), 1) for n in range(count)]))

    while sum(slots) < rules.min_replicas * count:  # rounding down has cost too many slots
        slots = [min(count, held + 1) for held in slots]
    wishes = place_whole(imagine(), effort, nested=True, exact=False).holders
    return Placed(whole_pieces(rules, pack(rules, effort, lambda _, file: wishes[file])), rules.lower_bound())
