"""The `hetcdc-relay` program: it takes a packet once and streams it on to its receivers. It stores nothing."""

import asyncio
import logging
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass

from cyclopts import Parameter

from hetcdc import __version__
from hetcdc.errors import BadInput, HetcdcError, explain
from hetcdc.rpc.attachment import stay_attached
from hetcdc.rpc.channels import Channels
from hetcdc.rpc.serving import Stream, serving
from hetcdc.service import AttachedOptions, Metric, run_service, serve_metrics
from hetcdc.sizes import MIB
from hetcdc.transport.direct import DirectTransport
from hetcdc.transport.frames import unpack
from hetcdc.transport.receiving import pieces_of, refuse
from hetcdc.v1 import worker_pb2
from hetcdc.v1.coordinator_pb2 import AttachRequest, WorkerInfo
from hetcdc.v1.worker_pb2 import PushRequest

log = logging.getLogger(__name__)

_WINDOW_BYTES = 8 * MIB
"""For each sender. A sender's own window bounds what can wait here."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RelayOptions(AttachedOptions):
    pass


class RelayServicer:
    takes_bytes = True

    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        self.bytes_by_direction = {"received": 0.0, "sent": 0.0}

    async def push(self, stream: Stream[bytes, bytes]) -> None:
        try:
            await self._forward(stream)
        except* HetcdcError as errors:
            await refuse(stream, explain(errors))

    async def pull(self, *_: object) -> None:
        raise BadInput("a relay stores nothing")

    async def _forward(self, stream: Stream[bytes, bytes]) -> None:
        """A frame is acknowledged only when its receivers have, so that the sender knows what to keep."""
        arrivals: asyncio.Queue[Awaitable[None] | None] = asyncio.Queue()

        async def acknowledge() -> None:
            while arrived := await arrivals.get():
                await arrived
                await stream.send(b"")

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(acknowledge())
            onward = None
            async for raw in stream:
                frame, data = unpack(raw, PushRequest)
                destination = PushRequest(transfer=frame.forward.transfer)
                onward = onward or DirectTransport(
                    self._channels, frame.forward.receivers, destination, _WINDOW_BYTES, tasks
                )
                for header, payload in pieces_of(frame, data):
                    needs = dict(header.needs)
                    header.ClearField("needs")
                    await onward.send(header, payload, needs)
                    self.bytes_by_direction["received"] += len(payload)
                    self.bytes_by_direction["sent"] += sum(needs.values())
                arrivals.put_nowait(tasks.create_task(onward.flushed()))
            arrivals.put_nowait(None)
            if onward:
                await onward.finish()


async def serve(options: RelayOptions) -> None:
    """Copy coded packets to their receivers, for networks without multicast. Run it on a well-connected host."""
    credentials = options.load_credentials()
    options.check_addresses()
    async with Channels(credentials) as channels:
        servicer = RelayServicer(channels)

        def metrics() -> Iterator[Metric]:
            yield Metric("relay_bytes", "counter", "Payload passed on.", "direction", dict(servicer.bytes_by_direction))

        serve_metrics(options.metrics, metrics)
        service = worker_pb2.DESCRIPTOR.services_by_name["DataService"]
        async with serving(options.listen, credentials, {service: servicer}) as address:
            log.info("the relay is listening on %s", address)
            info = WorkerInfo(name="relay", address=options.advertise or address, version=__version__, relay=True)
            await stay_attached(options.coordinator, channels, lambda: AttachRequest(worker=info))


def main() -> None:
    run_service("hetcdc-relay", serve)


if __name__ == "__main__":
    main()
