"""The worker's gRPC services."""

import asyncio
import os
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from pathlib import Path

import grpc

from hetcdc import machine
from hetcdc.engine.compression import sample_ratio
from hetcdc.errors import Aborted, HetcdcError, explain
from hetcdc.files.listing import list_files
from hetcdc.files.reading import FileSet
from hetcdc.rpc.serving import Stream
from hetcdc.sources import Extent, Source
from hetcdc.transport import Destination
from hetcdc.transport.frames import pack
from hetcdc.transport.receiving import Receivers
from hetcdc.transport.replicas import PULL_BYTES, extents_from, read_piece
from hetcdc.v1 import worker_pb2 as messages
from hetcdc_worker.inputs import open_shared
from hetcdc_worker.resources import Resources
from hetcdc_worker.sessions import Session
from hetcdc_worker.threads import in_thread


class WorkerServicer:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self.sessions: set[Session] = set()
        self._closing: set[asyncio.Task[None]] = set()

    async def list_files(self, request: messages.ListFilesRequest) -> messages.ListFilesResponse:
        listing = await in_thread(list_files, list(map(os.fsdecode, request.patterns)), request.format)
        files = FileSet(listing.files)
        ratio = await in_thread(sample_ratio, files, files.size)
        remote = machine.is_remote(Path(os.fsdecode(listing.files[0].origin.path)))
        return messages.ListFilesResponse(
            files=listing.files, format=listing.format.name, compression_ratio=ratio, remote=remote
        )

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

    async def copy_files(self, request: messages.CopyFilesRequest) -> messages.CopyFilesResponse:
        files = await in_thread(open_shared, request.files)
        async with self._resources.store.receiving(request.dataset_id, durable=True) as replicas:
            for extent in extents_from(request.extents):
                for part in extent.cut(PULL_BYTES):
                    await replicas.accept(*await in_thread(read_piece, files, part))
            await in_thread(files.verify)
        return messages.CopyFilesResponse()

    async def probe(self, request: messages.ProbeRequest) -> messages.ProbeResponse:
        from hetcdc_worker.probing import probe

        return await probe(self._resources, request)

    async def drop_dataset(self, request: messages.DropDatasetRequest) -> messages.DropDatasetResponse:
        await self._resources.store.drop(request.dataset_id)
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
