"""Which workers are live."""

import asyncio
import logging
import math
import re
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING

from grpc_health.v1 import health_pb2, health_pb2_grpc

from hetcdc import __version__
from hetcdc.addresses import CELLS
from hetcdc.errors import AlreadyExists, BadState, HetcdcError, NoRoom, Unreachable
from hetcdc.planning.model import MAX_WORKERS
from hetcdc.rpc import SILENCE_S
from hetcdc.rpc.channels import WORKER_CURE, Channels, calling, describe
from hetcdc.sources import Extent
from hetcdc.v1.coordinator_pb2 import WorkerInfo
from hetcdc.v1.storage_pb2 import Peer
from hetcdc.v1.worker_pb2_grpc import WorkerServiceStub
from hetcdc_coordinator.catalog import Catalog, KnownWorker

if TYPE_CHECKING:
    from hetcdc.v1.worker_pb2_grpc import WorkerServiceAsyncStub

log = logging.getLogger(__name__)


_SETTLE_S = 5
"""How long a coordinator that has restarted waits for its workers."""
_SLOWEST_BYTES_PER_SECOND = 50_000


def deadline_for(size: float) -> float:
    """Seconds, for a call that reads or moves this much. A dead worker is noticed long before."""
    return 600 + size / _SLOWEST_BYTES_PER_SECOND


def storing(workers: Sequence[Member]) -> list[Member]:
    """Those that take new replicas."""
    return [member for member in workers if not member.info.draining] or list(workers)


class Member:
    def __init__(self, info: WorkerInfo, dataset_ids: Iterable[str], channels: Channels) -> None:
        self.info = info
        self.peer = Peer(id=info.id, name=info.name, address=info.address)
        self.dataset_ids = set(dataset_ids)
        self.damaged: dict[str, list[Extent]] = {}
        """By dataset. Empty until a check has found where."""
        self.gone = asyncio.Event()
        self.zone = info.zone or info.id
        self.drains = 0
        self.must_leave = False
        self._channels = channels

    @asynccontextmanager
    async def calls(self) -> AsyncIterator[WorkerServiceAsyncStub]:
        """Errors from these calls name the worker, and they end at once if the worker is given up."""

        async def interrupt() -> None:
            await self.gone.wait()
            scope.reschedule(0)

        stub = WorkerServiceStub(await self._channels.to(self.info.address))
        try:
            async with asyncio.timeout(None) as scope:
                watcher = asyncio.create_task(interrupt())
                try:
                    with self.naming_errors(), calling(describe(self.peer), WORKER_CURE):
                        yield stub
                finally:
                    watcher.cancel()
        except TimeoutError:
            raise Unreachable(
                f"{describe(self.peer)} has died or stopped answering; start it, or try again without it"
            ) from None

    def named(self, message: str) -> str:
        first, *rest = message.split("\n")
        return (
            message
            if f"worker {self.info.name}" in first
            else "\n".join((f"{first} (on worker {self.info.name})", *rest))
        )

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except HetcdcError as error:
            raise type(error)(self.named(str(error))) from None


