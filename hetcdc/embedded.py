"""An embedded cluster: the same services, as local processes on Unix sockets in a private folder."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from hetcdc import machine
from hetcdc.errors import BadInput, BadState

MAX_WORKERS = 64
_MAX_SOCKET_FOLDER_BYTES = 85
"""A Unix socket's path has at most 107 bytes."""
_STOP_TIMEOUT_S = 30
# It waits for the end of a pipe that the client and every service hold open, so it outlives even SIGKILL.
_JANITOR = ("sh", "-c", 'trap "" HUP INT TERM; cat; rm -rf -- "$@"', "hetcdc-janitor")


@dataclass(frozen=True)
class Shape:
    workers: int | None = None
    capacities: Sequence[int] = ()
    reduce_shares: Sequence[float] = ()
    memory_bytes: int | None = None

    def at_least(self, replication: float) -> Shape:
        """If the number of workers is left open, have enough for the replication to leave something to shuffle."""
        unset = self.workers is None and not self.capacities and not self.reduce_shares
        return replace(self, workers=max(self.size(), math.ceil(replication) + 1)) if unset else self

    def size(self, most: int = MAX_WORKERS) -> int:
        counts = {
            count
            for count in (self.workers, len(self.capacities) or None, len(self.reduce_shares) or None)
            if count is not None
        }
        if len(counts) > 1:
            raise BadInput("--workers, --capacities and --reduce-shares disagree about the number of workers")
        count = counts.pop() if counts else max(2, min(4, machine.cores()))
        if not 1 <= count <= most:
            raise BadInput(f"--workers must be from 1 to {most}, not {count}")
        return count


class Services(AbstractContextManager["Services"]):
    """Entering the context starts the processes, without waiting for them. Leaving it removes everything."""

    def __init__(self, shape: Shape) -> None:
        self.workers = shape.size()
        self._shape = shape
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self.folder = Path(tempfile.mkdtemp(prefix="hetcdc-"))
        short = len(bytes(self.folder)) <= _MAX_SOCKET_FOLDER_BYTES
        self._sockets = self.folder if short else Path(tempfile.mkdtemp(prefix="hetcdc-", dir="/tmp"))
        self._janitor = subprocess.Popen(
            [*_JANITOR, self.folder, self._sockets],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.address = self._address("coordinator")

    def __enter__(self) -> Services:
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _start(self) -> None:
        shape = self._shape
        self._spawn("coordinator", "hetcdc_coordinator", state_dir=self.folder / "coordinator")
        for index in range(self.workers):
            name = f"w{index + 1}"
            self._spawn(
                name,
                "hetcdc_worker",
                name=name,
                coordinator=self.address,
                data_dir=self.folder / name,
                capacity=shape.capacities[index] if shape.capacities else 1 << 60,
                reduce_share=shape.reduce_shares[index] if shape.reduce_shares else 1,
                memory=machine.default_memory_bytes() // self.workers
                if shape.memory_bytes is None
                else shape.memory_bytes,
                cores=-(-machine.cores() // self.workers),
            )

    def wait_until_listening(self) -> None:
        while not (self._sockets / "coordinator.sock").exists():
            self.require_alive()
            time.sleep(0.005)

    def require_alive(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                last_words = (self.folder / f"{name}.log").read_text(errors="replace").strip().rpartition("\n")[2]
                raise BadState(f"the embedded cluster's {name} has died with status {process.returncode}: {last_words}")

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + _STOP_TIMEOUT_S
        for process in self._processes.values():
            if process.stdin:
                process.stdin.close()
        for process in self._processes.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            process.kill()
        self._janitor.communicate()

    def _address(self, name: str) -> str:
        return f"unix:{quote(bytes(self._sockets / name))}.sock"

    def _spawn(self, label: str, module: str, /, **options: object) -> None:
        arguments = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
        with (self.folder / f"{label}.log").open("wb") as log:
            self._processes[label] = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    module,
                    "--insecure",
                    "--lifeline",
                    f"--listen={self._address(label)}",
                    *arguments,
                ],
                stdin=subprocess.PIPE,
                stdout=self._janitor.stdin,
                stderr=log,
                env={name: value for name, value in os.environ.items() if not name.startswith("HETCDC_")},
                start_new_session=True,  # Ctrl-C is for the client, which then stops them in order
            )
