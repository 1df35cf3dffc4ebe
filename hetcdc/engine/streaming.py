"""Shell commands as a program: lines go to their standard input, and come back from their standard output."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from hetcdc.codecs import compressing
from hetcdc.engine.children import describe_exit
from hetcdc.engine.hadoop import KeyFields, as_variables, read_reports
from hetcdc.engine.mapping import scatter
from hetcdc.engine.pipes import CommandOutput
from hetcdc.engine.program import Setting, Target
from hetcdc.engine.reducing import Sorter
from hetcdc.engine.user_code import UserProgram, emit_runs
from hetcdc.errors import BadInput
from hetcdc.formats.lines import Lines, ended
from hetcdc.formats.ordering import hash_strings
from hetcdc.formats.spans import MAX_RECORD_BYTES, Span
from hetcdc.formats.strings import count_lines
from hetcdc.sizes import KIB, MIB
from hetcdc.sources import Extent, Joined
from hetcdc.v1.worker_pb2 import Effects

_READ_BYTES = 256 * KIB
_SORT_BYTES = 8 * MIB
_EXIT_IS_FAILURE = "stream.non.zero.exit.is.failure"


class StreamingProgram(UserProgram):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._commands = self.spec.streaming
        self._fields = KeyFields(self.spec.params)
        self._lines = Lines()
        self._lines.keys_of = self._fields.for_order
        if not self.format.is_text:
            raise BadInput(f"streaming jobs read text, and the input is {self.format.name}")
        if not self._commands.mapper or (self._commands.combiner and not self._commands.reducer):
            raise BadInput("a streaming job needs a mapper, and a combiner needs a reducer")

    def reduces(self) -> list[bool]:
        return [bool(self._commands.reducer)]

    def map_some(self, extent: Extent, target: Target, most_bytes: int | None = None) -> tuple[int, Effects]:
        effects, read, limit = Effects(), 0, min(_SORT_BYTES, self.setting.work.chunk_bytes)

        def input_of(span: Span) -> Iterator[bytes]:
            nonlocal read
            for number, text in enumerate(span.texts(_READ_BYTES)):
                text = text.removeprefix(codecs.BOM_UTF8) if number == span.offset == 0 else text
                yield text and ended(re.sub(rb"\r\n?", b"\n", text) if b"\r" in text else text)
                read += len(text)
                if most_bytes and read >= most_bytes:
                    return

        def output() -> Iterator[bytes]:
            for span in self.setting.reader.spans(extent):  # one process for each file, since it is told the name
                about = {"file": span.path, "start": str(span.offset), "length": str(span.extent.length)}
                variables = {f"mapreduce_map_input_{name}": value for name, value in about.items()}
                variables |= {"map_input_file": span.path, "mapreduce_task_ismap": "true"}
                yield from self._run("mapper", input_of(span), effects, variables, f" on {span.path}")
                if most_bytes and read >= most_bytes:
                    return

        for texts in _gathered(output(), limit):
            if target.only is not None:
                emit_runs(target, extent.position, [b"".join(texts)])
                continue
            if self._commands.combiner:
                texts = list(self._run("combiner", [self._sorted(texts)], effects, {"mapreduce_task_ismap": "true"}))
            records = self._lines.records(texts)
            buckets = hash_strings(self._fields.for_partition(records.lines())) % np.uint64(target.buckets)
            target.emit(
                scatter(self._lines.chunk_at(extent.position, records), buckets.astype(np.intp), target.buckets)
            )
        return read, effects

    def reduce_bucket(self, bucket: Joined, part: Path) -> tuple[int, Effects]:
        setting, effects, lines = self.setting, Effects(), 0
        sorter = Sorter(self._lines, setting.chunk_bytes, setting.spool, setting.checkpoint)

        def ordered() -> Iterator[bytes]:
            for records, rows in sorter.sort(bucket):
                with self._lines.writer(text := io.BytesIO()) as write:
                    write(records, rows)
                yield text.getvalue()

        variables = {"mapreduce_task_ismap": "false", "mapreduce_task_partition": part.name.partition("-")[0]}
        with part.open("xb") as file, compressing(file, self.codec) as out:
            for text in self._run("reducer", ordered(), effects, variables):
                out.write(text)
                lines += count_lines(text)
        return lines, effects

    def _sorted(self, texts: Iterable[bytes]) -> bytes:
        records = self._lines.records(texts)
        with self._lines.writer(out := io.BytesIO()) as write:
            write(records, records.order())
        return out.getvalue()

    def _run(
        self, role: str, texts: Iterable[bytes], effects: Effects, variables: Mapping[str, str], where: str = ""
    ) -> Iterator[bytes]:
        """Whole lines of the command's output, in pieces that do not depend on timing."""
        command = getattr(self._commands, role)
        environment = as_variables(self.spec.params) | dict(variables) | dict(self._commands.environment)
        with self.children.new_log() as log, self.children.start(["sh", "-c", command], log, environment) as process:
            try:
                output = io.BufferedReader(CommandOutput(process, texts))
                while text := output.read(_READ_BYTES):
                    rest = output.readline(MAX_RECORD_BYTES + 1)
                    if len(rest) > MAX_RECORD_BYTES:
                        raise BadInput(f"the {role} wrote a line longer than 256 MiB, the most")
                    yield ended(text + rest)
            except BaseException:
                process.kill()
                raise
            status = process.wait()
            log.seek(0)
            with open(log.fileno(), "rb", closefd=False) as reports:
                read_reports(iter(lambda: reports.readline(MIB), b""), effects)
        self.setting.checkpoint()  # a command that was killed with its job has not failed, and has not finished
        excused = 0 < status < 126 and self.spec.params.get(_EXIT_IS_FAILURE, "").lower() == "false"
        if status and not excused:  # from 126 on, the shell says that the command did not start, or was killed
            hint = "; a script of your own needs a #! line, and --file to ship it" if status in (126, 127) else ""
            if status == 1 and not effects.printed:
                hint = f"; if that is no failure, as with grep, pass -D {_EXIT_IS_FAILURE}=false"
            raise BadInput(f"the {role} `{command}` {describe_exit(status)}{where}{hint}\n{effects.printed}".rstrip())


def _gathered(texts: Iterable[bytes], limit: int) -> Iterator[list[bytes]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        size += len(text)
        if size >= limit:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
