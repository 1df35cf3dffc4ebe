"""The placement schemes. A new one is a module like these, and a line in `SCHEMES`."""

from collections.abc import Callable
from typing import NamedTuple

from hetcdc.errors import BadInput
from hetcdc.planning.effort import DEFAULT_LIMIT_S, Effort
from hetcdc.planning.placements import hct, hetcdc, homogeneous, ncdc, thesis
from hetcdc.planning.placements.result import Placed
from hetcdc.planning.rules import Rules

DEFAULT = "hetcdc"


class Scheme(NamedTuple):
    place: Callable[[Rules, Effort], Placed]
    nested: bool
    """Whether its shuffle may nest."""
    default_limit_s: float = DEFAULT_LIMIT_S


SCHEMES = {
    "hetcdc": Scheme(hetcdc.place, nested=True),
    "thesis": Scheme(thesis.place, nested=False, default_limit_s=60),
    "ncdc": Scheme(ncdc.place, nested=True),
    "hct": Scheme(hct.place, nested=False),
    "homogeneous": Scheme(homogeneous.place, nested=False),
}


def scheme_named(name: str) -> Scheme:
    if name not in SCHEMES:
        raise BadInput(f"there is no placement {name!r}; choose {', '.join(SCHEMES)} or FILE.py:FUNCTION")
    return SCHEMES[name]


def nests(name: str) -> bool:
    """A user's own placement gets the best shuffle there is for it."""
    return name not in SCHEMES or SCHEMES[name].nested
