"""The coordinator's gRPC service. It translates and calls."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace
from urllib.parse import unquote

from google.protobuf import json_format

from hetcdc import planning
from hetcdc.addresses import WILDCARD_HOSTS, is_unix, split_address
from hetcdc.errors import BadInput, NotFound
from hetcdc.files.locations import DatasetName, SharedPath, parse_location
from hetcdc.formats import format_named
from hetcdc.planning import costs
from hetcdc.planning.placements import DEFAULT
from hetcdc.rpc import SILENCE_S
from hetcdc.rpc.serving import Stream
from hetcdc.transport.replicas import copies_of, size_of
from hetcdc.v1 import coordinator_pb2 as messages
from hetcdc_coordinator.choosing import Chooser
from hetcdc_coordinator.datasets import Datasets
from hetcdc_coordinator.jobs import Jobs
from hetcdc_coordinator.leases import Leases
from hetcdc_coordinator.membership import Membership
from hetcdc_coordinator.placing import Placement, room_in
from hetcdc_coordinator.probing import Prober
from hetcdc_coordinator.shared_files import copy_to_holders, list_shared


class CoordinatorServicer:
    def __init__(self, membership: Membership, datasets: Datasets, jobs: Jobs, prober: Prober) -> None:
        self._prober = prober
        self._membership = membership
        self._datasets = datasets
        self._jobs = jobs
        self._leases = Leases()

    async def attach(self, stream: Stream[messages.AttachRequest, messages.AttachResponse]) -> None:
        requests = aiter(stream)
        first = await anext(requests, messages.AttachRequest())
        first.worker.address = _reachable(first.worker.address, stream.peer)
        async with self._membership.joined(first.worker, first.dataset_ids) as member:
            collecting = asyncio.create_task(self._datasets.collect(member))
            try:
                answer = messages.AttachResponse(
                    multicast_group=self._membership.multicast_group, cell=member.peer.cell
                )
                while not member.gone.is_set():
                    await stream.send(answer)
                    answer.Clear()
                    await asyncio.wait_for(anext(requests), SILENCE_S)
            except TimeoutError, StopAsyncIteration:
                return
            finally:
                collecting.cancel()

    async def get_status(self, request: messages.GetStatusRequest) -> messages.GetStatusResponse:
        await self._membership.wait_for(request.min_workers)
        status = messages.GetStatusResponse(
            workers=[member.info for member in self._membership.live()],
            under_replicated_bytes=sum(summary.under_replicated_bytes for summary in self._datasets.summaries()),
        )
        if relay := self._membership.relay():
            status.relays.append(relay.info.address)
        for worker in status.workers:
            worker.stored_bytes = self._datasets.stored_bytes(worker.id)
        return status

    async def hold_lease(
        self, _: object, stream: Stream[messages.HoldLeaseRequest, messages.HoldLeaseResponse]
    ) -> None:
        await self._leases.hold(lambda lease: stream.send(messages.HoldLeaseResponse(lease=lease)))

    async def place_dataset(self, request: messages.PlaceDatasetRequest) -> messages.PlaceDatasetResponse:
        self._leases.find(request.lease)
        workers, size = self._membership.require_live(), sum(file.size for file in request.files)
        chooser, ratio, one_off = Chooser(self._prober, self._membership, workers), request.compression_ratio, None
        chooser.transports(request.transport)
        if not request.name:
            room = room_in(self._datasets.with_free_capacity(workers), size)
            one_off = await chooser.one_off_replication(request.job, size, ratio, room, "upload", request.can_multicast)
        placement = Placement(request.files, format_named(request.format), request.options, one_off, ratio)
        async with AsyncExitStack() as owner:
            dataset = await self._datasets.reserve(owner, request.name, request.overwrite, placement, workers)
            route = await chooser.for_storing(request.transport, request.can_multicast, size, copies_of(dataset))
            self._leases.find(request.lease).data.push_async_exit(owner.pop_all())
        return messages.PlaceDatasetResponse(dataset=dataset, route=route, probe_bytes=chooser.probe_bytes)

    async def commit_dataset(self, request: messages.CommitDatasetRequest) -> messages.CommitDatasetResponse:
        await self._datasets.commit(request.dataset_id)
        return messages.CommitDatasetResponse()

    async def import_dataset(self, request: messages.ImportDatasetRequest) -> messages.ImportDatasetResponse:
        paths = [path for text in request.inputs if isinstance(path := parse_location(text), SharedPath)]
        if not paths or len(paths) < len(request.inputs):
            raise BadInput("an import takes one or more inputs, each of them file:///PATH")
        name, workers = DatasetName(request.name).name, self._membership.require_live()
        listing = await list_shared(workers, paths, request.format)
        placement = Placement(
            listing.files, format_named(listing.format), request.options, None, listing.compression_ratio
        )
        async with AsyncExitStack() as owner:
            dataset = await self._datasets.reserve(owner, name, request.overwrite, placement, workers)
            await copy_to_holders(workers, dataset, listing.files)
            await self._datasets.commit(dataset.id)
        chooser = Chooser(self._prober, self._membership, workers)
        await chooser.findings(size_of(dataset))  # now, and not in the first job's time
        return messages.ImportDatasetResponse(dataset=dataset, probe_bytes=chooser.probe_bytes)

    async def get_dataset(self, request: messages.GetDatasetRequest) -> messages.GetDatasetResponse:
        dataset = self._datasets.find(parse_location(request.location))
        if request.lease:
            await self._leases.find(request.lease).data.enter_async_context(self._datasets.pinned(dataset))
        return messages.GetDatasetResponse(dataset=self._datasets.with_addresses(dataset))

    async def list_datasets(self, _: object) -> messages.ListDatasetsResponse:
        return messages.ListDatasetsResponse(datasets=self._datasets.summaries())

    async def remove_dataset(self, request: messages.RemoveDatasetRequest) -> messages.RemoveDatasetResponse:
        await self._datasets.remove(request.name)
        return messages.RemoveDatasetResponse()

    async def probe_network(self, request: messages.ProbeNetworkRequest) -> messages.ProbeNetworkResponse:
        workers = self._membership.require_live()
        findings, _ = await self._prober.probe(workers, again=not request.cached)
        response = messages.ProbeNetworkResponse(findings=findings, limit=costs.limit_of(findings))
        transports = Chooser(self._prober, self._membership, workers).transports("auto", findings)
        for copies, way, seconds, plain in costs.forecast(findings, transports):
            response.forecasts.add(
                replication=copies, scheme=way.scheme, transport=way.transport, seconds=seconds, plain_seconds=plain
            )
        return response

    async def plan(self, request: messages.PlanRequest) -> messages.PlanResponse:
        document = json_format.MessageToDict(request, True, preserving_proto_field_name=True)
        placement, time_limit = document.pop("placement") or DEFAULT, document.pop("time_limit_seconds", None)
        if not request.workers:
            live = self._datasets.with_free_capacity(self._membership.require_live())
            document["workers"] = [vars(worker) for worker in live]

        def solve() -> messages.PlanResponse:
            problem = planning.problem_from_json(document)
            plan = planning.plan(
                replace(problem, in_bytes=problem.in_bytes or not request.workers), placement, time_limit=time_limit
            )
            return messages.PlanResponse(**planning.plan_to_json(plan))

        return await asyncio.to_thread(solve)

    async def submit_job(self, request: messages.SubmitJobRequest) -> messages.SubmitJobResponse:
        lease = self._leases.find(request.lease) if request.lease else None
        record = self._jobs.submit(request.spec, lease.data if lease else None)
        if lease:
            lease.work.push_async_callback(record.cancel)
        return messages.SubmitJobResponse(job=record.job.id)

    async def watch_job(
        self, request: messages.WatchJobRequest, stream: Stream[messages.WatchJobRequest, messages.WatchJobResponse]
    ) -> None:
        async for job in self._jobs.find(request.job).watch():
            await stream.send(messages.WatchJobResponse(job=job))

    async def get_schedule(self, request: messages.GetScheduleRequest) -> messages.GetScheduleResponse:
        driver = self._jobs.find(request.job).driver
        if not driver.shuffle:
            raise NotFound(f"job {request.job} has no schedule yet, or ended too long ago")
        return messages.GetScheduleResponse(workers=driver.worker_names, rounds=driver.shuffle.rounds)


def _reachable(address: str, caller: str) -> str:
    """A worker that listens on every interface is reached at the address it called from."""
    if is_unix(address):
        return address
    host, port = split_address(address)
    seen = unquote(caller).partition(":")[2].rpartition(":")[0] if caller.startswith("ipv") else "localhost"
    return f"{seen}:{port}" if host in WILDCARD_HOSTS else address
