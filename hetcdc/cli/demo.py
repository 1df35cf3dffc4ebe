"""`hetcdc demo`: the whole product in one command."""

import shutil
from contextlib import AsyncExitStack
from pathlib import Path

from hetcdc.cli.tables import print_table
from hetcdc.commands import run_until_signalled
from hetcdc.embedded import Shape, start_embedded
from hetcdc.files.locations import ClientPath, DatasetName
from hetcdc.sizes import format_size

_SIZE = 127_000_000
_FILE_SIZES = (44_000_000, 6_000_000, 6_000_000, 6_000_000, 800_000, 700_000)
_CAPACITIES = (90_000_000, 80_000_000, 70_000_000, 60_000_000, 45_000_000, 40_000_000)
_REPLICATION = 3


def demo() -> None:
    """Generate unequal files, store them on unequal workers, sort them with each scheme, and validate."""
    run_until_signalled(_demo())


async def _demo() -> None:
    from hetcdc import teragen
    from hetcdc.client import attach
    from hetcdc.files.listing import list_files
    from hetcdc.v1.coordinator_pb2 import ImportDatasetRequest
    from hetcdc.v1.job_pb2 import JobSpec, PlacementOptions
    from hetcdc.validation import list_output, require_valid, summarise

    def say(text: str) -> None:
        print(text, flush=True)

    say(f"Starting {len(_CAPACITIES)} workers with room for {', '.join(map(format_size, _CAPACITIES))}")
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(start_embedded(Shape(capacities=_CAPACITIES)))
        client, folder = await stack.enter_async_context(attach(cluster)), cluster.processes.folder
        files, source, dataset = (teragen.plan_files(_SIZE, _FILE_SIZES), str(folder / "input"), DatasetName("demo"))
        teragen.generate(Path(source), files, "random")
        expected = summarise(list_files([source]))
        smallest, *_, largest = map(format_size, sorted(file.size for file in files))
        say(f"Generated {format_size(_SIZE)} in {len(files)} files of {smallest} to {largest}")

        stored = await client.put(
            [ClientPath(source)],
            ImportDatasetRequest(name=dataset.name, options=PlacementOptions(replication=_REPLICATION)),
        )
        held = ", ".join(format_size(worker.stored_bytes) for worker in stored.per_worker)
        say(f"Stored it {_REPLICATION} times, sending {format_size(stored.store_wire_bytes)}; the workers hold {held}")

        reports = {}
        for scheme in ("coded", "uncoded", "plain"):
            output = str(folder / scheme)
            reports[scheme] = await client.run([dataset], ClientPath(output), JobSpec(scheme=scheme))
            found = summarise(list_output(output))
            require_valid(scheme, found, ["the input"], expected)
            shutil.rmtree(output)
            say(f"Sorted with {scheme}, and validated: {found}")

    say("")
    print_table(
        ("scheme", "load", "wire", "padding", "seconds"),
        [
            (
                scheme,
                *map(format_size, (r.shuffle.load_bytes, r.shuffle.wire_bytes, r.shuffle.padding_bytes)),
                f"{r.seconds.total:.2f}",
            )
            for scheme, r in reports.items()
        ],
    )
    gain = reports["plain"].shuffle.load_bytes / reports["coded"].shuffle.load_bytes
    say(f"\nThe coded load, which counts each packet once, is {gain:.1f} times less than plain's.")
    say("On direct streams each receiver gets its own copy, so on the wire coded ties with uncoded.")
