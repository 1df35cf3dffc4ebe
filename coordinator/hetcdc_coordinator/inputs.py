"""A job's inputs: what they are, and which of the job's workers hold each part."""

import asyncio
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from itertools import accumulate, groupby

from hetcdc.errors import BadInput, BadRecord, DataLoss, HetcdcError
from hetcdc.files.locations import ClientPath, DatasetName, LocalPath, Location, ObjectPath, SharedPath, WorkerPath
from hetcdc.formats import agreed_format, record_bytes_of
from hetcdc.formats.spans import path_of
from hetcdc.planning.placements import DEFAULT
from hetcdc.planning.sets import WorkerSet, members, set_of
from hetcdc.sources import Extent, runs_within, subtract_extents
from hetcdc.transport.replicas import extent_message, file_at, size_of
from hetcdc.v1.job_pb2 import JobSpec
from hetcdc.v1.storage_pb2 import Dataset, Dialect, File
from hetcdc.v1.worker_pb2 import CountLinesRequest, Input
from hetcdc_coordinator.choosing import Chooser
from hetcdc_coordinator.cuts import Cuts
from hetcdc_coordinator.datasets import Datasets
from hetcdc_coordinator.membership import Member, deadline_for
from hetcdc_coordinator.placing import Placement, names_a_placement, placement_name, planning_worker, room_in
from hetcdc_coordinator.worker_files import list_on_workers

_SAME_CUTS = {("csv", "lines"), ("jsonl", "lines"), ("lines", "jsonl")}
"""What is stored in the first format can be read in the second."""
_USUAL_INFLATION = 5


