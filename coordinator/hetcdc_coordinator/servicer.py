"""The coordinator's gRPC service. It translates and calls."""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from urllib.parse import unquote

from google.protobuf import json_format

from hetcdc import planning
from hetcdc.addresses import WILDCARD_HOSTS, is_unix, split_address
from hetcdc.errors import BadInput, NotFound
from hetcdc.files.locations import parse_location
from hetcdc.formats import require_format
from hetcdc.planning import costs
from hetcdc.planning.placements import DEFAULT
from hetcdc.rpc.serving import Stream
from hetcdc.transport.replicas import copies_of
from hetcdc.v1 import coordinator_pb2 as messages
from hetcdc_coordinator.choosing import Chooser
from hetcdc_coordinator.datasets import Datasets
from hetcdc_coordinator.importing import Importer
from hetcdc_coordinator.jobs import Jobs
from hetcdc_coordinator.leases import Leases
from hetcdc_coordinator.membership import Membership, storing
from hetcdc_coordinator.placing import Placement, room_in
from hetcdc_coordinator.probing import Prober
from hetcdc_coordinator.upkeep import Upkeep

_MAX_KEY_CHARACTERS = 200


class CoordinatorServicer:
    def __init__(
        self, membership: Membership, datasets: Datasets, jobs: Jobs, prober: Prober, upkeep: Upkeep, silence_s: float
    ) -> None:
        self._upkeep = upkeep
        self._silence_s = silence_s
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
            answer = messages.AttachResponse(multicast_group=self._membership.multicast_group, cell=member.peer.cell)
            with suppress(TimeoutError, StopAsyncIteration):
                while not member.gone.is_set():
                    await stream.send(answer)
                    heartbeat = await asyncio.wait_for(anext(requests), self._silence_s)
                    for dataset_id in filter(self._datasets.named_with_id, heartbeat.damaged_ids):
                        member.damaged.setdefault(dataset_id, [])
                    answer = messages.AttachResponse(leave=member.must_leave)

    async def get_status(self, request: messages.GetStatusRequest) -> messages.GetStatusResponse:
        await self._membership.wait_for(request.min_workers)
        status = messages.GetStatusResponse(
            workers=[member.info for member in self._membership.live()],
            absent_workers=self._membership.absent(),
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
        workers, size = storing(await self._membership.require_live()), sum(file.size for file in request.files)
        chooser, ratio, one_off = Chooser(self._prober, self._membership, workers), request.compression_ratio, None
        chooser.transports(request.transport)
        if not request.name:
            room = room_in(self._datasets.with_free_capacity(workers), size)
            one_off = await chooser.one_off_replication(request.job, size, ratio, room, "upload", request.can_multicast)
        placement = Placement(request.files, require_format(request.format), request.options, one_off, ratio)
        async with AsyncExitStack() as owner:
            dataset = await self._datasets.reserve(owner, request.name, request.overwrite, placement, workers)
            route = await chooser.for_storing(request.transport, request.can_multicast, size, copies_of(dataset))
            self._leases.find(request.lease).data.push_async_exit(owner.pop_all())
        return messages.PlaceDatasetResponse(dataset=dataset, route=route, probe_bytes=chooser.probe_bytes)

    async def commit_dataset(self, request: messages.CommitDatasetRequest) -> messages.CommitDatasetResponse:
        await self._datasets.commit(request.dataset_id)
        return messages.CommitDatasetResponse()

    async def import_dataset(self, request: messages.ImportDatasetRequest) -> messages.ImportDatasetResponse:
        importer = await self._importer()
        return messages.ImportDatasetResponse(report=await importer.import_files(request, self._membership.absent()))

    async def generate_dataset(self, request: messages.GenerateDatasetRequest) -> messages.GenerateDatasetResponse:
        return messages.GenerateDatasetResponse(report=await (await self._importer()).generate(request))

    async def _importer(self) -> Importer:
        workers = await self._membership.require_live()
        return Importer(self._datasets, workers, Chooser(self._prober, self._membership, workers))

    async def rebalance(self, request: messages.RebalanceRequest) -> messages.RebalanceResponse:
        return await self._upkeep.rebalance(request.names)

    async def drain_worker(self, request: messages.DrainWorkerRequest) -> messages.DrainWorkerResponse:
        return await self._upkeep.drain(request.worker, request.may_return)

    async def get_dataset(self, request: messages.GetDatasetRequest) -> messages.GetDatasetResponse:
        await self._membership.settled()
        lease = self._leases.find(request.lease) if request.lease else None
        dataset = self._datasets.find(parse_location(request.location))
        if lease:
            await lease.data.enter_async_context(self._datasets.pinned(dataset.id))
        return messages.GetDatasetResponse(dataset=self._datasets.with_addresses(dataset))

    async def list_datasets(self, _: object) -> messages.ListDatasetsResponse:
        return messages.ListDatasetsResponse(datasets=self._datasets.summaries())

    async def remove_dataset(self, request: messages.RemoveDatasetRequest) -> messages.RemoveDatasetResponse:
        return messages.RemoveDatasetResponse(names=await self._datasets.remove(request.name))

    async def probe_network(self, request: messages.ProbeNetworkRequest) -> messages.ProbeNetworkResponse:
        workers = await self._membership.require_live()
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
            live = self._datasets.with_free_capacity(await self._membership.require_live())
            document["workers"] = [vars(worker) for worker in live]

        def solve() -> messages.PlanResponse:
            problem = planning.problem_from_json(document)
            plan = planning.plan(
                replace(problem, in_bytes=problem.in_bytes or not request.workers), placement, time_limit=time_limit
            )
            return messages.PlanResponse(**planning.plan_to_json(plan))

        return await asyncio.to_thread(solve)

    async def submit_job(self, request: messages.SubmitJobRequest) -> messages.SubmitJobResponse:
        if len(request.idempotency_key) > _MAX_KEY_CHARACTERS:
            raise BadInput(f"an idempotency key has at most {_MAX_KEY_CHARACTERS} characters")
        if record := self._jobs.with_key(request.idempotency_key):
            return messages.SubmitJobResponse(job=record.job.id)
        lease = self._leases.find(request.lease) if request.lease else None
        record = self._jobs.submit(request.spec, request.idempotency_key, lease.data if lease else None)
        if lease:
            lease.work.push_async_callback(record.cancel)
        return messages.SubmitJobResponse(job=record.job.id)

    async def watch_job(
        self, request: messages.WatchJobRequest, stream: Stream[messages.WatchJobRequest, messages.WatchJobResponse]
    ) -> None:
        record = self._jobs.find(request.job)
        if request.lease:
            self._leases.find(request.lease).work.push_async_callback(record.cancel)
        async for job in record.watch():
            await stream.send(messages.WatchJobResponse(job=job))

    async def list_jobs(self, _: object) -> messages.ListJobsResponse:
        listed = messages.ListJobsResponse(jobs=self._jobs.all())
        for job in listed.jobs:  # WatchJob has these, and a thousand of them are too much for one answer
            job.report.ClearField("per_worker")
            job.report.ClearField("printed")
            if not job.report.ByteSize():
                job.ClearField("report")
        return listed

    async def cancel_job(self, request: messages.CancelJobRequest) -> messages.CancelJobResponse:
        record = self._jobs.find(request.job)
        await record.cancel()
        return messages.CancelJobResponse(job=record.job)

    async def get_schedule(self, request: messages.GetScheduleRequest) -> messages.GetScheduleResponse:
        driver = self._jobs.find(request.job).driver
        if not (driver and (step := driver.step) and step.shuffle):
            raise NotFound(f"job {request.job} has no schedule yet, or ended too long ago")
        return messages.GetScheduleResponse(workers=[m.info.name for m in step.workers], rounds=step.shuffle.rounds)


def _reachable(address: str, caller: str) -> str:
    """A worker that listens on every interface is reached at the address it called from."""
    if is_unix(address):
        return address
    host, port = split_address(address)
    seen = unquote(caller).partition(":")[2].rpartition(":")[0] if caller.startswith("ipv") else "localhost"
    return f"{seen}:{port}" if host in WILDCARD_HOSTS else address
