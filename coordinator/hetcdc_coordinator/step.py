"""One step of a job: choose how to run it, lay it out, and feed its state machine."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Literal

from hetcdc import __version__, plugins
from hetcdc.engine.memory import CACHED_BYTES, MemoryPlan
from hetcdc.planning.cluster import Cluster
from hetcdc.planning.placements import DEFAULT, nests
from hetcdc.planning.sets import members
from hetcdc.v1.job_pb2 import Job, JobSpec, Report
from hetcdc.v1.storage_pb2 import Dataset, Route
from hetcdc.v1.worker_pb2 import Attempt, InspectResponse, Output, Reduced, Work
from hetcdc_coordinator.choosing import Chooser, Decision
from hetcdc_coordinator.inputs import JobInputs
from hetcdc_coordinator.inspecting import is_sort
from hetcdc_coordinator.layout import Wish, lay_out, partitions_per_worker, sizes_of
from hetcdc_coordinator.links import Links
from hetcdc_coordinator.membership import Member
from hetcdc_coordinator.placing import names_a_placement, planning_worker
from hetcdc_coordinator.report import account
from hetcdc_coordinator.shuffles import Shuffle, workload
from hetcdc_coordinator.state_machine import JobMachine, Phase, Task

_TICK_S = 0.25
_MAX_BLOCKS_PER_THREAD, _BLOCK_S = 8, 2
_NOT_COMBINING = 0.95
_USUAL_SCATTER_RATE = 1e9

type Place = Callable[[AsyncExitStack, list[Member], list[Reduced]], Awaitable[tuple[Dataset, Route]]]
"""Makes a dataset for these parts on these workers. It ends with the stack unless it is committed."""


class Step:
    shuffle: Shuffle | None = None

    def __init__(self, job: Job, work: Work, inputs: JobInputs, found: InspectResponse, chooser: Chooser) -> None:
        self._job = job
        self._work = work
        self._inputs = inputs
        self._found = found
        self._chooser = chooser
        self.workers = inputs.workers
        self._cluster = Cluster([planning_worker(member.info) for member in self.workers])
        self._kind: Literal["sort", "reduce", "map"] = (
            "sort" if is_sort(work.spec) else "reduce" if found.reduces[work.step] else "map"
        )
        self._growth = found.growth if found.cost or found.growth else inputs.inflation
        self._nested = all(map(nests, inputs.placements))

    async def run(
        self, output: Output | Place, owner: AsyncExitStack, committing: Callable[[Report], None], started: float
    ) -> tuple[Report | None, Dataset | None]:
        """A dataset is left for the caller to commit. There is no report if an earlier attempt has committed."""
        decision = await self._decide()
        task, shuffle = await asyncio.to_thread(self._plan, decision, output if isinstance(output, Output) else None)
        self.shuffle, machine, planned = shuffle, JobMachine(task, shuffle), time.monotonic()
        prepared = asyncio.create_task(asyncio.to_thread(shuffle.prepare))
        owner.callback(prepared.cancel)
        reserved, dataset = await owner.enter_async_context(AsyncExitStack()), None

        def report() -> Report:
            control_bytes = links.wire_bytes + self._chooser.probe_bytes
            made = account(self._cluster, sizes_of(self._inputs.holdings), machine, shuffle, control_bytes)
            placement = "+".join(dict.fromkeys(self._inputs.placements))
            made.MergeFrom(Report(**decision.way._asdict(), reason=decision.reason, placement=placement))
            made.job, made.version = self._job.id, __version__
            if self._cluster.size > 1 and decision.way.scheme != "plain":
                blocks = (task.layout.blocks[number] for number in machine.ledger.unrepeatable)
                made.uncoded_inputs.extend(task.files_in(extent for block in blocks for extent in block.extents)[:100])
            made.seconds.plan, made.seconds.total = planned - started, time.monotonic() - started
            return made

        with self._chooser.disturbing():
            async with Links(task.attempt, self.workers) as links:
                await self._follow(machine, prepared, links)
                while machine.phase is Phase.AWAITING_DATASET and not isinstance(output, Output):
                    await reserved.aclose()  # a worker was lost while the last one was being filled
                    live = [self.workers[index] for index in members(machine.ledger.live)]
                    dataset, route = await output(reserved, live, machine.winners())
                    links.send(machine.deliver(dataset, route))
                    await self._follow(machine, prepared, links)
                if machine.phase is Phase.DONE:
                    return None, None
                committing(report())
                if isinstance(output, Output):
                    links.send(machine.commit())
                    await self._follow(machine, prepared, links)
        return report(), dataset

    async def _decide(self) -> Decision:
        spec, inputs, found = JobSpec(), self._inputs, self._found
        spec.CopyFrom(self._work.spec)
        if self._kind == "map":  # there is no shuffle to save on
            spec.scheme = "plain"
        named = (
            names_a_placement(spec.input_placement) or spec.HasField("scheduler") or set(inputs.placements) != {DEFAULT}
        )
        may_code = self._chooser.transports(spec.transport) != ["direct"]
        ratio = found.compression_ratio or inputs.compression_ratio
        work = await asyncio.to_thread(
            workload, self._cluster, sizes_of(inputs.holdings), ratio, self._growth, may_code, self._nested
        )
        return await self._chooser.for_job(
            spec, named, replace(work, map_cost=found.cost or inputs.inflation * work.map_cost)
        )

    def _plan(self, decision: Decision, output: Output | None) -> tuple[Task, Shuffle]:
        spec, inputs, scheme = self._work.spec, self._inputs, decision.way.scheme
        memory = [MemoryPlan(member.info.memory_bytes, member.info.cores) for member in self.workers]
        # Hashed keys cannot be weighted as ranges can, so unequal workers get unequal numbers of partitions.
        unequal = self._kind == "reduce" and len(set(self._cluster.shares)) > 1
        wish = Wish(
            self._kind,
            inputs.holdings,
            inputs.cuts(spec.format),
            inputs.anywhere,
            plain=scheme == "plain",
            partitions=spec.reducers or unequal * 2 * partitions_per_worker(memory) * len(memory),
            map_lead=decision.map_lead,
            growth=self._growth,
            bucket_bytes=CACHED_BYTES * (3 if spec.format == "parquet" else 1),  # an Arrow run costs more than bytes
            blocks_per_thread=self._blocks_per_thread(sum(plan.threads for plan in memory)),
        )
        layout = lay_out(self._cluster, memory, wish)
        self._work.chunk_bytes = layout.chunk_bytes
        task = Task(
            Attempt(job=self._job.id, number=secrets.randbits(32)),
            [member.peer for member in self.workers],
            self._cluster.shares,
            [plan.threads for plan in memory],
            self._work,
            layout,
            output,
            decision.route,
            compress=decision.way.compression == "zstd",
            steals=scheme == "plain" and self._kind != "sort",
            files_in=inputs.files_in,
        )
        scheduler = plugins.as_scheduler(spec.scheduler) if spec.HasField("scheduler") else None
        batches = layout.batches() if scheme == "plain" else sizes_of(inputs.holdings)
        return task, Shuffle(self._cluster, batches, scheme == "coded", self._nested, scheduler)

    def _blocks_per_thread(self, threads: int) -> int:
        """Small blocks even out the work. But a map that combines has less to combine in them."""
        if self._inputs.inflation > 1 or (self._found.cost and self._growth > _NOT_COMBINING):
            return _MAX_BLOCKS_PER_THREAD
        seconds = self._found.cost * self._inputs.size / threads / _USUAL_SCATTER_RATE
        return max(1, min(_MAX_BLOCKS_PER_THREAD, int(seconds / _BLOCK_S)))

    async def _follow(self, machine: JobMachine, prepared: Awaitable[None], links: Links) -> None:
        """Pass orders out and events in, until the machine waits for its caller."""
        may_schedule = False
        while True:
            orders = machine.advance(time.monotonic())
            if may_schedule:
                await prepared
            links.send(await asyncio.to_thread(list, orders) if may_schedule else orders)
            links.keep_only(machine.ledger.live)
            del self._job.progress[:]
            self._job.progress.extend(machine.progress())
            self._job.status = machine.status
            if machine.phase in (Phase.AWAITING_DATASET, Phase.AWAITING_COMMIT, Phase.DONE):
                return
            for worker, event in await links.receive(_TICK_S):
                machine.handle(worker, event, time.monotonic())
                may_schedule |= event.HasField("mapped")
