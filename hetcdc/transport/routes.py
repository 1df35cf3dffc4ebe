"""From a route to a transport. A new transport is one module, and a case here."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager

from hetcdc.rpc.channels import Channels
from hetcdc.transport import Transport
from hetcdc.transport.direct import DirectTransport
from hetcdc.transport.multicast.sockets import Interface
from hetcdc.transport.relayed import RelayTransport
from hetcdc.v1.storage_pb2 import Peer, Route
from hetcdc.v1.worker_pb2 import PushRequest


class Outlets:
    """The ways out of this process."""

    def __init__(self, channels: Channels, interface: Interface | None = None) -> None:
        self.channels = channels
        self.interface = interface

    @asynccontextmanager
    async def open(
        self,
        route: Route,
        peers: Sequence[Peer],
        receivers: Collection[int],
        destination: PushRequest,
        window_bytes: int,
    ) -> AsyncIterator[Transport]:
        """`receivers` are the peers that may be sent to. The context ends when they have used all that was sent."""
        async with asyncio.TaskGroup() as tasks:
            direct = DirectTransport(self.channels, peers, destination, window_bytes, tasks, route.shared_window_bytes)
            transport: Transport = direct
            if route.transport == "relay":
                transport = await RelayTransport(direct, route.relay).opened(receivers)
            elif route.transport == "multicast" and self.interface:
                from hetcdc.transport.multicast.sending import MulticastTransport

                transport = await MulticastTransport(direct, self.interface, route).opened(receivers)
            yield transport
            await transport.finish()
