"""The planner's entry points: they take and give workers and files by name."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from hetcdc.errors import BadInput
from hetcdc.planning.checking import check_placement, check_schedule, close
from hetcdc.planning.cluster import Cluster, Demands
from hetcdc.planning.effort import Effort
from hetcdc.planning.model import Packet, Part, Piece, PlacementFunction, Plan, Problem, SchedulerFunction, Worker
from hetcdc.planning.nesting import find_routes
from hetcdc.planning.placements import DEFAULT, nests, scheme_named
from hetcdc.planning.placements.result import Placed
from hetcdc.planning.rules import Held, Rules, batches_of
from hetcdc.planning.scheduling import Send, schedule
from hetcdc.planning.validation import validate


def plan(
    problem: Problem,
    placement: str | PlacementFunction = DEFAULT,
    *,
    scheduler: SchedulerFunction | None = None,
    time_limit: float | None = None,
) -> Plan:
    """Place the files and schedule their shuffle. The plan is checked before it is returned.

    `placement` is "hetcdc", "thesis", "ncdc", "hct", "homogeneous" or a function. When `time_limit` seconds are
    up, the best plan so far is returned.
    """
    rules = Rules(validate(problem))
    effort = effort_for(rules, placement, time_limit)
    placed = place(rules, placement, effort)
    demands = rules.demands(batches_of(placed.pieces))
    if scheduler:
        sends = run_scheduler(rules, demands, scheduler)
    else:
        routes = placed.routes
        if routes is None:
            routes = find_routes(rules, demands, effort) if not isinstance(placement, str) or nests(placement) else {}
        sends = schedule(rules, demands, routes)
    check_schedule(rules, demands, sends)
    load = sum(send.load for send in sends)
    if scheduler:  # it may nest where the scheme's own would not
        placed = Placed(placed.pieces, rules.lower_bound())
    bound = load if close(placed.bound, load, rules.total) else placed.bound
    pieces = [Piece(problem.files[file].name, size, rules.names(holders)) for file, size, holders in placed.pieces]
    return Plan(load, bound, placed.bound_class, pieces, _packets(rules, sends))


def schedule_shuffle(
    workers: Sequence[Worker], demands: Iterable[Part], *, time_limit: float | None = None
) -> list[Packet]:
    """The schedule of least load for a given placement, with nesting. It is itself a scheduler function.

    Each demand is all that one receiver needs from one batch. Holders that are not among `workers` have gone,
    and their batches are served by the holders that remain.
    """
    cluster = Cluster(validate(Problem(workers, [])).workers)
    present = cluster.names(cluster.everyone)
    needed: dict[tuple[int, int], float] = {}
    for receiver, holders, size in demands:
        if not present.intersection(holders):
            raise BadInput(f"no holder is left of the batch on {', '.join(sorted(holders))}")
        if receiver not in holders and size > 0:
            demand = cluster.set_named(present.intersection(holders)), cluster.index_of(receiver)
            needed[demand] = needed.get(demand, 0) + size
    sends = schedule(cluster, needed, find_routes(cluster, needed, Effort(time_limit)))
    check_schedule(cluster, needed, sends)
    return _packets(cluster, sends)


def check_plan(problem: Problem, plan: Plan) -> None:
    """Raise `HetcdcError` unless the plan fits, decodes, delivers every byte and has the load it states."""
    rules = Rules(validate(problem))
    pieces = _held(rules, plan.placement)
    check_placement(rules, pieces)
    sends = _sends(rules, plan.schedule)
    check_schedule(rules, rules.demands(batches_of(pieces)), sends)
    load = sum(send.load for send in sends)
    if not close(load, plan.load, rules.total):
        raise BadInput(f"the plan states a load of {plan.load:.10g}, and its packets add up to {load:.10g}")
    if plan.lower_bound > load and not close(load, plan.lower_bound, rules.total):
        raise BadInput(f"the plan's lower bound, {plan.lower_bound:.10g}, is above its load")


def effort_for(cluster: Cluster, placement: str | PlacementFunction, time_limit: float | None) -> Effort:
    """The default limit grows for the largest clusters, whose designs have about K * K / 9 batches."""
    default_s = scheme_named(placement if isinstance(placement, str) else DEFAULT).default_limit_s
    return Effort(time_limit, max(default_s, min(20, cluster.size**3 / 100_000)))


def place(rules: Rules, placement: str | PlacementFunction, effort: Effort) -> Placed:
    if not isinstance(placement, str):
        placed = Placed(_held(rules, placement(rules.problem)), rules.lower_bound())
    else:
        # The schemes see only files with bytes in them. The empty ones join some batch afterwards.
        filled = [file for file, size in enumerate(rules.sizes) if size]
        problem = replace(rules.problem, files=[rules.problem.files[file] for file in filled])
        placed = scheme_named(placement).place(Rules(problem), effort) if filled else Placed([], 0.0)
        pieces = [piece._replace(file=filled[piece.file]) for piece in placed.pieces]
        somewhere = pieces[0].holders if pieces else rules.complete(0, range(rules.size), rules.min_replicas)
        pieces += [Held(file, 0, somewhere) for file, size in enumerate(rules.sizes) if not size]
        placed = placed._replace(pieces=sorted(pieces, key=lambda piece: piece.file))
    check_placement(rules, placed.pieces)
    return placed


def run_scheduler(cluster: Cluster, demands: Demands, scheduler: SchedulerFunction) -> list[Send]:
    parts = [Part(cluster.workers[k].name, cluster.names(holders), size) for (holders, k), size in demands.items()]
    return _sends(cluster, scheduler(cluster.workers, parts))


def _held(rules: Rules, pieces: Iterable[Piece]) -> list[Held]:
    indexes = {file.name: index for index, file in enumerate(rules.problem.files)}
    held = []
    for name, size, workers in pieces:
        if name not in indexes:
            raise BadInput(f"the placement names a file {name!r}, which the problem does not have")
        held.append(Held(indexes[name], size, rules.set_named(workers)))
    return held


def _sends(cluster: Cluster, packets: Iterable[Packet]) -> list[Send]:
    return [
        Send(
            cluster.index_of(sender),
            [(cluster.index_of(receiver), cluster.set_named(holders), size) for receiver, holders, size in parts],
        )
        for sender, parts in packets
    ]


def _packets(cluster: Cluster, sends: Iterable[Send]) -> list[Packet]:
    names = [worker.name for worker in cluster.workers]
    return [
        Packet(
            names[sender], [Part(names[receiver], cluster.names(holders), size) for receiver, holders, size in parts]
        )
        for sender, parts in sends
    ]
