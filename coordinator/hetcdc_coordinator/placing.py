"""From a user's options and the live workers to a placement of files, cut at records."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import starmap, zip_longest

from hetcdc import planning, plugins
from hetcdc.errors import BadInput
from hetcdc.formats import Format
from hetcdc.planning.model import MAX_BATCHES
from hetcdc.planning.placements import DEFAULT
from hetcdc.planning.planner import effort_for, place
from hetcdc.planning.records import cut_at_records
from hetcdc.planning.rules import Rules
from hetcdc.planning.sets import members
from hetcdc.sizes import KIB
from hetcdc.v1.coordinator_pb2 import WorkerInfo
from hetcdc.v1.job_pb2 import PlacementOptions
from hetcdc.v1.storage_pb2 import File, Split

DEFAULT_REPLICATION = 3
_MIN_SEGMENT_BYTES = 16 * KIB
_ALWAYS_ALLOWED_BATCHES = 70
"""Enough for classic CDC on eight workers, however small the input."""


def planning_worker(info: WorkerInfo, capacity: float = math.inf) -> planning.Worker:
    return planning.Worker(info.name, capacity, info.reduce_share, info.uplink_bits_per_second or None, info.zone)


def room_in(workers: Iterable[planning.Worker], size: int) -> float:
    """A worker can use no more room than one copy takes."""
    return sum(min(worker.capacity, size) for worker in workers)


def placement_name(options: PlacementOptions) -> str:
    return plugins.name_of(options.plugin) if options.HasField("plugin") else options.placement or DEFAULT


def names_a_placement(options: PlacementOptions) -> bool:
    return bool(options.placement) or options.HasField("plugin")


@dataclass(frozen=True)
class Placement:
    """Files to place. `one_off` is the replication chosen for one job's input, which need not be durable."""

    files: Sequence[File]
    record_format: Format
    options: PlacementOptions
    one_off: float | None = None
    compression_ratio: float = 0
    origins: Sequence[str] = ()

    def rules(self, workers: Sequence[planning.Worker]) -> Rules:
        """Refuses what cannot be met."""
        options, count, record = self.options, len(workers), self.record_format.record_bytes
        if options.replication and not 1 <= options.replication <= count:
            raise BadInput(
                f"a replication of {options.replication:g} is not from 1 to the number of workers, which is {count}"
            )
        if self.one_off is None:
            replication = options.replication or max(min(DEFAULT_REPLICATION, count), options.min_replicas)
            min_replicas = options.min_replicas or int(replication)
        else:
            replication, min_replicas = self.one_off, options.min_replicas or 1
        sizes = [file.size for file in self.files]
        names = _distinct(os.fsdecode(file.name) for file in self.files)
        problem = planning.Problem(
            workers=[
                replace(worker, capacity=min(worker.capacity, sum(sizes)) // record * record) for worker in workers
            ],
            files=list(starmap(planning.File, zip_longest(names, sizes, self.origins))),
            split=options.placement in ("", DEFAULT),
            min_replicas=min_replicas,
            replication=replication,
            max_batches=min(MAX_BATCHES, max(_ALWAYS_ALLOWED_BATCHES, sum(sizes) // (count * _MIN_SEGMENT_BYTES))),
            in_bytes=True,
        )
        rules = Rules(problem)
        if self.one_off is not None:
            rules.require_room_for(options.replication)
            if replication == 1 and rules.total and len(set(rules.shares)) > 1 and not names_a_placement(options):
                # The least load would have the largest reducer map everything, and the others wait for it.
                fair = [math.ceil(usage * rules.total / record) * record for usage in rules.even_usage()]
                capped = [
                    replace(w, capacity=min(w.capacity, most)) for w, most in zip(problem.workers, fair, strict=True)
                ]
                return Rules(replace(problem, workers=capped))
        return rules

    def splits(self, workers: Sequence[planning.Worker]) -> list[Split]:
        """Holders are indexes into `workers`. This may take seconds."""
        rules, options = self.rules(workers), self.options
        scheme = plugins.as_placement(options.plugin) if options.HasField("plugin") else options.placement or DEFAULT
        placed = place(rules, scheme, effort_for(rules, scheme, options.time_limit_seconds or None))
        splits: list[Split] = []
        position, last_holders = 0, 0
        for _, size, holders in cut_at_records(rules, placed.pieces, self.record_format.record_bytes):
            if holders != last_holders:
                splits.append(Split(position=position, holders=members(holders)))
            splits[-1].length += int(size)
            position, last_holders = position + int(size), holders
        return splits


def _distinct(names: Iterable[str]) -> list[str]:
    """A job may read files of one name from several folders."""
    uses: Counter[str] = Counter()
    distinct = []
    for name in names:
        uses[name] += 1
        distinct.append(name if uses[name] == 1 else f"{name}//{uses[name]}")
    return distinct
