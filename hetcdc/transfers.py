"""A client's files on their way to the workers, and datasets on their way back."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

import grpc

from hetcdc.engine.compression import sample_ratio
from hetcdc.errors import BadInput, BadState
from hetcdc.files.listing import Listing
from hetcdc.files.locations import Location
from hetcdc.files.outputs import MARKER, Marker, OutputFolder
from hetcdc.files.reading import FileSet
from hetcdc.files.writing import FileWriter
from hetcdc.progress import Show, counter
from hetcdc.remote import LONG_S, Remote
from hetcdc.rpc.channels import CALL_TIMEOUT_S
from hetcdc.sizes import MIB
from hetcdc.transport.replicas import download, holders_of, size_of, store_report, upload
from hetcdc.transport.routes import Outlets
from hetcdc.v1 import coordinator_pb2 as messages
from hetcdc.v1.job_pb2 import Report
from hetcdc.v1.storage_pb2 import Dataset, Peer
from hetcdc.v1.worker_pb2 import PushRequest, Upload

_WINDOW_BYTES = 32 * MIB
_REACH_TIMEOUT_S = 5


class Transfers:
    def __init__(self, remote: Remote, outlets: Outlets, show: Show) -> None:
        self._remote = remote
        self._outlets = outlets
        self._show = show

    async def require_reachable(self, workers: Sequence[Peer | messages.WorkerInfo]) -> None:
        """Through a forwarded port, only the coordinator is. One worker that answers shows that this is not so."""

        async def answers(address: str) -> bool:
            with suppress(grpc.RpcError):
                check: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
                check = (await self._outlets.channels.to(address)).unary_unary("/grpc.health.v1.Health/Check")
                await check(b"", timeout=_REACH_TIMEOUT_S)
                return True
            return False

        asking = [asyncio.create_task(answers(worker.address)) for worker in workers[:8] if worker.address]
        try:
            async for answered in asyncio.as_completed(asking):
                if answered.result():
                    return
        finally:
            for task in asking:
                task.cancel()
        if asking:
            raise BadState(
                f"this machine cannot reach the workers, such as {workers[0].name} at {workers[0].address}, and its "
                "files travel straight to and from them. Use dataset: or s3:// as the input and output, or run the "
                "client inside the cluster's network"
            )

    async def store(
        self, lease: str, listing: Listing, request: messages.PlaceDatasetRequest
    ) -> tuple[Dataset, Report]:
        """Place a dataset, and stream its bytes straight to the holders."""
        started, source = time.monotonic(), FileSet(listing.files)
        request.MergeFrom(messages.PlaceDatasetRequest(lease=lease, files=listing.files, format=listing.format))
        request.can_multicast = bool(self._outlets.interface)
        if request.transport == "multicast" and request.name and not request.can_multicast:
            raise BadInput("to put over multicast, pass --multicast-interface NAME")
        request.compression_ratio = sample_ratio(source, source.size)
        async with self._remote.calls() as coordinator:
            placed = await coordinator.PlaceDataset(request, timeout=LONG_S)
        dataset, planned = placed.dataset, time.monotonic()
        await self.require_reachable(dataset.slots)
        destination = PushRequest(upload=Upload(dataset_id=dataset.id, durable=bool(dataset.name)))
        async with self._outlets.open(
            placed.route, dataset.slots, holders_of(dataset.splits), destination, _WINDOW_BYTES
        ) as transport:
            await upload(dataset.splits, source, transport, advance=counter(self._show, "store", source.size))
        source.verify()
        async with self._remote.calls() as coordinator:
            await coordinator.CommitDataset(messages.CommitDatasetRequest(dataset_id=dataset.id), timeout=LONG_S)
        wire_bytes = transport.wire_bytes + placed.probe_bytes
        return dataset, store_report(dataset, placed.route.transport, wire_bytes, started, planned)

    async def fetch(self, lease: str, location: Location, folder: OutputFolder) -> tuple[Dataset, int]:
        async with self._remote.calls() as coordinator:
            request = messages.GetDatasetRequest(location=str(location), lease=lease)
            dataset = (await coordinator.GetDataset(request, timeout=CALL_TIMEOUT_S)).dataset
        if dataset.name:
            await self.require_reachable([slot for slot in dataset.slots if slot.address])
        folder.empty()  # an earlier try may have left something
        writer, advance = FileWriter(folder.staging, dataset.files), counter(self._show, "fetch", size_of(dataset))

        def write(position: int, data: memoryview) -> None:
            writer.write(position, data)
            advance(len(data))

        wire_bytes = await download(dataset, self._outlets.channels, write)
        if dataset.job:
            marker = Marker(dataset.format, [file.name.decode() for file in dataset.files], dataset.job)
            (folder.staging / MARKER).write_bytes(marker.serialise())
        folder.commit()
        return dataset, wire_bytes
