"""The direct transport: a link to each receiver, which gets only as much of a payload as it needs."""

import asyncio
from collections.abc import Coroutine, Mapping, Sequence

from hetcdc.rpc.channels import Channels
from hetcdc.sizes import KIB, MIB
from hetcdc.transport.links import Change, Link, serialise
from hetcdc.v1.storage_pb2 import Peer
from hetcdc.v1.worker_pb2 import Piece, PushRequest


class DirectTransport:
    """The other transports use its links for control and repair."""

    repair_bytes = 0

    def __init__(
        self,
        channels: Channels,
        peers: Sequence[Peer],
        destination: PushRequest,
        window_bytes: int,
        tasks: asyncio.TaskGroup,
        shared_window_bytes: int = 0,
    ) -> None:
        self.channels = channels
        self.peers = peers
        self.tasks = tasks
        self.window_bytes = window_bytes
        self._destination = destination
        self._links: dict[int, Link] = {}
        each = window_bytes // max(1, len(peers) - 1)
        self.piece_bytes = max(64 * KIB, min(4 * MIB, each // 2))
        self.link_window_bytes = max(each, 2 * self.piece_bytes)
        self.block_bytes = self.piece_bytes
        """The longest payload for a transport that keeps its own pace."""
        self._shared_window_bytes = shared_window_bytes
        self._acknowledgement = Change()
        if shared_window_bytes:
            self.piece_bytes = min(self.piece_bytes, shared_window_bytes // 2)

    @property
    def wire_bytes(self) -> int:
        return sum(link.wire_bytes for link in self._links.values())

    def link_to(self, receiver: int) -> Link:
        if receiver not in self._links:
            self._links[receiver] = Link(
                self.peers[receiver], self._destination, self.block_bytes, self.link_window_bytes, self._acknowledgement
            )
            self.tasks.create_task(self._links[receiver].run(self.channels))
        return self._links[receiver]

    async def send(self, header: Piece, payload: memoryview, needs: Mapping[int, int]) -> None:
        serialised = serialise(header)
        for receiver, length in needs.items():
            if self._shared_window_bytes:
                await self._acknowledgement.until(self._has_room)
            await self.link_to(receiver).put(serialised, payload[:length])

    def _has_room(self) -> bool:
        return sum(link.outstanding_bytes for link in self._links.values()) < self._shared_window_bytes

    def flushed(self) -> Coroutine[None, None, None]:
        """Done when all that has been sent so far is acknowledged."""
        return _acknowledged([(link, link.pieces_put) for link in self._links.values()])

    async def finish(self) -> None:
        for link in self._links.values():
            link.close()


async def _acknowledged(marks: Sequence[tuple[Link, int]]) -> None:
    for link, pieces in marks:
        await link.acknowledged(pieces)
