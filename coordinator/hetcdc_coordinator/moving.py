"""Checking a dataset's replicas, and copying them to new holders."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

from hetcdc.errors import DataLoss, HetcdcError, Unreachable, explain
from hetcdc.sizes import format_size
from hetcdc.sources import Extent, subtract_extents
from hetcdc.transport.replicas import copies_of, extent_message, extents_from, extents_of
from hetcdc.v1.job_pb2 import PlacementOptions
from hetcdc.v1.storage_pb2 import Dataset
from hetcdc.v1.worker_pb2 import CheckReplicasRequest, FillReplicasRequest
from hetcdc_coordinator import metrics
from hetcdc_coordinator.datasets import Datasets, least_zones
from hetcdc_coordinator.membership import Member, Membership, deadline_for, storing
from hetcdc_coordinator.placing import Placement
from hetcdc_coordinator.restoring import restored

log = logging.getLogger(__name__)


class Mover:
    """Its caller pins the dataset, and changes one at a time. Methods that move replicas return the bytes copied."""

    def __init__(self, membership: Membership, datasets: Datasets) -> None:
        self._membership = membership
        self._datasets = datasets

    async def check(self, dataset: Dataset, member: Member) -> list[Extent]:
        extents = extents_of(dataset, member.info.id)
        request = CheckReplicasRequest(dataset_id=dataset.id, extents=map(extent_message, extents))
        async with member.calls() as worker:
            checked = await worker.CheckReplicas(request, timeout=deadline_for(sum(length for _, length in extents)))
        if checked.damaged and self._datasets.named_with_id(dataset.id) is dataset:
            member.damaged[dataset.id] = extents_from(checked.damaged)
        return extents_from(checked.damaged)

    async def mend(self, dataset: Dataset, member: Member) -> None:
        if damaged := await self.check(dataset, member):
            await self._fill(dataset, member, damaged)
            log.info("mended dataset:%s on worker %s", dataset.name, member.info.name)
        member.damaged.pop(dataset.id, None)
        member.dataset_ids.add(dataset.id)

    async def restore(self, dataset: Dataset, leaving: Collection[str]) -> int:
        """It goes round a taker that fails, and splits that nobody can read."""
        failed, checked = set[str](), False
        while True:
            live = self._membership.live()
            takers = [member for member in live if not member.info.draining and member.info.id not in failed]
            changed = restored(
                dataset,
                leaving,
                list(map(bool, self._datasets.sound_holders(dataset))),
                [member.peer for member in takers],
                {m.info.id: w.capacity for m, w in zip(takers, self._datasets.with_free_capacity(takers), strict=True)},
                {member.info.id: member.zone for member in live},
            )
            try:
                return await self._move(dataset, changed) if changed.splits != dataset.splits else 0
            except Exception as errors:
                error = explain(errors)
                if isinstance(error, DataLoss) and not checked:
                    checked = True
                    for member in filter(None, self._datasets.holders(dataset)):
                        await self.check(dataset, member)
                elif error.peer and not isinstance(error, DataLoss):
                    log.warning("trying another holder for dataset:%s: %s", dataset.name, error)
                    failed.add(error.peer)
                else:
                    raise

    async def place_anew(self, dataset: Dataset) -> int:
        workers = storing(await self._membership.require_live())
        least = max(dataset.min_replicas, min(len(split.holders) for split in dataset.splits))
        options = PlacementOptions(replication=max(least, round(copies_of(dataset), 2)), min_replicas=least)
        room = [
            replace(worker, capacity=worker.capacity + sum(extent.length for extent in extents_of(dataset, m.info.id)))
            for m, worker in zip(workers, self._datasets.with_free_capacity(workers), strict=True)
        ]
        changed = Dataset()
        changed.CopyFrom(dataset)
        del changed.slots[:], changed.splits[:]
        splits = await asyncio.to_thread(Placement(dataset.files, dataset.format, options).splits, room)
        changed.MergeFrom(Dataset(slots=[member.peer for member in workers], splits=splits, placement="hetcdc"))
        changed.min_zones = least_zones(splits, workers)
        return await self._move(dataset, changed)

    async def _move(self, dataset: Dataset, changed: Dataset) -> int:
        """The catalog changes only when the new replicas are durable, and the old ones go only after that."""
        gains = {}
        for slot in changed.slots:
            if extents := subtract_extents(extents_of(changed, slot.id), extents_of(dataset, slot.id)):
                if not (member := self._membership.get(slot.id)):
                    raise Unreachable(f"worker {slot.name} has gone while dataset:{dataset.name} was placed; try again")
                gains[member] = extents
        self._datasets.suspect(dataset.id, [member.info.id for member in gains])
        async with asyncio.TaskGroup() as tasks:
            for member, extents in gains.items():
                tasks.create_task(self._fill(dataset, member, extents))
        self._datasets.relocate(changed)
        moved = sum(extent.length for extents in gains.values() for extent in extents)
        log.info("copied %s of dataset:%s to new holders", format_size(moved), dataset.name)
        return moved

    async def _fill(self, dataset: Dataset, member: Member, extents: Sequence[Extent]) -> None:
        holders, size = self._datasets.with_addresses(dataset), sum(extent.length for extent in extents)
        for slot in holders.slots:
            slot.address = "" if slot.id == member.info.id else slot.address
        request = FillReplicasRequest(dataset_id=dataset.id, extents=map(extent_message, extents), holders=holders)
        try:
            async with member.calls() as worker:
                await worker.FillReplicas(request, timeout=deadline_for(size))
        except HetcdcError as error:
            error.peer = member.info.id
            raise
        if not extents_of(dataset, member.info.id):
            member.dataset_ids.add(dataset.id)
        metrics.count_restored(size)
