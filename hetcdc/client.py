"""The client: it uploads, submits, watches and downloads. The coordinator does the rest."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from hetcdc import __version__
from hetcdc.credentials import Credentials
from hetcdc.embedded import Embedded
from hetcdc.engine.compression import sample_ratio
from hetcdc.errors import Aborted, BadInput, Unreachable
from hetcdc.files.listing import list_files
from hetcdc.files.locations import ClientPath, DatasetName, Location, Scratch, SharedPath, parse_location
from hetcdc.files.outputs import OutputFolder, refuse_replacing, write_marker
from hetcdc.files.reading import FileSet
from hetcdc.files.writing import FileWriter
from hetcdc.progress import Show, counter
from hetcdc.rpc.channels import CALL_TIMEOUT_S, COORDINATOR_CURE, Channels, calling, error_of
from hetcdc.sizes import MIB
from hetcdc.sources import Source
from hetcdc.transport.multicast.sockets import Interface
from hetcdc.transport.replicas import copies_of, download, holders_of, size_of, upload
from hetcdc.transport.routes import Outlets
from hetcdc.v1 import coordinator_pb2 as messages
from hetcdc.v1.coordinator_pb2_grpc import CoordinatorServiceStub
from hetcdc.v1.job_pb2 import JobSpec, PlacementOptions, Report, Seconds, WorkerReport
from hetcdc.v1.storage_pb2 import Dataset
from hetcdc.v1.worker_pb2 import PushRequest, Upload

if TYPE_CHECKING:
    from hetcdc.v1.coordinator_pb2_grpc import CoordinatorServiceAsyncStub

_CONNECT_TIMEOUT_S = 5
_START_TIMEOUT_S = 300
_WINDOW_BYTES = 32 * MIB


class Client:
    """Made by `connect` or `attach`. Whatever it leaves unfinished is removed when it ends."""

    def __init__(
        self, coordinator: CoordinatorServiceAsyncStub, outlets: Outlets, lease: str, show: Show, shares_disk: bool
    ) -> None:
        self._coordinator = coordinator
        self._outlets = outlets
        self._lease = lease
        self._show = show
        self._shares_disk = shares_disk

    async def status(self, min_workers: int = 0, timeout_s: float = CALL_TIMEOUT_S) -> messages.GetStatusResponse:
        return await self._coordinator.GetStatus(messages.GetStatusRequest(min_workers=min_workers), timeout=timeout_s)

    async def probe(self, cached: bool) -> messages.ProbeNetworkResponse:
        return await self._coordinator.ProbeNetwork(messages.ProbeNetworkRequest(cached=cached))

    async def datasets(self) -> Sequence[messages.DatasetSummary]:
        return (await self._coordinator.ListDatasets(messages.ListDatasetsRequest(), timeout=CALL_TIMEOUT_S)).datasets

    async def remove(self, dataset: DatasetName) -> None:
        await self._coordinator.RemoveDataset(
            messages.RemoveDatasetRequest(name=dataset.name), timeout=2 * CALL_TIMEOUT_S
        )

    async def put(
        self,
        dataset: DatasetName,
        inputs: Sequence[Location],
        format_name: str,
        options: PlacementOptions,
        overwrite: bool,
        transport: str = "auto",
    ) -> Report:
        if all(isinstance(location, SharedPath) for location in inputs):
            started = time.monotonic()
            request = messages.ImportDatasetRequest(
                name=dataset.name, inputs=map(str, inputs), format=format_name, options=options, overwrite=overwrite
            )
            imported = await self._coordinator.ImportDataset(request)
            return _store_report(imported.dataset, "direct", imported.probe_bytes, started, started)
        paths = [location.path for location in inputs if isinstance(location, ClientPath)]
        if len(paths) < len(inputs):
            raise BadInput("put takes either paths on this machine or file:// URLs; `hetcdc get` a dataset first")
        files, record_format = list_files(paths, format_name)
        placing = messages.PlaceDatasetRequest(
            name=dataset.name,
            format=record_format.name,
            files=files,
            options=options,
            overwrite=overwrite,
            transport=transport,
        )
        return (await self.store(placing, FileSet(files)))[1]

    async def store(self, request: messages.PlaceDatasetRequest, source: Source) -> tuple[Dataset, Report]:
        """Place a dataset, and stream its bytes straight to the holders."""
        started, request.lease = time.monotonic(), self._lease
        request.can_multicast = bool(self._outlets.interface)
        if request.transport == "multicast" and request.name and not request.can_multicast:
            raise BadInput("to put over multicast, pass --multicast-interface NAME")
        request.compression_ratio = sample_ratio(source, sum(file.size for file in request.files))
        placed = await self._coordinator.PlaceDataset(request)
        dataset, planned = placed.dataset, time.monotonic()
        destination = PushRequest(upload=Upload(dataset_id=dataset.id, durable=bool(dataset.name)))
        async with self._outlets.open(
            placed.route, dataset.slots, holders_of(dataset.splits), destination, _WINDOW_BYTES
        ) as transport:
            await upload(dataset.splits, source, transport, advance=counter(self._show, "store", size_of(dataset)))
        if isinstance(source, FileSet):
            source.verify()
        await self._coordinator.CommitDataset(
            messages.CommitDatasetRequest(dataset_id=dataset.id), timeout=2 * CALL_TIMEOUT_S
        )
        return dataset, _store_report(
            dataset, placed.route.transport, transport.wire_bytes + placed.probe_bytes, started, planned
        )

    async def get(self, location: Location, folder: Path) -> Dataset:
        with OutputFolder(folder, replaceable=lambda _: ()) as output:
            dataset, _ = await self._fetch(location, output)
        return dataset

    async def sort(self, inputs: Sequence[Location], output: Location, spec: JobSpec) -> Report:
        """`spec` has the job's options; its inputs and output are filled in here."""
        started = time.monotonic()
        if self._shares_disk:  # then there is nothing to upload or to fetch
            inputs, output = [_as_shared(location) for location in inputs], _as_shared(output)
        runs = [list(run) for _, run in groupby(inputs, lambda location: isinstance(location, ClientPath))]
        listings = [
            list_files(paths, spec.format)
            if (paths := [one.path for one in run if isinstance(one, ClientPath)])
            else None
            for run in runs
        ]
        job = JobSpec(output=str(Scratch() if isinstance(output, ClientPath) else output))
        job.MergeFrom(spec)
        async with AsyncExitStack() as stack:
            folder = None
            read = [file.origin.path for listing in listings if listing for file in listing.files]
            if isinstance(output, ClientPath):
                read += [os.fsencode(location.path) for location in inputs if isinstance(location, SharedPath)]
                folder = stack.enter_context(OutputFolder(Path(output.path), spec.overwrite, read))
            elif isinstance(output, SharedPath):
                refuse_replacing(Path(output.path), read)

            stores = []
            for run, listing in zip(runs, listings, strict=True):
                if listing:
                    placing = messages.PlaceDatasetRequest(
                        format=listing.format.name,
                        files=listing.files,
                        options=spec.input_placement,
                        job=spec,
                        transport=spec.transport,
                    )
                    dataset, stored = await self.store(placing, FileSet(listing.files))
                    stores.append(stored)
                job.inputs.extend([str(Scratch(dataset.id))] if listing else map(str, run))

            result, report = await self._run(job)
            if folder:
                fetching = time.monotonic()
                _, wire_bytes = await self._fetch(result, folder)
                report.output_wire_bytes += wire_bytes
                report.seconds.output += time.monotonic() - fetching
        for stored in stores:
            report.store_wire_bytes += stored.store_wire_bytes
            report.seconds.plan += stored.seconds.plan
            report.seconds.store += stored.seconds.store
        report.seconds.total = time.monotonic() - started
        return report

    async def _run(self, spec: JobSpec) -> tuple[Location, Report]:
        request = messages.SubmitJobRequest(spec=spec, lease=self._lease)
        job_id = (await self._coordinator.SubmitJob(request, timeout=CALL_TIMEOUT_S)).job
        async for update in self._coordinator.WatchJob(messages.WatchJobRequest(job=job_id)):
            for progress in update.job.progress:
                self._show(progress.stage, progress.done_bytes, progress.total_bytes)
            if update.job.state == "succeeded":
                return parse_location(update.job.output), update.job.report
            if update.job.state == "failed":
                raise error_of(update.job.failure)
        raise Aborted(f"job {job_id} was cancelled, or the coordinator is stopping")

    async def _fetch(self, location: Location, folder: OutputFolder) -> tuple[Dataset, int]:
        request = messages.GetDatasetRequest(location=str(location), lease=self._lease)
        dataset = (await self._coordinator.GetDataset(request, timeout=CALL_TIMEOUT_S)).dataset
        writer, advance = FileWriter(folder.staging, dataset.files), counter(self._show, "fetch", size_of(dataset))

        def write(position: int, data: memoryview) -> None:
            writer.write(position, data)
            advance(len(data))

        wire_bytes = await download(dataset, self._outlets.channels, write)
        if dataset.job_output:
            write_marker(folder.staging, dataset.format, len(dataset.files))
        folder.commit()
        return dataset, wire_bytes


