"""An ephemeral worker's last act."""

import asyncio
import logging
import time

from hetcdc.errors import HetcdcError
from hetcdc.rpc.channels import Channels, calling
from hetcdc.sizes import format_size
from hetcdc.v1.coordinator_pb2 import DrainWorkerRequest
from hetcdc.v1.coordinator_pb2_grpc import CoordinatorServiceStub

log = logging.getLogger(__name__)

_PATIENCE_S = 20
"""For a coordinator that is restarting, or a replacement that has yet to join."""
_DRAIN_TIMEOUT_S = 24 * 3600


async def hand_over(coordinator: str, channels: Channels, name: str) -> None:
    if task := asyncio.current_task():
        task.uncancel()  # a second signal ends the wait
    log.info("handing the replicas over")
    deadline = None
    while True:
        try:
            with calling(f"the coordinator at {coordinator}"):
                stub = CoordinatorServiceStub(await channels.to(coordinator))
                drained = await stub.DrainWorker(
                    DrainWorkerRequest(worker=name, may_return=True), timeout=_DRAIN_TIMEOUT_S
                )
        except HetcdcError as error:
            deadline = deadline or time.monotonic() + _PATIENCE_S
            if time.monotonic() > deadline:
                log.error("leaving without having handed the replicas over: %s", error)
                return
            await asyncio.sleep(1)
        else:
            log.info("handed over %s", format_size(drained.moved_bytes))
            return
