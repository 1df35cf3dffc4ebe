"""The life of a dataset: reserved, committed, read, removed, and collected from the workers."""

import asyncio
import logging
import os
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from hetcdc import planning
from hetcdc.errors import Aborted, AlreadyExists, BadInput, HetcdcError, NotFound
from hetcdc.files.locations import DatasetName, Location, Scratch
from hetcdc.rpc.channels import CALL_TIMEOUT_S
from hetcdc.transport.replicas import size_of
from hetcdc.v1.coordinator_pb2 import DatasetSummary
from hetcdc.v1.storage_pb2 import Dataset, File, Split
from hetcdc.v1.worker_pb2 import DropDatasetRequest
from hetcdc_coordinator.catalog import Catalog
from hetcdc_coordinator.membership import Member, Membership
from hetcdc_coordinator.placing import Placement, placement_name, planning_worker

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
        raise NotFound(f"there is no {location}; `hetcdc ls` lists the datasets")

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
        for clash, uses in Counter(file.name for file in placement.files).most_common(1):
            if name and uses > 1:
                raise BadInput(f"two inputs are both named {os.fsdecode(clash)}; name the folder above them instead")
        async with self._placing:  # or two placements could count on the same room
            splits = await asyncio.to_thread(placement.splits, self.with_free_capacity(workers))
            dataset = await self.add(owner, name, placement, workers, splits)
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
            format=placement.record_format.name,
            files=[File(name=file.name, size=file.size) for file in placement.files],
            slots=[member.peer for member in workers],
            splits=splits,
            placement=placement_name(placement.options),
            compression_ratio=placement.compression_ratio,
        )
        self._catalog.begin(dataset)
        self._entries[dataset.id] = _Entry(dataset)
        await owner.enter_async_context(self.pinned(dataset))
        return dataset

    async def commit(self, dataset_id: str) -> None:
        entry = self._entries.get(dataset_id)
        if not entry:
            raise Aborted("the upload's lease has ended; try again")
        dataset, replaced = entry.dataset, self._named.get(entry.dataset.name)
        if entry.committed:
            return
        if dataset.name:
            self.require_free(dataset.name, entry.overwrite)
            self._catalog.commit(dataset, replaced)
            self._named[dataset.name] = dataset
        entry.committed = True
        for slot in dataset.slots:
            if member := self._membership.get(slot.id):
                member.dataset_ids.add(dataset.id)
        if replaced:
            await self._release(replaced)

    async def remove(self, name: str) -> None:
        dataset = self.find(DatasetName(name))
        self._catalog.remove(dataset)
        del self._named[name]
        await self._release(dataset)

    @asynccontextmanager
    async def pinned(self, dataset: Dataset) -> AsyncIterator[None]:
        self._entries[dataset.id].pins += 1
        try:
            yield
        finally:
            self._entries[dataset.id].pins -= 1
            await self._release(dataset)

    async def collect(self, member: Member) -> None:
        """Have a worker delete what is no longer in use. What fails now is tried when it next joins."""
        try:
            async with member.calls() as worker:
                for dataset_id in self._catalog.garbage_on(member.info.id):
                    if dataset_id not in self._entries:
                        await worker.DropDataset(DropDatasetRequest(dataset_id=dataset_id), timeout=CALL_TIMEOUT_S)
                        self._catalog.collected(dataset_id, member.info.id)
                        member.dataset_ids.discard(dataset_id)
        except HetcdcError as error:
            log.warning("unused replicas remain: %s", error)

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
        return [self._summary(dataset) for _, dataset in sorted(self._named.items())]

    def _summary(self, dataset: Dataset) -> DatasetSummary:
        holders = self.holders(dataset)
        live = [[member.info for slot in split.holders if (member := holders[slot])] for split in dataset.splits]
        return DatasetSummary(
            name=dataset.name,
            format=dataset.format,
            placement=dataset.placement,
            files=len(dataset.files),
            size_bytes=size_of(dataset),
            stored_bytes=_bytes_by_worker(dataset).total(),
            least_replicas=min(map(len, live), default=0),
            least_zones=min((len({info.zone or info.id for info in infos}) for infos in live), default=0),
            under_replicated_bytes=sum(
                split.length
                for split, infos in zip(dataset.splits, live, strict=True)
                if len(infos) < len(split.holders)
            ),
        )

    async def _release(self, dataset: Dataset) -> None:
        if not self._entries[dataset.id].pins and self._named.get(dataset.name) is not dataset:
            del self._entries[dataset.id]
            await asyncio.gather(*map(self.collect, self._membership.live()))


def _bytes_by_worker(dataset: Dataset) -> Counter[str]:
    stored: Counter[str] = Counter()
    for split in dataset.splits:
        for slot in split.holders:
            stored[dataset.slots[slot].id] += split.length
    return stored
