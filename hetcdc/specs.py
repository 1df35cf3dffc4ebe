"""From what a user has typed to the part of a job's spec that says what it does."""

import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from hetcdc.arguments import Paths, Place, as_texts, path_list
from hetcdc.engine.hadoop import KeyFields, number_of
from hetcdc.errors import BadInput
from hetcdc.jobs.loading import Definition
from hetcdc.jobs.shipping import ship, ship_job, side_files, with_siblings
from hetcdc.sizes import MIB
from hetcdc.v1.job_pb2 import JobSpec, Streaming

_MAX_SCRIPT_BYTES = 16 * MIB


def assignments(option: str, texts: Iterable[str]) -> dict[str, str]:
    for text in texts:
        if text.find("=") < 1:
            raise BadInput(f"{option} takes NAME=VALUE, not {text!r}")
    return dict(text.split("=", 1) for text in texts)


def add_python(spec: JobSpec, job: Place | Definition, params: Mapping[str, object] | None, files: Paths) -> None:
    ship_job(spec, job)
    ship(spec, side_files(path_list(files)))
    spec.params.update(as_texts(params))


def add_streaming(spec: JobSpec, commands: Streaming, properties: Mapping[str, object] | None, files: Paths) -> None:
    spec.streaming.CopyFrom(commands)
    spec.params.update(as_texts(properties))
    KeyFields(spec.params)
    reducers = number_of(spec.params, "mapreduce.job.reduces")
    spec.reducers = spec.reducers or reducers or 0
    if reducers == 0 or commands.reducer == "NONE":
        spec.streaming.reducer = spec.streaming.combiner = ""
    ship(spec, side_files(path_list(files)))
    for command in (commands.mapper, commands.combiner, commands.reducer):
        for path in _scripts_in(command):
            if str(path) not in {file.name for file in spec.files}:
                ship(spec, with_siblings(path))


def _scripts_in(command: str) -> list[Path]:
    """The words of a command that name small files below the current folder."""
    with suppress(ValueError):  # the shell will say what is wrong with the quotes
        paths = map(Path, shlex.split(command.replace("|", " ").replace(";", " ")))
        inside = [path for path in paths if not path.is_absolute() and ".." not in path.parts]
        return [path for path in inside if path.is_file() and path.stat().st_size <= _MAX_SCRIPT_BYTES]
    return []
