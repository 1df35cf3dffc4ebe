"""`auto`: choosing the scheme, the transport, compression and a one-off job's replication."""

import logging
from collections.abc import Sequence
from typing import Literal, NamedTuple

from hetcdc.errors import BadInput, BadState, HetcdcError
from hetcdc.planning import costs
from hetcdc.planning.costs import Way, Workload
from hetcdc.sizes import format_rate
from hetcdc.v1.job_pb2 import Findings, JobSpec
from hetcdc.v1.storage_pb2 import Route
from hetcdc_coordinator.membership import Member, Membership
from hetcdc_coordinator.placing import DEFAULT_REPLICATION, names_a_placement
from hetcdc_coordinator.probing import Prober, on_one_machine

log = logging.getLogger(__name__)

CHOICES = {
    "scheme": ("auto", "coded", "uncoded", "plain"),
    "transport": ("auto", "direct", "relay", "multicast"),
    "compression": ("auto", "zstd", "none"),
}
MIN_PROBED_BYTES = 2_000_000
"""A smaller job would take less time than the probe."""
_ALWAYS_PROBED_BYTES = 200_000_000
"""Even with nothing to choose, a larger job gains from windows and rounds that suit the network."""
_MIN_COMPRESSION_RATIO = 1.15
_MAX_ONE_OFF_REPLICATION = 5
_MAX_START_RATE = 200e6
_SHARED_WINDOW_S, _MIN_SHARED_WINDOW_BYTES = 0.04, 48_000


class Decision(NamedTuple):
    way: Way
    route: Route
    reason: str
    map_lead: float


def choice(option: str, value: str) -> str:
    if value and value not in CHOICES[option]:
        raise BadInput(f"there is no {option} {value!r}; choose {', '.join(CHOICES[option])}")
    return value or "auto"


def describe_limit(findings: Findings) -> str:
    match costs.limit_of(findings):
        case "shared medium":
            return f"all workers share {format_rate(findings.total_rate)}"
        case "uplinks":
            return (
                f"workers send at {format_rate(findings.send_rate)} and receive at {format_rate(findings.receive_rate)}"
            )
        case "links":
            return f"each worker has its own {format_rate(findings.send_rate)}"
    return "the network is faster than the processors"


