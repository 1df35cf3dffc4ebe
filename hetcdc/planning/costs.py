"""The cost model behind `auto`: how long each way of running a job would take on the probed network."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hetcdc.addresses import CELLS
from hetcdc.v1.job_pb2 import Findings

# Processor time for a byte, in multiples of the time that the probe's scatter takes for one.
_MAP, _REDUCE, _XOR, _COMPRESS, _DECOMPRESS = 1.5, 2.8, 0.15, 3.5, 1.2
_DELIVER = {"direct": 2.2, "multicast": 2.6, "relay": 4.5}
_SLOWDOWN = {"direct": 1.0, "multicast": 1.1, "relay": 1.1}
"""What a transport loses to pacing, or to the extra hop."""
_ABOVE_GIGABIT = 160e6
_NOT_OVERLAPPED = 0.2
_COLD_START = 2.3
"""Memory that is touched for the first time, and many small slices, can slow the map by this much."""
_WORTH_IT = 0.95
"""A more elaborate way must be at least this much quicker."""


class Way(NamedTuple):
    scheme: str
    transport: str
    compression: str


PLAIN = Way("plain", "direct", "none")


@dataclass(frozen=True)
class Workload:
    """Sizes are before compression."""

    size: float
    replication: float
    plain_bytes: float
    uncoded_bytes: float
    coded_bytes: float
    compression_ratio: float = 1
    map_cost: float = _MAP
    """For a byte of input."""

    @classmethod
    def symmetric(cls, size: float, workers: int, replication: float, compression_ratio: float = 1) -> Workload:
        uncoded = size * (1 - replication / workers)
        # Where every set of holders would be too many batches, a design codes with a gain of about 2.
        gain = replication if math.comb(workers, math.ceil(replication)) <= 2100 else min(2, replication)
        return cls(size, replication, size * (1 - 1 / workers), uncoded, uncoded / gain, compression_ratio)


def ways(scheme: str, transports: Sequence[str], compression: str, replicated: bool) -> list[Way]:
    """What the user's choices leave open, the simplest first."""
    schemes = [scheme] if scheme != "auto" else ["plain", "uncoded", "coded"] if replicated else ["plain"]
    compressions = ["none", "zstd"] if compression == "auto" else [compression]
    possible = [
        Way(s, transport, compressed) for compressed in compressions for s in schemes for transport in transports
    ]
    # Only a coded packet has several receivers, and on direct streams coding saves nothing.
    useful = [
        way
        for way in possible
        if (way.scheme == "coded") != (way.transport == "direct") or way.scheme == scheme == "coded"
    ]
    return useful or possible


def network_seconds(findings: Findings, transport: str, load: float, delivered: float, senders: int) -> float:
    """`load` counts each payload once, and `delivered` once for each receiver."""
    if limit_of(findings) == "processors":
        return 0
    workers = findings.workers
    received = delivered / workers
    if transport == "multicast":
        deaf = 1 - len(findings.multicast_workers) / workers
        sent = min(delivered, load + deaf * delivered)
        received *= min(max(1, workers / CELLS), max(1, workers * load / (delivered or 1)))  # cell-mates overhear
    else:
        sent = load if transport == "relay" else delivered
    limits = [sent / senders / findings.send_rate, received / findings.receive_rate]
    if limit_of(findings) == "shared medium":
        limits.append(sent / findings.total_rate)
    if transport == "relay" and 0 < findings.relay_rate < 0.6 * findings.total_rate:  # the relay is what limited it
        limits.append((load + delivered) / (findings.relay_rate * (1 + findings.relay_fan_out)))
    return max(limits) * _SLOWDOWN[transport]


def store_seconds(findings: Findings, transport: str, size: float, copies: float, senders: int = 1) -> float:
    network = network_seconds(findings, transport, size, size * copies, senders)
    return max(network, size * copies * _DELIVER[transport] / findings.compute_rate)


def job_seconds(findings: Findings, work: Workload, way: Way) -> float:
    both = _overlapping_seconds(findings, work, way)
    return max(both) + _NOT_OVERLAPPED * min(both) + _REDUCE * work.size / findings.compute_rate


def map_lead(findings: Findings, work: Workload, way: Way) -> float:
    """How many times faster the map can be relied on to go than the shuffle. 0 if the network is no limit."""
    processors, network = _overlapping_seconds(findings, work, way)
    return network / (_COLD_START * processors) if network else 0


def _overlapping_seconds(findings: Findings, work: Workload, way: Way) -> tuple[float, float]:
    """What the map and the shuffle take of the processors, and of the network."""
    copies = 1 if way.scheme == "plain" else work.replication
    raw = work.plain_bytes if way.scheme == "plain" else work.uncoded_bytes
    shrink = max(1, work.compression_ratio) if way.compression == "zstd" else 1
    delivered = raw / shrink
    load = work.coded_bytes / shrink if way.scheme == "coded" else delivered
    effort = work.map_cost * copies * work.size + _DELIVER[way.transport] * delivered
    effort += _XOR * (copies - 1) * delivered * (way.scheme == "coded")
    effort += (_COMPRESS * copies + _DECOMPRESS) * raw * (way.compression == "zstd")
    return effort / findings.compute_rate, network_seconds(findings, way.transport, load, delivered, findings.workers)


def quickest[T](options: Iterable[tuple[T, float]]) -> tuple[T, float]:
    """The options come with their seconds, the simplest first."""
    best, *others = options
    for other in others:
        if other[1] < _WORTH_IT * best[1]:
            best = other
    return best


def forecast(findings: Findings, transports: Sequence[str]) -> Iterator[tuple[int, Way, float, float]]:
    """For 1 GB stored at each replication: the quickest way, its seconds, and plain's."""
    for copies in range(1, min(5, findings.workers) + 1):
        work = Workload.symmetric(1e9, findings.workers, copies)
        way, seconds = quickest(
            (way, job_seconds(findings, work, way)) for way in ways("auto", transports, "none", copies > 1)
        )
        yield copies, way, seconds, job_seconds(findings, work, PLAIN)


def is_bound_by_processors(findings: Findings, rate: float) -> bool:
    """Whether a probe that reached this rate was measuring the processors, more than the network."""
    return rate > max(_ABOVE_GIGABIT, 0.12 * findings.compute_rate / _DELIVER["direct"])


def is_clear(findings: Findings) -> bool:
    """Busy processors make the steps with many senders look slow, and so make separate links look shared."""
    return limit_of(findings) != "shared medium" or 0.75 < findings.total_rate / findings.send_rate < 1.33


def limit_of(findings: Findings) -> str:
    """What holds a plain shuffle back."""
    if is_bound_by_processors(findings, findings.total_rate):
        return "processors"
    if findings.total_rate < max(0.6 * findings.workers, 1.3) * findings.send_rate:
        return "shared medium"
    return "uplinks" if findings.receive_rate > 1.6 * findings.send_rate else "links"
