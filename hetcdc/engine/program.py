"""What a job does with its records. The worker runs any program through the same shuffle."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from hetcdc.engine.mapping import Scattered
from hetcdc.engine.sampling import Weighted
from hetcdc.engine.spool import Spool
from hetcdc.formats import Boundaries, format_named
from hetcdc.formats.spans import Reader
from hetcdc.sources import Extent, Joined
from hetcdc.v1.worker_pb2 import Effects, InspectResponse, Work


@dataclass(frozen=True)
class Setting:
    work: Work
    reader: Reader
    spool: Spool
    folder: Path
    """The program's own, and empty at first."""
    chunk_bytes: int
    """The most that one thread of this worker reduces at once."""
    checkpoint: Callable[[], None]
    """Raises if the job has been stopped."""


class Target(NamedTuple):
    """Where a block's output goes."""

    buckets: int
    boundaries: Boundaries
    only: int | None
    """In a job that only maps, the one bucket that gets all of it."""
    emit: Callable[[Scattered], None]


class Program(ABC):
    """Its methods are called from several threads at once."""

    is_ours: ClassVar[bool] = False
    """Its map is cheap and always gives the same result. A user's may be neither."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.spec = setting.work.spec
        self.format = format_named(self.spec.format, self.spec.sort, setting.work.schema)

    @abstractmethod
    def inspect(self, extents: Sequence[Extent]) -> InspectResponse:
        """Raise if the job cannot run."""

    def sample(self, probes: Sequence[Extent], weights: Sequence[int], marks: int) -> list[Weighted]:
        return []

    @abstractmethod
    def map(self, extents: Sequence[Extent], target: Target) -> Effects: ...

    @abstractmethod
    def reduce(self, buckets: Iterable[Joined], part: Path) -> tuple[int, Effects]:
        """Write one partition to a new file. It returns the number of records written."""

    def stop(self) -> None:  # noqa: B027
        """End whatever is running, from any thread."""
