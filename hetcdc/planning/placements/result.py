"""What a placement scheme returns."""

from collections.abc import Sequence
from typing import NamedTuple

from hetcdc.planning.groups import Routes
from hetcdc.planning.rules import Held

ANY_SCHEME = "any placement, split or whole, with XOR packets that each decode alone"
WHOLE_FILES = "whole files, with XOR packets that each decode alone"
UNNESTED = "whole files, coded without nesting"


class Placed(NamedTuple):
    pieces: Sequence[Held]
    bound: float
    bound_class: str = ANY_SCHEME
    routes: Routes | None = None
    """Set if the scheme has found them on the way."""
