"""The client: it uploads, submits, watches and downloads. The coordinator does the rest."""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from itertools import count, groupby
from pathlib import Path

from hetcdc.credentials import Credentials
from hetcdc.embedded import Embedded
from hetcdc.errors import Aborted, BadInput, DataLoss, Unreachable, root_cause
from hetcdc.failures import error_of
from hetcdc.files.listing import Listing, list_files
from hetcdc.files.locations import ClientPath, DatasetName, Location, Scratch, SharedPath, parse_location
from hetcdc.files.outputs import OutputFolder, refuse_replacing
from hetcdc.progress import Show
from hetcdc.remote import LONG_S, Remote
from hetcdc.rpc.channels import CALL_TIMEOUT_S, Channels
from hetcdc.transfers import Transfers
from hetcdc.transport.multicast.sockets import Interface
from hetcdc.transport.routes import Outlets
from hetcdc.v1 import coordinator_pb2 as messages
from hetcdc.v1.job_pb2 import Job, JobSpec, Report
from hetcdc.v1.storage_pb2 import Dataset, Dialect

_START_TIMEOUT_S = 300
_RECONNECT_S = 300
_UPLOADS = 4
"""How often a job's own files are sent before the cluster's losses are taken as final."""


class Client:
    """Made by `connect` or `attach`. Whatever a call leaves unfinished is removed when it ends."""

    def __init__(self, remote: Remote, outlets: Outlets, show: Show, embedded: bool) -> None:
        self._remote = remote
        self._transfers = Transfers(remote, outlets, show)
        self._show = show
        self._embedded = embedded

    async def status(self, min_workers: int = 0, timeout_s: float = CALL_TIMEOUT_S) -> messages.GetStatusResponse:
        async with self._remote.calls() as coordinator:
            request = messages.GetStatusRequest(min_workers=min_workers)
            return await coordinator.GetStatus(request, timeout=timeout_s, wait_for_ready=self._embedded)

    async def probe(self, cached: bool) -> messages.ProbeNetworkResponse:
        async with self._remote.calls() as coordinator:
            return await coordinator.ProbeNetwork(messages.ProbeNetworkRequest(cached=cached), timeout=600)

    async def datasets(self) -> Sequence[messages.DatasetSummary]:
        async with self._remote.calls() as coordinator:
            return (await coordinator.ListDatasets(messages.ListDatasetsRequest(), timeout=CALL_TIMEOUT_S)).datasets

    async def remove(self, pattern: DatasetName) -> Sequence[str]:
        async with self._remote.calls() as coordinator:
            return (
                await coordinator.RemoveDataset(messages.RemoveDatasetRequest(name=pattern.name), timeout=LONG_S)
            ).names

    async def rebalance(self, patterns: Sequence[str]) -> messages.RebalanceResponse:
        async with self._remote.calls() as coordinator:
            return await coordinator.Rebalance(messages.RebalanceRequest(names=patterns), timeout=LONG_S)

    async def drain(self, worker: str) -> messages.DrainWorkerResponse:
        async with self._remote.calls() as coordinator:
            return await coordinator.DrainWorker(messages.DrainWorkerRequest(worker=worker), timeout=LONG_S)

    async def jobs(self) -> Sequence[Job]:
        async with self._remote.calls() as coordinator:
            return (await coordinator.ListJobs(messages.ListJobsRequest(), timeout=CALL_TIMEOUT_S)).jobs

    async def cancel(self, job: str) -> Job:
        async with self._remote.calls() as coordinator:
            return (await coordinator.CancelJob(messages.CancelJobRequest(job=job), timeout=LONG_S)).job

    async def generate(self, request: messages.GenerateDatasetRequest) -> Report:
        async with self._remote.calls() as coordinator:
            return (await coordinator.GenerateDataset(request, timeout=LONG_S)).report

    async def put(self, inputs: Sequence[Location], request: messages.ImportDatasetRequest) -> Report:
        """`request` has the options; its inputs are filled in here."""
        paths = [location.path for location in inputs if isinstance(location, ClientPath)]
        if not paths and not any(isinstance(location, DatasetName) for location in inputs):
            request.inputs.extend(map(str, inputs))
            async with self._remote.calls() as coordinator:
                return (await coordinator.ImportDataset(request, timeout=LONG_S)).report
        if len(paths) < len(inputs):
            raise BadInput("put takes either paths on this machine or URLs; `hetcdc get` a dataset first")
        listing = list_files(paths, request.dialect)
        placing = messages.PlaceDatasetRequest(
            name=request.name, options=request.options, overwrite=request.overwrite, transport=request.transport
        )
        async with self._remote.lease() as lease:
            return (await self._transfers.store(lease, listing, placing))[1]

    async def get(self, location: Location, folder: Path) -> Dataset:
        with OutputFolder(folder, replaceable=lambda _: ()) as output:
            async with self._remote.lease() as lease:
                return (await self._transfers.fetch(lease, location, output))[0]

    async def submit(self, inputs: Sequence[Location], output: Location, spec: JobSpec, key: str = "") -> str:
        """Start a job that outlives this client, and return its id."""
        if self._embedded or any(isinstance(location, ClientPath) for location in (*inputs, output)):
            raise BadInput("a detached job needs a running cluster, and datasets or URLs as its input and output")
        return await self._submit(_with(spec, inputs, output), key, lease="")

    async def wait(self, job_id: str, owned: bool = False) -> Job:
        """Follow a job to its success, through restarts of the coordinator. An `owned` job ends with this call."""
        lost_at = None
        while True:
            try:
                async with AsyncExitStack() as stack:
                    lease = await stack.enter_async_context(self._remote.lease()) if owned and lost_at else ""
                    job = await self._watch(job_id, lease)
                break
            except Unreachable:
                lost_at = self._remote.answered_at or time.monotonic()
                if self._embedded or not self._remote.answered_at or time.monotonic() > lost_at + _RECONNECT_S:
                    raise
                await asyncio.sleep(0.2)
        if job.state == "failed":
            raise error_of(job.failure)
        if job.state == "cancelled":
            raise Aborted(f"job {job_id} was cancelled")
        return job

    async def run(self, inputs: Sequence[Location], output: Location, spec: JobSpec, key: str = "") -> Report:
        """`spec` has the job's options; its inputs and output are filled in here."""
        started = time.monotonic()
        if self._embedded:  # then there is nothing to upload or to fetch
            inputs, output = [_as_shared(location) for location in inputs], _as_shared(output)
        if key and isinstance(output, ClientPath):
            raise BadInput("an idempotency key needs a dataset or a URL as the output")
        dialect = Dialect(format=spec.format, encoding=spec.encoding, delimiter=spec.delimiter)
        sources: list[Location | Listing] = []
        for local, same in groupby(inputs, lambda location: isinstance(location, ClientPath)):
            run = list(same)
            sources += [list_files(list(map(str, run)), dialect)] if local else run
        read = [file.origin.path for source in sources if isinstance(source, Listing) for file in source.files]
        with ExitStack() as stack:
            folder = None
            if isinstance(output, ClientPath):
                shared = [os.fsencode(location.path) for location in inputs if isinstance(location, SharedPath)]
                folder = stack.enter_context(OutputFolder(Path(output.path), spec.overwrite, read + shared))
            elif isinstance(output, SharedPath):
                refuse_replacing(Path(output.path), read)
            if folder or read:
                await self._transfers.require_reachable((await self.status()).workers)
            for attempt in count(1):
                try:
                    report = await self._try(sources, folder or output, spec, key)
                    break
                except Exception as error:  # what was lost may be only the copy of this machine's files
                    lost = isinstance(root_cause(error), Unreachable | DataLoss) and (folder or read)
                    if not lost or attempt == _UPLOADS:
                        raise
                    await asyncio.sleep(0.5 * attempt)
                    await self._remote.wait_until_back(_RECONNECT_S)
        report.incidents.extend(["started again from this machine's files"] * (attempt > 1))
        report.seconds.total = time.monotonic() - started
        return report

    async def _try(
        self, sources: Sequence[Location | Listing], output: Location | OutputFolder, spec: JobSpec, key: str
    ) -> Report:
        async with self._remote.lease() as lease:
            inputs, stores = list[Location](), []
            for source in sources:
                if isinstance(source, Listing):
                    placing = messages.PlaceDatasetRequest(
                        options=spec.input_placement, job=spec, transport=spec.transport
                    )
                    placing.job.ClearField("files")
                    dataset, stored = await self._transfers.store(lease, source, placing)
                    source = Scratch(dataset.id)
                    stores.append(stored)
                inputs.append(source)
            whole = _with(spec, inputs, Scratch() if isinstance(output, OutputFolder) else output)
            job = await self.wait(await self._submit(whole, key, lease), owned=True)
            report = job.report
            if isinstance(output, OutputFolder):
                fetching = time.monotonic()
                report.output_wire_bytes += (await self._transfers.fetch(lease, parse_location(job.output), output))[1]
                report.seconds.output += time.monotonic() - fetching
        for stored in stores:
            report.store_wire_bytes += stored.store_wire_bytes
            report.seconds.plan += stored.seconds.plan
            report.seconds.store += stored.seconds.store
        return report

    async def _submit(self, spec: JobSpec, key: str, lease: str) -> str:
        """If the answer is lost, the key keeps a second try from making a second job."""
        request = messages.SubmitJobRequest(spec=spec, lease=lease, idempotency_key=key or secrets.token_hex(16))

        async def submit() -> str:
            async with self._remote.calls() as coordinator:
                return (await coordinator.SubmitJob(request, timeout=600)).job

        try:
            return await submit()
        except Unreachable:
            if self._embedded or not self._remote.answered_at:
                raise
        await self._remote.wait_until_back(_RECONNECT_S)
        if not any(text.startswith("scratch:") for text in (*spec.inputs, spec.output)):
            request.lease = ""  # it has ended with the connection
        return await submit()

    async def _watch(self, job_id: str, lease: str) -> Job:
        async with self._remote.calls() as coordinator:
            call, answered = coordinator.WatchJob(messages.WatchJobRequest(job=job_id, lease=lease)), False
            try:
                async for update in call:
                    answered = True
                    for progress in update.job.progress:
                        self._show(progress.stage, progress.done_bytes, progress.total_bytes)
                    if update.job.state not in ("queued", "running"):
                        return update.job
            finally:
                call.cancel()
                if answered:
                    self._remote.answered_at = time.monotonic()
        raise Unreachable("the coordinator is stopping")


