"""An exception in a job's code, as its author needs to see it."""

import re
import traceback
from pathlib import Path
from typing import Any

_OURS = str(Path(__file__).parent), "<frozen importlib"


def describe(error: BaseException) -> str:
    shown = traceback.TracebackException.from_exception(error)
    if isinstance(error, RuntimeError) and not is_users(error) and shown.__cause__:  # a StopIteration of the job's
        shown = shown.__cause__
    shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(_OURS)]
    text = "".join(shown.format()).replace(f"{Path.cwd()}/", "").rstrip()
    return "the job's code failed\n" + re.sub(r"(?m)^(.{1000}).+", r"\1...", text) + _hint(error)


def is_users(error: BaseException) -> bool:
    return any(not frame.f_code.co_filename.startswith(_OURS) for frame, _ in traceback.walk_tb(error.__traceback__))


def is_in(error: BaseException, function: Any) -> bool:
    return any(frame.f_code is function.__code__ for frame, _ in traceback.walk_tb(error.__traceback__))


def _hint(error: BaseException) -> str:
    match error:
        case ModuleNotFoundError(name=str(package)):
            return f"\nThe package {package} is missing on this worker; install it there, or ship it with --file"
        case FileNotFoundError() if is_users(error):
            return "\nThe job runs in a folder of its own on each worker; ship a file there with --file"
        case TypeError() if not is_users(error):
            return "\nWrite map(self, record) and reduce(self, key, values), and have each yield (key, value) pairs"
    return ""
