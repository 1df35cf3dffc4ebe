"""The receiving end of a shuffle: decode each piece into its segment, and verify the segments."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass

from hetcdc.engine import coding
from hetcdc.engine.compression import decompress
from hetcdc.engine.segments import digest
from hetcdc.engine.spool import Blob, Spool, WritableBlob
from hetcdc.errors import DataLoss
from hetcdc.sizes import MIB
from hetcdc.v1.job_pb2 import Packet
from hetcdc.v1.worker_pb2 import Piece, Segments, ShuffleOrder
from hetcdc_worker.threads import in_thread

_QUICK_BYTES = 8 * MIB
"""A larger segment is verified beside the event loop, which must go on sending heartbeats."""


def slices_of(packet: Packet) -> list[coding.Slice]:
    return list(zip(packet.receivers, packet.blocks, packet.offsets, packet.lengths, strict=True))


@dataclass(slots=True)
class _Expected:
    length: int
    digest: int
    missing_bytes: int
    blob: WritableBlob | None = None


class _Wave:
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
        self._waves: dict[int, _Wave] = defaultdict(_Wave)
        self._first_wave: float = 0
        self._failure: Exception | None = None
        self._digests: dict[int, int] = {}
        self.segments: dict[int, Blob] = {}
        """Only those that are whole and verified."""
        self.decode_seconds = 0.0

    async def receive(self, order: ShuffleOrder) -> bool:
        """Says whether all that the wave brings has arrived, or it was given up."""
        wave, expected = self._waves[order.wave], order.expected
        for segment, length, expected_digest in zip(expected.ids, expected.lengths, expected.digests, strict=True):
            wave.expected[segment] = _Expected(length, expected_digest, length)
        wave.scheduled.set()
        if wave.expected and order.wave >= self._first_wave:
            await wave.finished.wait()
        if self._failure:
            raise self._failure
        return not wave.expected

    async def accept(self, header: Piece, payload: memoryview) -> None:
        if header.wave >= self._first_wave:
            await self._waves[header.wave].scheduled.wait()  # a peer may get its orders first
        if header.wave < self._first_wave:
            return  # the coordinator hears the cause from this worker, and not an echo from each sender
        started = time.perf_counter()
        try:
            await self._decode(header.wave, slices_of(header.packet), payload)
        except Exception as error:
            self._failure = error
            self.give_up()
        self.decode_seconds += time.perf_counter() - started

    def give_up(self, first_wave: float = float("inf")) -> Segments:
        """Drop whatever still comes of earlier waves, and list what has arrived."""
        self._first_wave = max(self._first_wave, first_wave)
        for number, wave in self._waves.items():
            if number < first_wave:
                wave.scheduled.set()
                wave.finished.set()
        return Segments(ids=self._digests, digests=self._digests.values())

    async def _decode(self, number: int, packet: coding.Packet, payload: memoryview) -> None:
        _, segment, offset, length = next(part for part in packet if part[0] == self._worker)
        wave = self._waves[number]
        expected = wave.expected[segment]
        blob = expected.blob = expected.blob or self._spool.reserve(expected.length)
        with blob.writing(offset, length) as out:
            coding.decode(packet, self._worker, payload, self._read_mapped, out)
        expected.missing_bytes -= length
        if expected.missing_bytes > 0:
            return
        quick = blob.size < _QUICK_BYTES
        whole = (
            self._verified(blob, expected.digest) if quick else await in_thread(self._verified, blob, expected.digest)
        )
        if number >= self._first_wave:
            self.segments[segment], self._digests[segment] = whole, expected.digest
            del wave.expected[segment]
            if not wave.expected:
                wave.finished.set()

    def _verified(self, blob: Blob, expected_digest: int) -> Blob:
        if digest(blob) != expected_digest:
            raise DataLoss("a segment does not match its digest: memory, a disk or the network has damaged it")
        return decompress(blob, self._spool) if self._compressed else blob
