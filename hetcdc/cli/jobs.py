"""Commands that run a job."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from hetcdc.cli.options import ClusterOptions, PlacingOptions, TransferOptions, parse_numbers, require_range
from hetcdc.commands import run_until_signalled
from hetcdc.errors import BadInput
from hetcdc.files.locations import DatasetName, Location, parse_location
from hetcdc.progress import Show
from hetcdc.sizes import parse_size, parse_sizes

if TYPE_CHECKING:
    from hetcdc.client import Client
    from hetcdc.embedded import Shape
    from hetcdc.v1.job_pb2 import JobSpec, Report


@Parameter(name="*", group="Embedded cluster, used without --coordinator")
@dataclass(frozen=True, kw_only=True)
class EmbeddedOptions:
    workers: int | None = None
    """The number of workers."""
    capacities: str | None = None
    """The most input that each worker holds, such as 1GB,1GB,500MB."""
    reduce_shares: str | None = None
    """Each worker's part of the reduce work, such as 2,1,1."""
    memory: str | None = None
    """Each worker's memory, past which it spills."""

    def shape(self) -> Shape:
        from hetcdc.embedded import Shape
        from hetcdc.engine.memory import require_memory

        capacities = parse_sizes(self.capacities) if self.capacities is not None else []
        memory = require_memory(parse_size(self.memory)) if self.memory is not None else None
        return Shape(self.workers, capacities, parse_numbers("--reduce-shares", self.reduce_shares), memory)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class JobOptions(TransferOptions):
    scheme: Literal["auto", "coded", "uncoded", "plain"] = "auto"
    """plain maps once; uncoded maps on every holder and sends less; coded also XORs what it sends."""
    compression: Literal["auto", "zstd", "none"] = "auto"
    """Whether segments are compressed."""
    scheduler: str | None = None
    """Your own shuffle scheduler, as FILE.py:FUNCTION."""
    reducers: int | None = None
    """The number of output parts. The default is several for each worker."""
    output_replication: float | None = None
    """Copies of a dataset: output. The default is 3, or the number of workers if less."""

    def spec(self, placing: PlacingOptions) -> JobSpec:
        from hetcdc.plugins import read_plugin
        from hetcdc.v1.job_pb2 import JobSpec

        require_range("--reducers", self.reducers, 1, 10_000)
        require_range("--output-replication", self.output_replication, 1, 256)
        return JobSpec(
            format=self.format or "",
            scheme=self.scheme,
            transport=self.transport,
            compression=self.compression,
            input_placement=placing.message(),
            output_replication=self.output_replication or 0,
            reducers=self.reducers or 0,
            overwrite=self.overwrite,
            scheduler=read_plugin(self.scheduler) if self.scheduler else None,
        )


@asynccontextmanager
async def embedded_client(shape: Shape, show: Show) -> AsyncIterator[Client]:
    from hetcdc.embedded import start_embedded

    with start_embedded(shape) as cluster:
        from hetcdc.client import attach  # this import takes as long as the services take to start

        async with attach(cluster, show) as client:
            yield client


def _client_for(
    locations: Sequence[Location],
    cluster: ClusterOptions,
    embedded: EmbeddedOptions,
    placing: PlacingOptions,
    show: Show,
) -> AbstractAsyncContextManager[Client]:
    if cluster.coordinator or any(isinstance(location, DatasetName) for location in locations):
        if cluster.coordinator and embedded != EmbeddedOptions():
            raise BadInput(
                "--workers, --capacities, --reduce-shares and --memory shape an embedded cluster; "
                "leave them out, or leave out --coordinator"
            )
        return cluster.connect(show)
    return embedded_client(embedded.shape().at_least(placing.replication or 0), show)


def sort(
    inputs: list[str],
    /,
    *,
    output: Annotated[str, Parameter(alias="-o")],
    job: JobOptions = JobOptions(),
    placing: PlacingOptions = PlacingOptions(),
    cluster: ClusterOptions = ClusterOptions(),
    embedded: EmbeddedOptions = EmbeddedOptions(),
) -> None:
    """Sort records by key. The output's parts, joined in name order, are sorted.

    Parameters
    ----------
    inputs
        Files, folders, globs, dataset:NAME, or file:///PATH on a disk that the workers share.
    output
        A new folder, dataset:NAME or file:///PATH.
    """
    from hetcdc.cli import display

    sources, target, spec = ([parse_location(text) for text in inputs], parse_location(output), job.spec(placing))
    display.require_writable(job.report)

    if not cluster.coordinator and job.transport in ("relay", "multicast"):
        raise BadInput(f"an embedded cluster has no network for {job.transport}; try it under `hetcdc testbed`")

    async def run(show: Show) -> Report:
        async with _client_for([*sources, target], cluster, embedded, placing, show) as client:
            return await client.sort(sources, target, spec)

    with display.progress() as show:
        report = run_until_signalled(run(show))
    display.write_report(report, job.report)
    display.print_summary(report, output)
