"""A client's connection to the coordinator."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from hetcdc.errors import Unreachable
from hetcdc.rpc.channels import CALL_TIMEOUT_S, COORDINATOR_CURE, Channels, calling
from hetcdc.v1.coordinator_pb2 import HoldLeaseRequest
from hetcdc.v1.coordinator_pb2_grpc import CoordinatorServiceStub

if TYPE_CHECKING:
    from hetcdc.v1.coordinator_pb2_grpc import CoordinatorServiceAsyncStub

LONG_S = 7 * 24 * 3600
"""The deadline of a call that moves data. Keepalives notice a dead coordinator long before."""


class Remote:
    def __init__(self, address: str, channels: Channels) -> None:
        self._address = address
        self._channels = channels
        self.answered_at = 0.0
        """When the coordinator was last known to be there. One that never was is not waited for."""

    @asynccontextmanager
    async def calls(self) -> AsyncIterator[CoordinatorServiceAsyncStub]:
        with calling(f"the coordinator at {self._address}", COORDINATOR_CURE):
            yield CoordinatorServiceStub(await self._channels.to(self._address))
        self.answered_at = time.monotonic()

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[str]:
        """What is made under it goes when the context ends, or when this process does."""
        call = CoordinatorServiceStub(await self._channels.to(self._address)).HoldLease(HoldLeaseRequest())
        try:
            async with self.calls():
                try:
                    granted = await asyncio.wait_for(anext(aiter(call)), CALL_TIMEOUT_S)
                except TimeoutError:
                    raise Unreachable(f"the coordinator at {self._address} does not answer") from None
            yield granted.lease
        finally:
            call.cancel()

    async def wait_until_back(self, patience_s: float) -> None:
        deadline = time.monotonic() + patience_s
        while True:
            try:
                async with self.lease():
                    return
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.2)