class Chooser:
    """The choices of one command. It probes only if something hangs on the answer."""

    def __init__(self, prober: Prober, membership: Membership, workers: Sequence[Member]) -> None:
        self._prober = prober
        self._membership = membership
        self._workers = workers
        self.probe_bytes = 0
        self.disturbing = prober.disturbed

    async def findings(self, size: float) -> Findings | None:
        if size < MIN_PROBED_BYTES or on_one_machine(self._workers):
            return self._prober.known(self._workers)
        try:
            probed = await self._prober.probe(self._workers)
        except HetcdcError as error:  # if the work needs what is broken, it will say so itself
            log.warning("going on without a probe: %s", error)
            return None
        self.probe_bytes += probed.wire_bytes
        return probed.findings

    def transports(self, named: str, findings: Findings | None = None) -> list[str]:
        """Those that the cluster has, and that the findings, if any, show to work."""
        has = {
            "direct": True,
            "multicast": any(m.peer.cell for m in self._workers),
            "relay": bool(self._membership.relay()),
        }
        if (named := choice("transport", named)) != "auto":
            if not has[named]:
                cure = (
                    "start one with `hetcdc-relay`"
                    if named == "relay"
                    else "start the workers with --multicast-interface"
                )
                raise BadState(f"--transport {named} was asked for, and the cluster has no {named}; {cure}")
            return [named]
        if findings:
            has["multicast"] &= bool(findings.multicast_workers)
            has["relay"] &= findings.relay_rate > 0
        return [transport for transport, there in has.items() if there]

    async def for_job(self, spec: JobSpec, named: bool, work: Workload) -> Decision:
        """`named` says that a placement or scheduler was named."""
        findings = self._prober.known(self._workers)
        open_ways = self._ways(spec, named, work, None)
        if len(open_ways) > 1 or open_ways[0].transport == "multicast" or work.size > _ALWAYS_PROBED_BYTES:
            findings = await self.findings(work.size)
        way, reason = open_ways[0], "the network was not probed"
        if findings:
            timed = {way: costs.job_seconds(findings, work, way) for way in self._ways(spec, named, work, findings)}
            way, seconds = costs.quickest(timed.items())
            plain = costs.job_seconds(findings, work, costs.PLAIN)
            reason = f"{describe_limit(findings)}; expected {seconds:.1f} s"
            reason += f", against {plain:.1f} s for plain" if way != costs.PLAIN else ", and nothing else is quicker"
        elif on_one_machine(self._workers):
            reason = "the workers are on one machine"
        if len(open_ways) == 1:
            chose_plain = way.scheme == "plain" and choice("scheme", spec.scheme) == "auto"
            reason = "the input has no replicas to code with" if chose_plain else ""
        lead = costs.map_lead(findings, work, way) if findings else 0
        return Decision(way, self._route(way.transport, findings, len(self._workers)), reason, lead)

    async def for_storing(self, named: str, can_multicast: bool, size: float, copies: float, senders: int = 1) -> Route:
        """`copies` is how many times each byte must arrive."""
        findings = await self.findings(size) if (copies > 1 and named in ("", "auto")) or named == "multicast" else None
        transports = self._storing_transports(named, can_multicast, findings)
        if findings:
            transports = [
                costs.quickest((t, costs.store_seconds(findings, t, size, copies, senders)) for t in transports)[0]
            ]
        return self._route(transports[0], findings, senders)

    async def one_off_replication(
        self,
        spec: JobSpec,
        size: int,
        ratio: float,
        room: float,
        storing: Literal["upload", "remote", "free"],
        can_multicast: bool = False,
    ) -> float:
        """For a job on files. Each replica costs an upload, a read from a remote disk, or nothing."""
        count, options = len(self._workers), spec.input_placement
        if options.replication:
            return options.replication
        least = options.min_replicas or 1
        if spec.scheme in ("coded", "uncoded") or names_a_placement(options) or spec.HasField("scheduler"):
            return max(least, min(DEFAULT_REPLICATION, count - 1, room / max(1, size)))
        candidates = range(least, int(min(_MAX_ONE_OFF_REPLICATION, count, room / max(1, size))) + 1)
        could_pay = (
            spec.scheme != "plain"
            and spec.WhichOneof("program") in (None, "sort")  # the cost of a user's map is not known yet
            and len(candidates) > 1
            and (storing == "free" or self.transports(spec.transport) != ["direct"])
        )
        if not could_pay or not (findings := await self.findings(size)):
            return least

        def seconds(copies: int) -> float:
            work = Workload.symmetric(size, count, copies, ratio)
            job = min(costs.job_seconds(findings, work, way) for way in self._ways(spec, False, work, findings))
            if storing == "upload":
                transports = self._storing_transports(spec.transport, can_multicast, findings)
                return job + min(costs.store_seconds(findings, t, size, copies) for t in transports)
            return job + (costs.store_seconds(findings, "direct", size, copies) if storing == "remote" else 0)

        return costs.quickest((copies, seconds(copies)) for copies in candidates)[0]

    def _storing_transports(self, named: str, can_multicast: bool, findings: Findings | None) -> list[str]:
        return [t for t in self.transports(named, findings) if t != "multicast" or can_multicast] or ["direct"]

    def _ways(self, spec: JobSpec, named: bool, work: Workload, findings: Findings | None) -> list[Way]:
        scheme, compression = choice("scheme", spec.scheme), choice("compression", spec.compression)
        versions = {member.info.zstd_version for member in self._workers}
        if compression == "zstd" and len(versions) > 1:
            raise BadState(f"holders must compress alike, and the workers have zstd {' and '.join(sorted(versions))}")
        if compression == "auto" and (named or len(versions) > 1 or work.compression_ratio < _MIN_COMPRESSION_RATIO):
            compression = "none"
        scheme = "coded" if scheme == "auto" and named else scheme
        return costs.ways(scheme, self.transports(spec.transport, findings), compression, work.replication > 1)

    def _route(self, transport: str, findings: Findings | None, senders: int) -> Route:
        relay = self._membership.relay()
        rate = min(findings.send_rate, findings.total_rate / senders, _MAX_START_RATE / senders) if findings else 0
        # K * K streams that each look for bandwidth would overrun one link, and some would starve.
        crowded = findings and senders > 1 and costs.limit_of(findings) == "shared medium"
        return Route(
            shared_window_bytes=max(_MIN_SHARED_WINDOW_BYTES, int(rate * _SHARED_WINDOW_S)) if crowded else 0,
            transport=transport,
            relay=relay.peer if relay else None,
            multicast_group=self._membership.multicast_group,
            start_bytes_per_second=rate,
        )
