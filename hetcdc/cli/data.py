"""Commands that make and check TeraSort data."""

import tempfile
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from hetcdc.cli.cluster import with_client
from hetcdc.commands import interrupt_on_signals
from hetcdc.errors import BadInput
from hetcdc.files.locations import DatasetName, local_path, parse_location
from hetcdc.options import ClusterOptions, PlacingOptions
from hetcdc.progress import counter
from hetcdc.sizes import format_size, parse_size, parse_sizes


def gen(
    folder: str,
    /,
    *,
    size: str,
    file_sizes: str = "250MB",
    values: Literal["teragen", "random"] = "teragen",
    overwrite: bool = False,
    placing: PlacingOptions = PlacingOptions(),
    cluster: ClusterOptions = ClusterOptions(),
) -> None:
    """Write the records of Hadoop's TeraGen.

    Parameters
    ----------
    folder
        A new folder, or dataset:NAME to store them on a cluster.
    size
        The total, such as 2GB. It is rounded down to whole 100-byte records.
    file_sizes
        The files' sizes, repeated in turn, such as 110MB,15MB,2MB.
    values
        With random, the keys are TeraGen's and the values do not compress.
    overwrite
        Replace what an earlier gen wrote there.
    """
    from hetcdc import teragen
    from hetcdc.cli import display
    from hetcdc.formats.tera import RECORD_BYTES
    from hetcdc.v1.coordinator_pb2 import GenerateDatasetRequest

    target, files = parse_location(folder), teragen.plan_files(parse_size(size), parse_sizes(file_sizes))
    total = sum(file.size for file in files)
    if isinstance(target, DatasetName):
        request = GenerateDatasetRequest(
            name=target.name,
            size=size,
            file_sizes=file_sizes,
            values=values,
            options=placing.message(),
            overwrite=overwrite,
        )
        with_client(cluster, lambda client: client.generate(request))
    elif placing != PlacingOptions():
        raise BadInput(f"{folder} is a folder; the placement options are for dataset:NAME")
    else:
        interrupt_on_signals()
        with display.progress() as show:
            teragen.generate(local_path(target), files, values, overwrite, counter(show, "generate", total))
    print(f"Wrote {total // RECORD_BYTES:,} records ({format_size(total)}) in {len(files)} file(s) to {folder}")


def validate(
    folder: str,
    /,
    *,
    format: str | None = None,
    against: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    cluster: ClusterOptions = ClusterOptions(),
) -> None:
    """Print the records and checksum of a sort's output. Fail if it is unsorted, or differs from the input.

    Parameters
    ----------
    folder
        The output: a folder, a file or dataset:NAME.
    format
        The records' format: tera or lines. The default is the one its job used, or the file extension's.
    against
        The input, whose records the output must have.
    """
    from hetcdc.cli import display
    from hetcdc.files.listing import Listing, list_files
    from hetcdc.v1.storage_pb2 import Dialect
    from hetcdc.validation import Summary, list_output, require_valid, summarise

    def summary_of(stage: str, listing: Listing) -> Summary:
        with display.progress() as show:
            return summarise(listing, counter(show, stage, sum(file.size for file in listing.files)))

    def fetched(text: str) -> tuple[str, str]:
        """A path on this machine, and the format if a dataset has one."""
        location = parse_location(text)
        if not isinstance(location, DatasetName):
            return str(local_path(location)), ""
        copy = tempfile.mkdtemp(dir=scratch)
        return copy, with_client(cluster, lambda client: client.get(location, Path(copy))).format

    interrupt_on_signals()
    with tempfile.TemporaryDirectory(prefix="hetcdc-") as scratch:
        path, stored_format = fetched(folder)
        output = list_output(path, format or stored_format)
        inputs = list_files([fetched(text)[0] for text in against], Dialect(format=output.format)) if against else None
        found = summary_of("output", output)
        print(f"records: {found.records}\nchecksum: {found.checksum} ({found.checksum:#x})", flush=True)
        require_valid(folder, found)
        if against and inputs:
            require_valid(folder, found, against, summary_of("input", inputs))
    print("sorted" + (f", with the same records as {', '.join(against)}" if against else ""))
