"""Keeping datasets whole: scrubbing, mending, restoring lost replicas, draining and rebalancing."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from hetcdc.errors import HetcdcError, NoRoom, NotFound, explain
from hetcdc.files.locations import DatasetName, dataset_name
from hetcdc.rpc.serving import report
from hetcdc.sizes import format_size
from hetcdc.sources import Extent, subtract_extents
from hetcdc.transport.replicas import copies_of, extent_message, extents_from, extents_of
from hetcdc.v1.coordinator_pb2 import DrainWorkerResponse, RebalanceResponse
from hetcdc.v1.job_pb2 import PlacementOptions
from hetcdc.v1.storage_pb2 import Dataset
from hetcdc.v1.worker_pb2 import CheckReplicasRequest, FillReplicasRequest
from hetcdc_coordinator import metrics
from hetcdc_coordinator.datasets import Datasets
from hetcdc_coordinator.membership import Member, Membership, deadline_for, storing
from hetcdc_coordinator.placing import Placement
from hetcdc_coordinator.restoring import without_slot

log = logging.getLogger(__name__)

_TICK_S = 0.5
_RETRY_S = 20
_FIRST_SCRUB_S = 3600
_DRAIN_PATIENCE_S = 60
"""For uploads and jobs whose scratch data is on the worker."""


class Upkeep:
    """One dataset changes at a time, so that repairs leave the network to the jobs."""

    def __init__(self, membership: Membership, datasets: Datasets, scrub_interval_s: float) -> None:
        self._membership = membership
        self._datasets = datasets
        self._scrub_interval_s = scrub_interval_s
        self._lock = asyncio.Lock()
        self._stuck: dict[str, tuple[float, list[Member]]] = {}
        """Datasets that could not be made whole: when, and with which workers."""

    async def run(self) -> None:
        await self._membership.settled()
        await asyncio.gather(self._mend_forever(), self._scrub_forever())

    async def drain(self, name: str) -> DrainWorkerResponse:
        await self._membership.settled()
        worker_id, response = self._membership.id_of(name), DrainWorkerResponse()
        if not worker_id:
            raise NotFound(f"there is no worker named {name!r}; `hetcdc status` lists them")
        member = self._membership.get(worker_id)
        try:
            if member:
                member.info.draining, deadline = True, time.monotonic() + _DRAIN_PATIENCE_S
                while self._datasets.has_unnamed_on(worker_id) and time.monotonic() < deadline:
                    await asyncio.sleep(0.1)
            async with self._lock:
                for dataset_id in self._datasets.named_ids():
                    response.moved_bytes += await self._vacate(dataset_id, worker_id)
                for dataset in filter(None, map(self._datasets.named_with_id, self._datasets.named_ids())):
                    response.under_replicated_bytes += self._left_on(dataset, worker_id, must_have_others=bool(member))
                await self._membership.retire(worker_id)
        finally:
            if member:
                member.info.draining = False
        return response

    async def rebalance(self, patterns: Sequence[str]) -> RebalanceResponse:
        datasets, response = self._datasets, RebalanceResponse()
        workers = storing(await self._membership.require_live())
        named = [datasets.find(found).id for text in patterns for found in datasets.expand(dataset_name(text))]
        for dataset_id in named or datasets.named_ids():
            async with self._lock:
                dataset = datasets.named_with_id(dataset_id)
                if dataset and dataset.splits and (named or not all(extents_of(dataset, m.info.id) for m in workers)):
                    response.moved_bytes += await self._move(dataset, await self._placed_anew(dataset, workers))
                    response.names.append(dataset.name)
        async with self._lock:
            await self._collect()
        return response

    async def _placed_anew(self, dataset: Dataset, workers: Sequence[Member]) -> Dataset:
        least = min(len(split.holders) for split in dataset.splits)
        options = PlacementOptions(replication=max(least, round(copies_of(dataset), 2)), min_replicas=least)
        room = [
            replace(worker, capacity=worker.capacity + sum(extent.length for extent in extents_of(dataset, m.info.id)))
            for m, worker in zip(workers, self._datasets.with_free_capacity(workers), strict=True)
        ]
        placement = Placement(dataset.files, dataset.format, options)
        changed = Dataset()
        changed.CopyFrom(dataset)
        del changed.slots[:], changed.splits[:]
        splits = await asyncio.to_thread(placement.splits, room)
        changed.MergeFrom(Dataset(slots=[member.peer for member in workers], splits=splits, placement="hetcdc"))
        return changed

    def _left_on(self, dataset: Dataset, worker_id: str, must_have_others: bool) -> int:
        left, ids = 0, [slot.id for slot in dataset.slots]
        sound = self._datasets.sound_holders(dataset)
        for split, holders in zip(dataset.splits, sound, strict=True):
            if any(ids[slot] == worker_id for slot in split.holders):
                left += split.length
                if must_have_others and all(member.info.id == worker_id for member in holders):
                    raise NoRoom(
                        f"part of {DatasetName(dataset.name)} is on no other live worker, and none has room for it; "
                        "add a worker, and drain again"
                    )
        return left

    async def _mend_forever(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            live, now = self._membership.live(), time.monotonic()
            before = self._stuck
            self._stuck = {id: when for id, when in before.items() if when[0] > now - _RETRY_S and when[1] == live}
            for dataset_id in self._datasets.named_ids():
                if dataset_id not in self._stuck:
                    try:
                        async with self._lock:
                            await self._mend(dataset_id)
                    except Exception as error:
                        level = logging.DEBUG if dataset_id in before else logging.WARNING
                        log.log(level, "a dataset is not whole yet: %s", report(error))
                        self._stuck[dataset_id] = time.monotonic(), live
            async with self._lock:
                await self._collect()

    async def _mend(self, dataset_id: str) -> None:
        failure = None
        for worker_id in self._datasets.workers_of(dataset_id):
            member, dataset = self._membership.get(worker_id), self._datasets.named_with_id(dataset_id)
            try:
                if dataset and member and (dataset_id in member.damaged or dataset_id not in member.dataset_ids):
                    await self._mend_on(dataset, member)
                elif dataset and not member and not self._membership.expects(worker_id):
                    await self._vacate(dataset_id, worker_id)
                    if worker_id in self._datasets.workers_of(dataset_id):
                        raise NoRoom(f"dataset:{dataset.name} lacks replicas, and no worker can take or supply them")
            except* HetcdcError as errors:  # the other holders may still be mended
                failure = explain(errors)
        if failure:
            raise failure

    async def _mend_on(self, dataset: Dataset, member: Member) -> None:
        async with self._datasets.pinned(dataset.id):
            if damaged := await self._check(dataset, member):
                await self._fill(dataset, member, damaged)
                log.info("mended dataset:%s on worker %s", dataset.name, member.info.name)
            member.damaged.pop(dataset.id, None)
            member.dataset_ids.add(dataset.id)

    async def _scrub_forever(self) -> None:
        await asyncio.sleep(min(self._scrub_interval_s, _FIRST_SCRUB_S))
        while True:
            for dataset_id in self._datasets.named_ids():
                for worker_id in self._datasets.workers_of(dataset_id):
                    member, dataset = self._membership.get(worker_id), self._datasets.named_with_id(dataset_id)
                    try:
                        if member and dataset:
                            await self._check(dataset, member)
                    except HetcdcError as error:
                        log.warning("a scrub was left out: %s", error)
            await asyncio.sleep(self._scrub_interval_s)

    async def _check(self, dataset: Dataset, member: Member) -> list[Extent]:
        extents = extents_of(dataset, member.info.id)
        request = CheckReplicasRequest(dataset_id=dataset.id, extents=map(extent_message, extents))
        async with member.calls() as worker:
            checked = await worker.CheckReplicas(request, timeout=deadline_for(sum(length for _, length in extents)))
        if checked.damaged and self._datasets.named_with_id(dataset.id) is dataset:
            member.damaged[dataset.id] = extents_from(checked.damaged)
        return extents_from(checked.damaged)

    async def _vacate(self, dataset_id: str, worker_id: str) -> int:
        dataset = self._datasets.named_with_id(dataset_id)
        if not dataset or worker_id not in self._datasets.workers_of(dataset_id):
            return 0
        live = self._membership.live()
        takers = [member for member in live if not member.info.draining]
        changed = without_slot(
            dataset,
            [slot.id for slot in dataset.slots].index(worker_id),
            [member is not None for member in self._datasets.holders(dataset)],
            [member.peer for member in takers],
            {m.info.id: w.capacity for m, w in zip(takers, self._datasets.with_free_capacity(takers), strict=True)},
            {member.info.id: member.info.zone or member.info.id for member in live},
        )
        return await self._move(dataset, changed) if changed.splits != dataset.splits else 0

    async def _move(self, dataset: Dataset, changed: Dataset) -> int:
        """The catalog changes only when the new replicas are durable, and the old ones go only after that."""
        gains = {
            member: subtract_extents(extents_of(changed, slot.id), extents_of(dataset, slot.id))
            for slot in changed.slots
            if (member := self._membership.get(slot.id))
        }
        async with self._datasets.pinned(dataset.id):
            self._datasets.suspect(dataset.id, [member.info.id for member, extents in gains.items() if extents])
            async with asyncio.TaskGroup() as tasks:
                for member, extents in gains.items():
                    if extents:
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
        async with member.calls() as worker:
            await worker.FillReplicas(request, timeout=deadline_for(size))
        if not extents_of(dataset, member.info.id):
            member.dataset_ids.add(dataset.id)
        metrics.count_restored(size)

    async def _collect(self) -> None:
        await asyncio.gather(*(self._datasets.collect(member, trim=True) for member in self._membership.live()))
