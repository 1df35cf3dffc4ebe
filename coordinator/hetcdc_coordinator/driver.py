"""Running one job: resolve what it names, run its steps, and commit its output."""

import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from itertools import accumulate

from hetcdc.codecs import suffix_of
from hetcdc.errors import BadInput, BadRecord
from hetcdc.files.locations import ClientPath, DatasetName, LocalPath, Scratch, parse_location
from hetcdc.files.outputs import part_name
from hetcdc.formats import require_format
from hetcdc.planning.placements import DEFAULT, scheme_named
from hetcdc.transport.replicas import copies_of, size_of
from hetcdc.v1.job_pb2 import Job, JobSpec, PlacementOptions, Report
from hetcdc.v1.storage_pb2 import Dataset, File, Route, Split
from hetcdc.v1.worker_pb2 import Attempt, Output, Reduced, RunJobRequest, Work
from hetcdc_coordinator.choosing import CHOICES, MIN_PROBED_BYTES, Chooser, choice
from hetcdc_coordinator.datasets import Datasets
from hetcdc_coordinator.inputs import JobInputs, resolve_inputs
from hetcdc_coordinator.inspecting import inspect, is_sort
from hetcdc_coordinator.layout import MAX_PARTITIONS
from hetcdc_coordinator.links import Links
from hetcdc_coordinator.membership import Member, deadline_for, storing
from hetcdc_coordinator.placing import Placement
from hetcdc_coordinator.probing import on_one_machine
from hetcdc_coordinator.report import add_up
from hetcdc_coordinator.step import Place, Step

_BINARY_FORMATS = ("tera", "parquet")


