"""The queue of jobs, what their watchers see, and trying a job again when a loss calls for it."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

from hetcdc.errors import BadState, DataLoss, HetcdcError, NoRoom, NotFound, Unreachable
from hetcdc.failures import failure_of
from hetcdc.logs import current_job
from hetcdc.rpc.serving import report
from hetcdc.v1.job_pb2 import Job, JobSpec, Report
from hetcdc_coordinator import metrics
from hetcdc_coordinator.catalog import Catalog
from hetcdc_coordinator.choosing import Chooser
from hetcdc_coordinator.datasets import Datasets
from hetcdc_coordinator.driver import Driver
from hetcdc_coordinator.membership import Membership
from hetcdc_coordinator.probing import Prober

log = logging.getLogger(__name__)

MAX_RUNNING = 4
MAX_WAITING = 200
REMEMBERED = 1000
_MAX_WAITING_BYTES = 1 << 30
_REMEMBERED_SCHEDULES = 8
_UPDATE_INTERVAL_S = 0.1
_PAUSES_S = (0.2, 1, 3)
"""Before each further attempt. They let the coordinator learn who is gone."""
_ENDED = ("succeeded", "failed", "cancelled")


class Record:
    def __init__(self, job: Job, key: str) -> None:
        self.job = job
        self.key = key
        self.driver: Driver | None = None
        self.task: asyncio.Task[None] | None = None
        self.spec_bytes = 0
        self.committing = False

    async def watch(self) -> AsyncIterator[Job]:
        seen = Job()
        while True:
            task = self.task
            if self.job != seen:
                seen.CopyFrom(self.job)
                yield seen
            if not task:
                return
            await asyncio.wait([task], timeout=_UPDATE_INTERVAL_S)

    async def cancel(self) -> None:
        """A commit is left to finish."""
        if task := self.task:
            if not task.cancelling() and not self.committing:
                task.cancel()
            await asyncio.wait([task])


class Jobs:
    def __init__(self, catalog: Catalog, membership: Membership, datasets: Datasets, prober: Prober) -> None:
        self._catalog = catalog
        self._prober = prober
        self._membership = membership
        self._datasets = datasets
        self._records: dict[str, Record] = {}
        self._slots = asyncio.Semaphore(MAX_RUNNING)
        self._stopping = False
        for job, key, spec, earlier in catalog.jobs():
            record = self._records[job.id] = Record(job, key)
            uploaded = spec and any(location.startswith("scratch:") for location in spec.inputs)
            if spec and (spec.output.startswith("scratch:") or (uploaded and not earlier)):
                _fail(job, Unreachable("the coordinator restarted, and the files of the job's client went with it"))
                catalog.end_job(job, REMEMBERED)
            elif spec:
                self._start(record, Driver(job, spec, datasets, None), earlier, recovered=True)

    def with_key(self, key: str) -> Record | None:
        alive = (record for record in self._records.values() if record.job.state not in ("failed", "cancelled"))
        return next((record for record in alive if record.key == key), None) if key else None

    def submit(self, spec: JobSpec, key: str, lease: AsyncExitStack | None) -> Record:
        active = [record.spec_bytes for record in self._records.values() if record.task]
        if len(active) >= MAX_RUNNING + MAX_WAITING or sum(active) + spec.ByteSize() > _MAX_WAITING_BYTES:
            raise NoRoom(f"the queue is full, with {len(active)} jobs; try again later")
        inputs = ", ".join("a client's files" if text.startswith("scratch:") else text for text in spec.inputs)
        kind = spec.python.file or spec.WhichOneof("program") or "sort"
        job = Job(id=secrets.token_hex(6), state="queued", submitted=time.time(), description=f"{kind} {inputs}"[:200])
        driver, record = Driver(job, spec, self._datasets, lease), Record(job, key)
        self._catalog.add_job(job, key, spec)
        self._records[job.id], record.spec_bytes = record, spec.ByteSize()
        self._start(record, driver, None)
        return record

    def find(self, job_id: str) -> Record:
        if job_id not in self._records:
            raise NotFound(f"there is no job {job_id!r}; `hetcdc jobs` lists the last {REMEMBERED}")
        return self._records[job_id]

    def all(self) -> list[Job]:
        return [record.job for record in self._records.values()]

    async def suspend(self) -> None:
        """They stay in the catalog as they are, so the next coordinator runs them."""
        self._stopping = True
        await asyncio.gather(*(record.cancel() for record in list(self._records.values())))

    def _start(self, record: Record, driver: Driver, earlier: Report | None, recovered: bool = False) -> None:
        record.driver, record.task = driver, asyncio.create_task(self._run(record, driver, earlier, recovered))
        record.task.add_done_callback(lambda _: self._on_end(record))

    async def _run(self, record: Record, driver: Driver, earlier: Report | None, recovered: bool) -> None:
        job, causes, pauses_s = record.job, list[str](), list(_PAUSES_S)
        current_job.set(job.id)

        def committing(so_far: Report) -> None:
            nonlocal earlier
            self._catalog.begin_commit(job.id, so_far)
            record.committing, earlier = True, so_far

        try:
            async with self._slots:
                job.state = "running"
                while True:
                    driver.step, record.committing = None, False
                    try:
                        workers = await self._membership.require_live()
                        chooser = Chooser(self._prober, self._membership, workers)
                        done = await driver.run(workers, chooser, self._membership.absent(), earlier, committing)
                        break
                    except (Unreachable, DataLoss, BadState) as error:
                        record.committing = False
                        if recovered and not driver.step and (awaited := self._membership.awaited()):
                            while self._membership.awaited() == awaited:  # the whole cluster may be starting
                                await asyncio.sleep(_UPDATE_INTERVAL_S)
                        elif pauses_s and (
                            isinstance(error, Unreachable) or (isinstance(error, DataLoss) and driver.step)
                        ):
                            log.warning("starting again: %s", error)
                            causes.append(f"started again: {error}")
                            await asyncio.sleep(pauses_s.pop(0))
                        else:
                            raise
            job.report.CopyFrom(done)
            job.report.incidents.extend(causes)
            job.state, job.output = "succeeded", str(driver.output)
        except Exception as error:
            _fail(job, report(error))

    def _on_end(self, record: Record) -> None:
        job, record.task = record.job, None
        if job.state not in _ENDED and self._stopping:
            return
        job.state = job.state if job.state in _ENDED else "cancelled"
        current_job.set(job.id)
        log.info("job %s has %s%s", job.id, job.state, job.failure.message and f": {job.failure.message}")
        metrics.count_job(job)
        finished = [record for record in self._records.values() if not record.task]
        for old in finished[:-_REMEMBERED_SCHEDULES]:
            old.driver = None
        for old in finished[:-REMEMBERED]:
            del self._records[old.job.id]
        self._catalog.end_job(job, REMEMBERED)


def _fail(job: Job, error: HetcdcError) -> None:
    job.state = "failed"
    job.failure.CopyFrom(failure_of(error))
