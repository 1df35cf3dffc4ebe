"""The streams that carry one attempt's orders and events between the coordinator and the workers."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Self

import grpc

from hetcdc.errors import HetcdcError, Unreachable
from hetcdc.failures import failure_of
from hetcdc.planning.sets import WorkerSet
from hetcdc.rpc import MESSAGE_OVERHEAD_BYTES
from hetcdc.rpc.channels import describe
from hetcdc.v1.worker_pb2 import Attempt
from hetcdc.v1.worker_pb2 import RunJobRequest as Order
from hetcdc.v1.worker_pb2 import RunJobResponse as Event
from hetcdc_coordinator.membership import Member

_CLEANUP_S = 15


class Links:
    """Leaving the context ends the attempt, and waits for the workers to clean up after it."""

    def __init__(self, attempt: Attempt, workers: Sequence[Member]) -> None:
        self._attempt = attempt
        self._workers = workers
        self._orders: list[asyncio.Queue[Order | None]] = [asyncio.Queue() for _ in workers]
        self._events: asyncio.Queue[tuple[int, Event]] = asyncio.Queue()
        self.wire_bytes = 0

    async def __aenter__(self) -> Self:
        self._tasks = [asyncio.create_task(self._run(worker)) for worker in range(len(self._workers))]
        return self

    async def __aexit__(self, *_: object) -> None:
        self.send((worker, Order(end=True)) for worker in range(len(self._workers)))
        for orders in self._orders:
            orders.put_nowait(None)
        try:
            await asyncio.wait(self._tasks, timeout=_CLEANUP_S)
        finally:
            self.keep_only(0)

    def send(self, orders: Iterable[tuple[int, Order]]) -> None:
        for worker, order in orders:
            order.attempt.CopyFrom(self._attempt)
            self.wire_bytes += order.ByteSize() + MESSAGE_OVERHEAD_BYTES
            self._orders[worker].put_nowait(order)

    def keep_only(self, workers: WorkerSet) -> None:
        for worker, task in enumerate(self._tasks):
            if not workers >> worker & 1 and not task.cancelling():
                task.cancel()

    async def receive(self, timeout_s: float) -> list[tuple[int, Event]]:
        """All events that are waiting. A worker's loss comes as its failure."""
        events = []
        with suppress(TimeoutError):
            events.append(await asyncio.wait_for(self._events.get(), timeout_s))
        events += [self._events.get_nowait() for _ in range(self._events.qsize())]
        self.wire_bytes += sum(event.ByteSize() + MESSAGE_OVERHEAD_BYTES for _, event in events)
        return events

    async def _run(self, worker: int) -> None:
        member = self._workers[worker]
        try:
            async with member.calls() as stub:
                call = stub.RunJob()
                writer = asyncio.create_task(self._write(call, self._orders[worker]))
                try:
                    async for event in call:
                        if event.HasField("failure"):
                            event.failure.message = member.named(event.failure.message)
                        self._events.put_nowait((worker, event))
                finally:
                    writer.cancel()
                    call.cancel()
            raise Unreachable(f"{describe(member.peer)} has left the job")
        except HetcdcError as error:
            self._events.put_nowait((worker, Event(attempt=self._attempt, failure=failure_of(error))))

    @staticmethod
    async def _write(call: grpc.aio.StreamStreamCall[Order, Event], orders: asyncio.Queue[Order | None]) -> None:
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the reader learns why
            while (order := await orders.get()) is not None:
                await call.write(order)
            await call.done_writing()
