"""What the coordinator counts for Prometheus."""

from collections import Counter
from collections.abc import Iterator, Sequence

from hetcdc.service import Metric
from hetcdc.v1.coordinator_pb2 import DatasetSummary
from hetcdc.v1.job_pb2 import Job

_STAGES = ("plan", "map", "encode", "shuffle", "decode", "reduce", "output")
_KINDS = ("load", "wire", "padding", "repair", "uncoded", "plain")

_ended = dict.fromkeys(("succeeded", "failed", "cancelled"), 0.0)
_stage_seconds = dict.fromkeys(_STAGES, 0.0)
_shuffle_bytes = dict.fromkeys(_KINDS, 0.0)
_single = {"solver_seconds": 0.0, "solver_gap": 0.0, "coding_gain": 1.0, "restored_bytes": 0.0}


def count_job(job: Job) -> None:
    _ended[job.state] += 1
    shuffle = job.report.shuffle
    for stage in _STAGES:
        _stage_seconds[stage] += getattr(job.report.seconds, stage)
    for kind in _KINDS:
        _shuffle_bytes[kind] += getattr(shuffle, f"{kind}_bytes")
    if shuffle.load_bytes:
        _single["coding_gain"] = shuffle.plain_bytes / shuffle.load_bytes


def count_placement(seconds: float, load: float, bound: float) -> None:
    _single["solver_seconds"] += seconds
    _single["solver_gap"] = max(0, 1 - bound / load) if load else 0


def count_restored(size: int) -> None:
    _single["restored_bytes"] += size


def snapshot(workers: int, jobs: Sequence[Job], datasets: Sequence[DatasetSummary]) -> Iterator[Metric]:
    states = Counter(job.state for job in jobs)
    active: dict[str, float] = {state: states[state] for state in ("queued", "running")}
    yield Metric("active_jobs", "gauge", "Jobs that have not ended.", "state", active)
    yield Metric("jobs", "counter", "Jobs that have ended.", "state", dict(_ended))
    yield Metric("stage_seconds", "counter", "Time in each stage. Stages overlap.", "stage", dict(_stage_seconds))
    yield Metric("shuffle_bytes", "counter", "As in the reports of jobs that succeeded.", "kind", dict(_shuffle_bytes))
    for name, text, value in (
        ("solver_seconds", "Time spent on placements.", _single["solver_seconds"]),
        ("restored_bytes", "Replicas copied by repairs, drains and rebalances.", _single["restored_bytes"]),
    ):
        yield Metric(name, "counter", text, "", {"": value})
    for name, text, value in (
        ("live_workers", "Workers that are attached.", workers),
        ("solver_gap_ratio", "The last placement's load less its lower bound, over its load.", _single["solver_gap"]),
        ("coding_gain_ratio", "What plain would have sent in the last shuffle, over its load.", _single["coding_gain"]),
        ("under_replicated_bytes", "Bytes that have lost a replica.", sum(d.under_replicated_bytes for d in datasets)),
        ("unavailable_bytes", "Bytes without a live replica.", sum(d.unavailable_bytes for d in datasets)),
    ):
        yield Metric(name, "gauge", text, "", {"": value})
