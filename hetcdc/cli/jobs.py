"""Commands that run a job."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from hetcdc.arguments import as_texts
from hetcdc.commands import run_until_signalled
from hetcdc.errors import BadInput
from hetcdc.files.locations import DatasetName, LocalPath, Location, parse_location
from hetcdc.options import (
    ClusterOptions,
    JobOptions,
    PlacingOptions,
    ReportFile,
    SortOptions,
    parse_numbers,
    require_range,
)
from hetcdc.progress import Show
from hetcdc.sizes import parse_size, parse_sizes

if TYPE_CHECKING:
    from hetcdc.client import Client
    from hetcdc.embedded import Shape
    from hetcdc.v1.job_pb2 import JobSpec, Report

Output = Annotated[str, Parameter(alias="-o", help="A new folder, dataset:NAME, file:///PATH or s3://BUCKET/PREFIX.")]
Inputs = Annotated[
    list[str], Parameter(help="Files, folders, globs, dataset:NAME, or file://, s3:// or local:// URLs.")
]
Files = Annotated[
    tuple[str, ...],
    Parameter(name="--file", help="Put this file or folder where the job's code runs. PATH#NAME renames it."),
]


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
class Common:
    job: JobOptions = JobOptions()
    report: ReportFile = None
    placing: PlacingOptions = PlacingOptions()
    cluster: ClusterOptions = ClusterOptions()
    embedded: EmbeddedOptions = EmbeddedOptions()

    def client_for(self, locations: Sequence[Location], show: Show) -> AbstractAsyncContextManager[Client]:
        if self.cluster.coordinator or any(isinstance(location, DatasetName | LocalPath) for location in locations):
            if self.cluster.coordinator and self.embedded != EmbeddedOptions():
                raise BadInput(
                    "--workers, --capacities, --reduce-shares and --memory shape an embedded cluster; "
                    "leave them out, or leave out --coordinator"
                )
            return self.cluster.connect(show)
        if self.job.transport in ("relay", "multicast"):
            raise BadInput(
                f"an embedded cluster has no network for {self.job.transport}; try it under `hetcdc testbed`"
            )
        return embedded_client(self.embedded.shape().at_least(self.placing.replication or 0), show)

    def carry_out(self, inputs: Sequence[str], output: str, verb: str, program: Callable[[], JobSpec]) -> None:
        from hetcdc.cli import display

        sources, target = [parse_location(text) for text in inputs], parse_location(output)
        display.require_writable(self.report)

        async def start(show: Show) -> Report:
            async with self.client_for([*sources, target], show) as client:
                return await self.job.start(client, sources, target, program(), self.placing)

        with display.progress() as show:
            report = run_until_signalled(start(show))
        if self.job.detach:
            print(report.job)
        else:
            display.write_report(report, self.report)
            display.print_summary(report, verb, output)


@asynccontextmanager
async def embedded_client(shape: Shape, show: Show) -> AsyncIterator[Client]:
    from hetcdc.embedded import start_embedded

    with start_embedded(shape) as cluster:
        from hetcdc.client import attach  # this import takes as long as the services take to start

        async with attach(cluster, show) as client:
            yield client


def sort(inputs: Inputs, /, *, output: Output, order: SortOptions = SortOptions(), common: Common = Common()) -> None:
    """Sort lines, tables or TeraSort records. The output's parts, joined in name order, are sorted."""

    def program() -> JobSpec:
        from hetcdc.v1.job_pb2 import JobSpec

        return JobSpec(sort=order.message())

    common.carry_out(inputs, output, "Sorted", program)


def run(
    job_file: str,
    inputs: Inputs,
    /,
    *,
    output: Output,
    param: Annotated[tuple[str, ...], Parameter(alias="-p")] = (),
    files: Files = (),
    common: Common = Common(),
) -> None:
    """Run a MapReduce job that is written in Python.

    Parameters
    ----------
    job_file
        JOB.py, or JOB.py:CLASS if it has several jobs. The modules beside it that it imports travel with it.
    param
        NAME=VALUE, for the job's `self.params`.
    """

    def program() -> JobSpec:
        from hetcdc.specs import add_python, assignments
        from hetcdc.v1.job_pb2 import JobSpec

        add_python(spec := JobSpec(), job_file, assignments("--param", param), files)
        return spec

    common.carry_out(inputs, output, "Wrote", program)


def streaming(
    inputs: Inputs,
    /,
    *,
    output: Output,
    mapper: str,
    combiner: str = "",
    reducer: str = "",
    files: Files = (),
    key_fields: int | None = None,
    partition_by: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    sort_by: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    define: Annotated[tuple[str, ...], Parameter(alias="-D")] = (),
    cmdenv: tuple[str, ...] = (),
    common: Common = Common(),
) -> None:
    """Run programs in any language as mapper and reducer, with Hadoop Streaming's conventions.

    Parameters
    ----------
    mapper
        A shell command that reads the input's lines, and writes KEY TAB VALUE lines.
    combiner
        A command that shrinks sorted KEY TAB VALUE lines. It may run any number of times.
    reducer
        A command that reads them sorted by key. Without one, the job only maps.
    key_fields
        How many leading fields are the key. The default is 1.
    partition_by
        The key's fields that choose the reducer, such as -k1,1.
    sort_by
        The order of the keys, such as '-k1,1 -k2,2nr'.
    define
        A Hadoop property, as NAME=VALUE.
    cmdenv
        A variable for the commands, as NAME=VALUE.
    """

    def program() -> JobSpec:
        from hetcdc.specs import add_streaming, assignments
        from hetcdc.v1.job_pb2 import JobSpec, Streaming

        require_range("--key-fields", key_fields, 1, 10_000)
        named = {
            "stream.num.map.output.key.fields": key_fields,
            "mapreduce.partition.keypartitioner.options": partition_by,
            "mapreduce.partition.keycomparator.options": sort_by,
        }
        properties = assignments("-D", define) | {name: str(value) for name, value in named.items() if value}
        commands = Streaming(
            mapper=mapper, combiner=combiner, reducer=reducer, environment=as_texts(assignments("--cmdenv", cmdenv))
        )
        add_streaming(spec := JobSpec(), commands, properties, files)
        return spec

    common.carry_out(inputs, output, "Wrote", program)
