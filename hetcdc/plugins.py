"""Users' own placements and schedulers, given as FILE.py:FUNCTION. They run in a child process."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from hetcdc.errors import BadInput
from hetcdc.planning.model import Packet, Part, Piece, PlacementFunction, Problem, SchedulerFunction, Worker
from hetcdc.v1.job_pb2 import Plugin

TIME_LIMIT_S = 600


def read_plugin(text: str) -> Plugin:
    path, _, function = text.rpartition(":")
    if not path or not function.isidentifier():
        raise BadInput(f"{text!r} does not name a function; write it as FILE.py:FUNCTION")
    return Plugin(filename=path, source=Path(path).read_bytes(), function=function)


def name_of(plugin: Plugin) -> str:
    return f"{Path(plugin.filename).name}:{plugin.function}"


def as_placement(plugin: Plugin) -> PlacementFunction:
    def place(problem: Problem) -> Iterable[Piece]:
        return _call_in_child(plugin, _pieces, problem)

    return place


def as_scheduler(plugin: Plugin) -> SchedulerFunction:
    def schedule(workers: Sequence[Worker], demands: Sequence[Part]) -> Iterable[Packet]:
        return _call_in_child(plugin, _packets, workers, demands)

    return schedule


def _pieces(result: Any) -> list[Piece]:
    return [Piece(str(file), float(size), frozenset(map(str, workers))) for file, size, workers in result]


def _packets(result: Any) -> list[Packet]:
    return [
        Packet(
            str(sender),
            [Part(str(receiver), frozenset(map(str, holders)), float(size)) for receiver, holders, size in parts],
        )
        for sender, parts in result
    ]


def _call_in_child[T](plugin: Plugin, convert: Callable[[Any], list[T]], *arguments: object) -> list[T]:
    command = [sys.executable, "-P", "-c", "from hetcdc.plugins import answer_parent; answer_parent()"]
    request = pickle.dumps((plugin.SerializeToString(), convert, arguments))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin and child.stdout
        child.stdin.write(request)
        child.stdin.flush()
        answered = child.stdout.read()
        child.wait()
    if child.returncode == -signal.SIGALRM:
        raise BadInput(f"{name_of(plugin)} did not return within {TIME_LIMIT_S} s")
    if not answered:
        raise BadInput(f"{name_of(plugin)} ended its process, with status {child.returncode}, instead of returning")
    answer: list[T] | str = pickle.loads(answered)
    if isinstance(answer, str):
        raise BadInput(answer)
    return answer


def answer_parent() -> None:
    serialised, convert, arguments = pickle.load(sys.stdin.buffer)

    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.alarm(TIME_LIMIT_S)
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # what the user's code prints must not mix with the answer
        pickle.dump(_answer(Plugin.FromString(serialised), convert, arguments), answers)


def _answer(plugin: Plugin, convert: Callable[[Any], object], arguments: Sequence[object]) -> object:
    module = sys.modules["hetcdc_plugin"] = ModuleType("hetcdc_plugin")
    module.__file__ = plugin.filename
    try:
        exec(compile(plugin.source, plugin.filename, "exec"), vars(module))
        if not callable(function := getattr(module, plugin.function, None)):
            return f"{plugin.filename} has no function named {plugin.function}"
        result = function(*arguments)
        result = list(result) if isinstance(result, Iterable) else result
    except Exception as error:
        theirs = error.__traceback__ and error.__traceback__.tb_next
        return f"{name_of(plugin)} failed:\n" + "".join(traceback.format_exception(type(error), error, theirs)).rstrip()
    try:
        return convert(result)
    except (TypeError, ValueError) as error:
        shape = (
            "Piece(file, bytes, workers)" if convert is _pieces else "Packet(sender, [Part(receiver, holders, bytes)])"
        )
        return f"{name_of(plugin)} must return or yield items like {shape}: {error}"
