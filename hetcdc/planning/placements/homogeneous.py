"""Classic CDC: the files, as listed, are dealt evenly over the sets of r workers, whatever their sizes."""

import math

from hetcdc.planning.effort import Effort
from hetcdc.planning.packing import Packer, nth_subset, pack, whole_pieces
from hetcdc.planning.placements.result import Placed
from hetcdc.planning.rules import Rules
from hetcdc.planning.sets import WorkerSet


def place(rules: Rules, effort: Effort) -> Placed:
    copies, files = int(rules.replication), len(rules.sizes)
    sets = math.comb(rules.size, copies)
    in_full_deals = files - files % sets

    def wish(_: Packer, file: int) -> WorkerSet:
        # The last deal is short. Spacing it out keeps it from falling on the first workers alone.
        rank = file % sets if file < in_full_deals else (file - in_full_deals) * sets // (files % sets)
        return nth_subset(rules.size, copies, rank)

    return Placed(whole_pieces(rules, pack(rules, effort, wish)), rules.lower_bound())
