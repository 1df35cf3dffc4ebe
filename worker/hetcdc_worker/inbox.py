"""The receiving end of a shuffle: decode each piece into its segment, and verify the segments."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass

from hetcdc.engine import coding
from hetcdc.engine.compression import decompress
from hetcdc.engine.segments import digest
from hetcdc.engine.spool import Blob, Spool
from hetcdc.errors import DataLoss
from hetcdc.v1.job_pb2 import Packet
from hetcdc.v1.worker_pb2 import Piece, ShuffleOrder


def slices_of(packet: Packet) -> list[coding.Slice]:
    return list(zip(packet.receivers, packet.blocks, packet.offsets, packet.lengths, strict=True))


@dataclass(slots=True)
class _Expected:
    blob: Blob
    digest: int
    missing_bytes: int


class _Round:
    def __init__(self) -> None:
        self.scheduled = asyncio.Event()
        self.finished = asyncio.Event()
        self.expected: dict[int, _Expected] = {}


class Inbox:
    def __init__(self, worker: int, spool: Spool, read_mapped: coding.ReadSlice, compressed: bool) -> None:
        self._worker = worker
        self._spool = spool
        self._compressed = compressed
        self._read_mapped = read_mapped
        self._rounds: dict[int, _Round] = defaultdict(_Round)
        self._closed = False
        self._failure: Exception | None = None
        self.segments: dict[int, Blob] = {}
        """By block. Only segments that are whole and verified."""
        self.decode_seconds = 0.0

    async def receive(self, order: ShuffleOrder) -> None:
        """Returns when all that the round brings has arrived."""
        state = self._rounds[order.round]
        described = zip(order.expected_blocks, order.expected.lengths, order.expected.digests, strict=True)
        for block, length, expected_digest in described:
            state.expected[block] = _Expected(self._spool.reserve(length), expected_digest, length)
        state.scheduled.set()
        if state.expected and not self._closed:
            await state.finished.wait()
        if self._failure:
            raise self._failure

    async def accept(self, header: Piece, payload: memoryview) -> None:
        state = self._rounds[header.round]
        if not self._closed:
            await state.scheduled.wait()  # a peer may get its orders first
        if self._closed:
            return  # the coordinator hears the cause from this worker, and not an echo from each sender
        started = time.perf_counter()
        try:
            self._decode(state, slices_of(header.packet), payload)
        except Exception as error:
            self._failure = error
            self.close()
        self.decode_seconds += time.perf_counter() - started

    def close(self) -> None:
        self._closed = True
        for state in self._rounds.values():
            state.scheduled.set()
            state.finished.set()

    def _decode(self, state: _Round, packet: coding.Packet, payload: memoryview) -> None:
        _, block, offset, length = next(part for part in packet if part[0] == self._worker)
        expected = state.expected[block]
        with expected.blob.writing(offset, length) as out:
            coding.decode(packet, self._worker, payload, self._read_mapped, out)
        expected.missing_bytes -= length
        if expected.missing_bytes <= 0:
            if digest(whole := expected.blob.view(0, expected.blob.size)) != expected.digest:
                raise DataLoss("a segment does not match its digest: memory, a disk or the network has damaged it")
            self.segments[block] = self._spool.keep(decompress(whole)) if self._compressed else expected.blob
            del state.expected[block]
            if not state.expected:
                state.finished.set()
