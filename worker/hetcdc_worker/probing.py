"""A worker's steps in a probe."""

import asyncio
import time
from collections import deque

from hetcdc.engine.calibration import filler, scatter_rate
from hetcdc.sizes import KIB, MIB
from hetcdc.transport import Transport
from hetcdc.transport.multicast.sending import MulticastTransport
from hetcdc.transport.relayed import RelayTransport
from hetcdc.v1.worker_pb2 import Piece, ProbeRequest, ProbeResponse, PushRequest
from hetcdc_worker.resources import Resources
from hetcdc_worker.threads import in_thread

_FIRST_PIECE_BYTES = 8 * KIB
_PIECES_ON_THE_WAY = 4
_MULTICAST_DATAGRAMS = 8


async def probe(resources: Resources, request: ProbeRequest) -> ProbeResponse:
    if not request.receivers:
        threads = [
            in_thread(scatter_rate, request.seconds, pool=resources.pool) for _ in range(resources.memory.threads)
        ]
        return ProbeResponse(bytes_per_second=sum(await asyncio.gather(*threads)))
    everyone, response = range(len(request.receivers)), ProbeResponse()
    async with resources.outlets.open(
        request.route, request.receivers, everyone, PushRequest(discard=True), 16 * MIB
    ) as transport:
        if isinstance(transport, MulticastTransport):
            for _ in range(_MULTICAST_DATAGRAMS):
                await transport.send(Piece(), filler()[:KIB], dict.fromkeys(everyone, KIB))
            await transport.flushed()
            response.reached.extend(request.receivers[index].name for index in transport.reached())
        else:
            response.bytes_per_second = await _fill(transport, everyone, request)
    if isinstance(transport, RelayTransport) and transport.relay_lost:
        response.bytes_per_second = 0
    response.wire_bytes = transport.wire_bytes
    return response


async def _fill(transport: Transport, receivers: range, request: ProbeRequest) -> float:
    """Pieces grow with what has arrived, so that a fast link is filled and a slow one is not swamped."""

    async def send(size: int) -> asyncio.Future[None]:
        await transport.send(Piece(), filler()[:size], dict.fromkeys(receivers, size))
        return asyncio.ensure_future(transport.flushed())

    await (await send(1))  # connecting takes no part in the figure
    on_the_way: deque[tuple[int, asyncio.Future[None]]] = deque()
    started, arrived = time.monotonic(), 0
    arrivals = [(started, 0)]
    try:
        while time.monotonic() - started < request.seconds and arrived < request.most_bytes:
            while len(on_the_way) < _PIECES_ON_THE_WAY:
                size = min(transport.piece_bytes, len(filler()), max(_FIRST_PIECE_BYTES, arrived // 10))
                on_the_way.append((size, await send(size)))
            await on_the_way[0][1]
            while on_the_way and on_the_way[0][1].done():
                arrived += on_the_way.popleft()[0]
            arrivals.append((time.monotonic(), arrived))
        # The first third is TCP getting up to speed.
        since, before = max(point for point in arrivals if point[0] - started <= (arrivals[-1][0] - started) / 3)
        return (arrived - before) / (arrivals[-1][0] - since)
    finally:
        for _, flushed in on_the_way:
            flushed.cancel()
