"""Running a job in this process, for unit tests and debuggers."""

import os
import tempfile
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from hetcdc.arguments import Paths, as_texts, path_list
from hetcdc.errors import BadInput
from hetcdc.feeds import Feed
from hetcdc.jobs import Job
from hetcdc.jobs.keys import MisusedJob
from hetcdc.jobs.loading import Definition, steps_of
from hetcdc.jobs.output import as_lines
from hetcdc.jobs.pages import merge_runs
from hetcdc.jobs.records import Cursor
from hetcdc.jobs.tasks import Grouper, Pair, Reducer, checked, map_each, mapped, prepared

_MEMORY_BYTES = 1 << 30


class Result(NamedTuple):
    pairs: list[Pair]
    """The parts' pairs, end to end."""
    counters: dict[str, int]


def run_in_process(
    job: Definition,
    records: Iterable[Any] = (),
    *,
    inputs: Paths = (),
    params: Mapping[str, object] | None = None,
    reducers: int = 1,
) -> Result:
    """Map the given records, and then those of the input files, with the code that a worker runs.

    The job's own exceptions pass through as they are.
    """
    counters: Counter[str] = Counter()
    pairs: list[Pair] = []
    given = as_texts(params)
    if isinstance(records, str | bytes | os.PathLike):
        raise BadInput("records is a list, such as text.splitlines(); name files with inputs=")
    if reducers < 1:
        raise BadInput(f"reducers must be at least 1, not {reducers}")
    try:
        for number, step in enumerate(steps_of(job, given)):
            mapper = prepared(step, given)
            output = _map_pairs(mapper, pairs) if number else _map_input(mapper, records, path_list(inputs))
            pairs = _reduced(step, mapper, output, reducers, counters) if hasattr(step, "reduce") else _copied(output)
            counters.update(mapper._hetcdc_counters)
        deque(as_lines(pairs, intermediate=False), 0)  # what a cluster could not write fails here too
    except MisusedJob as error:
        raise BadInput(str(error)) from None
    return Result(pairs, dict(counters))


def _map_input(job: Job, records: Iterable[Any], patterns: list[str]) -> Iterator[Any]:
    job._hetcdc_cursor = Cursor(Feed("lines", b"", "", "", 0, 0, 0), batches=False)
    yield from map_each(job, records)
    for feed in _feeds(patterns, hasattr(job, "map_batch")) if patterns else ():
        yield from mapped(job, feed)
    yield from job.finish() or ()


def _feeds(patterns: list[str], batches: bool) -> Iterator[Feed]:
    from hetcdc.files.listing import list_files
    from hetcdc.files.reading import FileSet
    from hetcdc.formats import format_named
    from hetcdc.formats.spans import Reader
    from hetcdc.sources import Extent

    files, name = list_files(patterns)
    reader = Reader(FileSet(files), files)
    for span in reader.spans(Extent(0, reader.size)):
        yield from format_named(name).feed(span, 1 << 20, batches)


def _map_pairs(job: Job, pairs: list[Pair]) -> Iterator[Any]:
    for lines, _ in as_lines(pairs, intermediate=True):
        yield from mapped(job, Feed("pairs", lines, "", "", 0, 0, 0))
    yield from job.finish() or ()


def _copied(pairs: Iterable[Any]) -> list[Pair]:
    """A job may change a value after it has yielded it."""
    batches = as_lines(checked(pairs, "map"), intermediate=True)
    return [pair for lines, _ in batches for pair in Cursor(Feed("pairs", lines, "", "", 0, 0, 0), False).records()]


def _reduced(step: Job, mapper: Job, output: Iterator[Any], reducers: int, counters: Counter[str]) -> list[Pair]:
    flushes: list[list[bytes]] = []
    grouper = Grouper(mapper, reducers, _MEMORY_BYTES, flushes.append)
    grouper.add(output)
    grouper.flush()
    pairs = []
    for partition in range(reducers):
        job, lengths = prepared(step, mapper.params), [len(runs[partition]) for runs in flushes]
        with tempfile.TemporaryFile(buffering=0) as file:
            file.writelines(runs[partition] for runs in flushes)
            runs = list(zip(accumulate(lengths, initial=0), lengths, strict=False))
            pairs += _copied(Reducer(job, merge_runs(file, runs, _MEMORY_BYTES)))
        counters.update(job._hetcdc_counters)
    return pairs
