"""The sending end of a multicast transfer."""

import asyncio
import secrets
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from hetcdc.sizes import KIB
from hetcdc.transport.direct import DirectTransport
from hetcdc.transport.links import Change, Link, serialise
from hetcdc.transport.multicast import sockets
from hetcdc.transport.multicast.datagrams import CLOCK_MODULUS, INDEX, Codec, Header, overhead_bytes
from hetcdc.v1.storage_pb2 import Route
from hetcdc.v1.worker_pb2 import Opening, Piece, Receipt, Repair

_BLOCK_BYTES = 256 * KIB
_RECEIPT_S = 0.03
"""How often a sender hears from one receiver or another."""
_MAX_RECEIPT_S = 0.5
_DEAF_AFTER = 100
"""A receiver that has lost most of this many datagrams is served directly from then on."""
_CLOCK_DRIFT = 200e-6


@dataclass(slots=True)
class _Block:
    sealed: memoryview
    count: int
    waiting: int
    """The receivers that have not assembled it."""


@dataclass
class _Receiver:
    link: Link
    cell: int
    unassembled: dict[int, _Block] = field(default_factory=dict)
    unaccounted: dict[int, _Block] = field(default_factory=dict)
    """Those of them that no receipt has yet passed over."""
    sent_bytes: int = 0
    used_bytes: int = 0
    polled: int = 0
    waiting_since: float = 0
    least_delay_us: float | None = None
    delay_seen: float = 0
    lost: float = 0
    counted: float = 0
    arrived: int = 0
    deaf: bool = False


