"""The sending end of a shuffle: encode each wave's packets as its schedule arrives."""

import asyncio
import time
from collections.abc import Collection

from hetcdc.engine import coding
from hetcdc.transport import Transport
from hetcdc.v1 import worker_pb2 as messages
from hetcdc.v1.job_pb2 import Packet
from hetcdc_worker.inbox import slices_of
from hetcdc_worker.resources import Resources


class Outbox:
    """It serves one set of live workers. After a loss, a new one takes its place."""

    def __init__(
        self, resources: Resources, order: messages.StartOrder, read_mapped: coding.ReadSlice, costs: messages.Stored
    ) -> None:
        self._resources = resources
        self._order = order
        self._read_mapped = read_mapped
        self._costs = costs
        self.waves: asyncio.Queue[messages.ShuffleOrder | None] = asyncio.Queue()
        """None ends them."""
        self.all_sent = asyncio.Event()

    async def run(self, attempt: messages.Attempt, live: Collection[int]) -> None:
        order, transport = self._order, None
        if wave := await self.waves.get():  # by now every peer knows the job
            try:
                async with self._resources.outlets.open(
                    order.route,
                    order.workers,
                    set(live) - {order.index},
                    messages.PushRequest(attempt=attempt),
                    order.window_bytes,
                ) as transport:
                    while wave:
                        await self._send(wave, transport)
                        wave = await self.waves.get()
            finally:
                if transport:
                    self._costs.shuffle_wire_bytes += transport.wire_bytes
                    self._costs.repair_bytes += transport.repair_bytes
                    self._resources.bytes_by_kind.update(
                        shuffle_wire=transport.wire_bytes, repair=transport.repair_bytes
                    )
        self.all_sent.set()

    async def _send(self, wave: messages.ShuffleOrder, transport: Transport) -> None:
        for scheduled in wave.sends.packets:
            for packet in coding.cut(slices_of(scheduled), transport.piece_bytes):
                started = time.perf_counter()
                payload = coding.encode(packet, self._read_mapped)
                self._costs.encode_seconds += time.perf_counter() - started
                receivers, blocks, offsets, lengths = zip(*packet, strict=True)
                header = Packet(receivers=receivers, blocks=blocks, offsets=offsets, lengths=lengths)
                needs = dict(zip(receivers, lengths, strict=True))
                await transport.send(messages.Piece(wave=wave.wave, packet=header), payload, needs)
                self._resources.bytes_by_kind["load"] += len(payload)
        if wave.last:
            await transport.flushed()
