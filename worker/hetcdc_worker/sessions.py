"""The life of a job on a worker: orders come in, and everything is freed when they end."""

import asyncio
import logging
import os
from collections.abc import AsyncIterable
from contextlib import ExitStack
from pathlib import Path

from hetcdc.files.outputs import OutputFolder, attempt_name, part_name, write_marker
from hetcdc.rpc.channels import failure_of
from hetcdc.rpc.serving import report
from hetcdc.v1 import worker_pb2 as messages
from hetcdc.v1.worker_pb2 import RunJobResponse as Event
from hetcdc_worker.job import Job
from hetcdc_worker.resources import Resources
from hetcdc_worker.threads import in_thread

log = logging.getLogger(__name__)


class Session:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._cleanup = ExitStack()
        self._tasks: set[asyncio.Task[None]] = set()
        self._failed = False
        self._format = ""
        self.attempt = messages.Attempt()
        self.events: asyncio.Queue[Event] = asyncio.Queue()
        self.job: Job | None = None

    async def follow(self, orders: AsyncIterable[messages.RunJobRequest]) -> None:
        async for request in orders:
            self.attempt = request.attempt
            if not self._failed:
                task = asyncio.create_task(self._carry_out(request))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        self._stop()
        self.events.shutdown(immediate=True)
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await in_thread(self._cleanup.close)

    async def _carry_out(self, request: messages.RunJobRequest) -> None:
        try:
            match request.WhichOneof("order"), self.job:
                case "stage", _:
                    await in_thread(self._stage, request.stage)
                    self._emit(Event(staged=messages.Staged(staging_path=bytes(self._output.staging))))
                case "start", None:
                    self._format = request.start.format
                    self.job = Job(self._resources, request.attempt, request.start, self._emit, self._cleanup)
                    await self.job.sample()
                case "map", Job() as job:
                    async with asyncio.TaskGroup() as tasks:  # by now every peer knows the job
                        tasks.create_task(job.map(request.map))
                        tasks.create_task(job.send())
                case "shuffle", Job() as job:
                    await job.shuffle(request.shuffle)
                case "reduce", Job() as job:
                    await job.reduce()
                case "store", Job() as job:
                    await job.deliver(request.store)
                case "commit", Job():
                    await in_thread(self._commit, request.commit)
                    self._emit(Event(committed=messages.Committed()))
                case order, _:
                    raise ValueError(f"the order {order} came out of turn")
        except Exception as error:
            if not self._failed:
                log.warning("job %s failed: %s", self.attempt.job, report(error))
                self._emit(Event(failure=failure_of(error)))
                self._stop()

    def _stage(self, order: messages.FolderOutput) -> None:
        self._output = self._cleanup.enter_context(
            OutputFolder(Path(os.fsdecode(order.path)), order.overwrite, order.input_paths)
        )

    def _commit(self, order: messages.CommitOrder) -> None:
        def name_parts(staged: Path) -> None:
            for partition, attempt in enumerate(order.winners):
                (staged / attempt_name(partition, attempt)).rename(staged / part_name(partition))
            write_marker(staged, self._format, len(order.winners))

        self._output.commit(name_parts)

    def _emit(self, event: Event) -> None:
        if not self._failed:
            event.attempt.CopyFrom(self.attempt)
            self.events.put_nowait(event)

    def _stop(self) -> None:
        self._failed = True
        if self.job:
            self.job.stop()
        for task in self._tasks - {asyncio.current_task()}:
            task.cancel()