class MulticastTransport:
    def __init__(self, direct: DirectTransport, interface: sockets.Interface, route: Route) -> None:
        self._direct = direct
        self._interface = interface
        self._pacer = interface.pacer
        self._group = sockets.parse_group(route.multicast_group)
        self._start_rate = route.start_bytes_per_second
        self.piece_bytes = min(_BLOCK_BYTES, direct.block_bytes)
        map_bytes = (len(direct.peers) + 7) // 8
        self._opening = Opening(
            transfer=secrets.randbits(64),
            key=secrets.token_bytes(16),
            map_bytes=map_bytes,
            chunk_bytes=interface.datagram_bytes - overhead_bytes(map_bytes),
            receipt_bytes=direct.link_window_bytes // 3,
        )
        self._codec = Codec(self._opening)
        self._receivers: dict[int, _Receiver] = {}
        self._change = Change()
        self._blocks_sent = 0
        self._kept_bytes = 0
        self._datagram_bytes = 0
        self.repair_bytes = 0

    @property
    def wire_bytes(self) -> int:
        return self._direct.wire_bytes + self._datagram_bytes

    def reached(self) -> list[int]:
        return [index for index, receiver in self._receivers.items() if receiver.arrived]

    async def opened(self, receivers: Collection[int]) -> Self:
        listening = [index for index in receivers if self._direct.peers[index].cell]
        self._opening.receipt_seconds = min(_MAX_RECEIPT_S, _RECEIPT_S * len(listening))
        for index in listening:
            self._opening.index = index
            receiver = self._receivers[index] = _Receiver(self._direct.link_to(index), self._direct.peers[index].cell)
            receiver.link.on_receipt = partial(self._on_receipt, receiver)
            receiver.link.put_now(serialise(Piece(opening=self._opening)))
        await self._direct.flushed()
        self._pacer.start(self._start_rate, time.monotonic())
        self._poller = self._direct.tasks.create_task(self._poll_the_silent())
        return self

    async def send(self, header: Piece, payload: memoryview, needs: Mapping[int, int]) -> None:
        hearing = {k: self._receivers[k] for k in needs if k in self._receivers and not self._receivers[k].deaf}
        if len(hearing) < len(needs):
            await self._direct.send(header, payload, {k: length for k, length in needs.items() if k not in hearing})
        if not hearing:
            return
        window = self._direct.link_window_bytes

        def has_room() -> bool:
            full = any(receiver.sent_bytes - receiver.used_bytes >= window for receiver in hearing.values())
            return not full and self._kept_bytes < max(window, self._direct.window_bytes)

        await self._change.until(has_room)
        number, sealed = self._blocks_sent, self._codec.seal(self._blocks_sent, header, payload)
        block = _Block(memoryview(sealed), -(-len(sealed) // self._opening.chunk_bytes), len(hearing))
        self._kept_bytes += len(sealed)
        for receiver in hearing.values():
            if not receiver.unaccounted:
                receiver.waiting_since = time.monotonic()
            receiver.unassembled[number] = receiver.unaccounted[number] = block
            receiver.sent_bytes += len(sealed)
        address = sockets.address_of(self._group, (receiver.cell for receiver in hearing.values()))
        await self._send_block(number, block, sum(1 << index for index in hearing), address)
        self._blocks_sent += 1

    async def flushed(self) -> None:
        self._poll(self._receivers.values())
        await self._change.until(lambda: not self._kept_bytes)
        await self._direct.flushed()

    async def finish(self) -> None:
        await self.flushed()
        self._poller.cancel()
        await self._direct.finish()

    async def _send_block(self, number: int, block: _Block, receivers: int, address: tuple[str, int]) -> None:
        size, chunk = self._interface.datagram_bytes, self._opening.chunk_bytes
        most = min(sockets.MAX_BATCH_DATAGRAMS, sockets.MAX_BATCH_BYTES // size)
        first = 0
        while first < block.count:
            batches = -(-(block.count - first) // max(2, min(most, int(self._pacer.batch_bytes / size))))
            last = first + -(-(block.count - first) // batches)
            length = len(block.sealed[first * chunk : last * chunk]) + (last - first) * (size - chunk)
            await asyncio.sleep(self._pacer.take_turn(length, time.monotonic()))
            header = self._codec.write_header(Header(number, block.count, time.time_ns() // 1000, receivers))
            parts: list[bytes | memoryview] = []
            for index in range(first, last):
                parts += header, INDEX.pack(index), block.sealed[index * chunk : (index + 1) * chunk]
            await self._interface.send(b"".join(parts), address)
            self._datagram_bytes += length
            first = last

    def _on_receipt(self, receiver: _Receiver, receipt: Receipt) -> None:
        now, lost, counted = time.monotonic(), 0, 0
        receiver.used_bytes, receiver.waiting_since = receipt.used_bytes, now
        for missing in receipt.missing:
            if block := receiver.unassembled.get(missing.block):
                self._repair(receiver, missing.block, block, missing.indexes)
                if receiver.unaccounted.pop(missing.block, None):
                    lost, counted = lost + len(missing.indexes), counted + block.count
        for number in receipt.assembled:
            block = receiver.unassembled.pop(number)
            counted += block.count * bool(receiver.unaccounted.pop(number, None))
            block.waiting -= 1
            if not block.waiting:
                self._kept_bytes -= len(block.sealed)
        for number in [number for number in receiver.unaccounted if number < receipt.horizon]:
            block = receiver.unaccounted.pop(number)
            self._repair(receiver, number, block, range(block.count))
            lost, counted = lost + block.count, counted + block.count

        receiver.arrived += counted - lost
        remembered = _DEAF_AFTER / max(_DEAF_AFTER, receiver.counted)
        receiver.lost, receiver.counted = receiver.lost * remembered + lost, receiver.counted * remembered + counted
        receiver.deaf |= receiver.counted >= _DEAF_AFTER and receiver.lost > 0.8 * receiver.counted
        if receipt.HasField("delay"):  # silence says nothing about the pace
            if (queued_s := self._queued_seconds(receiver, receipt.delay, now)) is not None:
                self._pacer.on_delay(queued_s, now)
            self._pacer.on_loss(lost, counted, now)
        self._change.notify()

    @staticmethod
    def _queued_seconds(receiver: _Receiver, delay_us: int, now: float) -> float | None:
        """The two clocks differ, so only the excess over the least delay means anything."""
        if (least := receiver.least_delay_us) is None:
            receiver.least_delay_us, receiver.delay_seen = delay_us, now
            return None
        excess = (delay_us - least + CLOCK_MODULUS / 2) % CLOCK_MODULUS - CLOCK_MODULUS / 2
        excess -= _CLOCK_DRIFT * (now - receiver.delay_seen) * 1e6
        excess = excess if 0 < excess < 10e6 else 0  # a wait that long is a clock being set
        receiver.least_delay_us, receiver.delay_seen = delay_us - excess, now
        return excess / 1e6

    def _repair(self, receiver: _Receiver, number: int, block: _Block, indexes: Collection[int]) -> None:
        chunk = self._opening.chunk_bytes
        chunks = b"".join(block.sealed[index * chunk : (index + 1) * chunk] for index in indexes)
        receiver.link.put_now(
            serialise(Piece(repair=Repair(block=number, count=block.count, indexes=indexes))), memoryview(chunks)
        )
        self.repair_bytes += len(chunks)

    def _poll(self, receivers: Iterable[_Receiver]) -> None:
        for receiver in receivers:
            if receiver.unaccounted and receiver.polled <= next(iter(receiver.unaccounted)) < self._blocks_sent:
                receiver.polled = self._blocks_sent
                receiver.link.put_now(serialise(Piece(poll=self._blocks_sent)))

    async def _poll_the_silent(self) -> None:
        """Receipts follow datagrams, so a receiver that has lost the last ones, or all, must be asked."""
        patience = 0.05 + 1.5 * self._opening.receipt_seconds
        while True:
            await asyncio.sleep(patience / 3)
            now = time.monotonic()
            self._poll(receiver for receiver in self._receivers.values() if now - receiver.waiting_since > patience)
