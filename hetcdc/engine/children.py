"""The processes that run a job's own code. They end with the job, and with the worker even if it is killed."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from hetcdc.errors import Aborted, BadInput
from hetcdc.v1.job_pb2 import SideFile

PRINTED_BYTES = 4000
_PIPE_BYTES = 1 << 18
_WATCHER = ("sh", "-c", "read _; kill -KILL 0")
_PRIVATE = ("HETCDC_", "AWS_")


def tail_of(log: IO[bytes]) -> str:
    size = os.fstat(log.fileno()).st_size
    return os.pread(log.fileno(), PRINTED_BYTES, max(0, size - PRINTED_BYTES)).decode(errors="backslashreplace")


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
    return f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"


class Children:
    """They share one process group, whose leader kills it when its pipe from this process closes."""

    def __init__(self, folder: Path, files: Iterable[SideFile]) -> None:
        self.folder = folder / "work"
        self._scratch = folder
        self.folder.mkdir()
        for file in files:
            path = self.folder / file.name
            if not file.name or Path(file.name).is_absolute() or ".." in path.parts:
                raise BadInput(f"a side file's name is a relative path without '..', not {file.name!r}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.content)
            path.chmod(0o700 if file.executable or file.content.startswith(b"#!") else 0o600)
        self._lock = threading.Lock()
        self._watcher: subprocess.Popen[bytes] | None = None
        self._stopped = False

    def new_log(self) -> IO[bytes]:
        return tempfile.TemporaryFile("a+b", buffering=0, dir=self._scratch)

    def start(
        self, command: Sequence[str], log: IO[bytes], environment: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_PRIVATE)}
        path = os.pathsep.join((str(Path(sys.executable).parent), inherited.get("PATH", os.defpath), "."))
        own = {"PYTHONHASHSEED": "0", "PATH": path}  # every holder must walk a set in the same order
        with self._lock:
            if self._stopped:
                raise Aborted("the job was stopped")
            self._watcher = self._watcher or subprocess.Popen(
                _WATCHER, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0
            )
            return subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self.folder,
                env=inherited | own | dict(environment or {}),
                process_group=self._watcher.pid,
                pipesize=_PIPE_BYTES,
            )

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if watcher := self._watcher:
                self._watcher = None
                with watcher, suppress(ProcessLookupError):
                    os.killpg(watcher.pid, signal.SIGKILL)
