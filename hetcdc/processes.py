"""Services as child processes, in a private folder. None of it outlives this process, even if it is killed."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from hetcdc.errors import BadState

_STOP_TIMEOUT_S = 30
# It waits for the end of a pipe that this process and every service hold open.
_JANITOR = ("sh", "-c", 'trap "" HUP INT TERM; cat; rm -rf -- "$1"', "hetcdc-janitor")


class Processes(AbstractContextManager["Processes"]):
    def __init__(self, parent: str | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="hetcdc-", dir=parent)).absolute()
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self._janitor = subprocess.Popen(
            [*_JANITOR, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def start(self, label: str, module: str, prefix: Sequence[str] = (), /, **options: object) -> None:
        """An option that is True is a flag, and one that is None is left out."""
        arguments = [
            f"--{option.replace('_', '-')}" + ("" if value is True else f"={value}")
            for option, value in options.items()
            if value is not None
        ]
        with self.log_of(label).open("ab") as log:
            self.running[label] = subprocess.Popen(
                [*prefix, sys.executable, "-P", "-m", module, "--lifeline", "--log-format=text", *arguments],
                stdin=subprocess.PIPE,
                stdout=self._janitor.stdin,
                stderr=log,
                env={name: value for name, value in os.environ.items() if not name.startswith("HETCDC_")},
                start_new_session=True,  # Ctrl-C is for this process, which then stops them in order
            )

    def log_of(self, label: str) -> Path:
        return self.folder / f"{label}.log"

    def kill(self, label: str) -> None:
        with self.running.pop(label) as process:
            process.kill()

    def require_alive(self) -> None:
        for label, process in self.running.items():
            if process.poll() is not None:
                last_words = self.log_of(label).read_text(errors="replace").strip().rpartition("\n")[2]
                raise BadState(f"the process for {label} has ended with status {process.returncode}: {last_words}")

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + _STOP_TIMEOUT_S
        for process in self.running.values():
            if process.stdin:
                process.stdin.close()
        for process in self.running.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            process.kill()
        self._janitor.communicate()
