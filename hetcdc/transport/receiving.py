"""The receiving end of a link. What comes by a relay or by multicast joins the link's own pieces here."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from typing import TYPE_CHECKING

from hetcdc.errors import Aborted, HetcdcError, explain, root_cause
from hetcdc.failures import failure_of
from hetcdc.rpc.serving import Stream
from hetcdc.transport import Destination
from hetcdc.transport.frames import unpack
from hetcdc.transport.multicast.sockets import Interface
from hetcdc.v1.worker_pb2 import Opening, Piece, PushRequest, PushResponse

if TYPE_CHECKING:
    from hetcdc.transport.multicast.assembly import Assembler


class Discard:
    async def accept(self, header: Piece, payload: memoryview) -> None:
        pass


def pieces_of(frame: PushRequest, payload: memoryview) -> Iterator[tuple[Piece, memoryview]]:
    for header, length in zip(frame.pieces, frame.lengths, strict=True):
        yield header, payload[:length]
        payload = payload[length:]


async def refuse(stream: Stream[bytes, bytes], error: HetcdcError) -> None:
    """Say why, and wait for the sender to hang up."""
    await stream.send(PushResponse(failure=failure_of(error)).SerializeToString())
    await asyncio.Event().wait()


class _OneAtATime:
    """Several paths feed one destination. A relayed piece that comes again, directly, is dropped."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._lock = asyncio.Lock()
        self._last_number = 0

    async def accept(self, header: Piece, payload: memoryview) -> None:
        # The piece must not be lost half-used if it is the relay's call that is cancelled.
        await (asyncio.shield(self._accept(header, payload)) if header.number else self._accept(header, payload))

    async def _accept(self, header: Piece, payload: memoryview) -> None:
        async with self._lock:
            if not header.number or header.number > self._last_number:
                await self._destination.accept(header, payload)
                self._last_number = header.number or self._last_number


class Receivers:
    """All of a worker's incoming links."""

    def __init__(
        self,
        destination_of: Callable[[PushRequest], AbstractAsyncContextManager[Destination]],
        interface: Interface | None,
    ) -> None:
        self._destination_of = destination_of
        self._interface = interface
        self._transfers: dict[int, Destination] = {}

    async def serve(self, stream: Stream[bytes, bytes], name: str) -> None:
        try:
            await self._serve(stream)
        except Exception as error:
            if not isinstance(root_cause(error), HetcdcError | OSError):
                raise root_cause(error) from None
            explained = explain(error)
            await refuse(stream, type(explained)(f"worker {name}: {explained}"))

    async def _serve(self, stream: Stream[bytes, bytes]) -> None:
        async with AsyncExitStack() as stack:
            destination: Destination | None = None
            assembler = None
            async for raw in stream:
                frame, data = unpack(raw, PushRequest)
                if destination is None:
                    destination = await stack.enter_async_context(self._find(frame))
                for header, payload in pieces_of(frame, data):
                    match header.WhichOneof("control"):
                        case "opening":
                            destination = self._transfers[header.opening.transfer] = _OneAtATime(destination)
                            stack.callback(self._transfers.pop, header.opening.transfer)
                            if header.opening.key:
                                assembler = await stack.enter_async_context(
                                    self._assembler(header.opening, destination, stream)
                                )
                        case "repair" if assembler:
                            assembler.repair(header.repair, payload)
                        case "poll" if assembler:
                            assembler.poll(header.poll)
                        case _:
                            await destination.accept(header, payload)
                await stream.send(b"")

    def _find(self, frame: PushRequest) -> AbstractAsyncContextManager[Destination]:
        if frame.discard:
            return nullcontext(Discard())
        if not frame.HasField("transfer"):
            return self._destination_of(frame)
        if frame.transfer not in self._transfers:
            raise Aborted("the relayed transfer has ended")
        return nullcontext(self._transfers[frame.transfer])

    def _assembler(
        self, opening: Opening, destination: Destination, stream: Stream[bytes, bytes]
    ) -> AbstractAsyncContextManager[Assembler]:
        from hetcdc.transport.multicast.assembly import assembling

        return assembling(
            opening,
            self._interface,
            destination,
            lambda receipt: stream.send(PushResponse(receipt=receipt).SerializeToString()),
        )
