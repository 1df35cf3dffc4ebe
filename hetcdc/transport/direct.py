"""The direct transport: a gRPC bidirectional stream to each receiver, with frames out and acknowledgements back."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import grpc

from hetcdc.errors import Unreachable
from hetcdc.rpc import MESSAGE_OVERHEAD_BYTES
from hetcdc.rpc.channels import WORKER_CURE, Channels, calling, describe, error_of
from hetcdc.sizes import KIB, MIB
from hetcdc.transport.frames import pack
from hetcdc.v1.storage_pb2 import Peer
from hetcdc.v1.worker_pb2 import Piece, PushRequest, PushResponse

_PUSH = "/hetcdc.v1.DataService/Push"


class _Link:
    """Pieces queue up while earlier frames are on their way, and then leave together."""

    def __init__(self, peer: Peer, destination: bytes, frame_bytes: int, window_bytes: int) -> None:
        self._peer = peer
        self._destination = destination
        self._frame_bytes = frame_bytes
        self._window_bytes = window_bytes
        self._headers: list[bytes] = []
        self._payloads: list[memoryview] = []
        self._queued_bytes = 0
        self._unacknowledged: deque[int] = deque()
        self._closing = False
        self._writable = asyncio.Event()
        self._drained = asyncio.Event()
        self.wire_bytes = 0

    async def put(self, header: bytes, payload: memoryview) -> None:
        while self._payloads and self._queued_bytes + len(payload) > self._frame_bytes:
            self._drained.clear()
            await self._drained.wait()
        self._headers.append(header)
        self._payloads.append(payload)
        self._queued_bytes += len(payload) + len(header)
        self._writable.set()

    def close(self) -> None:
        self._closing = True
        self._writable.set()

    async def run(self, channels: Channels) -> None:
        channel = await channels.to(self._peer.address)
        call: grpc.aio.StreamStreamCall[bytes, PushResponse]
        call = channel.stream_stream(_PUSH, response_deserializer=PushResponse.FromString)()
        writer = asyncio.create_task(self._write(call))
        try:
            with calling(describe(self._peer), WORKER_CURE):
                async for acknowledgement in call:
                    if acknowledgement.HasField("failure"):
                        raise error_of(acknowledgement.failure)
                    self._unacknowledged.popleft()
                    self._writable.set()
            if self._unacknowledged or self._payloads or not self._closing:
                raise Unreachable(f"{describe(self._peer)} ended a transfer early")
        finally:
            writer.cancel()
            call.cancel()

    async def _write(self, call: grpc.aio.StreamStreamCall[bytes, PushResponse]) -> None:
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the reader learns why
            while self._payloads or not self._closing:
                if self._payloads and sum(self._unacknowledged) < self._window_bytes:
                    await call.write(self._take_frame())
                else:
                    self._writable.clear()
                    await self._writable.wait()
            await call.done_writing()

    def _take_frame(self) -> bytes:
        lengths = PushRequest(lengths=map(len, self._payloads)).SerializeToString()
        frame = pack(self._payloads, (self._destination, *self._headers, lengths))
        self._headers, self._payloads, self._queued_bytes = [], [], 0
        self._drained.set()
        self._unacknowledged.append(len(frame))
        self.wire_bytes += len(frame) + 2 * MESSAGE_OVERHEAD_BYTES
        return frame


class DirectTransport:
    def __init__(
        self,
        channels: Channels,
        peers: Sequence[Peer],
        destination: PushRequest,
        window_bytes: int,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._channels = channels
        self._peers = peers
        self._destination = destination.SerializeToString()
        self._tasks = tasks
        self._links: dict[int, _Link] = {}
        each = window_bytes // max(1, len(peers) - 1)
        self.piece_bytes = max(64 * KIB, min(MIB, each // 2))
        self._window_bytes = max(each, self.piece_bytes + 1)

    @property
    def wire_bytes(self) -> int:
        return sum(link.wire_bytes for link in self._links.values())

    async def send(self, header: Piece, payload: memoryview, needs: Mapping[int, int]) -> None:
        serialised = PushRequest(pieces=[header]).SerializeToString()
        for receiver, length in needs.items():
            if receiver not in self._links:
                link = _Link(self._peers[receiver], self._destination, self.piece_bytes, self._window_bytes)
                self._links[receiver] = link
                self._tasks.create_task(link.run(self._channels))
            await self._links[receiver].put(serialised, payload[:length])

    def close(self) -> None:
        for link in self._links.values():
            link.close()


@asynccontextmanager
async def direct_transport(
    channels: Channels, peers: Sequence[Peer], destination: PushRequest, window_bytes: int
) -> AsyncIterator[DirectTransport]:
    async with asyncio.TaskGroup() as tasks:
        transport = DirectTransport(channels, peers, destination, window_bytes, tasks)
        yield transport
        transport.close()
