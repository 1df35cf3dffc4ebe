"""How hard the planner tries."""

import time

from hetcdc.errors import BadInput

DEFAULT_LIMIT_S = 4.5
DEFAULT_SCALE_S = 1.5


class Effort:
    """Steps are sized by `scale_s`, so the same problem gets the same plan. The deadline only cuts them short."""

    def __init__(self, time_limit_s: float | None = None, default_s: float = DEFAULT_LIMIT_S) -> None:
        if time_limit_s is not None and not 0 < time_limit_s < 1e6:
            raise BadInput(f"the time limit must be above 0 and below a million seconds, not {time_limit_s:g}")
        self.limit_s = time_limit_s or default_s
        self.scale_s = time_limit_s or DEFAULT_SCALE_S * default_s / DEFAULT_LIMIT_S
        # The rest is for turning the best placement into a schedule.
        self._deadline = time.monotonic() + 0.85 * self.limit_s

    @property
    def left_s(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    @property
    def rows(self) -> float:
        """The largest linear program that takes about a quarter of `scale_s`."""
        return float(2600 * (self.scale_s / DEFAULT_SCALE_S) ** 0.55)

    @property
    def segments(self) -> float:
        """The most batches times workers that can be scheduled in time. It also bounds the groups."""
        return min(150_000, 35_000 * self.limit_s)
