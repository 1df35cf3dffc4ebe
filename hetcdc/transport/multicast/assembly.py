"""The receiving end of a multicast transfer: datagrams into blocks, and receipts back."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from hetcdc.errors import DataLoss
from hetcdc.transport import Destination
from hetcdc.transport.links import Change
from hetcdc.transport.multicast.datagrams import CLOCK_MODULUS, INDEX, TRANSFER_BYTES, Codec
from hetcdc.transport.multicast.sockets import Interface
from hetcdc.v1.worker_pb2 import Opening, Piece, Receipt, Repair


class _Partial:
    __slots__ = ("chunks", "spoiled")

    def __init__(self, count: int) -> None:
        self.chunks: list[bytes | None] = [None] * count
        self.spoiled = False


class Assembler:
    """Each block is delivered once: below the horizon last reported, only repairs count."""

    def __init__(self, opening: Opening, drain: Callable[[], object] = lambda: None) -> None:
        self._opening = opening
        self._codec = Codec(opening)
        self._drain = drain
        self._partial: dict[int, _Partial] = {}
        self._assembled: set[int] = set()
        """Those at or above the reported horizon."""
        self._horizon = self._reported_horizon = 0
        self._receipt = Receipt()
        self._reported_at = 0.0
        self._used_bytes = self._reported_bytes = 0
        self.ready: deque[tuple[Piece, memoryview, int]] = deque()
        self.receipt_due = False
        self.change = Change()

    def on_datagrams(self, data: bytes, size: int, arrived_us: int) -> None:
        header_bytes, raw, block, chunks = self._codec.header_bytes, b"", 0, None
        for start in range(0, len(data) - header_bytes - INDEX.size, size):
            if not (raw and data.startswith(raw, start)):  # the datagrams of one batch have one header
                if chunks:
                    self._finish_if_whole(block)
                raw, chunks = data[start : start + header_bytes], None
                if not (header := self._codec.read_header(raw)):
                    continue
                block = header.block
                if block >= self._horizon:
                    self._horizon = block
                    self._receipt.delay = (arrived_us - header.sent_us) % CLOCK_MODULUS
                if (
                    header.receivers >> self._opening.index & 1
                    and block >= self._reported_horizon
                    and block not in self._assembled
                ):
                    if block not in self._partial:
                        self._partial[block] = _Partial(header.count)
                    chunks = self._partial[block].chunks
            if chunks:
                at = start + header_bytes
                if (index := data[at] | data[at + 1] << 8) < len(chunks) and chunks[index] is None:
                    chunks[index] = data[at + INDEX.size : start + size]
        if chunks:
            self._finish_if_whole(block)
        if (
            not self.receipt_due
            and self._receipt.HasField("delay")
            and time.monotonic() - self._reported_at > self._opening.receipt_seconds
        ):
            self._report_soon()

    def repair(self, repair: Repair, payload: memoryview) -> None:
        partial, size = self._partial.setdefault(repair.block, _Partial(repair.count)), self._opening.chunk_bytes
        for rank, index in enumerate(repair.indexes):
            partial.chunks[index] = bytes(payload[rank * size : (rank + 1) * size])
        self._finish_if_whole(repair.block)
        self._report_soon()

    def poll(self, sent_below: int) -> None:
        self._drain()
        self._horizon = max(self._horizon, sent_below)
        self._report_soon()

    def used(self, size: int) -> None:
        self._used_bytes += size
        if self._used_bytes - self._reported_bytes >= self._opening.receipt_bytes:
            self._report_soon()

    def take_receipt(self) -> Receipt:
        receipt, self._receipt = self._receipt, Receipt()
        for block, partial in self._partial.items():
            if self._reported_horizon <= block < self._horizon:
                receipt.missing.add(
                    block=block, indexes=[index for index, chunk in enumerate(partial.chunks) if chunk is None]
                )
        receipt.horizon = self._reported_horizon = self._horizon
        receipt.used_bytes = self._reported_bytes = self._used_bytes
        self._assembled = {block for block in self._assembled if block >= self._horizon}
        self._reported_at, self.receipt_due = time.monotonic(), False
        return receipt

    def _finish_if_whole(self, block: int) -> None:
        partial = self._partial.get(block)
        if not partial or None in partial.chunks:
            return
        sealed = b"".join(filter(None, partial.chunks))
        if piece := self._codec.unseal(block, sealed):
            del self._partial[block]
            self._assembled.add(block)
            self._receipt.assembled.append(block)
            self.ready.append((*piece, len(sealed)))
            self.change.notify()
            return
        if partial.spoiled:
            raise DataLoss("a block that was sent again in full is still damaged")
        # There is no telling which datagram was damaged or forged, so all are asked for again.
        partial.chunks = [None] * len(partial.chunks)
        if block < self._reported_horizon:
            partial.spoiled = True
            self._receipt.missing.add(block=block, indexes=range(len(partial.chunks)))

    def _report_soon(self) -> None:
        self.receipt_due = True
        self.change.notify()


@asynccontextmanager
async def assembling(
    opening: Opening, interface: Interface | None, destination: Destination, send: Callable[[Receipt], Awaitable[None]]
) -> AsyncIterator[Assembler]:
    """The context ends when the destination has had every block."""
    assembler = Assembler(opening, interface.drain) if interface else Assembler(opening)
    listeners = interface.listeners if interface else {}
    transfer, ending = opening.transfer.to_bytes(TRANSFER_BYTES, "little"), False

    async def deliver() -> None:
        while assembler.ready or not ending:
            await assembler.change.until(lambda: assembler.ready or ending)
            if assembler.ready:
                header, payload, size = assembler.ready.popleft()
                await destination.accept(header, payload)
                assembler.used(size)

    async def report() -> None:
        while not ending:
            await assembler.change.until(lambda: assembler.receipt_due or ending)
            if not ending:
                await send(assembler.take_receipt())

    listeners[transfer] = assembler.on_datagrams
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(deliver())
            tasks.create_task(report())
            yield assembler
            ending = True
            assembler.change.notify()
    finally:
        del listeners[transfer]
