"""The relay transport: a payload goes once to the relay, which streams it on to its receivers."""

import logging
import secrets
from collections import deque
from collections.abc import Collection, Mapping
from typing import Self

from hetcdc.errors import HetcdcError
from hetcdc.sizes import KIB
from hetcdc.transport.direct import DirectTransport
from hetcdc.transport.links import Link, serialise
from hetcdc.v1.storage_pb2 import Peer
from hetcdc.v1.worker_pb2 import Forward, Opening, Piece, PushRequest

log = logging.getLogger(__name__)

_FRAME_BYTES = 128 * KIB
"""The relay passes a frame on only when it has all of it, and uplinks are thin."""


class RelayTransport:
    """The relay acknowledges a piece once its receivers have. Until then it is kept here, in case the relay dies."""

    def __init__(self, direct: DirectTransport, relay: Peer) -> None:
        self._direct = direct
        self._transfer = secrets.randbits(64)
        self.piece_bytes = min(_FRAME_BYTES, direct.block_bytes)
        forward = PushRequest(forward=Forward(transfer=self._transfer, receivers=direct.peers))
        self._link = Link(relay, forward, self.piece_bytes, max(direct.window_bytes // 2, 2 * self.piece_bytes))
        self._kept: deque[tuple[Piece, memoryview, Mapping[int, int]]] = deque()
        self.relay_lost = False
        self._forwarded_bytes = 0
        self.repair_bytes = 0

    @property
    def wire_bytes(self) -> int:
        """With what the relay sends on."""
        return self._direct.wire_bytes + self._link.wire_bytes + self._forwarded_bytes

    async def opened(self, receivers: Collection[int]) -> Self:
        for receiver in receivers:
            self._direct.link_to(receiver).put_now(serialise(Piece(opening=Opening(transfer=self._transfer))))
        await self._direct.flushed()
        self._direct.tasks.create_task(self._run_link())
        return self

    async def send(self, header: Piece, payload: memoryview, needs: Mapping[int, int]) -> None:
        await self._link.change.until(lambda: self.relay_lost or self._link.has_room(len(payload)))
        self._forget_acknowledged()
        if self.relay_lost or len(needs) < 2:
            await self._direct.send(header, payload, needs)
            return
        header.number = self._link.pieces_put + 1
        self._kept.append((header, payload, needs))
        addressed = Piece(needs=needs)
        addressed.MergeFrom(header)
        self._link.put_now(serialise(addressed), payload)

    async def flushed(self) -> None:
        pieces = self._link.pieces_put
        await self._link.change.until(lambda: self.relay_lost or self._link.pieces_acknowledged >= pieces)
        self._forget_acknowledged()
        await self._direct.flushed()

    async def finish(self) -> None:
        await self.flushed()
        self._link.close()
        await self._direct.finish()

    def _forget_acknowledged(self) -> None:
        while self._kept and self._kept[0][0].number <= self._link.pieces_acknowledged:
            header, _, needs = self._kept.popleft()
            self._forwarded_bytes += sum(needs.values()) + len(needs) * header.ByteSize()

    async def _run_link(self) -> None:
        try:
            await self._link.run(self._direct.channels)
        except HetcdcError as error:
            log.warning("going on without the relay: %s", error)
            self._forget_acknowledged()
            while self._kept:
                header, payload, needs = self._kept.popleft()
                self.repair_bytes += sum(needs.values())
                for receiver, length in needs.items():
                    self._direct.link_to(receiver).put_now(serialise(header), payload[:length])
            self.relay_lost = True
            self._link.change.notify()
