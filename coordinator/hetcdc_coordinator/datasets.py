"""The life of a dataset: reserved, committed, read, removed, and collected from the workers."""

import asyncio
import logging
import os
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import accumulate

from hetcdc import planning
from hetcdc.errors import AlreadyExists, BadInput, HetcdcError, NotFound, Unreachable
from hetcdc.files.locations import DatasetName, Location, Scratch
from hetcdc.transport.replicas import extent_message, extents_of, size_of
from hetcdc.v1.coordinator_pb2 import DatasetSummary
from hetcdc.v1.storage_pb2 import Dataset, File, Split
from hetcdc.v1.worker_pb2 import DropDatasetRequest
from hetcdc_coordinator.catalog import Catalog
from hetcdc_coordinator.membership import Member, Membership, deadline_for
from hetcdc_coordinator.placing import DEFAULT_REPLICATION, Placement, placement_name, planning_worker

log = logging.getLogger(__name__)


@dataclass
class _Entry:
    dataset: Dataset
    committed: bool = False
    overwrite: bool = False
    pins: int = 0
    """Its replicas stay while it has a name or a pin."""
    bytes_by_worker: Counter[str] = field(default_factory=Counter)


class Datasets:
    def __init__(self, catalog: Catalog, membership: Membership) -> None:
        self._catalog = catalog
        self._membership = membership
        self._entries: dict[str, _Entry] = {}
        self._named = {dataset.name: dataset for dataset in catalog.datasets()}
        self._placing = asyncio.Lock()
        for dataset in self._named.values():
            self._entries[dataset.id] = _Entry(dataset, committed=True, bytes_by_worker=_bytes_by_worker(dataset))

    def find(self, location: Location) -> Dataset:
        match location:
            case DatasetName(name) if name in self._named:
                return self._named[name]
            case Scratch(id) if id in self._entries and self._entries[id].committed:
                return self._entries[id].dataset
            case Scratch():
                raise Unreachable("a client's files have gone with its connection, or with the last coordinator")
        raise NotFound(f"there is no {location}; `hetcdc ls` lists the datasets")

    def expand(self, location: Location) -> Sequence[Location]:
        """A name that a dataset has is just a name. Any other may be a glob."""
        if isinstance(location, DatasetName) and location.name not in self._named:
            return [DatasetName(name) for name in sorted(self._named) if fnmatchcase(name, location.name)] or [location]
        return [location]

    def made_by(self, location: DatasetName, job: str) -> bool:
        return location.name in self._named and self._named[location.name].job == job

    def named_ids(self) -> list[str]:
        return [dataset.id for dataset in self._named.values()]

    def named_with_id(self, dataset_id: str) -> Dataset | None:
        entry = self._entries.get(dataset_id)
        return entry.dataset if entry and self._named.get(entry.dataset.name) is entry.dataset else None

    def workers_of(self, dataset_id: str) -> list[str]:
        return list(self._entries[dataset_id].bytes_by_worker) if dataset_id in self._entries else []

    def has_unnamed_on(self, worker_id: str) -> bool:
        unnamed = (entry.dataset for id, entry in self._entries.items() if not self.named_with_id(id))
        return any(extents_of(dataset, worker_id) for dataset in unnamed)

    def stored_bytes(self, worker_id: str) -> int:
        return sum(entry.bytes_by_worker[worker_id] for entry in self._entries.values())

    def with_free_capacity(self, workers: Sequence[Member]) -> list[planning.Worker]:
        return [planning_worker(m.info, max(0, m.info.capacity_bytes - self.stored_bytes(m.info.id))) for m in workers]

    def require_free(self, name: str, overwrite: bool) -> None:
        if name and DatasetName(name).name in self._named and not overwrite:
            raise AlreadyExists(f"dataset:{name} already exists; pass --overwrite to replace it")

    async def reserve(
        self, owner: AsyncExitStack, name: str, overwrite: bool, placement: Placement, workers: Sequence[Member]
    ) -> Dataset:
        """Place a dataset in the free capacity. Unless it is committed under a name, it ends with its owner."""
        self.require_free(name, overwrite)
        if name:
            _require_restorable(placement.files)
        async with self._placing:  # or two placements could count on the same room
            splits = await asyncio.to_thread(placement.splits, self.with_free_capacity(workers))
            dataset = await self.add(owner, name, placement, workers, splits)
            # Workers that are only rebooting must not leave it with fewer replicas for good.
            usual = min(DEFAULT_REPLICATION, len(workers) + self._membership.awaited())
            dataset.min_replicas = placement.options.min_replicas or int(placement.options.replication) or usual
            dataset.min_zones = min(dataset.min_replicas, least_zones(splits, workers))
            self._entries[dataset.id].overwrite = overwrite
            self._entries[dataset.id].bytes_by_worker = _bytes_by_worker(dataset)
            return dataset

    async def add(
        self, owner: AsyncExitStack, name: str, placement: Placement, workers: Sequence[Member], splits: Sequence[Split]
    ) -> Dataset:
        """A dataset with given splits, which takes none of the capacity."""
        dataset = Dataset(
            id=secrets.token_hex(8),
            name=name,
            format=placement.format,
            files=placement.files,
            slots=[member.peer for member in workers],
            splits=splits,
            placement=placement_name(placement.options),
            compression_ratio=placement.compression_ratio,
        )
        for file in dataset.files if name else ():  # scratch data keeps its paths, for a job's messages
            file.ClearField("origin")
        self.suspect(dataset.id, [slot.id for slot in dataset.slots])
        self._entries[dataset.id] = _Entry(dataset)
        await owner.enter_async_context(self.pinned(dataset.id))
        return dataset

    async def commit(self, dataset_id: str) -> None:
        entry = self._entries.get(dataset_id)
        if not entry:
            raise Unreachable("the upload's lease has ended; try again")
        dataset, replaced = entry.dataset, self._named.get(entry.dataset.name)
        if entry.committed:
            return
        if dataset.name:
            present = [self._membership.get(slot.id) or self._membership.expects(slot.id) for slot in dataset.slots]
            if not all(any(present[slot] for slot in split.holders) for split in dataset.splits):
                raise Unreachable(f"a worker has left for good with its part of dataset:{dataset.name}; try again")
            self.require_free(dataset.name, entry.overwrite)
            self._catalog.commit(dataset, replaced)
            self._named[dataset.name] = dataset
        entry.committed = True
        for slot in dataset.slots:
            if member := self._membership.get(slot.id):
                member.dataset_ids.add(dataset.id)
        if replaced:
            await self._release(replaced.id)

    def suspect(self, dataset_id: str, worker_ids: Sequence[str]) -> None:
        self._catalog.suspect(dataset_id, worker_ids)

    def relocate(self, changed: Dataset) -> None:
        if before := self.named_with_id(changed.id):
            self._catalog.commit(changed, before)
            entry = self._entries[changed.id]
            self._named[changed.name], entry.dataset, entry.bytes_by_worker = (
                changed,
                changed,
                _bytes_by_worker(changed),
            )

    async def remove(self, pattern: str) -> list[str]:
        # Brackets alone make no glob here, or removing log[1] twice would remove log1.
        named = self.expand(DatasetName(pattern)) if {"*", "?"} & set(pattern) else [DatasetName(pattern)]
        datasets = [self.find(location) for location in named]
        for dataset in datasets:
            self._catalog.remove(dataset)
            del self._named[dataset.name]
        for dataset in datasets:
            await self._release(dataset.id)
        return [dataset.name for dataset in datasets]

    @asynccontextmanager
    async def pinned(self, dataset_id: str) -> AsyncIterator[None]:
        self._entries[dataset_id].pins += 1
        try:
            yield
        finally:
            self._entries[dataset_id].pins -= 1
            await self._release(dataset_id)

    async def collect(self, member: Member, trim: bool = False) -> None:
        """Have a worker delete removed datasets, and with `trim` what it has of others that it no longer holds."""
        worker_id = member.info.id
        for dataset_id in self._catalog.garbage_on(worker_id):
            keep = []
            if entry := self._entries.get(dataset_id):
                # A spare replica is kept while a job may be reading it, or a repair could use it.
                idle = trim and self.named_with_id(dataset_id) and not entry.pins
                if not idle or self.summary(entry.dataset).under_replicated_bytes:
                    continue
                keep = extents_of(entry.dataset, worker_id)
            request = DropDatasetRequest(dataset_id=dataset_id, keep=map(extent_message, keep))
            try:
                async with member.calls() as worker:
                    await worker.DropDataset(request, timeout=deadline_for(sum(length for _, length in keep)))
                if not keep or self.named_with_id(dataset_id):  # it may have been removed meanwhile
                    self._catalog.collected(dataset_id, worker_id)
            except HetcdcError as error:
                log.debug("unused replicas remain: %s", error)
                return
            if not keep:
                member.dataset_ids.discard(dataset_id)
                member.damaged.pop(dataset_id, None)

    def sound_holders(self, dataset: Dataset) -> list[list[Member]]:
        """For each split, the live holders on which no damage is known."""
        holders = self.holders(dataset)

        def is_sound(member: Member, split: Split) -> bool:
            damaged = member.damaged.get(dataset.id, ())
            return not any(at < split.position + split.length and split.position < at + size for at, size in damaged)

        return [
            [member for slot in split.holders if (member := holders[slot]) and is_sound(member, split)]
            for split in dataset.splits
        ]

    def holders(self, dataset: Dataset) -> list[Member | None]:
        """The worker in each slot, if it is live and still has its replicas."""
        members = [self._membership.get(slot.id) for slot in dataset.slots]
        return [member if member and dataset.id in member.dataset_ids else None for member in members]

    def with_addresses(self, dataset: Dataset) -> Dataset:
        current = Dataset()
        current.CopyFrom(dataset)
        for slot, member in zip(current.slots, self.holders(dataset), strict=True):
            slot.name, slot.address = (member.info.name, member.info.address) if member else (slot.name, "")
        return current

    def summaries(self) -> list[DatasetSummary]:
        return [self.summary(dataset) for _, dataset in sorted(self._named.items())]

    def summary(self, dataset: Dataset) -> DatasetSummary:
        live = self.sound_holders(dataset)
        zones = [len({member.zone for member in holders}) for holders in live]
        return DatasetSummary(
            name=dataset.name,
            format=dataset.format,
            placement=dataset.placement,
            files=len(dataset.files),
            size_bytes=size_of(dataset),
            stored_bytes=_bytes_by_worker(dataset).total(),
            least_replicas=min(map(len, live), default=0),
            least_zones=min(zones, default=0),
            unavailable_bytes=sum(
                split.length for split, holders in zip(dataset.splits, live, strict=True) if not holders
            ),
            under_replicated_bytes=sum(
                split.length
                for split, holders, spread in zip(dataset.splits, live, zones, strict=True)
                if len(holders) < max(len(split.holders), dataset.min_replicas) or spread < dataset.min_zones
            ),
        )

    async def _release(self, dataset_id: str) -> None:
        if (entry := self._entries.get(dataset_id)) and not entry.pins and not self.named_with_id(dataset_id):
            del self._entries[dataset_id]
            await asyncio.gather(*map(self.collect, self._membership.live()))


def least_zones(splits: Sequence[Split], workers: Sequence[Member]) -> int:
    return min((len({workers[slot].zone for slot in split.holders}) for split in splits), default=0)


def _require_restorable(files: Sequence[File]) -> None:
    """`get` must be able to put them all in one folder."""
    names = Counter(file.name for file in files)
    for name, uses in names.items():
        folders = accumulate(name.split(b"/")[:-1], lambda above, part: b"%b/%b" % (above, part))
        if clash := name if uses > 1 else next(filter(names.__contains__, folders), None):
            raise BadInput(f"two inputs are both named {os.fsdecode(clash)}; name the folder above them instead")


def _bytes_by_worker(dataset: Dataset) -> Counter[str]:
    stored: Counter[str] = Counter()
    for split in dataset.splits:
        for slot in split.holders:
            stored[dataset.slots[slot].id] += split.length
    return stored