class Driver:
    """Making one checks the spec. `lease` owns a scratch output."""

    def __init__(self, job: Job, spec: JobSpec, datasets: Datasets, lease: AsyncExitStack | None) -> None:
        self._job = job
        self._spec = spec
        self._datasets = datasets
        self._lease = lease
        self._inputs = [parse_location(text) for text in spec.inputs]
        self.output = parse_location(spec.output)
        self.step: Step | None = None
        self._site_names: list[str] = []
        if not self._inputs:
            raise BadInput("a job needs at least one input")
        if isinstance(self.output, ClientPath | LocalPath) or (isinstance(self.output, Scratch) and lease is None):
            raise BadInput(f"the cluster cannot write to {self.output}; name dataset:NAME, file:///PATH or s3://...")
        if self.output in self._inputs:
            raise BadInput(f"the output {self.output} is also an input; name another output")
        if spec.output_replication and not isinstance(self.output, DatasetName):
            raise BadInput("--output-replication applies only to a dataset: output")
        for option in CHOICES:
            choice(option, getattr(spec, option))
        if spec.reducers > MAX_PARTITIONS:
            raise BadInput(f"--reducers is at most {MAX_PARTITIONS:,}")
        if spec.HasField("python") and not spec.python.WhichOneof("code"):
            raise BadInput("a Python job needs its source")
        scheme_named(spec.input_placement.placement or DEFAULT)
        suffix_of(spec.output_compression)
        if spec.format:
            require_format(spec.format)

    async def run(
        self,
        workers: Sequence[Member],
        chooser: Chooser,
        absent: Sequence[str],
        earlier: Report | None,
        committing: Callable[[Report], None],
    ) -> Report:
        """`earlier` is the report of an attempt that began to commit. Before this one does, it calls `committing`."""
        if earlier and await self._has_committed(workers[0]):
            return earlier
        self._site_names = self._site_names or [member.info.name for member in workers if member.info.has_local_files]
        absent = sorted({*absent, *self._site_names} - {member.info.name for member in workers})  # even if drained
        started, reports = time.monotonic(), list[Report]()
        async with AsyncExitStack() as owner:
            reading = await owner.enter_async_context(AsyncExitStack())
            inputs = await resolve_inputs(self._inputs, self._spec, workers, self._datasets, chooser, absent, reading)
            work = self._first_work(inputs)
            output = self._checked_output(inputs, work, chooser, resuming=earlier is not None)
            try:
                measure = inputs.size >= MIN_PROBED_BYTES and not on_one_machine(workers)
                found = await inspect(work, inputs, measure)
                work.schema = found.schema
                for work.step in range(len(found.reduces) - 1):
                    work.intermediate, kept = True, await owner.enter_async_context(AsyncExitStack())
                    self.step = Step(self._job, work, inputs, found, chooser)
                    place = partial(self._in_place, "pairs", inputs)
                    report, dataset = await self.step.run(place, kept, lambda _: None, started)
                    assert report and dataset
                    reports.append(report)
                    await reading.aclose()
                    reading, started = kept, time.monotonic()
                    inputs = await self._between_steps(dataset, inputs, work)
                    found.cost = found.compression_ratio = 0
                work.step, work.intermediate = len(found.reduces) - 1, False
                self.step = Step(self._job, work, inputs, found, chooser)
                report, dataset = await self.step.run(
                    output, owner, lambda last: committing(add_up([*reports, last])), started
                )
            except BadRecord as error:
                if work.step:
                    raise BadInput(f"in step {work.step + 1} of the chain: {error}") from None
                raise await inputs.locate(error, has_lines=work.spec.format not in _BINARY_FORMATS) from None
            if dataset:
                await self._datasets.commit(dataset.id)
                self.output = self.output if dataset.name else Scratch(dataset.id)
                if self._lease and not dataset.name:
                    await self._lease.enter_async_context(self._datasets.pinned(dataset.id))
        return add_up([*reports, report]) if report else earlier or Report()

    async def _has_committed(self, member: Member) -> bool:
        """Asked before the inputs are, since they may have gone."""
        if isinstance(self.output, DatasetName | Scratch):
            return isinstance(self.output, DatasetName) and self._datasets.made_by(self.output, self._job.id)
        async with Links(Attempt(job=self._job.id), [member]) as links:
            links.send([(0, RunJobRequest(stage=Output(location=self._spec.output, overwrite=True, resuming=True)))])
            return any(event.staged.committed for _, event in await links.receive(deadline_for(0)))

    def _first_work(self, inputs: JobInputs) -> Work:
        work = Work(spec=self._spec, inputs=inputs.for_workers())
        work.spec.format = inputs.format(self._spec.format)
        if self._spec.output_compression and is_sort(self._spec) and work.spec.format in _BINARY_FORMATS:
            raise BadInput(f"--output-compression is for text, and the output is {work.spec.format}")
        return work

    async def _between_steps(self, dataset: Dataset, before: JobInputs, work: Work) -> JobInputs:
        await self._datasets.commit(dataset.id)
        inputs = JobInputs([member for member in before.workers if not member.gone.is_set()])
        inputs.add_dataset(Scratch(dataset.id), dataset, self._datasets.holders(dataset))
        del work.inputs[:]
        work.inputs.extend(inputs.for_workers())
        work.spec.format = dataset.format
        return inputs

    def _checked_output(self, inputs: JobInputs, work: Work, chooser: Chooser, resuming: bool) -> Output | Place:
        """What can be refused is refused now, and not after all the work."""
        spec, format_name = self._spec, work.spec.format if is_sort(self._spec) else "lines"
        if isinstance(self.output, Scratch):
            return partial(self._in_place, format_name, inputs)
        if not isinstance(self.output, DatasetName):
            read = [file.origin.path for one in inputs.inputs if not one.dataset_id for file in one.files]
            return Output(location=spec.output, overwrite=spec.overwrite, input_paths=read, resuming=resuming)
        name, options = self.output.name, PlacementOptions(replication=spec.output_replication)
        if str(self.output) in (one.label for one in inputs.inputs):
            raise BadInput(f"the output {self.output} is also an input; name another output")
        self._datasets.require_free(name, spec.overwrite)
        expected = File(name=b"the output", size=inputs.size if format_name == "tera" else 0)
        Placement([expected], format_name, options).rules(self._datasets.with_free_capacity(storing(inputs.workers)))

        async def place(owner: AsyncExitStack, live: list[Member], parts: list[Reduced]) -> tuple[Dataset, Route]:
            holders, reducers = storing(live), [self._reducer_of(part) for part in parts]
            origins = [member.info.name if member in holders else None for member in reducers]
            possible = PlacementOptions(replication=min(options.replication, len(holders)))  # some may have been lost
            placement = Placement(self._files(parts), format_name, possible, None, inputs.compression_ratio, origins)
            dataset = await self._datasets.reserve(owner, name, spec.overwrite, placement, holders)
            dataset.min_replicas = int(options.replication) or dataset.min_replicas
            dataset.job, sent = self._job.id, copies_of(dataset) - 1  # a reducer keeps one copy of its own parts
            return dataset, await chooser.for_storing(spec.transport, True, size_of(dataset), sent, len(live))

        return place

    async def _in_place(
        self, format_name: str, inputs: JobInputs, owner: AsyncExitStack, live: list[Member], parts: list[Reduced]
    ) -> tuple[Dataset, Route]:
        """Each part stays on its reducer, and nowhere else."""
        ends = accumulate(part.file.size for part in parts)
        splits = [
            Split(position=end - part.file.size, length=part.file.size, holders=[live.index(self._reducer_of(part))])
            for end, part in zip(ends, parts, strict=True)
            if part.file.size
        ]
        placement = Placement(self._files(parts), format_name, PlacementOptions(), None, inputs.compression_ratio)
        dataset = await self._datasets.add(owner, "", placement, live, splits)
        dataset.job = self._job.id
        return dataset, Route()

    def _reducer_of(self, part: Reduced) -> Member:
        assert self.step
        return self.step.workers[part.part.worker]

    def _files(self, parts: Sequence[Reduced]) -> list[File]:
        files = [File(name=part_name(n, self._spec.output_compression).encode()) for n in range(len(parts))]
        for file, part in zip(files, parts, strict=True):
            file.MergeFrom(part.file)
        return files
