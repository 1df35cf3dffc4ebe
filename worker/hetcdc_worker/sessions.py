"""The life of a job on a worker: orders come in, and everything is freed when they end."""

import asyncio
import logging
import os
from collections.abc import AsyncIterable
from contextlib import ExitStack
from pathlib import Path

from hetcdc.failures import failure_of
from hetcdc.files.outputs import discard
from hetcdc.logs import current_job
from hetcdc.rpc.serving import report
from hetcdc.v1 import worker_pb2 as messages
from hetcdc.v1.worker_pb2 import RunJobResponse as Event
from hetcdc_worker.delivery import stage
from hetcdc_worker.job import Job, Work
from hetcdc_worker.resources import Resources
from hetcdc_worker.threads import in_thread

log = logging.getLogger(__name__)


class Session:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._cleanup = ExitStack()
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopped = False
        self._over_for_all = False
        self._staging_path = b""
        self.attempt = messages.Attempt()
        self.events: asyncio.Queue[Event] = asyncio.Queue()
        self.job: Job | None = None

    async def follow(self, orders: AsyncIterable[messages.RunJobRequest]) -> None:
        async for request in orders:
            self.attempt = request.attempt
            current_job.set(request.attempt.job)
            if request.end:
                self._over_for_all = True
            elif not self._stopped:
                self._spawn(self._carry_out(request))

    async def close(self) -> None:
        self._stop()
        self.events.shutdown(immediate=True)
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await in_thread(self._cleanup.close)
        if self._over_for_all and self._staging_path:
            await in_thread(discard, Path(os.fsdecode(self._staging_path)))

    def _spawn(self, work: Work) -> asyncio.Task[None]:
        def ended(_: object) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()) and not self._stopped:
                log.warning("the job has failed here: %s", report(error))
                self._emit(Event(failure=failure_of(error)))
                self._stop()

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(ended)
        return task

    async def _carry_out(self, request: messages.RunJobRequest) -> None:
        match request.WhichOneof("order"), self.job:
            case "stage", None:
                await in_thread(self._stage, request.stage)
                self._emit(Event(staged=self._staged))
            case "start", None:
                self._staging_path = request.start.output.staging_path
                self.job = Job(self._resources, request.attempt, request.start, self._emit, self._spawn, self._cleanup)
                self._resources.budget.jobs += 1
                await self.job.sample()
            case "map", Job() as job:
                await job.mapper.map(request.map)
            case "shuffle", Job() as job:
                await job.shuffle(request.shuffle)
            case "regroup", Job() as job:
                job.regroup(request.regroup)
            case "reduce", Job() as job:
                await job.reduce(request.reduce)
            case "store", Job() as job:
                job.deliver(request.store)
            case "commit", Job() as job:
                await job.commit(request.commit)
            case order, _:
                raise ValueError(f"the order {order} came out of turn")

    def _stage(self, output: messages.Output) -> None:
        self._staged = stage(self._resources, output, self.attempt.job)
        self._staging_path = self._staged.staging_path

    def _emit(self, event: Event) -> None:
        if not self._stopped:
            event.attempt.CopyFrom(self.attempt)
            self.events.put_nowait(event)

    def _stop(self) -> None:
        if self.job and not self._stopped:
            self._resources.budget.jobs -= 1
            self.job.stop()
        self._stopped = True
        for task in self._tasks:
            task.cancel()
