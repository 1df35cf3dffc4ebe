"""Staying registered with the coordinator."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from hetcdc.errors import HetcdcError
from hetcdc.rpc import HEARTBEAT_S, SILENCE_S
from hetcdc.rpc.channels import COORDINATOR_CURE, Channels, calling
from hetcdc.v1.coordinator_pb2 import AttachRequest, AttachResponse
from hetcdc.v1.coordinator_pb2_grpc import CoordinatorServiceStub

log = logging.getLogger(__name__)

_FIRST_RETRY_S = 0.01


async def stay_attached(
    coordinator: str,
    channels: Channels,
    introduce: Callable[[], AttachRequest],
    welcomed: Callable[[AttachResponse], None] = lambda _: None,
) -> None:
    """Never returns. The coordinator may start later than the worker, and may restart."""
    retry_s, complaint = _FIRST_RETRY_S, ""
    while True:
        call = CoordinatorServiceStub(await channels.to(coordinator)).Attach()
        request = introduce()
        try:
            with calling(f"the coordinator at {coordinator}", COORDINATOR_CURE):
                while True:
                    async with asyncio.timeout(SILENCE_S):
                        with suppress(asyncio.InvalidStateError):  # the read says why the call has ended
                            await call.write(request)
                        if not isinstance(response := await call.read(), AttachResponse):
                            raise HetcdcError(f"the coordinator at {coordinator} has let this service go")
                    if request.HasField("worker"):
                        log.info("attached to the coordinator at %s as %s", coordinator, request.worker.name)
                        welcomed(response)
                        request, retry_s, complaint = AttachRequest(), _FIRST_RETRY_S, ""
                    await asyncio.sleep(HEARTBEAT_S)
        except (HetcdcError, TimeoutError) as error:
            cause = str(error) or f"the coordinator at {coordinator} does not answer"
            if cause != complaint:
                log.warning("%s. Trying again", cause)
            complaint = cause
        finally:
            call.cancel()
        await asyncio.sleep(retry_s)
        retry_s = min(HEARTBEAT_S, 1.3 * retry_s)
