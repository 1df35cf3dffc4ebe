"""A link: one gRPC bidirectional stream, with frames out and acknowledgements back."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import grpc

from hetcdc.errors import HetcdcError, Unreachable
from hetcdc.failures import error_of
from hetcdc.rpc import MESSAGE_OVERHEAD_BYTES
from hetcdc.rpc.channels import WORKER_CURE, Channels, calling, describe
from hetcdc.transport.frames import pack
from hetcdc.v1.storage_pb2 import Peer
from hetcdc.v1.worker_pb2 import Piece, PushRequest, PushResponse, Receipt

NOTHING = memoryview(b"")
_PUSH = "/hetcdc.v1.DataService/Push"


class Change:
    """Lets tasks wait for some state to change."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event.clear()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._event.wait()


def serialise(header: Piece) -> bytes:
    """As it stands in a frame."""
    return PushRequest(pieces=[header]).SerializeToString()


class Link:
    """Pieces queue up while earlier frames are on their way, and then leave together."""

    def __init__(
        self, peer: Peer, destination: PushRequest, frame_bytes: int, window_bytes: int, change: Change | None = None
    ) -> None:
        self._peer = peer
        self._destination = destination.SerializeToString()
        self._frame_bytes = frame_bytes
        self._window_bytes = window_bytes
        self._queue: deque[tuple[bytes, memoryview]] = deque()
        self._queued_bytes = 0
        self._unacknowledged: deque[tuple[int, int]] = deque()
        """The bytes and the pieces of each frame."""
        self._unacknowledged_bytes = 0
        self._closing = False
        self._writable = Change()
        self.change = change or Change()
        self.on_receipt: Callable[[Receipt], None] = lambda _: None
        self.pieces_put = 0
        self.pieces_acknowledged = 0
        self.wire_bytes = 0

    @property
    def outstanding_bytes(self) -> int:
        return self._queued_bytes + self._unacknowledged_bytes

    def has_room(self, length: int) -> bool:
        return not self._queue or self._queued_bytes + length <= self._window_bytes

    async def put(self, header: bytes, payload: memoryview) -> None:
        if not self.has_room(len(payload)):
            await self.change.until(lambda: self.has_room(len(payload)))
        self.put_now(header, payload)

    def put_now(self, header: bytes, payload: memoryview = NOTHING) -> None:
        self._queue.append((header, payload))
        self._queued_bytes += len(payload) + len(header)
        self.pieces_put += 1
        self._writable.notify()

    async def acknowledged(self, pieces: int) -> None:
        await self.change.until(lambda: self.pieces_acknowledged >= pieces)

    def close(self) -> None:
        self._closing = True
        self._writable.notify()

    async def run(self, channels: Channels) -> None:
        channel = await channels.to(self._peer.address)
        call: grpc.aio.StreamStreamCall[bytes, PushResponse]
        call = channel.stream_stream(_PUSH, response_deserializer=PushResponse.FromString)()
        writer = asyncio.create_task(self._write(call))
        try:
            with calling(describe(self._peer), WORKER_CURE):
                async for response in call:
                    self._on_response(response)
            if self.pieces_acknowledged < self.pieces_put or not self._closing:
                raise Unreachable(f"{describe(self._peer)} ended a transfer early")
        except HetcdcError as error:
            error.peer = self._peer.id
            raise
        finally:
            writer.cancel()
            call.cancel()

    def _on_response(self, response: PushResponse) -> None:
        self.wire_bytes += response.ByteSize() + MESSAGE_OVERHEAD_BYTES
        if response.HasField("failure"):
            raise error_of(response.failure)
        if response.HasField("receipt"):
            self.on_receipt(response.receipt)
            return
        size, pieces = self._unacknowledged.popleft()
        self._unacknowledged_bytes -= size
        self.pieces_acknowledged += pieces
        self._writable.notify()
        self.change.notify()

    async def _write(self, call: grpc.aio.StreamStreamCall[bytes, PushResponse]) -> None:
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the reader learns why
            while True:
                await self._writable.until(
                    lambda: self._unacknowledged_bytes < self._window_bytes if self._queue else self._closing
                )
                if not self._queue:
                    break
                await call.write(self._take_frame())
            await call.done_writing()

    def _take_frame(self) -> bytes:
        headers, payloads, size = [self._destination], [], 0
        while self._queue and size < self._frame_bytes:
            header, payload = self._queue.popleft()
            headers.append(header)
            payloads.append(payload)
            size += len(header) + len(payload)
        frame = pack(payloads, (*headers, PushRequest(lengths=map(len, payloads)).SerializeToString()))
        self._destination = b""
        self._queued_bytes -= size
        self._unacknowledged.append((len(frame), len(payloads)))
        self._unacknowledged_bytes += len(frame)
        self.wire_bytes += len(frame) + MESSAGE_OVERHEAD_BYTES
        self.change.notify()
        return frame
