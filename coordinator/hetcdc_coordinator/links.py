"""The streams that carry one attempt's orders and events between the coordinator and the workers."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Self

import grpc

from hetcdc.errors import HetcdcError, Unreachable
from hetcdc.rpc import MESSAGE_OVERHEAD_BYTES, SILENCE_S
from hetcdc.rpc.channels import describe, error_of
from hetcdc.v1.worker_pb2 import Attempt
from hetcdc.v1.worker_pb2 import RunJobRequest as Order
from hetcdc.v1.worker_pb2 import RunJobResponse as Event
from hetcdc_coordinator.membership import Member


class Links:
    """Leaving the context ends the attempt, and waits for the workers to clean up after it."""

    def __init__(self, attempt: Attempt, workers: Sequence[Member]) -> None:
        self._attempt = attempt
        self._workers = workers
        self._orders: list[asyncio.Queue[Order | None]] = [asyncio.Queue() for _ in workers]
        self._events: asyncio.Queue[tuple[int, Event] | HetcdcError] = asyncio.Queue()
        self.wire_bytes = 0

    async def __aenter__(self) -> Self:
        self._tasks = [asyncio.create_task(self._run(worker)) for worker in range(len(self._workers))]
        return self

    async def __aexit__(self, *_: object) -> None:
        for orders in self._orders:
            orders.put_nowait(None)
        try:
            await asyncio.wait(self._tasks, timeout=SILENCE_S)
        finally:
            for task in self._tasks:
                task.cancel()

    def send(self, orders: Iterable[tuple[int, Order]]) -> None:
        for worker, order in orders:
            order.attempt.CopyFrom(self._attempt)
            self.wire_bytes += order.ByteSize() + MESSAGE_OVERHEAD_BYTES
            self._orders[worker].put_nowait(order)

    async def receive(self) -> tuple[int, Event]:
        """The next event from any worker. A worker's failure, or its loss, is raised."""
        received = await self._events.get()
        if isinstance(received, HetcdcError):
            raise received
        worker, event = received
        self.wire_bytes += event.ByteSize() + MESSAGE_OVERHEAD_BYTES
        if event.HasField("failure"):
            with self._workers[worker].naming_errors():
                raise error_of(event.failure)
        return received

    async def _run(self, worker: int) -> None:
        member = self._workers[worker]
        try:
            async with member.calls() as stub:
                call = stub.RunJob()
                writer = asyncio.create_task(self._write(call, self._orders[worker]))
                try:
                    async for event in call:
                        self._events.put_nowait((worker, event))
                finally:
                    writer.cancel()
                    call.cancel()
            raise Unreachable(f"{describe(member.peer)} has left the job")
        except HetcdcError as error:
            self._events.put_nowait(error)

    @staticmethod
    async def _write(call: grpc.aio.StreamStreamCall[Order, Event], orders: asyncio.Queue[Order | None]) -> None:
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the reader learns why
            while (order := await orders.get()) is not None:
                await call.write(order)
            await call.done_writing()
