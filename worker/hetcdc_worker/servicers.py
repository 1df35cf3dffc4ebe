"""The worker's gRPC services."""

import asyncio
from contextlib import AbstractAsyncContextManager, ExitStack, nullcontext, suppress

import grpc

from hetcdc.errors import Aborted, HetcdcError, explain
from hetcdc.failures import failure_of
from hetcdc.rpc.serving import Stream
from hetcdc.sources import Extent, Source
from hetcdc.transport import Destination
from hetcdc.transport.frames import pack
from hetcdc.transport.receiving import Receivers
from hetcdc.transport.replicas import PULL_BYTES, download, extent_message, extents_from, read_piece
from hetcdc.v1 import worker_pb2 as messages
from hetcdc_worker.delivery import send_files
from hetcdc_worker.inputs import Inputs, list_inputs, open_listed
from hetcdc_worker.resources import Resources
from hetcdc_worker.sessions import Session
from hetcdc_worker.threads import in_thread
from hetcdc_worker.workshop import Workshop


class WorkerServicer:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self.sessions: set[Session] = set()
        self._closing: set[asyncio.Task[None]] = set()

    async def list_files(self, request: messages.ListFilesRequest) -> messages.ListFilesResponse:
        return await in_thread(list_inputs, self._resources, request)

    async def inspect(self, request: messages.InspectRequest) -> messages.InspectResponse:
        with ExitStack() as cleanup:
            workshop = Workshop(self._resources, request.work, cleanup)
            try:
                await in_thread(workshop.open)
                return await workshop.compute(workshop.program.inspect, extents_from(request.extents))
            except HetcdcError as error:  # a status has room for neither a traceback nor a place
                return messages.InspectResponse(failure=failure_of(error))

    async def count_lines(self, request: messages.CountLinesRequest) -> messages.CountLinesResponse:
        inputs = await in_thread(Inputs, request.inputs, self._resources)
        return messages.CountLinesResponse(lines=await in_thread(inputs.count_lines, extents_from(request.extents)))

    async def run_job(self, stream: Stream[messages.RunJobRequest, messages.RunJobResponse]) -> None:
        session = Session(self._resources)
        self.sessions.add(session)

        async def forward_events() -> None:
            with suppress(asyncio.QueueShutDown, grpc.aio.InternalError):
                while True:
                    await stream.send(await session.events.get())

        forwarding = asyncio.create_task(forward_events())
        try:
            await session.follow(stream)
        finally:
            await asyncio.shield(self._close(session))
        await forwarding  # gRPC cannot end a call while a write is pending

    async def fill_replicas(self, request: messages.FillReplicasRequest) -> messages.FillReplicasResponse:
        resources, extents = self._resources, extents_from(request.extents)
        resources.store.expect(request.dataset_id)
        async with resources.store.receiving(request.dataset_id, durable=True) as replicas:
            match request.WhichOneof("source"):
                case "holders":
                    await download(request.holders, resources.outlets.channels, replicas.append, extents)
                case "generate":
                    from hetcdc.teragen import TeraGen

                    await replicas.copy(TeraGen("random" if request.generate == "random" else "teragen"), extents)
                case _:
                    files = await in_thread(open_listed, request.files.files, resources.name)
                    await replicas.copy(files, extents)
                    await in_thread(files.verify)
        return messages.FillReplicasResponse()

    async def spread_files(self, request: messages.SpreadFilesRequest) -> messages.SpreadFilesResponse:
        name, dataset = self._resources.name, request.dataset
        files = await in_thread(open_listed, dataset.files, name)
        own = [number for number, file in enumerate(dataset.files) if file.origin.worker == name]
        wire_bytes = await send_files(self._resources, dataset, request.route, files, own)
        await in_thread(files.verify)
        return messages.SpreadFilesResponse(wire_bytes=wire_bytes)

    async def check_replicas(self, request: messages.CheckReplicasRequest) -> messages.CheckReplicasResponse:
        damaged = await self._resources.store.check(request.dataset_id, extents_from(request.extents))
        return messages.CheckReplicasResponse(damaged=map(extent_message, damaged))

    async def probe(self, request: messages.ProbeRequest) -> messages.ProbeResponse:
        from hetcdc_worker.probing import probe

        return await probe(self._resources, request)

    async def drop_dataset(self, request: messages.DropDatasetRequest) -> messages.DropDatasetResponse:
        await self._resources.store.drop(request.dataset_id, extents_from(request.keep))
        return messages.DropDatasetResponse()

    async def close(self) -> None:
        """Wait until every job has cleaned up after itself."""
        for session in list(self.sessions):
            self._close(session)
        await asyncio.gather(*self._closing)

    def _close(self, session: Session) -> asyncio.Task[None]:
        self.sessions.discard(session)
        task = asyncio.create_task(session.close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
        return task


class DataServicer:
    takes_bytes = True

    def __init__(self, resources: Resources, sessions: set[Session]) -> None:
        self._resources = resources
        self._sessions = sessions
        self._receivers = Receivers(self._destination, resources.outlets.interface)

    async def push(self, stream: Stream[bytes, bytes]) -> None:
        await self._receivers.serve(stream, self._resources.name)

    async def pull(self, raw: bytes, stream: Stream[bytes, bytes]) -> None:
        request = messages.PullRequest.FromString(raw)

        def read(source: Source, extent: Extent) -> bytes:
            header, data = read_piece(source, extent)
            return pack(
                [data], [messages.PullResponse(position=extent.position, checksum=header.checksum).SerializeToString()]
            )

        try:
            source = await in_thread(self._resources.store.open, request.dataset_id)
            for extent in extents_from(request.extents):
                for part in extent.cut(PULL_BYTES):
                    await stream.send(await in_thread(read, source, part))
        except (HetcdcError, OSError) as error:
            explained = explain(error)
            raise type(explained)(f"worker {self._resources.name}: {explained}") from None

    def _destination(self, frame: messages.PushRequest) -> AbstractAsyncContextManager[Destination]:
        if frame.HasField("upload"):
            return self._resources.store.receiving(frame.upload.dataset_id, frame.upload.durable)
        for session in self._sessions:
            if session.attempt == frame.attempt and session.job:
                return nullcontext(session.job.inbox)
        raise Aborted(f"attempt {frame.attempt.number} of job {frame.attempt.job} is not running here")
