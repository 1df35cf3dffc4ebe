"""Each feature, done once through a door: it returns its seconds, and fails if its result is wrong."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from data.checks import same_rows, sorted_rows, spaces_as_tabs, word_counts
from data.formats import Format
from data.inputs import Input
from data.records import Kind
from harness import EXAMPLES, Failed, timed

from hetcdc import HetcdcError
from hetcdc.planning import check_plan, plan_from_json, problem_from_json
from sweeping.doors import WORKERS, Door

_DATASET = "sweep"
_PLANNED_WORKERS = 10


class Case(NamedTuple):
    door: Door
    aside: Door
    """For setting up and checking."""
    source: Input
    output: Path

    @property
    def inputs(self) -> list[str]:
        return [str(self.source.path)]


def gen(case: Case) -> float:
    size = case.source.size_bytes
    if hasattr(case.door, "generate"):
        with _dataset(case):
            seconds = timed(case.door.generate, _DATASET, size)
            case.aside.get(_DATASET, case.output)
    else:
        seconds = timed(case.door.generate_files, case.output, size)
    _require(sum(path.stat().st_size for path in case.output.glob("*.tera")), size - size % 100, "bytes")
    return seconds


def put(case: Case) -> float:
    return _round_trip(case, case.door, case.aside)[0]


def get(case: Case) -> float:
    return _round_trip(case, case.aside, case.door)[1]


def sort(case: Case) -> float:
    options = {"by": case.source.key} if case.source.kind == "orders" else {}
    seconds = timed(case.door.sort, case.inputs, str(case.output), **options)
    sorted_rows(case.source).check(case.output)
    return seconds


def validate(case: Case) -> float:
    case.aside.sort(case.inputs, str(case.output))
    seconds, printed = _timed_result(case.door.validate, str(case.output), *case.inputs)
    _require(printed.partition("\n")[0], f"records: {same_rows(case.source).digest.rows}", "the first line")
    return seconds


def run(case: Case) -> float:
    seconds = timed(case.door.run, str(EXAMPLES / "word_count.py"), case.inputs, str(case.output))
    word_counts(case.source).check(case.output)
    return seconds


def streaming(case: Case) -> float:
    """Every byte is shuffled, and the programs cost little."""
    seconds = timed(case.door.streaming, case.inputs, str(case.output), mapper=r"tr ' ' '\t'", reducer="cat")
    spaces_as_tabs(case.source).check(case.output)
    return seconds


def plan(case: Case) -> float:
    files = [{"name": path.name, "size": path.stat().st_size} for path in sorted(case.source.path.iterdir())]
    workers = [{"name": f"w{number}"} for number in range(_PLANNED_WORKERS)]
    problem = {"workers": workers, "files": files, "split": True, "replication": 3}
    case.output.mkdir()
    (path := case.output / "problem.json").write_text(json.dumps(problem))
    seconds, planned = _timed_result(case.door.plan, path)
    check_plan(problem_from_json(problem), plan_from_json(planned))
    return seconds


def status(case: Case) -> float:
    seconds, found = _timed_result(case.door.status)
    _require(len(found["workers"] if isinstance(found, dict) else found.workers), WORKERS, "workers")
    return seconds


def _round_trip(case: Case, way_in: Door, way_out: Door) -> tuple[float, float]:
    with _dataset(case):
        seconds = timed(way_in.put, _DATASET, case.inputs), timed(way_out.get, _DATASET, case.output)
    same_rows(case.source).check(case.output)
    return seconds


@contextmanager
def _dataset(case: Case) -> Iterator[None]:
    try:
        yield
    finally:
        with suppress(HetcdcError):  # it may never have been stored
            case.aside.remove(_DATASET)


def _timed_result(action: Callable[..., Any], *arguments: object) -> tuple[float, Any]:
    results = []
    return timed(lambda: results.append(action(*arguments))), results[0]


def _require(found: object, expected: object, what: str) -> None:
    if found != expected:
        raise Failed(f"{what}: found {found!r}, and expected {expected!r}")


class Feature(NamedTuple):
    measure: Callable[[Case], float]
    methods: tuple[str, ...]
    """A door that has one of these offers the feature."""
    kind: Kind = "tera"
    format: Format = "tera"
    reads_input: bool = True
    has_rate: bool = True

    def offered_by(self, door: Door) -> bool:
        return any(hasattr(door, method) for method in self.methods)


FEATURES = {
    "gen": Feature(gen, ("generate", "generate_files"), reads_input=False),
    "put": Feature(put, ("put",)),
    "get": Feature(get, ("get",)),
    "sort-tera": Feature(sort, ("sort",)),
    "sort-lines": Feature(sort, ("sort",), "logs", "lines"),
    **{f"sort-{format}": Feature(sort, ("sort",), "orders", format) for format in ("csv", "jsonl", "parquet")},
    "validate": Feature(validate, ("validate",)),
    "run": Feature(run, ("run",), "words", "lines"),
    "streaming": Feature(streaming, ("streaming",), "logs", "lines"),
    "plan": Feature(plan, ("plan",), has_rate=False),
    "status": Feature(status, ("status",), reads_input=False, has_rate=False),
}
