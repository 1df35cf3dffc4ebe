"""Commands for a running cluster and its datasets."""

import json
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from hetcdc.cli.tables import print_table
from hetcdc.commands import run_until_signalled
from hetcdc.files.locations import dataset_name, local_path, parse_location
from hetcdc.options import ClusterOptions, Json, PlacingOptions, ReportFile, TransferOptions
from hetcdc.sizes import format_size

if TYPE_CHECKING:
    from hetcdc.client import Client
    from hetcdc.v1.coordinator_pb2 import DatasetSummary
    from hetcdc.v1.job_pb2 import Report


def with_client[T](cluster: ClusterOptions, work: Callable[[Client], Awaitable[T]]) -> T:
    from hetcdc.cli import display

    async def run() -> T:
        async with cluster.connect(show) as client:
            return await work(client)

    with display.progress() as show:
        return run_until_signalled(run())


def put(
    name: str,
    inputs: list[str],
    /,
    *,
    transfer: TransferOptions = TransferOptions(),
    report_file: ReportFile = None,
    placing: PlacingOptions = PlacingOptions(),
    cluster: ClusterOptions = ClusterOptions(),
) -> None:
    """Store files on the cluster as a dataset, by default with 3 replicas.

    Parameters
    ----------
    name
        The dataset's name. Jobs read it as dataset:NAME.
    inputs
        Files, folders or globs, or file://, s3:// or local:// URLs.
    """
    from hetcdc.cli import display

    dataset, sources = dataset_name(name), [parse_location(text) for text in inputs]
    display.require_writable(report_file)

    async def store(client: Client) -> tuple[Report, list[DatasetSummary]]:
        report = await client.put(sources, transfer.request(name, placing))
        return report, [summary for summary in await client.datasets() if summary.name == dataset.name]

    report, summaries = with_client(cluster, store)
    display.write_report(report, report_file)
    print(f"Stored {format_size(report.input_bytes)} as {dataset} in {report.seconds.total:.2f} s")
    sent = f"{format_size(report.store_wire_bytes)} sent over {report.transport}"
    print(f"  replication {report.replication:g} on {report.workers} workers; {sent}")
    for summary in summaries if report.input_bytes else ():
        print(f"  every byte is on at least {summary.least_replicas} worker(s) in {summary.least_zones} zone(s)")


def get(name: str, folder: str, /, *, cluster: ClusterOptions = ClusterOptions()) -> None:
    """Restore a dataset's files, byte for byte.

    Parameters
    ----------
    name
        The dataset.
    folder
        A new or empty folder on this machine.
    """
    dataset = with_client(cluster, lambda client: client.get(dataset_name(name), local_path(parse_location(folder))))
    print(
        f"Fetched {len(dataset.files)} file(s), {format_size(sum(file.size for file in dataset.files))}, into {folder}"
    )


def ls(*, as_json: Json = False, cluster: ClusterOptions = ClusterOptions()) -> None:
    """List the datasets.

    Parameters
    ----------
    as_json
        Print JSON.
    """
    from hetcdc.cli import display

    def health(summary: DatasetSummary) -> str:
        if not summary.under_replicated_bytes:
            return "healthy"
        return "under-replicated" if summary.least_replicas else "unavailable"

    summaries = with_client(cluster, lambda client: client.datasets())
    if as_json:
        print(json.dumps([display.as_json(summary) for summary in summaries], indent=2))
        return
    print_table(
        ("name", "format", "health", "files", "size", "stored", "replicas"),
        [
            (
                s.name,
                s.format,
                health(s),
                s.files,
                format_size(s.size_bytes),
                format_size(s.stored_bytes),
                s.least_replicas,
            )
            for s in summaries
        ],
        left=3,
    )


def rm(names: list[str], /, *, cluster: ClusterOptions = ClusterOptions()) -> None:
    """Remove datasets.

    Parameters
    ----------
    names
        The datasets, or globs.
    """

    async def remove(client: Client) -> None:
        for pattern in map(dataset_name, names):
            for name in await client.remove(pattern):
                print(f"Removed dataset:{name}")

    with_client(cluster, remove)


def status(*, as_json: Json = False, cluster: ClusterOptions = ClusterOptions()) -> None:
    """Show the live workers.

    Parameters
    ----------
    as_json
        Print JSON.
    """
    from hetcdc.cli import display

    found = with_client(cluster, lambda client: client.status())
    if as_json:
        print(json.dumps(display.as_json(found), indent=2))
        return
    print_table(
        ("worker", "address", "zone", "stored", "capacity", "memory", "cores", "share"),
        [
            (
                w.name + " (draining)" * w.draining,
                w.address,
                w.zone or "-",
                *map(format_size, (w.stored_bytes, w.capacity_bytes, w.memory_bytes)),
                w.cores,
                f"{w.reduce_share:g}",
            )
            for w in found.workers
        ],
        left=3,
    )
    for name in found.absent_workers:
        print(f"{name}, which has local files, is absent")
    for relay in found.relays:
        print(f"a relay at {relay}")
    print(f"{len(found.workers)} live worker(s); {format_size(found.under_replicated_bytes)} under-replicated")
