"""A job's inputs: what they are, and which of the job's workers hold each part."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from itertools import groupby

from hetcdc.errors import BadInput, DataLoss
from hetcdc.files.locations import ClientPath, DatasetName, Location, SharedPath
from hetcdc.formats import Format, agreed_format, format_named
from hetcdc.planning.sets import WorkerSet, set_of
from hetcdc.sources import Extent
from hetcdc.transport.replicas import file_at, size_of
from hetcdc.v1.job_pb2 import JobSpec
from hetcdc.v1.storage_pb2 import Dataset
from hetcdc.v1.worker_pb2 import Input
from hetcdc_coordinator.choosing import Chooser
from hetcdc_coordinator.datasets import Datasets
from hetcdc_coordinator.membership import Member
from hetcdc_coordinator.placing import Placement, names_a_placement, placement_name, planning_worker, room_in
from hetcdc_coordinator.shared_files import list_shared


@dataclass
class JobInputs:
    inputs: list[Input] = field(default_factory=list)
    holdings: dict[WorkerSet, list[Extent]] = field(default_factory=lambda: defaultdict(list))
    placements: list[str] = field(default_factory=list)
    compressed_bytes: float = 0
    formats: list[tuple[str, str]] = field(default_factory=list)
    """Each input's name and default format."""

    @property
    def size(self) -> int:
        return sum(one.size for one in self.inputs)

    @property
    def compression_ratio(self) -> float:
        return self.size / self.compressed_bytes if self.size else 1

    def format(self, named: str) -> Format:
        return format_named(named) if named else agreed_format(self.formats)

    def add_dataset(self, location: Location, dataset: Dataset, slots: Sequence[int | None]) -> None:
        """`slots` has the job's index for each slot's worker, if it is live."""
        start = self.size
        for split in dataset.splits:
            holders = set_of(worker for slot in split.holders if (worker := slots[slot]) is not None)
            if not holders:
                names = ", ".join(dataset.slots[slot].name for slot in split.holders)
                raise DataLoss(
                    f"part of {file_at(dataset, split.position)} in {location} is only on {names}, "
                    "and no such worker is live with its replicas; start one on its data folder"
                )
            self.holdings[holders].append(Extent(start + split.position, split.length))
        self.inputs.append(Input(size=size_of(dataset), dataset_id=dataset.id))
        self.placements.append(dataset.placement)
        self.compressed_bytes += size_of(dataset) / (dataset.compression_ratio or 1)
        self.formats.append((str(location), dataset.format))

    async def add_shared(
        self, paths: Sequence[SharedPath], spec: JobSpec, workers: Sequence[Member], chooser: Chooser
    ) -> None:
        listing = await list_shared(workers, paths, spec.format)
        # Nothing is stored, so a worker's whole capacity bounds what it maps.
        sized = [planning_worker(member.info, member.info.capacity_bytes) for member in workers]
        size, ratio = sum(file.size for file in listing.files), listing.compression_ratio
        copies = await chooser.one_off_replication(
            spec, size, ratio, room_in(sized, size), "remote" if listing.remote else "free"
        )
        placement = Placement(listing.files, format_named(listing.format), spec.input_placement, copies)
        self.compressed_bytes += size / ratio
        start = self.size
        for split in await asyncio.to_thread(placement.splits, sized):
            self.holdings[set_of(split.holders)].append(Extent(start + split.position, split.length))
        self.inputs.append(Input(size=size, files=listing.files))
        self.placements.append(placement_name(spec.input_placement))
        self.formats.append((str(paths[0]), listing.format))


async def resolve_inputs(
    locations: Sequence[Location],
    spec: JobSpec,
    workers: Sequence[Member],
    datasets: Datasets,
    chooser: Chooser,
    owner: AsyncExitStack,
) -> JobInputs:
    options = spec.input_placement
    if all(isinstance(location, DatasetName) for location in locations) and (
        options.replication or names_a_placement(options)
    ):
        raise BadInput("a dataset is already placed; pass --replication and --placement to `hetcdc put` instead")
    found = JobInputs()
    for shared, run in groupby(locations, lambda location: isinstance(location, SharedPath)):
        if shared:
            await found.add_shared([path for path in run if isinstance(path, SharedPath)], spec, workers, chooser)
            continue
        for location in run:
            if isinstance(location, ClientPath):
                raise BadInput(f"the coordinator cannot read {location}; name dataset:NAME or file:///PATH")
            dataset = datasets.find(location)
            await owner.enter_async_context(datasets.pinned(dataset))
            slots = [workers.index(member) if member in workers else None for member in datasets.holders(dataset)]
            found.add_dataset(location, dataset, slots)
    return found
