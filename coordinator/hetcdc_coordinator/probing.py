"""Learning what limits the network, in about a second, and remembering it."""

import asyncio
import ipaddress
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from hetcdc.addresses import is_unix, split_address
from hetcdc.planning.costs import is_bound_by_processors, is_clear
from hetcdc.sizes import MIB
from hetcdc.v1.job_pb2 import Findings
from hetcdc.v1.storage_pb2 import Route
from hetcdc.v1.worker_pb2 import ProbeRequest, ProbeResponse
from hetcdc_coordinator.membership import Member, Membership

_KEPT_S = 3600
_KEPT_IF_DISTURBED_S = 20
_STEP_S = 0.35
_COMPUTE_S = 0.06
_STEP_BYTES = 6 * MIB
_STEP_TIMEOUT_S = 60
_UNLIMITED = 1e12
_MAX_SENDERS = 16


class Probed(NamedTuple):
    findings: Findings
    wire_bytes: int
    """Zero if the findings were already known."""


def on_one_machine(workers: Iterable[Member]) -> bool:
    def is_local(address: str) -> bool:
        with suppress(ValueError):
            return is_unix(address) or ipaddress.ip_address(split_address(address)[0].strip("[]")).is_loopback
        return address.startswith("localhost:")

    return all(is_local(member.info.address) for member in workers)


class Prober:
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._lock = asyncio.Lock()
        self._running_jobs = 0
        self._known: tuple[object, float, Findings] | None = None

    @contextmanager
    def disturbed(self) -> Iterator[None]:
        """While a job runs, old findings are better than new ones, and new ones are not kept for long."""
        self._running_jobs += 1
        try:
            yield
        finally:
            self._running_jobs -= 1

    def known(self, workers: Sequence[Member]) -> Findings | None:
        if (
            self._known
            and self._known[0] == self._cluster(workers)
            and (time.monotonic() < self._known[1] or self._running_jobs)
        ):
            return self._known[2]
        return None

    async def probe(self, workers: Sequence[Member], again: bool = False) -> Probed:
        async with self._lock:
            if not again and (findings := self.known(workers)):
                return Probed(findings, 0)
            cluster, run = self._cluster(workers), _Probe(workers, self._membership)
            kept_s = _KEPT_IF_DISTURBED_S if self._running_jobs else _KEPT_S
            findings = await run.measure()
            self._known = cluster, time.monotonic() + kept_s, findings
            return Probed(findings, run.wire_bytes)

    def _cluster(self, workers: Sequence[Member]) -> object:
        return list(workers), self._membership.relay()


class _Probe:
    def __init__(self, workers: Sequence[Member], membership: Membership) -> None:
        self._workers = workers
        self._membership = membership
        self.wire_bytes = 0

    async def measure(self) -> Findings:
        workers, count = self._workers, len(self._workers)
        found = Findings(workers=count, send_rate=_UNLIMITED, receive_rate=_UNLIMITED, total_rate=_UNLIMITED)
        found.compute_rate = max(1e6, await self._rate([(member, []) for member in workers], seconds=_COMPUTE_S))
        if count < 2:
            return found
        found.multicast_workers.extend(await self._multicast_reach())
        fan_out = min(3, count - 1)
        following = [[workers[(index + step + 1) % count] for step in range(fan_out)] for index in range(count)]
        ring = [(member, peers[:1]) for member, peers in zip(workers, following, strict=True)]
        for seconds in (_STEP_S, 3 * _STEP_S):
            rates = [answer.bytes_per_second for answer in await self._step(ring, None, seconds, _STEP_BYTES // 2)]
            typical = rates.index(statistics.median_low(rates))
            if is_bound_by_processors(found, count * rates[typical]):
                return found
            alone = await self._rate([ring[typical]], seconds=seconds)
            others = [member for member in workers if member is not workers[typical]][:_MAX_SENDERS]
            incoming = await self._rate([(member, [workers[typical]]) for member in others], seconds=seconds)
            found.send_rate = max(alone, rates[typical])
            found.receive_rate = max(incoming, found.send_rate)
            found.total_rate = max(min(sum(rates), count * found.send_rate), found.receive_rate)
            if is_clear(found):
                break
        if (relay := self._membership.relay()) and fan_out > 1:
            route = Route(transport="relay", relay=relay.peer)
            found.relay_rate = await self._rate(zip(workers, following, strict=True), route)
            found.relay_fan_out = fan_out
        return found

    async def _multicast_reach(self) -> list[str]:
        """Two senders, so that each of them is a receiver too."""
        able = [member for member in self._workers if member.peer.cell]
        route = Route(transport="multicast", multicast_group=self._membership.multicast_group)
        steps = [
            (sender, [member for member in able if member is not sender])
            for sender in (able[:1] + able[-1:])
            if len(able) > 1
        ]
        return sorted({name for response in await self._step(steps, route, _STEP_S) for name in response.reached})

    async def _rate(
        self, steps: Iterable[tuple[Member, Sequence[Member]]], route: Route | None = None, seconds: float = _STEP_S
    ) -> float:
        return sum(response.bytes_per_second for response in await self._step(steps, route, seconds))

    async def _step(
        self,
        steps: Iterable[tuple[Member, Sequence[Member]]],
        route: Route | None,
        seconds: float,
        most_bytes: int = _STEP_BYTES,
    ) -> list[ProbeResponse]:
        async def ask(sender: Member, receivers: Sequence[Member]) -> ProbeResponse:
            request = ProbeRequest(
                receivers=[member.peer for member in receivers], route=route, seconds=seconds, most_bytes=most_bytes
            )
            async with sender.calls() as worker:
                return await worker.Probe(request, timeout=_STEP_TIMEOUT_S)

        responses = await asyncio.gather(*(ask(*step) for step in steps))
        self.wire_bytes += sum(response.wire_bytes for response in responses)
        return responses
