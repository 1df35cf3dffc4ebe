"""From a user's options and the live workers to a placement of files, cut at records."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, starmap, zip_longest

from hetcdc import planning, plugins
from hetcdc.errors import BadInput
from hetcdc.formats import record_bytes_of
from hetcdc.planning.groups import coded_load
from hetcdc.planning.model import MAX_BATCHES
from hetcdc.planning.placements import DEFAULT
from hetcdc.planning.planner import effort_for, place
from hetcdc.planning.records import cut_at_records
from hetcdc.planning.rules import Held, Rules, batches_of
from hetcdc.planning.sets import members
from hetcdc.sizes import KIB, MIB
from hetcdc.v1.coordinator_pb2 import WorkerInfo
from hetcdc.v1.job_pb2 import PlacementOptions
from hetcdc.v1.storage_pb2 import File, Split
from hetcdc_coordinator import metrics
from hetcdc_coordinator.cuts import Cuts

DEFAULT_REPLICATION = 3
_MIN_SEGMENT_BYTES = 16 * KIB
_UNITS = 200
_MIN_WHOLE_BYTES = 16 * MIB
"""Below this, an uneven placement costs less time than the search for an even one."""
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
    format: str
    options: PlacementOptions
    one_off: float | None = None
    compression_ratio: float = 0
    origins: Sequence[str | None] = ()
    """The worker that has each file now."""
    keeps_origins: bool = False
    """That worker stays a holder even where the coding suffers."""

    def rules(self, workers: Sequence[planning.Worker], fair: bool = True) -> Rules:
        """Refuses what cannot be met."""
        options, count, record = self.options, len(workers), record_bytes_of(self.format) or 1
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
            if (
                fair
                and replication == 1
                and rules.total
                and len(set(rules.shares)) > 1
                and not names_a_placement(options)
            ):
                # The least load would have the largest reducer map everything, and the others wait for it.
                even = [math.ceil(usage * rules.total / record) * record for usage in rules.even_usage()]
                capped = [
                    replace(w, capacity=min(w.capacity, most)) for w, most in zip(problem.workers, even, strict=True)
                ]
                return Rules(replace(problem, workers=capped))
        return rules

    def splits(self, workers: Sequence[planning.Worker]) -> list[Split]:
        """Holders are indexes into `workers`. This may take seconds."""
        rules, record_bytes = self.rules(workers), record_bytes_of(self.format)
        if record_bytes:
            pieces = cut_at_records(rules, self._solve(rules), record_bytes)
        else:
            pieces = self._at_cuts(rules, self.rules(workers, fair=False))
        splits: list[Split] = []
        position, last_holders = 0, 0
        for _, size, holders in self._with_origins(rules, pieces) if self.keeps_origins else pieces:
            if holders != last_holders:
                splits.append(Split(position=position, holders=members(holders)))
            splits[-1].length += int(size)
            position, last_holders = position + int(size), holders
        return splits

    def _solve(self, rules: Rules) -> Sequence[Held]:
        options, started = self.options, time.monotonic()
        scheme = plugins.as_placement(options.plugin) if options.HasField("plugin") else options.placement or DEFAULT
        placed = place(rules, scheme, effort_for(rules, scheme, options.time_limit_seconds or None))
        load = coded_load(rules.demands(batches_of(placed.pieces)), placed.routes or {})
        metrics.count_placement(time.monotonic() - started, load, placed.bound)
        return placed.pieces

    def _at_cuts(self, rules: Rules, limits: Rules) -> list[Held]:
        """Plan as if files could be cut anywhere, and move each cut to the nearest real one.

        Where those are far apart, as compressed files have none, plan the stretches between them as whole files.
        """
        cuts = Cuts(self.files, 0)
        widest = max((end - start for start, end in pairwise(cuts.positions)), default=0)
        if (
            not rules.problem.split
            or rules.replication == 1
            or widest * _UNITS < rules.total
            or rules.total < _MIN_WHOLE_BYTES
        ):
            planned = self._solve(rules)
            ends = [0, *map(cuts.nearest, accumulate(piece.size for piece in planned))]
            pieces = [
                p._replace(size=end - start)
                for p, (start, end) in zip(planned, pairwise(ends), strict=True)
                if end > start
            ]
            stored = rules.stored(batches_of(pieces))
            if all(size <= capacity for size, capacity in zip(stored, limits.capacities, strict=True)):
                return pieces
        units: list[tuple[int, planning.File]] = []
        for number, (file, listed) in enumerate(zip(self.files, rules.problem.files, strict=True)):
            edges = [0]
            for cut in file.cuts:
                edges += [cut] * ((cut - edges[-1]) * _UNITS >= rules.total)
            for start, end in pairwise([*edges, file.size]):
                units.append((number, planning.File(listed.name + f" from byte {start}" * bool(start), end - start)))
        whole = Rules(replace(limits.problem, files=[unit for _, unit in units], split=False))
        return [piece._replace(file=units[piece.file][0]) for piece in self._solve(whole) if piece.size]

    def _with_origins(self, rules: Rules, pieces: Sequence[Held]) -> list[Held]:
        stored, kept = rules.stored(batches_of(pieces)), []
        for file, size, holders in pieces:
            origin = rules.index_of(name) if (name := self.origins[file]) else None
            if origin is not None and not holders >> origin & 1 and stored[origin] + size <= rules.capacities[origin]:
                fullest = max(members(holders & rules.zone_of[origin] or holders), key=stored.__getitem__)
                stored[origin], stored[fullest] = stored[origin] + size, stored[fullest] - size
                holders ^= 1 << origin | 1 << fullest
            kept.append(Held(file, size, holders))
        return kept


def _distinct(names: Iterable[str]) -> list[str]:
    """A job may read files of one name from several folders."""
    uses: Counter[str] = Counter()
    distinct = []
    for name in names:
        uses[name] += 1
        distinct.append(name if uses[name] == 1 else f"{name}//{uses[name]}")
    return distinct