def _with(options: JobSpec, inputs: Sequence[Location], output: Location) -> JobSpec:
    spec = JobSpec(inputs=map(str, inputs), output=str(output))
    spec.MergeFrom(options)
    return spec


def _as_shared(location: Location) -> Location:
    return SharedPath(str(Path(location.path).absolute())) if isinstance(location, ClientPath) else location


@asynccontextmanager
async def connect(
    address: str,
    credentials: Credentials | None,
    show: Show = lambda *_: None,
    embedded: bool = False,
    multicast_interface: str | None = None,
) -> AsyncIterator[Client]:
    async with Channels(credentials) as channels, AsyncExitStack() as stack:
        interface = stack.enter_context(Interface(multicast_interface)) if multicast_interface else None
        yield Client(Remote(address, channels), Outlets(channels, interface), show, embedded)


@asynccontextmanager
async def attach(cluster: Embedded, show: Show = lambda *_: None) -> AsyncIterator[Client]:
    """A client of an embedded cluster, once all its workers are up."""
    cluster.wait_until_listening()
    async with connect(cluster.address, None, show, embedded=True) as client:
        joined = asyncio.ensure_future(client.status(cluster.workers, _START_TIMEOUT_S))
        try:
            while not joined.done():
                cluster.processes.require_alive()
                await asyncio.wait([joined], timeout=0.1)
            await joined
        finally:
            joined.cancel()
        yield client
