"""Where a worker's parts go: into a dataset, a folder on the shared disk, or S3."""

import os
import shutil
from contextlib import ExitStack, suppress
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from hetcdc.errors import BadState, Unreachable
from hetcdc.files.locations import SHARED_DISK, SharedPath, parse_location
from hetcdc.files.outputs import MARKER, Marker, OutputFolder, clear_attempts, part_name
from hetcdc.files.reading import PlainFile
from hetcdc.sources import Extent, Joined, Source
from hetcdc.transport.replicas import holders_of, splits_within, upload
from hetcdc.v1 import worker_pb2 as messages
from hetcdc.v1.storage_pb2 import Dataset, Dialect, Route
from hetcdc_worker.resources import Resources
from hetcdc_worker.threads import in_thread

if TYPE_CHECKING:
    from hetcdc.files.objects import OutputPrefix


def stage(resources: Resources, output: messages.Output, job: str) -> messages.Staged:
    if isinstance(location := parse_location(output.location), SharedPath):
        resources.shared_roots.require(path := Path(location.path))
        if clear_attempts(path, job):
            return messages.Staged(committed=True)
        return messages.Staged(
            staging_path=bytes(OutputFolder(path, output.overwrite, output.input_paths, job=job).staging)
        )
    from hetcdc.files import objects

    if output.resuming and (marker := objects.read_marker(output.location)) and marker.job == job:
        return messages.Staged(committed=True)
    objects.OutputPrefix(output.location).check(output.overwrite, output.input_paths, output.resuming)
    return messages.Staged()


async def send_files(resources: Resources, dataset: Dataset, route: Route, source: Source, files: list[int]) -> int:
    """Get some of a dataset's files, which this worker can read, to their holders. It returns the wire bytes."""
    starts, durable = [0, *accumulate(file.size for file in dataset.files)], bool(dataset.name)
    splits = [split for n in files for split in splits_within(dataset, Extent(starts[n], dataset.files[n].size))]
    own = [slot for slot, holder in enumerate(dataset.slots) if holder.id == resources.store.worker_id]
    destination = messages.PushRequest(upload=messages.Upload(dataset_id=dataset.id, durable=durable))
    others, window_bytes = holders_of(splits).difference(own), resources.memory.window_bytes
    async with (
        resources.store.receiving(dataset.id, durable) as here,
        resources.outlets.open(route, dataset.slots, others, destination, window_bytes) as transport,
    ):
        await upload(splits, source, transport, dict.fromkeys(own, here))
    resources.bytes_by_kind["output_wire"] += transport.wire_bytes
    return transport.wire_bytes


class Delivery:
    def __init__(self, resources: Resources, job: str, order: messages.StartOrder, scratch: Path) -> None:
        self._resources = resources
        self._job = job
        self._order = order
        self._staging = Path(os.fsdecode(order.output.staging_path)) if order.output.staging_path else None
        self._folder = (self._staging or scratch) / str(order.index)
        self._prefix: OutputPrefix | None = None
        work, spec = order.work, order.work.spec
        sorts = spec.WhichOneof("program") in (None, "sort")
        self._codec = "" if work.intermediate else spec.output_compression
        delimiter = next((file.delimiter for one in work.inputs for file in one.files if file.delimiter), "")
        self.dialect = Dialect(format=spec.format, delimiter=delimiter) if sorts else Dialect(format="lines")
        self.dialect.compression = self._codec

    def open(self, cleanup: ExitStack) -> None:
        if self._staging:
            self._resources.shared_roots.require(self._staging)
            if not self._staging.is_dir():
                raise BadState(
                    f"the output's folder {self._staging.parent} is not the same folder on every worker ({SHARED_DISK})"
                )
            cleanup.callback(self._remove_own)
        self._folder.mkdir()

    def path_of(self, part: messages.Part) -> Path:
        return self._folder / _name_of(part)

    async def store(self, order: messages.StoreOrder) -> int:
        """It returns the bytes sent to other workers."""
        self._winners = order.parts
        own = [number for number, part in enumerate(order.parts) if part.worker == self._order.index]
        if order.HasField("dataset"):
            sizes = [file.size for file in order.dataset.files]
            parts = Joined.whole([PlainFile(self.path_of(part)) for part in order.parts], sizes)
            return await send_files(self._resources, order.dataset, order.route, parts, own)
        if not self._staging:
            from hetcdc.files.objects import OutputPrefix

            self._prefix, output = OutputPrefix(self._order.output.location), self._order.output
            await in_thread(self._prefix.check, output.overwrite, (), output.resuming)  # another job may have taken it
            for number in own:
                await self._prefix.upload(self.path_of(order.parts[number]), part_name(number, self._codec))
        return 0

    async def commit(self, publish: bool) -> None:
        names = [part_name(number, self._codec) for number in range(len(self._winners))]
        marker = Marker(self.dialect.format, set(names), self._job)

        def name_parts(staged: Path) -> None:
            workers = list(staged.iterdir())
            for part, name in zip(self._winners, names, strict=True):
                (staged / str(part.worker) / _name_of(part)).rename(staged / name)
            for folder in workers:
                shutil.rmtree(folder)
            (staged / MARKER).write_bytes(marker.serialise())

        if self._prefix:
            await (in_thread(self._prefix.publish, marker) if publish else self._prefix.complete())
        elif isinstance(location := parse_location(self._order.output.location), SharedPath):
            folder = OutputFolder(Path(location.path), self._order.output.overwrite, staging=self._staging)
            try:
                await in_thread(folder.commit, name_parts)
            except FileNotFoundError:
                raise Unreachable("a part was gone at the commit, since its worker had left the job") from None

    def abandon(self) -> None:
        if self._prefix:
            self._prefix.abandon()

    def _remove_own(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        with suppress(OSError):  # the last to leave takes the staging folder along
            self._folder.parent.rmdir()


def _name_of(part: messages.Part) -> str:
    return f"{part.partition}-{part.number}"
