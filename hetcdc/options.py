"""Options that several commands, and the Python client, share."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from hetcdc.commands import SecurityOptions
from hetcdc.errors import BadInput
from hetcdc.files.locations import Location, dataset_name
from hetcdc.progress import Show

if TYPE_CHECKING:
    from hetcdc.client import Client
    from hetcdc.v1.coordinator_pb2 import ImportDatasetRequest
    from hetcdc.v1.job_pb2 import JobSpec, PlacementOptions, Plugin, Report, Sort
    from hetcdc.v1.storage_pb2 import Dialect

Json = Annotated[bool, Parameter(name="--json", help="Print JSON.")]
ReportFile = Annotated[Path | None, Parameter(name="--report", help="Write the report to this file, as JSON.")]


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
            raise BadInput("this needs a running cluster; pass --coordinator HOST:PORT, or set HETCDC_COORDINATOR")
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
        from hetcdc.v1.job_pb2 import PlacementOptions

        require_range("--replication", self.replication, 1, 256)
        require_range("--min-replicas", self.min_replicas, 1, 256)
        require_range("--time-limit", self.time_limit, 0.001, 1e5)
        own = self.placement if self.placement and (".py" in self.placement or ":" in self.placement) else None
        return PlacementOptions(
            replication=self.replication or 0,
            min_replicas=self.min_replicas or 0,
            placement="" if own else self.placement or "",
            plugin=_plugin(own),
            time_limit_seconds=self.time_limit or 0,
        )


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TransferOptions:
    """What a job and `put` have in common."""

    format: str = ""
    """tera, lines, csv, jsonl or parquet. The default is the dataset's, then the extension's, then lines."""
    encoding: str = ""
    """Of text, such as cp1252. The default is UTF-8, or what a byte order mark says."""
    delimiter: str | None = None
    """Of CSV, such as ; or \\t. The default is a comma."""
    allow_missing: bool = False
    """Read local:// files even though some workers are absent."""
    transport: Literal["auto", "direct", "relay", "multicast"] = "auto"
    """direct sends a copy to each receiver; relay and multicast send one for all."""
    overwrite: bool = False
    """Replace an earlier output or dataset."""

    def dialect(self) -> Dialect:
        from hetcdc.v1.storage_pb2 import Dialect

        return Dialect(format=self.format, encoding=self.encoding, delimiter=_unescaped(self.delimiter))

    def request(self, name: str, placing: PlacingOptions) -> ImportDatasetRequest:
        from hetcdc.v1.coordinator_pb2 import ImportDatasetRequest

        return ImportDatasetRequest(
            name=dataset_name(name).name,
            dialect=self.dialect(),
            options=placing.message(),
            overwrite=self.overwrite,
            transport=self.transport,
            allow_missing=self.allow_missing,
        )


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
    output_compression: Literal["gzip", "bz2", "xz", "zstd"] | None = None
    """Compress the output's parts."""
    detach: bool = False
    """Print the job's id and return, while the job goes on."""
    idempotency_key: str = ""
    """If a recent job with this key is running or has succeeded, follow that one and start no other."""

    async def start(
        self, client: Client, inputs: Sequence[Location], output: Location, program: JobSpec, placing: PlacingOptions
    ) -> Report:
        """A detached job's report has only its id."""
        from hetcdc.v1.job_pb2 import JobSpec, Report

        require_range("--reducers", self.reducers, 1, 10_000)
        require_range("--output-replication", self.output_replication, 1, 256)
        options = JobSpec(
            format=self.format,
            encoding=self.encoding,
            delimiter=self.dialect().delimiter,
            allow_missing=self.allow_missing,
            scheme=self.scheme,
            transport=self.transport,
            compression=self.compression,
            input_placement=placing.message(),
            output_replication=self.output_replication or 0,
            output_compression=self.output_compression or "",
            reducers=self.reducers or 0,
            overwrite=self.overwrite,
            scheduler=_plugin(self.scheduler),
        )
        program.MergeFrom(options)
        if self.detach:
            return Report(job=await client.submit(inputs, output, program, self.idempotency_key))
        return await client.run(inputs, output, program, self.idempotency_key)


@Parameter(name="*", group="Order")
@dataclass(frozen=True, kw_only=True)
class SortOptions:
    by: tuple[str, ...] = ()
    """A table's columns, as COLUMN[:desc],..."""
    key: Annotated[tuple[str, ...], Parameter(alias="-k")] = ()
    """A key within each line, as for sort: FIELD[.CHARACTER][bnr][,FIELD[.CHARACTER][bnr]]. It can be repeated."""
    field_separator: Annotated[str | None, Parameter(alias="-t", allow_leading_hyphen=True)] = None
    """The byte between fields. By default, blanks begin each field."""
    numeric_sort: Annotated[bool, Parameter(alias="-n")] = False
    """Compare the numbers that the keys begin with."""
    reverse: Annotated[bool, Parameter(alias="-r")] = False
    """Descend. Lines with equal keys still keep the input's order."""
    unique: Annotated[bool, Parameter(alias="-u")] = False
    """Of lines with equal keys, keep only the first."""
    stable: Annotated[bool, Parameter(alias="-s")] = False
    """It changes nothing: every sort is stable."""

    def message(self) -> Sort:
        from hetcdc.v1.job_pb2 import Sort

        if self.field_separator == "":
            raise BadInput("-t takes one byte, and it is empty; for an equals sign, write -t = with a space")
        return Sort(
            by=self.by,
            keys=self.key,
            field_separator=os.fsencode(_unescaped(self.field_separator)),
            numeric=self.numeric_sort,
            reverse=self.reverse,
            unique=self.unique,
        )


def _unescaped(separator: str | None) -> str:
    return {None: "", "\\t": "\t", "\\0": "\0"}.get(separator, separator or "")


def _plugin(text: str | None) -> Plugin | None:
    if not text:
        return None
    from hetcdc.plugins import read_plugin

    return read_plugin(text)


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
