"""The queue of jobs, and what their watchers see."""

import asyncio
import logging
import secrets
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

from hetcdc.errors import NoRoom, NotFound
from hetcdc.rpc.channels import failure_of
from hetcdc.rpc.serving import report
from hetcdc.v1.job_pb2 import Job, JobSpec, Progress
from hetcdc_coordinator.choosing import Chooser
from hetcdc_coordinator.datasets import Datasets
from hetcdc_coordinator.driver import Driver
from hetcdc_coordinator.membership import Membership
from hetcdc_coordinator.probing import Prober

log = logging.getLogger(__name__)

MAX_RUNNING = 4
MAX_WAITING = 200
_REMEMBERED = 200
_REMEMBERED_SCHEDULES = 8
_UPDATE_INTERVAL_S = 0.1


class Record:
    task: asyncio.Task[None]

    def __init__(self, job_id: str, driver: Driver) -> None:
        self.job = Job(id=job_id, state="queued")
        self.driver = driver

    def show(self, progress: list[Progress]) -> None:
        del self.job.progress[:]
        self.job.progress.extend(progress)

    async def watch(self) -> AsyncIterator[Job]:
        seen = Job()
        while True:
            ended = self.task.done()
            if self.job != seen:
                seen.CopyFrom(self.job)
                yield seen
            if ended:
                return
            await asyncio.wait([self.task], timeout=_UPDATE_INTERVAL_S)

    async def cancel(self) -> None:
        if not self.task.cancelling():
            self.task.cancel()
        await asyncio.wait([self.task])


class Jobs:
    def __init__(self, membership: Membership, datasets: Datasets, prober: Prober) -> None:
        self._prober = prober
        self._membership = membership
        self._datasets = datasets
        self._records: dict[str, Record] = {}
        self._slots = asyncio.Semaphore(MAX_RUNNING)
        self.ended: Counter[str] = Counter(succeeded=0, failed=0, cancelled=0)

    def submit(self, spec: JobSpec, lease: AsyncExitStack | None) -> Record:
        if self.active() >= MAX_RUNNING + MAX_WAITING:
            raise NoRoom(f"{MAX_WAITING} jobs are already waiting; try again later")
        job_id = secrets.token_hex(6)
        record = self._records[job_id] = Record(job_id, Driver(job_id, spec, self._datasets, lease))
        record.task = asyncio.create_task(self._run(record))
        record.task.add_done_callback(lambda _: self._on_end(record))
        return record

    def find(self, job_id: str) -> Record:
        if job_id not in self._records:
            raise NotFound(f"there is no job {job_id!r}; the last {_REMEMBERED} since the coordinator started are kept")
        return self._records[job_id]

    def active(self) -> int:
        return sum(not record.task.done() for record in self._records.values())

    async def cancel_all(self) -> None:
        await asyncio.gather(*(record.cancel() for record in self._records.values()))

    async def _run(self, record: Record) -> None:
        job = record.job
        try:
            async with self._slots:
                job.state = "running"
                workers = self._membership.require_live()
                chooser = Chooser(self._prober, self._membership, workers)
                job.report.CopyFrom(await record.driver.run(workers, chooser, record.show))
            job.state, job.output = "succeeded", str(record.driver.output)
        except Exception as error:
            job.state = "failed"
            job.failure.CopyFrom(failure_of(report(error)))

    def _on_end(self, record: Record) -> None:
        job = record.job
        if record.task.cancelled():
            job.state = "cancelled"
        log.info("job %s has %s%s", job.id, job.state, job.failure.message and f": {job.failure.message}")
        self.ended[job.state] += 1
        finished = [record for record in self._records.values() if record.task.done()]
        for old in finished[:-_REMEMBERED_SCHEDULES]:
            old.driver.shuffle = None
        for old in finished[:-_REMEMBERED]:
            del self._records[old.job.id]
