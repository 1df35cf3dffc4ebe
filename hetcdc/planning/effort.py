"""How hard the planner tries."""

import time
from copy import copy

from hetcdc.errors import BadInput

DEFAULT_LIMIT_S = 4.5
DEFAULT_SCALE_S = 1.5
_SECONDS_PER_SEGMENT = 30e-6


class Effort:
    """Steps are sized by `scale_s`, so the same problem gets the same plan. The deadline only cuts them short."""

    def __init__(self, time_limit_s: float | None = None, default_s: float = DEFAULT_LIMIT_S) -> None:
        if time_limit_s is not None and not 0 < time_limit_s < 1e6:
            raise BadInput(f"the time limit must be above 0 and below a million seconds, not {time_limit_s:g}")
        self.limit_s = time_limit_s or default_s
        self.scale_s = time_limit_s or DEFAULT_SCALE_S * default_s / DEFAULT_LIMIT_S
        self._end = time.monotonic() + self.limit_s
        self._deadline = self._end - 0.12 * self.limit_s

    @property
    def left_s(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def part(self, fraction: float) -> Effort:
        """The same effort, with only a fraction of the time that is left."""
        shorter = copy(self)
        shorter._deadline -= (1 - fraction) * self.left_s
        return shorter

    def reserve_for(self, segments: int) -> None:
        """Set time aside for scheduling and writing out this many segments."""
        self._deadline = min(self._deadline, self._end - segments * _SECONDS_PER_SEGMENT)

    @property
    def rows(self) -> float:
        """The largest linear program that takes about a quarter of `scale_s`."""
        return float(2600 * (self.scale_s / DEFAULT_SCALE_S) ** 0.55)

    @property
    def segments(self) -> float:
        """The most batches times workers that can be scheduled in time. It also bounds the groups."""
        return min(400_000, self.limit_s / _SECONDS_PER_SEGMENT)
