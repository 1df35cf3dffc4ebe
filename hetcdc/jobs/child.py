"""The process that runs a user's Python. It answers its worker over two pipes, one request at a time."""

import errno
import gc
import os
import pickle
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from hetcdc.codecs import compressing
from hetcdc.feeds import Feed
from hetcdc.jobs import Job
from hetcdc.jobs.keys import MisusedJob
from hetcdc.jobs.loading import IN_A_JOB, load_file, load_pickled, steps_of
from hetcdc.jobs.output import as_lines
from hetcdc.jobs.pages import merge_runs
from hetcdc.jobs.tasks import Grouper, Pair, Reducer, checked, mapped, prepared


class Failed(NamedTuple):
    text: str
    line: int | None
    """Of the feed's record, if it is one that failed."""
    disk_full: bool


class Child:
    """Each public method is a request. While it runs, it may send lists of runs."""

    def __init__(self, answers: IO[bytes]) -> None:
        self._answers = answers
        self._reducer: Reducer | None = None

    def load(
        self, file: str, class_name: str, pickled: bytes, params: Mapping[str, str], step: int, intermediate: bool
    ) -> list[tuple[bool, bool]]:
        """For each step: whether it reduces, and whether it maps batches."""
        steps = steps_of(load_pickled(pickled) if pickled else load_file(Path(file).absolute(), class_name), params)
        self._step, self._params, self._intermediate = steps[step], params, intermediate
        if (processes := sys.modules.get("multiprocessing")) and not processes.get_start_method(allow_none=True):
            processes.set_start_method("fork")  # a fresh process may not find the job's code, and a Pool then hangs
        gc.freeze()
        return [(hasattr(job, "reduce"), hasattr(job, "map_batch")) for job in steps]

    def begin_map(self, partitions: int, memory_bytes: int) -> None:
        self._job = prepared(self._step, self._params)
        self._grouper = Grouper(self._job, partitions, memory_bytes, lambda runs: self.send("runs", runs))

    def map(self, feed: Feed) -> None:
        self._collect(mapped(self._job, feed), "map")

    def end_map(self) -> dict[str, int]:
        self._collect(self._job.finish() or (), "finish")
        self._grouper.flush()
        return _counters(self._job)

    def reduce(
        self, source: str, runs: Sequence[tuple[int, int]], part: str, codec: str, memory_bytes: int
    ) -> tuple[int, dict[str, int]]:
        job, records = prepared(self._step, self._params), 0
        with Path(source).open("rb") as pages, Path(part).open("xb") as file, compressing(file, codec) as out:
            self._reducer = Reducer(job, merge_runs(pages, runs, memory_bytes))
            for lines, count in as_lines(self._reducer, self._intermediate):
                out.write(lines)
                records += count
        self._reducer = None
        return records, _counters(job)

    def _collect(self, pairs: Iterable[Pair], method: str) -> None:
        if hasattr(self._job, "reduce"):
            self._grouper.add(iter(pairs))
        else:
            for lines, _ in as_lines(checked(pairs, method), self._intermediate):
                self.send("runs", [lines])

    def send(self, kind: str, value: object) -> None:
        pickle.dump((kind, value), self._answers, 5)
        self._answers.flush()

    def failure(self, request: str, error: BaseException) -> Failed:
        from hetcdc.jobs.tracebacks import describe, is_in, is_users  # a third of this process's start-up time

        text = str(error) if isinstance(error, MisusedJob) else describe(error)
        place = self._reducer.place() if self._reducer else ""
        at_record = request == "map" and hasattr(self._job, "_hetcdc_cursor") and not is_in(error, Grouper.flush)
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT) and not is_users(error)
        return Failed(f"{place}: " * bool(place) + text, self._job._hetcdc_cursor.line() if at_record else None, full)


def _counters(job: Job) -> dict[str, int]:
    for name, amount in job._hetcdc_counters.items():
        if not isinstance(name, str) or not hasattr(amount, "__index__") or abs(amount) >> 63:
            raise MisusedJob(f"count takes a name and a whole number of up to 63 bits, not {name!r} and {amount!r}")
    return {
        name.encode(errors="backslashreplace").decode(): int(amount) for name, amount in job._hetcdc_counters.items()
    }


def main() -> None:
    # Standard input and output become the user's, and what the user's code forks must not hold the pipes.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(2, 1)
    os.register_at_fork(after_in_child=lambda: [os.dup2(nowhere, pipe.fileno(), False) for pipe in (requests, answers)])
    os.environ[IN_A_JOB] = "1"
    gc.set_threshold(200_000)  # a task makes millions of small objects, and few cycles
    child = Child(answers)
    while requests.peek(1):
        request, arguments = pickle.load(requests)
        try:
            answer = "done", getattr(child, request)(*arguments)
        except BaseException as error:
            answer = "failed", tuple(child.failure(request, error))
        child.send(*answer)
    os._exit(0)