def _as_shared(location: Location) -> Location:
    return SharedPath(str(Path(location.path).absolute())) if isinstance(location, ClientPath) else location


def _store_report(dataset: Dataset, transport: str, wire_bytes: int, started: float, planned: float) -> Report:
    size, now = size_of(dataset), time.monotonic()
    held = [
        sum(split.length for split in dataset.splits if slot in split.holders) for slot in range(len(dataset.slots))
    ]
    return Report(
        transport=transport,
        input_bytes=size,
        store_wire_bytes=wire_bytes,
        seconds=Seconds(total=now - started, plan=planned - started, store=now - planned),
        workers=len(dataset.slots),
        replication=round(copies_of(dataset), 3),
        placement=dataset.placement,
        version=__version__,
        per_worker=[
            WorkerReport(name=slot.name, stored_bytes=stored) for slot, stored in zip(dataset.slots, held, strict=True)
        ],
    )


@asynccontextmanager
async def connect(
    address: str,
    credentials: Credentials | None,
    show: Show = lambda *_: None,
    shares_disk: bool = False,
    multicast_interface: str | None = None,
) -> AsyncIterator[Client]:
    async with Channels(credentials) as channels, AsyncExitStack() as stack:
        interface = stack.enter_context(Interface(multicast_interface)) if multicast_interface else None
        coordinator = CoordinatorServiceStub(await channels.to(address))
        lease = coordinator.HoldLease(messages.HoldLeaseRequest(), wait_for_ready=shares_disk)
        with calling(f"the coordinator at {address}", COORDINATOR_CURE):
            try:
                granted = await asyncio.wait_for(
                    anext(aiter(lease)), _START_TIMEOUT_S if shares_disk else _CONNECT_TIMEOUT_S
                )
            except TimeoutError:
                raise Unreachable(f"the coordinator at {address} does not answer; {COORDINATOR_CURE}") from None
            yield Client(coordinator, Outlets(channels, interface), granted.lease, show, shares_disk)


@asynccontextmanager
async def attach(cluster: Embedded, show: Show = lambda *_: None) -> AsyncIterator[Client]:
    """A client of an embedded cluster, once all its workers are up."""
    cluster.wait_until_listening()
    async with connect(cluster.address, None, show, shares_disk=True) as client:
        joined = asyncio.ensure_future(client.status(cluster.workers, _START_TIMEOUT_S))
        try:
            while not joined.done():
                cluster.processes.require_alive()
                await asyncio.wait([joined], timeout=0.1)
            await joined
        finally:
            joined.cancel()
        yield client
