"""`hetcdc plan`."""

import json
import math
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from hetcdc.errors import BadInput, NoRoom
from hetcdc.files.locations import local_path, parse_location
from hetcdc.options import Json, PlacingOptions, parse_numbers, require_range
from hetcdc.sizes import parse_sizes

if TYPE_CHECKING:
    from hetcdc.planning import Plan, Problem

_MAX_DOCUMENT_BYTES = 500_000_000
_START_UP_S = 0.15


def plan(
    problem: str,
    /,
    *,
    placing: PlacingOptions = PlacingOptions(),
    scheduler: str | None = None,
    as_json: Json = False,
    compare: bool = False,
    plot: Path | None = None,
    check: Path | None = None,
    split: Annotated[bool | None, Parameter(negative="--no-split")] = None,
    workers: int | None = None,
    capacities: str | None = None,
    reduce_shares: str | None = None,
) -> None:
    """Plan where files go and how they are shuffled, without storing or running anything.

    Parameters
    ----------
    problem
        A problem as JSON, or a folder, file or glob of real data.
    scheduler
        Your own shuffle scheduler, as FILE.py:FUNCTION.
    as_json
        Print the whole plan as JSON.
    compare
        Show the other placements beside it.
    plot
        Draw the placement, and load against replication, to this PNG, SVG or PDF file.
    check
        Make no plan, but verify the one in this JSON file.
    split
        Whether files may be cut. Real data may; a problem says so itself.
    workers
        The number of equal workers, for real data.
    capacities
        The workers' capacities, for real data, such as 1GB,1GB,500MB.
    reduce_shares
        The workers' parts of the reduce work, for real data, such as 2,1,1.
    """
    started = time.monotonic()
    from hetcdc import planning
    from hetcdc.cli import plan_summary

    require_range("--time-limit", placing.time_limit, 0.001, 1e5)
    if workers is None and capacities is None and reduce_shares is None:
        posed = _read_problem(Path(problem))
    else:
        posed = _problem_for_files(problem, workers, capacities, reduce_shares, placing)
    overrides = {"split": split, "replication": placing.replication, "min_replicas": placing.min_replicas}
    posed = replace(posed, **{field: value for field, value in overrides.items() if value is not None})  # type: ignore[arg-type]
    if check:
        checked = planning.plan_from_json(_read_json(check))
        planning.check_plan(posed, checked)
        print(f"{check} is valid: it fits, decodes, and has a load of {checked.load:.10g}")
        return
    if plot:
        from hetcdc.cli import plan_plot

        plan_plot.require_plotting(plot)

    def solve(variant: Problem, placement: str, time_limit: float | None = placing.time_limit) -> Plan:
        if ":" not in placement and not scheduler:
            return planning.plan(variant, placement, time_limit=time_limit)
        from hetcdc.plugins import as_placement, as_scheduler, read_plugin

        return planning.plan(
            variant,
            as_placement(read_plugin(placement)) if ":" in placement else placement,
            scheduler=as_scheduler(read_plugin(scheduler)) if scheduler else None,
            time_limit=time_limit,
        )

    name, limit = placing.placement or "hetcdc", placing.time_limit
    found = solve(posed, name, limit and max(limit / 2, limit - _START_UP_S - (time.monotonic() - started)))
    if as_json:
        print(json.dumps(planning.plan_to_json(found)))
    else:
        plan_summary.print_plan(posed, name, found)
    if compare and not as_json:
        from hetcdc.planning.placements import SCHEMES

        def attempt(other: str) -> Plan | NoRoom:
            try:
                return found if other == name else solve(posed, other, limit or 5)
            except NoRoom as error:
                return error

        plan_summary.print_comparison(posed, {other: attempt(other) for other in dict.fromkeys([name, *SCHEMES])})
    if plot:
        plan_plot.draw(plot, posed, name, found, lambda variant: solve(variant, name, min(limit or 2, 2)))


def _read_json(path: Path) -> object:
    with path.open("rb") as file:
        text = file.read(_MAX_DOCUMENT_BYTES + 1)
    if len(text) > _MAX_DOCUMENT_BYTES:
        raise BadInput(f"{path} is larger than a problem or plan can be, which is 500 MB")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}") from None


def _read_problem(path: Path) -> Problem:
    from hetcdc.planning import problem_from_json

    if path.is_dir() or path.suffix == ".tera":
        raise BadInput(f"to plan for the data in {path}, describe the cluster with --workers K or --capacities A,B,...")
    document = _read_json(path)
    try:
        return problem_from_json(document)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def _problem_for_files(
    pattern: str, workers: int | None, capacities: str | None, reduce_shares: str | None, placing: PlacingOptions
) -> Problem:
    """With the defaults of `put`, except that given capacities are used to the full."""
    from hetcdc.embedded import Shape
    from hetcdc.files.finding import find_files
    from hetcdc.planning import File, Problem, Worker
    from hetcdc.planning.model import MAX_WORKERS

    if pattern.endswith(".json"):
        raise BadInput("a problem lists its own workers; --workers, --capacities and --reduce-shares are for real data")
    shape = Shape(
        workers, parse_sizes(capacities) if capacities else [], parse_numbers("--reduce-shares", reduce_shares)
    )
    count = shape.size(MAX_WORKERS)
    room, shares = [*map(float, shape.capacities)] or [math.inf] * count, shape.reduce_shares or [1] * count
    require_range("--replication", placing.replication, 1, count)
    replication = placing.replication or (None if capacities else max(min(3, count), placing.min_replicas or 1))
    return Problem(
        workers=[Worker(f"w{index + 1}", room[index], shares[index]) for index in range(count)],
        files=[
            File(os.fsencode(name).decode(errors="backslashreplace"), path.stat().st_size)
            for path, name in find_files([str(local_path(parse_location(pattern)))])
        ],
        split=True,
        min_replicas=int(replication or 1),
        replication=replication,
        in_bytes=True,
    )
