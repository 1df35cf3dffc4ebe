"""The calling side."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager

import grpc

from hetcdc.addresses import is_unix, split_address
from hetcdc.credentials import CLUSTER_NAME, Credentials
from hetcdc.errors import Unreachable, from_code
from hetcdc.rpc import HANDLER_ERROR, OPTIONS
from hetcdc.v1.storage_pb2 import Peer

CALL_TIMEOUT_S = 30
COORDINATOR_CURE = "check that it is running there, and that both sides use the same --credentials or both --insecure"
WORKER_CURE = "check that it is running, and that its --advertise address can be reached"
_OPTIONS = [
    *OPTIONS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),  # or every message is kept for a replay
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),
]


class Channels(AbstractAsyncContextManager["Channels"]):
    """One channel to each address, kept from job to job."""

    def __init__(self, credentials: Credentials | None) -> None:
        self._tls = credentials and grpc.ssl_channel_credentials(
            credentials.authority, credentials.key, credentials.certificate
        )
        self._failed: deque[tuple[float, grpc.aio.Channel]] = deque()
        self._open: dict[str, grpc.aio.Channel] = {}

    async def to(self, address: str) -> grpc.aio.Channel:
        # A failed channel would sit out its back-off, though the peer may be back by now.
        for known, channel in list(self._open.items()):
            if channel.get_state() == grpc.ChannelConnectivity.TRANSIENT_FAILURE:
                self._failed.append((time.monotonic(), self._open.pop(known)))
        # Closing one at once would cancel the calls that have yet to learn of the failure.
        while self._failed and time.monotonic() - self._failed[0][0] > CALL_TIMEOUT_S:
            await self._failed.popleft()[1].close()
        if address not in self._open:
            target = address if is_unix(address) else "dns:///{}:{}".format(*split_address(address))
            self._open[address] = (
                grpc.aio.secure_channel(target, self._tls, [*_OPTIONS, ("grpc.ssl_target_name_override", CLUSTER_NAME)])
                if self._tls
                else grpc.aio.insecure_channel(target, _OPTIONS)
            )
        return self._open[address]

    async def __aexit__(self, *_: object) -> None:
        for channel in [*self._open.values(), *(channel for _, channel in self._failed)]:
            await channel.close()


def describe(worker: Peer) -> str:
    return (f"worker {worker.name}" if worker.id else "the relay") + (
        "" if is_unix(worker.address) else f" at {worker.address}"
    )


@contextmanager
def calling(whom: str, cure: str = "") -> Iterator[None]:
    """Turn a failed call into the error that the server raised, or into one that says whom we lost."""
    try:
        yield
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and not task.cancelling():  # only the call was, which must not pass unseen
            raise Unreachable(f"the connection to {whom} was closed") from None
        raise
    except grpc.aio.AioRpcError as error:
        code, details = error.code().name, error.details() or ""
        if HANDLER_ERROR in (error.trailing_metadata() or ()):
            raise from_code(code, details) from None
        reason = "no answer in time" if code == "DEADLINE_EXCEEDED" else details.rpartition("last error: ")[2]
        raise Unreachable(f"cannot reach {whom} ({reason}){cure and '; '}{cure}") from None
