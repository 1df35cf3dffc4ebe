"""Problem P1 of the thesis: whole files, each coded in the group of its holders and its receiver."""

from hetcdc.planning.effort import Effort
from hetcdc.planning.packing import whole_pieces
from hetcdc.planning.placements.result import UNNESTED, Placed
from hetcdc.planning.rules import Rules
from hetcdc.planning.whole_files import place_whole


def place(rules: Rules, effort: Effort) -> Placed:
    whole = place_whole(rules, effort, nested=False, exact=True)
    return Placed(whole_pieces(rules, whole.holders), whole.bound, UNNESTED)
