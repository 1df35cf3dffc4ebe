"""What a row finds: a race against another engine, or a figure against a limit."""

from typing import NamedTuple

HEADER = ("row", "work", "hetcdc", "against", "result", "target", "met", "notes")


class Timing(NamedTuple):
    seconds: float
    note: str = ""


class Race(NamedTuple):
    work: str
    ours: Timing
    rival: str
    theirs: Timing
    target: float
    """How many times as fast we should be."""

    @property
    def speedup(self) -> float:
        return self.theirs.seconds / self.ours.seconds

    def cells(self) -> tuple[str, ...]:
        timings = (("hetcdc", self.ours), (self.rival, self.theirs))
        return (
            self.work,
            f"{self.ours.seconds:.2f} s",
            f"{self.rival}, {self.theirs.seconds:.2f} s",
            f"{self.speedup:.2f}x as fast",
            f"{self.target:g}x",
            _verdict(self.speedup >= self.target),
            "; ".join(f"{name}: {timing.note}" for name, timing in timings if timing.note),
        )


class Limit(NamedTuple):
    work: str
    ours: Timing
    value: float
    most: float
    unit: str

    def cells(self) -> tuple[str, ...]:
        return (
            self.work,
            f"{self.ours.seconds:.2f} s",
            "",
            f"{self.value:.2f}{self.unit}",
            f"at most {self.most:g}{self.unit}",
            _verdict(self.value <= self.most),
            self.ours.note,
        )


type Finding = Race | Limit


def _verdict(met: bool) -> str:
    return "yes" if met else "**no**"
