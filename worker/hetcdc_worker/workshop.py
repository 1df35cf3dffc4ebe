"""A job's program on one worker, with the memory, folder and threads that it works in."""

import asyncio
import secrets
import shutil
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from hetcdc.engine.program import Program, Setting
from hetcdc.engine.programs import program_for
from hetcdc.engine.spool import Spool
from hetcdc.errors import Aborted
from hetcdc.v1.worker_pb2 import Work
from hetcdc_worker.inputs import Inputs
from hetcdc_worker.resources import Resources
from hetcdc_worker.threads import in_thread


class Workshop:
    """What it holds is freed by `cleanup`."""

    inputs: Inputs
    program: Program

    def __init__(self, resources: Resources, work: Work, cleanup: ExitStack) -> None:
        self.resources = resources
        self._work = work
        self._cleanup = cleanup
        self._pool = resources.pool
        self._stopped = False
        self.spool = cleanup.enter_context(Spool(resources.budget, resources.store.scratch))
        self.folder = resources.store.scratch / secrets.token_hex(8)
        cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)

    def open(self) -> None:
        """This blocks."""
        resources, memory = self.resources, self.resources.memory
        self.folder.mkdir()
        self.inputs = Inputs(self._work.inputs, resources)
        self.program = program_for(
            Setting(self._work, self.inputs.reader, self.spool, self.folder, memory.chunk_bytes, self._checkpoint)
        )
        self._cleanup.callback(self.program.stop)
        self._checkpoint()
        if not self.program.is_ours:  # a user's code may take hours, and other jobs must not wait for it
            self._pool = self._cleanup.enter_context(ThreadPoolExecutor(memory.threads, "child"))

    def stop(self) -> None:
        self._stopped = True
        if hasattr(self, "program"):
            self.program.stop()

    @property
    def width(self) -> int:
        """Enough tasks to keep all threads busy, and few enough that other jobs get their turns."""
        return self.resources.memory.threads + self.program.is_ours

    def compute[*Arguments, T](self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> Awaitable[T]:
        return in_thread(function, *arguments, pool=self._pool, interrupt=self.stop)

    async def compute_each[T](self, function: Callable[[T], None], items: Iterable[T]) -> None:
        remaining = iter(items)

        async def work() -> None:
            for item in remaining:
                await self.compute(function, item)

        async with asyncio.TaskGroup() as tasks:
            for _ in range(self.width):
                tasks.create_task(work())

    def _checkpoint(self) -> None:
        if self._stopped:
            raise Aborted("the job was stopped")
