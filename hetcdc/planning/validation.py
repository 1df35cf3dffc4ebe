"""Refusing a malformed problem, naming the field."""

import math
from collections import Counter
from collections.abc import Sequence

from hetcdc.errors import BadInput
from hetcdc.planning.model import Problem

MAX_FILES = 200_000
_SHARES = (1e-6, 1e15)


def validate(problem: Problem) -> Problem:
    if not problem.workers:
        raise BadInput("workers must list at least one worker")
    if len(problem.files) > MAX_FILES:
        raise BadInput(f"files lists {len(problem.files):,} files, and a plan takes at most {MAX_FILES:,}")
    _require_names("workers", [worker.name for worker in problem.workers])
    _require_names("files", [file.name for file in problem.files])
    for index, worker in enumerate(problem.workers):
        require_number(f"workers[{index}].capacity", worker.capacity, 0, math.inf)
        require_number(f"workers[{index}].reduce_share", worker.reduce_share, *_SHARES)
        if worker.uplink is not None:
            require_number(f"workers[{index}].uplink", worker.uplink, *_SHARES)
        _require(f"workers[{index}].zone", worker.zone, isinstance(worker.zone, str), "a string")
    for index, file in enumerate(problem.files):
        require_number(f"files[{index}].size", file.size, 0, 1e18)
    _require("split", problem.split, isinstance(problem.split, bool), "true or false")
    for field, count in (("min_replicas", problem.min_replicas), ("max_batches", problem.max_batches)):
        _require(field, count, type(count) is int and count >= 1, "a whole number, 1 or more")
    if problem.replication is not None:
        require_number("replication", problem.replication, 1, 1e6)
    return problem


def require_number(field: str, value: object, least: float, most: float) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and least <= value <= most:
        return value
    limits = f"from {least:g} to {most:g}" if most < math.inf else f"of at least {least:g}"
    raise BadInput(f"{field} must be a number {limits}, not {value!r}")


def _require(field: str, value: object, holds: bool, what: str) -> None:
    if not holds:
        raise BadInput(f"{field} must be {what}, not {value!r}")


def _require_names(field: str, names: Sequence[object]) -> None:
    for index, name in enumerate(names):
        _require(f"{field}[{index}].name", name, isinstance(name, str) and bool(name), "a name")
    for name, uses in Counter(names).most_common(1):
        if uses > 1:
            raise BadInput(f"{field} has the name {name!r} {uses} times; each needs a name of its own")