class Membership:
    def __init__(self, catalog: Catalog, channels: Channels, multicast_group: str, repair_delay_s: float) -> None:
        self._catalog = catalog
        self._repair_delay_s = repair_delay_s
        self._known = {worker.id: worker for worker in catalog.workers()}
        self._started = time.monotonic()
        self._gone_since = dict.fromkeys(self._known, self._started)
        self.multicast_group = multicast_group
        self._relays: list[Member] = []
        self._channels = channels
        self._members: dict[str, Member] = {}
        self._joined = asyncio.Condition()

    def get(self, worker_id: str) -> Member | None:
        return self._members.get(worker_id)

    def live(self) -> list[Member]:
        """In order of name, with w2 before w10."""

        def natural(member: Member) -> str:
            return re.sub(r"\d+", lambda number: number[0].zfill(20), member.info.name)

        return sorted(self._members.values(), key=natural)

    def relay(self) -> Member | None:
        """The one in use. Any others stand by."""
        return self._relays[0] if self._relays else None

    def id_of(self, name: str) -> str | None:
        return next((worker.id for worker in self._known.values() if worker.name == name), None)

    def absent(self) -> list[str]:
        """The names of the workers with local files that are not live."""
        return sorted(w.name for w in self._known.values() if w.has_local_files and w.id not in self._members)

    def expects(self, worker_id: str) -> bool:
        """Whether a worker that is not live may yet come back with its replicas."""
        return worker_id in self._known and time.monotonic() < self._gone_since[worker_id] + self._repair_delay_s

    def awaited(self) -> int:
        """How many absent workers may yet come back."""
        return sum(map(self.expects, self._known.keys() - self._members.keys()))

    async def retire(self, worker_id: str, may_return: bool) -> None:
        if member := self.get(worker_id):
            member.must_leave = True
            await member.gone.wait()
        if may_return and worker_id in self._known and self._known[worker_id].has_local_files:
            self._gone_since[worker_id] = -math.inf
        else:
            self._forget(worker_id)

    async def settled(self) -> None:
        """Or a `put` just after a restart would take the first worker for the whole cluster."""
        while time.monotonic() < self._started + _SETTLE_S and self._known.keys() - self._members.keys():
            await asyncio.sleep(0.02)

    async def require_live(self) -> list[Member]:
        await self.settled()
        if not self._members:
            raise BadState(
                "the cluster has no live workers; start one with `hetcdc-worker --coordinator HOST:PORT ...`"
            )
        return self.live()

    async def wait_for(self, count: int) -> None:
        async with self._joined:
            await self._joined.wait_for(lambda: len(self._members) >= count)

    @asynccontextmanager
    async def joined(self, info: WorkerInfo, dataset_ids: Iterable[str]) -> AsyncIterator[Member]:
        if info.version != __version__:
            raise BadState(
                f"this worker runs hetcdc {info.version}, and the coordinator runs {__version__}; they must match"
            )
        member = Member(info, dataset_ids, self._channels)
        with calling(f"{describe(member.peer)} from the coordinator", WORKER_CURE):
            health = health_pb2_grpc.HealthStub(await self._channels.to(info.address))
            await health.Check(health_pb2.HealthCheckRequest(), timeout=SILENCE_S / 2)  # type: ignore[attr-defined]
        if info.relay:
            self._relays.append(member)
            log.info("relay at %s has joined", info.address)
            try:
                yield member
            finally:
                self._relays.remove(member)
                log.warning("relay at %s has gone", info.address)
            return
        for other in self.live():
            if other.info.address == info.address:  # that process is no more, or this one could not answer there
                self._leave(other)
            elif other.info.id == info.id:
                raise AlreadyExists(f"{describe(other.peer)} has the same id; its data folder is a copy of this one's")
            elif other.info.name == info.name:
                raise AlreadyExists(f"{describe(other.peer)} has the same name; give this one another --name")
        if len(self._members) >= MAX_WORKERS:
            raise NoRoom(f"the cluster already has {MAX_WORKERS} workers, which is the most")
        if info.multicast:
            taken = [other.peer.cell for other in self._members.values()]
            member.peer.cell = min(range(1, CELLS + 1), key=taken.count)
        self._remember(KnownWorker(info.id, info.name, info.has_local_files))
        self._members[info.id] = member
        log.info("%s has joined", describe(member.peer))
        try:
            async with self._joined:
                self._joined.notify_all()
            yield member
        finally:
            self._leave(member)

    def _remember(self, worker: KnownWorker) -> None:
        for other in list(self._known.values()):
            given_up = other.id not in self._members and not other.has_local_files and not self.expects(other.id)
            if other.id != worker.id and (other.name == worker.name or given_up):
                self._forget(other.id)
        self._catalog.add_worker(worker)
        self._known[worker.id] = worker

    def _forget(self, worker_id: str) -> None:
        self._catalog.forget_worker(worker_id)
        self._known.pop(worker_id, None)
        self._gone_since.pop(worker_id, None)

    def _leave(self, member: Member) -> None:
        if self._members.get(member.info.id) is member:
            self._gone_since[member.info.id] = time.monotonic()
            del self._members[member.info.id]
            member.gone.set()
            log.warning("%s has gone", describe(member.peer))
