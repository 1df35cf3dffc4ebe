"""A Python job, as a program: each thread feeds a child process."""

import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hetcdc.engine.children import Children, describe_exit, tail_of
from hetcdc.engine.program import Setting, Target
from hetcdc.engine.user_code import UserProgram, emit_runs
from hetcdc.errors import BadInput, BadRecord, NoRoom
from hetcdc.feeds import Feed
from hetcdc.sizes import KIB
from hetcdc.sources import Extent, Joined, read_extents
from hetcdc.v1.worker_pb2 import Effects

_COMMAND = (sys.executable, "-P", "-c", "from hetcdc.jobs.child import main; main()")
_FEED_BYTES = 240 * KIB
"""It fits the pipe, and its lines fit the cache."""
_SAMPLE_FEED_BYTES, _SAMPLE_S = 16 * KIB, 0.05
_SOURCE_FILE = "job.py"


class _Child:
    def __init__(self, children: Children) -> None:
        self._log = children.new_log()
        self._process = children.start(_COMMAND, self._log, {"PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"})

    def ask(
        self,
        request: str,
        *arguments: object,
        on_runs: Callable[[Sequence[bytes]], None] = lambda _: None,
        feed: Feed | None = None,
    ) -> Any:
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump((request, arguments), process.stdin, 5)
            process.stdin.flush()
            while (answer := pickle.load(process.stdout))[0] == "runs":
                on_runs(answer[1])
        except BrokenPipeError, EOFError, pickle.UnpicklingError:
            where = f" while it mapped {feed.path}" if feed else ""
            message = f"the job's process {describe_exit(process.wait())}{where}\n{tail_of(self._log)}"
            raise BadInput(message.rstrip()) from None
        if answer[0] == "done":
            return answer[1]
        text, line, disk_full = answer[1]
        text = text.encode(errors="backslashreplace").decode()
        if disk_full:
            raise NoRoom("the disk is full")
        raise BadRecord(text, feed.position, line) if feed and line else BadInput(text)

    def effects(self, counters: dict[str, int]) -> Effects:
        printed = tail_of(self._log)
        self._log.truncate(0)
        return Effects(counters=counters, printed=printed)

    def close(self) -> None:
        with suppress(BrokenPipeError), self._log, self._process:
            self._process.kill()


class PythonProgram(UserProgram):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        if self.spec.python.HasField("source"):
            (self.children.folder / _SOURCE_FILE).write_text(self.spec.python.source, "utf-8")
        self._idle: list[_Child] = []
        self._steps: list[tuple[bool, bool]] = []

    def reduces(self) -> list[bool]:
        if not self._steps:
            with self._child():
                pass
        return [reduces for reduces, _ in self._steps]

    def map_some(self, extent: Extent, target: Target, most_bytes: int | None = None) -> tuple[int, Effects]:
        work, read = self.setting.work, 0

        def emit(runs: Sequence[bytes]) -> None:
            emit_runs(target, extent.position, runs)

        with self._child() as child:
            # Python's objects take several times what their text does, and this memory is the child's own.
            child.ask("begin_map", target.buckets, 6 * work.chunk_bytes)
            limit, batches = (
                min(_SAMPLE_FEED_BYTES if most_bytes else _FEED_BYTES, work.chunk_bytes),
                self._steps[work.step][1],
            )
            spans, started = self.setting.reader.spans(extent), time.monotonic()
            for feed in (feed for span in spans for feed in self.format.feed(span, limit, batches)):
                child.ask("map", feed, on_runs=emit, feed=feed)
                read += len(feed.data)
                if most_bytes and (read >= most_bytes or time.monotonic() - started > _SAMPLE_S):
                    break
            return read, child.effects(child.ask("end_map", on_runs=emit))

    def reduce_bucket(self, bucket: Joined, part: Path) -> tuple[int, Effects]:
        setting = self.setting
        with tempfile.NamedTemporaryFile(dir=setting.folder) as pages, self._child() as child:
            for extent in Extent(0, bucket.size).cut(setting.chunk_bytes):
                pages.write(read_extents(bucket, [extent]))
            pages.flush()
            runs, memory_bytes = list(map(tuple, bucket.runs())), 3 * setting.chunk_bytes
            records, counters = child.ask("reduce", pages.name, runs, str(part), self.codec, memory_bytes)
            return records, child.effects(counters)

    def stop(self) -> None:
        super().stop()
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    @contextmanager
    def _child(self) -> Iterator[_Child]:
        try:
            child, loaded = self._idle.pop(), True
        except IndexError:
            child, loaded = _Child(self.children), False
        try:
            if not loaded:
                job, work = self.spec.python, self.setting.work
                code = job.file or _SOURCE_FILE, job.class_name, job.pickled
                self._steps = child.ask("load", *code, dict(self.spec.params), work.step, work.intermediate)
            yield child
        except BaseException:
            child.close()
            raise
        self._idle.append(child)
