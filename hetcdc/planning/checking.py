"""Proof that a placement fits and that a schedule decodes, whoever made them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from hetcdc.errors import BadInput
from hetcdc.planning.cluster import Cluster, Demands
from hetcdc.planning.rules import Held, Rules, batches_of
from hetcdc.planning.scheduling import Send
from hetcdc.planning.sets import WorkerSet, set_of

_TOLERANCE = 1e-6


def close(found: float, expected: float, scale: float = 1) -> bool:
    return math.isclose(found, expected, rel_tol=_TOLERANCE, abs_tol=scale * 1e-9)


def check_placement(rules: Rules, pieces: Sequence[Held]) -> None:
    problem = rules.problem
    placed: list[list[float]] = [[] for _ in problem.files]
    for file, size, holders in pieces:
        name = problem.files[file].name
        if not 0 <= size < math.inf:
            raise BadInput(f"the placement has a piece of {name} with the size {size}")
        if holders.bit_count() < rules.min_replicas:
            raise BadInput(f"the placement keeps {holders.bit_count()} of the {rules.min_replicas} replicas of {name}")
        if not rules.allows(holders):
            raise BadInput(f"the placement keeps {name} in fewer than {rules.min_zones} zones")
        placed[file].append(size)
    for listed, sizes in zip(problem.files, placed, strict=True):
        if len(sizes) > 1 and not problem.split:
            raise BadInput(f"the placement splits {listed.name}, which must stay whole")
        if not close(sum(sizes), listed.size, min(1, rules.total)):
            raise BadInput(
                f"the placement has {rules.show(sum(sizes))} of {listed.name}, which is {rules.show(listed.size)}"
            )
    stored = rules.stored(batches_of(pieces))
    for worker, size in zip(problem.workers, stored, strict=True):
        if size > worker.capacity and not close(size, worker.capacity, rules.total):
            raise BadInput(
                f"the placement puts {rules.show(size)} on {worker.name}, which holds {rules.show(worker.capacity)}"
            )
    if sum(stored) > rules.storage_limit and not close(sum(stored), rules.storage_limit, rules.total):
        raise BadInput(
            f"the placement stores {sum(stored) / rules.total:g} times the input, above the replication allowed"
        )


def check_schedule(cluster: Cluster, demands: Demands, sends: Iterable[Send]) -> None:
    def name(worker: int) -> str:
        return cluster.workers[worker].name

    def batch(holders: WorkerSet) -> str:
        return f"the batch on {', '.join(sorted(cluster.names(holders)))}"

    delivered: dict[tuple[WorkerSet, int], float] = defaultdict(float)
    for sender, parts in sends:
        receivers = set_of([receiver for receiver, _, _ in parts])
        if not parts or receivers.bit_count() != len(parts):
            raise BadInput(f"a packet from {name(sender)} must have one part for each of its receivers")
        for receiver, holders, size in parts:
            if not 0 <= size < math.inf:
                raise BadInput(f"a packet from {name(sender)} has a part with the size {size}")
            if not holders >> sender & 1:
                raise BadInput(f"the schedule has {name(sender)} send from {batch(holders)}, which it does not hold")
            if unable := receivers & ~holders & ~(1 << receiver):
                raise BadInput(
                    f"{name(unable.bit_length() - 1)} cannot decode a packet from {name(sender)}: "
                    f"it does not hold {batch(holders)}, so it cannot cancel the part for {name(receiver)}"
                )
            delivered[holders, receiver] += size
    total = sum(demands.values())
    for holders, receiver in demands.keys() | delivered.keys():
        got, needed = delivered[holders, receiver], demands.get((holders, receiver), 0)
        whole_bytes = needed >= 1 and (got == math.ceil(needed) or (needed >= 1000 and got == int(needed)))
        if not (close(got, needed, min(1, total)) or whole_bytes):
            raise BadInput(
                f"{name(receiver)} needs {needed:.10g} from {batch(holders)}, and the schedule sends it {got:.10g}"
            )
