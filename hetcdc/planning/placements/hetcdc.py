"""The default: nesting, splitting where it is allowed, and designs where the cluster is large."""

from contextlib import suppress

from hetcdc.errors import NoRoom
from hetcdc.planning.effort import Effort
from hetcdc.planning.groups import coded_load, perfect_load
from hetcdc.planning.packing import whole_pieces
from hetcdc.planning.placements import hct, homogeneous
from hetcdc.planning.placements.result import WHOLE_FILES, Placed
from hetcdc.planning.rules import Rules, batches_of
from hetcdc.planning.splitting import lay_files, weigh_batches
from hetcdc.planning.whole_files import place_whole

_QUICK, _PER_SECOND = 30_000, 500_000
"""The files times workers that a baseline places in no time worth counting, and in a second."""


def place(rules: Rules, effort: Effort) -> Placed:
    if rules.problem.split:
        split = weigh_batches(rules, effort)
        load, best = split.load, Placed(lay_files(rules, split.batches), split.bound, routes=split.routes)
    else:
        whole = place_whole(rules, effort, nested=True, exact=False)
        load, best = (whole.load, Placed(whole_pieces(rules, whole.holders), whole.bound, WHOLE_FILES, whole.routes))
    # The search is not exact, so a baseline could be lucky. Then its placement is taken.
    for baseline in (homogeneous, hct):
        if load <= best.bound * (1 + 1e-6) or len(rules.sizes) * rules.size > _QUICK + _PER_SECOND * effort.left_s:
            break
        with suppress(NoRoom):
            pieces = baseline.place(rules, Effort(effort.limit_s / 100)).pieces
            batches = batches_of(pieces)
            if len(batches) * rules.size <= max(_QUICK, effort.segments):
                demands = rules.demands(batches)
                if perfect_load(demands) < load and (lucky := coded_load(demands, {})) < load * (1 - 1e-7):
                    load, best = lucky, best._replace(pieces=pieces, routes=None)
    return best
