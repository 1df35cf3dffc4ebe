"""Datasets whose bytes the workers get by themselves: from files that they can read, or from TeraGen."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack

from hetcdc import teragen
from hetcdc.errors import BadInput
from hetcdc.files.locations import DatasetName, LocalPath, ObjectPath, SharedPath, parse_location
from hetcdc.sizes import parse_size, parse_sizes
from hetcdc.transport.replicas import copies_of, extent_message, extents_of, size_of, store_report
from hetcdc.v1.coordinator_pb2 import GenerateDatasetRequest, ImportDatasetRequest
from hetcdc.v1.job_pb2 import Report
from hetcdc.v1.storage_pb2 import Dataset, File
from hetcdc.v1.worker_pb2 import Files, FillReplicasRequest, SpreadFilesRequest
from hetcdc_coordinator.choosing import Chooser
from hetcdc_coordinator.datasets import Datasets
from hetcdc_coordinator.membership import Member, deadline_for, storing
from hetcdc_coordinator.placing import Placement
from hetcdc_coordinator.worker_files import list_on_workers


class Importer:
    def __init__(self, datasets: Datasets, workers: Sequence[Member], chooser: Chooser) -> None:
        self._datasets = datasets
        self._workers = workers
        self._holders = storing(workers)
        self._chooser = chooser
        self._started = time.monotonic()

    async def import_files(self, request: ImportDatasetRequest, absent: Sequence[str]) -> Report:
        locations, name = [parse_location(text) for text in request.inputs], DatasetName(request.name).name
        paths = [path for path in locations if isinstance(path, SharedPath | LocalPath | ObjectPath)]
        if len(paths) < len(locations) or len(set(map(type, paths))) != 1:
            raise BadInput("an import takes file://, local:// or s3:// URLs, all of one kind")
        self._datasets.require_free(name, request.overwrite)
        listing = await list_on_workers(self._workers, paths, request.dialect, () if request.allow_missing else absent)
        names = {member.info.name for member in self._holders}
        origins = [file.origin.worker if file.origin.worker in names else None for file in listing.files]
        placement = Placement(
            listing.files, listing.format, request.options, None, listing.compression_ratio, origins, keeps_origins=True
        )
        async with AsyncExitStack() as owner:
            dataset = await self._datasets.reserve(owner, name, request.overwrite, placement, self._holders)
            planned, transport, wire_bytes = time.monotonic(), "direct", 0
            if isinstance(paths[0], LocalPath):
                transport, wire_bytes = await self._spread(dataset, listing.files, request.transport)
            else:
                await self._fill(dataset, FillReplicasRequest(files=Files(files=listing.files)))
            return await self._commit(dataset, transport, wire_bytes, planned)

    async def generate(self, request: GenerateDatasetRequest) -> Report:
        if request.values not in ("", "teragen", "random"):
            raise BadInput(f"values are teragen or random, not {request.values!r}")
        name, values = DatasetName(request.name).name, request.values or "teragen"
        files = teragen.plan_files(parse_size(request.size), parse_sizes(request.file_sizes or "250MB"))
        ratio = teragen.compression_ratio("random" if values == "random" else "teragen")
        async with AsyncExitStack() as owner:
            placement = Placement(files, "tera", request.options, None, ratio)
            dataset = await self._datasets.reserve(owner, name, request.overwrite, placement, self._holders)
            planned = time.monotonic()
            await self._fill(dataset, FillReplicasRequest(generate=values))
            return await self._commit(dataset, "direct", 0, planned)

    async def _commit(self, dataset: Dataset, transport: str, wire_bytes: int, planned: float) -> Report:
        await self._datasets.commit(dataset.id)
        await self._chooser.findings(size_of(dataset))  # now, and not in the first job's time
        return store_report(dataset, transport, wire_bytes + self._chooser.probe_bytes, self._started, planned)

    async def _fill(self, dataset: Dataset, source: FillReplicasRequest) -> None:
        async def fill(member: Member) -> None:
            if extents := extents_of(dataset, member.info.id):
                request = FillReplicasRequest(dataset_id=dataset.id, extents=map(extent_message, extents))
                request.MergeFrom(source)
                async with member.calls() as worker:
                    await worker.FillReplicas(request, timeout=deadline_for(size_of(dataset)))

        async with asyncio.TaskGroup() as tasks:
            for member in self._holders:
                tasks.create_task(fill(member))

    async def _spread(self, dataset: Dataset, files: Sequence[File], transport: str) -> tuple[str, int]:
        senders = [member for member in self._workers if member.info.name in {file.origin.worker for file in files}]
        size, sent = size_of(dataset), copies_of(dataset) - 1
        route = await self._chooser.for_storing(transport, True, size, sent, len(senders))
        request = SpreadFilesRequest(dataset=dataset, route=route)
        for file, listed in zip(request.dataset.files, files, strict=True):
            file.origin.CopyFrom(listed.origin)
            file.ClearField("cuts")

        async def spread(member: Member) -> int:
            async with member.calls() as worker:
                return (await worker.SpreadFiles(request, timeout=deadline_for(size * copies_of(dataset)))).wire_bytes

        async with asyncio.TaskGroup() as tasks:
            spreading = [tasks.create_task(spread(member)) for member in senders]
        return route.transport, sum(task.result() for task in spreading)
