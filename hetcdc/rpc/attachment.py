"""Staying registered with the coordinator."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

import grpc

from hetcdc.errors import HetcdcError, Unreachable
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
    heartbeat: Callable[[], AttachRequest] = AttachRequest,
) -> None:
    """It returns when it is told to leave. The coordinator may start later than the worker, and may restart."""
    retry_s, complaint = _FIRST_RETRY_S, ""
    while True:
        call = CoordinatorServiceStub(await channels.to(coordinator)).Attach()
        introduction, attached = introduce(), False
        beating = asyncio.create_task(_beat(call, introduction, heartbeat))
        try:
            with calling(f"the coordinator at {coordinator}", COORDINATOR_CURE):
                while isinstance(answer := await asyncio.wait_for(call.read(), 2 * SILENCE_S), AttachResponse):
                    if answer.leave:
                        log.info("drained, so leaving the cluster")
                        return
                    if not attached:
                        log.info("attached to the coordinator at %s as %s", coordinator, introduction.worker.name)
                        welcomed(answer)
                        attached, retry_s, complaint = True, _FIRST_RETRY_S, ""
            raise Unreachable(f"the coordinator at {coordinator} has let this service go")
        except (HetcdcError, TimeoutError) as error:
            cause = str(error) or f"the coordinator at {coordinator} does not answer"
            if cause != complaint:
                log.warning("%s. Trying again", cause)
            complaint = cause
        finally:
            beating.cancel()
            call.cancel()
        await asyncio.sleep(retry_s)
        retry_s = min(HEARTBEAT_S, 1.3 * retry_s)


async def _beat(
    call: grpc.aio.StreamStreamCall[AttachRequest, AttachResponse],
    introduction: AttachRequest,
    heartbeat: Callable[[], AttachRequest],
) -> None:
    """It does not wait for answers: on a lossy network, each new heartbeat helps TCP to recover the last."""
    with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the reader learns why
        await call.write(introduction)
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            await call.write(heartbeat())
