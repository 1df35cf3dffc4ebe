"""Options that several commands share."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from hetcdc.commands import SecurityOptions
from hetcdc.errors import BadInput
from hetcdc.progress import Show

if TYPE_CHECKING:
    from hetcdc.client import Client
    from hetcdc.v1.job_pb2 import PlacementOptions

Json = Annotated[bool, Parameter(name="--json")]


@Parameter(name="*", group="Cluster")
@dataclass(frozen=True, kw_only=True)
class ClusterOptions(SecurityOptions):
    coordinator: Annotated[str | None, Parameter(env_var="HETCDC_COORDINATOR")] = None
    """The cluster to use, as HOST:PORT."""
    multicast_interface: Annotated[str | None, Parameter(env_var="HETCDC_MULTICAST_INTERFACE")] = None
    """Allow uploads by multicast, on this network interface only."""

    @asynccontextmanager
    async def connect(self, show: Show = lambda *_: None) -> AsyncIterator[Client]:
        if not self.coordinator:
            raise BadInput("datasets live on a cluster; pass --coordinator HOST:PORT, or set HETCDC_COORDINATOR")
        credentials = self.load_credentials()
        from hetcdc.client import connect

        async with connect(self.coordinator, credentials, show, multicast_interface=self.multicast_interface) as client:
            yield client


@Parameter(name="*", group="Placement")
@dataclass(frozen=True, kw_only=True)
class PlacingOptions:
    replication: float | None = None
    """Store this many times the input in all, at most the number of workers."""
    min_replicas: int | None = None
    """Keep every byte on at least this many workers."""
    placement: str | None = None
    """hetcdc (the default), thesis, ncdc, hct, homogeneous, or your own as FILE.py:FUNCTION."""
    time_limit: float | None = None
    """The most seconds to spend on finding a placement."""

    def message(self) -> PlacementOptions:
        from hetcdc.plugins import is_plugin, read_plugin
        from hetcdc.v1.job_pb2 import PlacementOptions

        require_range("--replication", self.replication, 1, 256)
        require_range("--min-replicas", self.min_replicas, 1, 256)
        require_range("--time-limit", self.time_limit, 0.001, 1e5)
        own = self.placement if self.placement and is_plugin(self.placement) else None
        return PlacementOptions(
            replication=self.replication or 0,
            min_replicas=self.min_replicas or 0,
            placement="" if own else self.placement or "",
            plugin=read_plugin(own) if own else None,
            time_limit_seconds=self.time_limit or 0,
        )


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TransferOptions:
    """What a job and `put` have in common."""

    format: str | None = None
    """The records' format: tera. The default is the dataset's, or the file extension's."""
    transport: Literal["auto", "direct", "relay", "multicast"] = "auto"
    """direct sends a copy to each receiver; relay and multicast send one for all."""
    report: Path | None = None
    """Write the report to this file, as JSON."""
    overwrite: bool = False
    """Replace an earlier output or dataset."""


def require_range(option: str, value: float | None, least: float, most: float) -> None:
    if value is not None and not least <= value <= most:
        raise BadInput(f"{option} must be from {least:g} to {most:g}, not {value:g}")


def parse_numbers(option: str, text: str | None) -> list[float]:
    try:
        numbers = [float(item) for item in text.split(",")] if text is not None else []
    except ValueError:
        raise BadInput(f"{option} takes numbers with commas between them, not {text!r}") from None
    for number in numbers:
        require_range(option, number, 1e-6, 1e6)
    return numbers
