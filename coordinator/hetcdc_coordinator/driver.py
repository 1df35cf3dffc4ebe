"""Running one job: resolve what it names, lay it out, and feed its state machine until it is done."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from itertools import accumulate

from hetcdc import __version__, plugins
from hetcdc.engine.memory import MemoryPlan
from hetcdc.errors import BadInput
from hetcdc.files.locations import ClientPath, DatasetName, Scratch, SharedPath, parse_location
from hetcdc.files.outputs import part_name
from hetcdc.formats import Format, format_named
from hetcdc.planning.cluster import Cluster
from hetcdc.planning.placements import DEFAULT, nests, scheme_named
from hetcdc.transport.replicas import copies_of
from hetcdc.v1.job_pb2 import JobSpec, PlacementOptions, Progress, Report
from hetcdc.v1.storage_pb2 import Dataset, File, Split
from hetcdc.v1.worker_pb2 import Attempt, FolderOutput
from hetcdc_coordinator.choosing import CHOICES, Chooser, Decision, choice
from hetcdc_coordinator.datasets import Datasets
from hetcdc_coordinator.inputs import JobInputs, resolve_inputs
from hetcdc_coordinator.layout import MAX_PARTITIONS, lay_out, map_once, sizes_of
from hetcdc_coordinator.links import Links
from hetcdc_coordinator.membership import Member
from hetcdc_coordinator.placing import Placement, names_a_placement, planning_worker
from hetcdc_coordinator.report import account
from hetcdc_coordinator.shuffles import Shuffle, workload
from hetcdc_coordinator.state_machine import JobMachine, Phase, Task


class Driver:
    """Making one checks the spec. `lease` owns a scratch output."""

    def __init__(self, job_id: str, spec: JobSpec, datasets: Datasets, lease: AsyncExitStack | None) -> None:
        self._id = job_id
        self._spec = spec
        self._datasets = datasets
        self._lease = lease
        self._inputs = [parse_location(text) for text in spec.inputs]
        self.output = parse_location(spec.output)
        self.shuffle: Shuffle | None = None
        self.worker_names: list[str] = []
        if not self._inputs:
            raise BadInput("a job needs at least one input")
        if isinstance(self.output, ClientPath) or (isinstance(self.output, Scratch) and lease is None):
            raise BadInput(f"the coordinator cannot write to {self.output}; name dataset:NAME or file:///PATH")
        if self.output in self._inputs:
            raise BadInput(f"the output {self.output} is also an input; name another output")
        if spec.output_replication and not isinstance(self.output, DatasetName):
            raise BadInput("--output-replication applies only to a dataset: output")
        for option in CHOICES:
            choice(option, getattr(spec, option))
        if spec.reducers > MAX_PARTITIONS:
            raise BadInput(f"--reducers is at most {MAX_PARTITIONS:,}")
        scheme_named(spec.input_placement.placement or DEFAULT)
        if spec.format:
            format_named(spec.format)

    async def run(self, workers: Sequence[Member], chooser: Chooser, show: Callable[[list[Progress]], None]) -> Report:
        started = time.monotonic()
        async with AsyncExitStack() as owner:
            inputs = await resolve_inputs(self._inputs, self._spec, workers, self._datasets, chooser, owner)
            record_format = inputs.format(self._spec.format)
            if isinstance(self.output, DatasetName):  # refuse now, and not after all the work
                self._datasets.require_free(self.output.name, self._spec.overwrite)
                self._output_placement([inputs.size], record_format).rules(self._datasets.with_free_capacity(workers))
            cluster = Cluster([planning_worker(member.info) for member in workers])
            decision = await self._decide(cluster, inputs, chooser)
            task, shuffle = await asyncio.to_thread(self._plan, workers, cluster, inputs, record_format, decision)
            self.shuffle, self.worker_names = shuffle, [member.info.name for member in workers]
            machine, planned = JobMachine(task, shuffle), time.monotonic()
            prepared = asyncio.create_task(asyncio.to_thread(shuffle.prepare))
            owner.callback(prepared.cancel)
            owner.enter_context(chooser.disturbing())
            async with Links(task.attempt, workers) as links:
                links.send(machine.start(planned))
                await _follow(machine, prepared, links, show)
                dataset = None
                if machine.phase is Phase.AWAITING_DATASET:
                    dataset = await self._place_output(owner, workers, task, machine)
                    dataset.compression_ratio, dataset.job_output = inputs.compression_ratio, True
                    sent = copies_of(dataset) - 1  # a reducer keeps one copy of its own parts
                    route = await chooser.for_storing(self._spec.transport, True, inputs.size, sent, len(workers))
                    links.send(machine.deliver(dataset, route))
                    await _follow(machine, prepared, links, show)
            if dataset:
                await self._datasets.commit(dataset.id)
                self.output = self.output if dataset.name else Scratch(dataset.id)

        report = account(
            cluster,
            sizes_of(inputs.holdings),
            task.layout.reducers,
            machine,
            shuffle,
            links.wire_bytes + chooser.probe_bytes,
        )
        placement = "+".join(dict.fromkeys(inputs.placements))
        report.MergeFrom(
            Report(
                job=self._id, **decision.way._asdict(), reason=decision.reason, placement=placement, version=__version__
            )
        )
        report.seconds.plan, report.seconds.total = planned - started, time.monotonic() - started
        return report

    async def _decide(self, cluster: Cluster, inputs: JobInputs, chooser: Chooser) -> Decision:
        spec = self._spec
        named = (
            names_a_placement(spec.input_placement) or spec.HasField("scheduler") or set(inputs.placements) != {DEFAULT}
        )
        may_code, nested = chooser.transports(spec.transport) != ["direct"], all(map(nests, inputs.placements))
        work = await asyncio.to_thread(
            workload, cluster, sizes_of(inputs.holdings), inputs.compression_ratio, may_code, nested
        )
        return await chooser.for_job(spec, named, work)

    def _plan(
        self, workers: Sequence[Member], cluster: Cluster, inputs: JobInputs, record_format: Format, decision: Decision
    ) -> tuple[Task, Shuffle]:
        spec, scheme = self._spec, decision.way.scheme
        mapped = (
            map_once(cluster, inputs.holdings, record_format.record_bytes) if scheme == "plain" else inputs.holdings
        )
        memory = [MemoryPlan(member.info.memory_bytes, member.info.cores) for member in workers]
        layout = lay_out(cluster, memory, mapped, record_format, spec.reducers, decision.map_lead)
        folder = None
        if isinstance(self.output, SharedPath):
            read = [file.origin.path for one in inputs.inputs for file in one.files]
            folder = FolderOutput(path=os.fsencode(self.output.path), overwrite=spec.overwrite, input_paths=read)
        peers = [member.peer for member in workers]
        task = Task(
            Attempt(job=self._id, number=1),
            peers,
            record_format.name,
            inputs.inputs,
            layout,
            folder,
            decision.route,
            decision.way.compression == "zstd",
        )
        scheduler = plugins.as_scheduler(spec.scheduler) if spec.HasField("scheduler") else None
        return task, Shuffle(
            cluster, sizes_of(mapped), scheme == "coded", all(map(nests, inputs.placements)), scheduler
        )

    def _output_placement(self, sizes: Sequence[int], record_format: Format, origins: Sequence[str] = ()) -> Placement:
        files = [File(name=part_name(partition).encode(), size=size) for partition, size in enumerate(sizes)]
        return Placement(
            files, record_format, PlacementOptions(replication=self._spec.output_replication), origins=origins
        )

    async def _place_output(
        self, owner: AsyncExitStack, workers: Sequence[Member], task: Task, machine: JobMachine
    ) -> Dataset:
        reducers = task.layout.reducers
        sizes = [machine.parts[partition].size for partition in range(len(reducers))]
        placement = self._output_placement(sizes, format_named(task.format), [task.workers[k].name for k in reducers])
        if isinstance(self.output, DatasetName):
            return await self._datasets.reserve(owner, self.output.name, self._spec.overwrite, placement, workers)
        in_place = [
            Split(position=end - size, length=size, holders=[reducer])
            for end, size, reducer in zip(accumulate(sizes), sizes, reducers, strict=True)
            if size
        ]
        return await self._datasets.add(self._lease or owner, "", placement, workers, in_place)


async def _follow(
    machine: JobMachine, prepared: Awaitable[None], links: Links, show: Callable[[list[Progress]], None]
) -> None:
    """Pass events in and orders out, until the machine is done or needs a dataset."""
    while machine.phase not in (Phase.AWAITING_DATASET, Phase.DONE):
        worker, event = await links.receive()
        orders = machine.handle(worker, event, time.monotonic())
        if event.HasField("mapped"):  # it may complete a round, which is then scheduled
            await prepared
            links.send(await asyncio.to_thread(list, orders))
        else:
            links.send(orders)
        show(machine.progress())
