"""Keeping datasets whole: when to scrub, mend, restore, drain and rebalance."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from hetcdc.errors import HetcdcError, NoRoom, NotFound, explain
from hetcdc.files.locations import dataset_name
from hetcdc.rpc.serving import report
from hetcdc.v1.coordinator_pb2 import DrainWorkerResponse, RebalanceResponse
from hetcdc.v1.storage_pb2 import Dataset
from hetcdc_coordinator.datasets import Datasets
from hetcdc_coordinator.membership import Member, Membership, storing
from hetcdc_coordinator.moving import Mover

log = logging.getLogger(__name__)

_TICK_S = 0.5
_RETRY_S = 20
_FIRST_SCRUB_S = 3600
_DRAIN_PATIENCE_S = 60
"""For uploads and jobs whose scratch data is on the worker."""


class Upkeep:
    def __init__(self, membership: Membership, datasets: Datasets, scrub_interval_s: float) -> None:
        self._membership = membership
        self._datasets = datasets
        self._mover = Mover(membership, datasets)
        self._scrub_interval_s = scrub_interval_s
        self._lock = asyncio.Lock()

    async def run(self) -> None:
        await self._membership.settled()
        await asyncio.gather(self._mend_forever(), self._scrub_forever())

    async def drain(self, name: str, may_return: bool) -> DrainWorkerResponse:
        await self._membership.settled()
        worker_id, response, failures = self._membership.id_of(name), DrainWorkerResponse(), []
        if not worker_id:
            raise NotFound(f"there is no worker named {name!r}; `hetcdc status` lists them")
        member = self._membership.get(worker_id)
        try:
            if member:
                member.drains, deadline = member.drains + 1, time.monotonic() + _DRAIN_PATIENCE_S
                member.info.draining = True
                while self._datasets.has_unnamed_on(worker_id) and time.monotonic() < deadline:
                    await asyncio.sleep(0.1)
            async with self._lock:  # nothing may move between the count of what is left and the worker's leaving
                for dataset_id in self._datasets.named_ids():
                    try:
                        async with self._pinned(dataset_id) as dataset:
                            if dataset and worker_id in self._datasets.workers_of(dataset_id):
                                response.moved_bytes += await self._mover.restore(dataset, [worker_id])
                    except Exception as error:  # the other datasets can still be saved
                        failures.append(report(error))
                if failures:
                    raise failures[0]
                for dataset in filter(None, map(self._datasets.named_with_id, self._datasets.named_ids())):
                    response.under_replicated_bytes += self._left_on(dataset, worker_id)
                await self._membership.retire(worker_id, may_return)
        finally:
            if member:
                member.drains -= 1
                member.info.draining = bool(member.drains)
        return response

    async def rebalance(self, patterns: Sequence[str]) -> RebalanceResponse:
        datasets, response = self._datasets, RebalanceResponse()
        named = [datasets.find(found).id for text in patterns for found in datasets.expand(dataset_name(text))]
        for dataset_id in named or datasets.named_ids():
            async with self._lock, self._pinned(dataset_id) as dataset:
                workers = {member.info.id for member in storing(await self._membership.require_live())}
                if dataset and dataset.splits and (named or workers.difference(datasets.workers_of(dataset_id))):
                    try:
                        response.moved_bytes += await self._mover.place_anew(dataset)
                        response.names.append(dataset.name)
                    except Exception as error:
                        response.failures.append(f"dataset:{dataset.name} stays as it was: {report(error)}")
        await self._collect()
        return response

    @asynccontextmanager
    async def _pinned(self, dataset_id: str) -> AsyncIterator[Dataset | None]:
        """None if it has been removed."""
        if dataset := self._datasets.named_with_id(dataset_id):
            async with self._datasets.pinned(dataset_id):
                yield dataset
        else:
            yield None

    def _left_on(self, dataset: Dataset, worker_id: str) -> int:
        left, ids = 0, [slot.id for slot in dataset.slots]
        for split, holders in zip(dataset.splits, self._datasets.sound_holders(dataset), strict=True):
            if any(ids[slot] == worker_id for slot in split.holders):
                left += split.length
                if [member.info.id for member in holders] == [worker_id]:
                    raise NoRoom(
                        f"part of dataset:{dataset.name} is on no other live worker, and none can take it; "
                        "add a worker, and drain again"
                    )
        return left

    async def _mend_forever(self) -> None:
        """A dataset is looked at when something about it has changed, and now and then while it is not whole."""
        seen: dict[str, tuple[object, float]] = {}
        while True:
            await asyncio.sleep(_TICK_S)
            live = self._membership.live()
            seen = {dataset_id: seen.get(dataset_id, (None, math.inf)) for dataset_id in self._datasets.named_ids()}
            for dataset_id, (before, retry_at) in seen.items():
                now = live, self._given_up(dataset_id), self._suspects(dataset_id)
                if now != before or time.monotonic() > retry_at:
                    seen[dataset_id] = now, math.inf
                    try:
                        async with self._lock, self._pinned(dataset_id) as dataset:
                            if dataset:
                                await self._mend(dataset)
                    except Exception as error:
                        level = logging.WARNING if retry_at == math.inf else logging.DEBUG
                        log.log(level, "a dataset is not whole yet: %s", report(error))
                        seen[dataset_id] = now, time.monotonic() + _RETRY_S
                    else:
                        if now[2]:  # damage that is found next must not pass for this one
                            seen[dataset_id] = None, math.inf
            await self._collect()

    def _given_up(self, dataset_id: str) -> list[str]:
        absent = (id for id in self._datasets.workers_of(dataset_id) if not self._membership.get(id))
        return [worker_id for worker_id in absent if not self._membership.expects(worker_id)]

    def _suspects(self, dataset_id: str) -> list[Member]:
        members = filter(None, map(self._membership.get, self._datasets.workers_of(dataset_id)))
        return [member for member in members if dataset_id in member.damaged or dataset_id not in member.dataset_ids]

    async def _mend(self, dataset: Dataset) -> None:
        failure = None
        for member in self._suspects(dataset.id):
            try:
                await self._mover.mend(dataset, member)
            except* HetcdcError as errors:  # the other holders may still be mended
                failure = explain(errors)
        if self._datasets.summary(dataset).under_replicated_bytes:
            await self._mover.restore(dataset, self._given_up(dataset.id))
        if failure:
            raise failure
        if (mended := self._datasets.named_with_id(dataset.id)) and self._datasets.summary(
            mended
        ).under_replicated_bytes:
            raise NoRoom(f"dataset:{dataset.name} lacks replicas; a holder is absent, or no worker can take them")

    async def _scrub_forever(self) -> None:
        await asyncio.sleep(min(self._scrub_interval_s, _FIRST_SCRUB_S))
        while True:
            for dataset_id in self._datasets.named_ids():
                for worker_id in self._datasets.workers_of(dataset_id):
                    member, dataset = self._membership.get(worker_id), self._datasets.named_with_id(dataset_id)
                    try:
                        if member and dataset:
                            await self._mover.check(dataset, member)
                    except HetcdcError as error:
                        log.warning("a scrub was left out: %s", error)
            await asyncio.sleep(self._scrub_interval_s)

    async def _collect(self) -> None:
        async with self._lock:
            await asyncio.gather(*(self._datasets.collect(member, trim=True) for member in self._membership.live()))