@dataclass
class JobInputs:
    workers: Sequence[Member]
    inputs: list[Input] = field(default_factory=list)
    holdings: dict[WorkerSet, list[Extent]] = field(default_factory=lambda: defaultdict(list))
    anywhere: list[Extent] = field(default_factory=list)
    """What every worker can read, whether or not it is a holder."""
    placements: list[str] = field(default_factory=list)
    formats: list[tuple[str, str]] = field(default_factory=list)
    """Each input's name and format."""
    size: int = 0
    _compressed_bytes: float = 0

    @property
    def files(self) -> list[File]:
        return [file for one in self.inputs for file in one.files]

    @property
    def inflation(self) -> float:
        """A guess at how much larger the input is, once decompressed."""
        packed = sum(file.size for file in self.files if file.compression)
        return 1 + (_USUAL_INFLATION - 1) * packed / max(1, self.size)

    @property
    def compression_ratio(self) -> float:
        return max(self.size / self._compressed_bytes if self.size else 1, self.inflation / 2)

    def format(self, named: str) -> str:
        for location, stored in self.formats if named else ():
            if stored != named and (stored, named) not in _SAME_CUTS:
                raise BadInput(
                    f"{location} was stored as {stored}; to read it as {named}, put it with --format {named}"
                )
        return named or agreed_format(self.formats)

    def cuts(self, format_name: str) -> Cuts:
        return Cuts(self.files, record_bytes_of(format_name))

    def for_workers(self) -> list[Input]:
        """They need no cuts, which are most of the bytes."""
        copies = [Input(files=one.files, dataset_id=one.dataset_id, label=one.label) for one in self.inputs]
        for file in (file for one in copies for file in one.files):
            file.ClearField("cuts")
        return copies

    def files_in(self, extents: Iterable[Extent]) -> list[str]:
        paths, starts = self._paths()
        return [paths[n] for n in sorted({n for extent in extents for n, *_ in runs_within(starts, *extent)})]

    async def locate(self, error: BadRecord, has_lines: bool) -> BadInput:
        """The worker knows only how far into its block the record is. The holders count the lines before that."""
        paths, starts = self._paths()
        number, line = bisect_right(starts, error.position) - 1, error.line
        before = [Extent(starts[number], error.position - starts[number])] * has_lines
        try:
            for holders, extents in self.holdings.items():
                if held := subtract_extents(before, subtract_extents(before, extents)):
                    request = CountLinesRequest(inputs=self.for_workers(), extents=map(extent_message, held))
                    async with self.workers[members(holders)[0]].calls() as worker:
                        line += (await worker.CountLines(request, timeout=deadline_for(before[0].length))).lines
        except HetcdcError:
            return BadInput(f"{paths[number]}, line {error.line} after byte {before[0].length}: {error}")
        return BadInput(f"{paths[number]}, {'line' if has_lines else 'record'} {line}: {error}")

    def add_dataset(self, location: Location, dataset: Dataset, holders: Sequence[Member | None]) -> None:
        slots = [self.workers.index(member) if member and member in self.workers else None for member in holders]
        for split in dataset.splits:
            live = set_of(worker for slot in split.holders if (worker := slots[slot]) is not None)
            if not live:
                names = ", ".join(dataset.slots[slot].name for slot in split.holders)
                raise DataLoss(
                    f"part of {file_at(dataset, split.position)} in {location} is only on {names}, "
                    "and no such worker is live with its replicas; start one on its data folder"
                )
            self.holdings[live].append(Extent(self.size + split.position, split.length))
        label = str(location) if dataset.name else ""
        self.formats.append((label or path_of(dataset.files[0]), dataset.format))
        self.placements.append(dataset.placement)
        self._add(
            Input(files=dataset.files, dataset_id=dataset.id, label=label), size_of(dataset), dataset.compression_ratio
        )

    async def add_files(
        self, paths: Sequence[WorkerPath], spec: JobSpec, chooser: Chooser, absent: Sequence[str]
    ) -> None:
        workers = self.workers
        listing = await list_on_workers(workers, paths, dialect_of(spec), () if spec.allow_missing else absent)
        size, ratio = sum(file.size for file in listing.files), listing.compression_ratio
        if isinstance(paths[0], LocalPath):  # they are mapped where they are
            indexes, position = {member.info.name: index for index, member in enumerate(workers)}, self.size
            for file in filter(lambda file: file.size, listing.files):
                self.holdings[1 << indexes[file.origin.worker]].append(Extent(position, file.size))
                position += file.size
        else:
            # Nothing is stored, so a worker's whole capacity bounds what it maps.
            sized = [planning_worker(member.info, member.info.capacity_bytes) for member in workers]
            copies = await chooser.one_off_replication(
                spec, size, ratio, room_in(sized, size), "remote" if listing.remote else "free"
            )
            placement = Placement(listing.files, listing.format, spec.input_placement, copies)
            for split in await asyncio.to_thread(placement.splits, sized):
                self.holdings[set_of(split.holders)].append(Extent(self.size + split.position, split.length))
            self.anywhere.append(Extent(self.size, size))
        self.formats.append((str(paths[0]), listing.format))
        self.placements.append(DEFAULT if isinstance(paths[0], LocalPath) else placement_name(spec.input_placement))
        self._add(Input(files=listing.files), size, ratio)

    def _add(self, one: Input, size: int, compression_ratio: float) -> None:
        self.inputs.append(one)
        self.size += size
        self._compressed_bytes += size / (compression_ratio or 1)

    def _paths(self) -> tuple[list[str], list[int]]:
        paths = [path_of(file, one.label) for one in self.inputs for file in one.files]
        return paths, [0, *accumulate(file.size for file in self.files)]


def dialect_of(spec: JobSpec) -> Dialect:
    return Dialect(format=spec.format, encoding=spec.encoding, delimiter=spec.delimiter)


async def resolve_inputs(
    locations: Sequence[Location],
    spec: JobSpec,
    workers: Sequence[Member],
    datasets: Datasets,
    chooser: Chooser,
    absent: Sequence[str],
    owner: AsyncExitStack,
) -> JobInputs:
    options = spec.input_placement
    if all(isinstance(location, DatasetName | LocalPath) for location in locations) and (
        options.replication or names_a_placement(options)
    ):
        raise BadInput("the input is already placed; pass --replication and --placement to `hetcdc put` instead")
    if all(isinstance(location, DatasetName) for location in locations) and (spec.encoding or spec.delimiter):
        raise BadInput("a dataset knows how it is read; pass --encoding and --delimiter to `hetcdc put` instead")
    found = JobInputs(workers)
    for _, same in groupby(locations, type):
        run = list(same)
        if paths := [path for path in run if isinstance(path, SharedPath | LocalPath | ObjectPath)]:
            await found.add_files(paths, spec, chooser, absent)
            continue
        for pattern in run:
            if isinstance(pattern, ClientPath):
                raise BadInput(f"the coordinator cannot read {pattern}; name dataset:NAME or a URL")
            for location in datasets.expand(pattern):
                dataset = datasets.find(location)
                await owner.enter_async_context(datasets.pinned(dataset.id))
                found.add_dataset(location, dataset, datasets.holders(dataset))
    return found
