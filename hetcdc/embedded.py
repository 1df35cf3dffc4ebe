"""An embedded cluster: the same services, as local processes on Unix sockets in a private folder."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from hetcdc import machine
from hetcdc.errors import BadInput
from hetcdc.processes import Processes
from hetcdc.sizes import MAX_SIZE

MAX_WORKERS = 64
_MAX_SOCKET_FOLDER_BYTES = 85
"""A Unix socket's path has at most 107 bytes."""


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


class Embedded(NamedTuple):
    processes: Processes
    workers: int
    socket: Path

    @property
    def address(self) -> str:
        return _address(self.socket)

    def wait_until_listening(self) -> None:
        while not self.socket.exists():
            self.processes.require_alive()
            time.sleep(0.005)


@contextmanager
def start_embedded(shape: Shape) -> Iterator[Embedded]:
    """Start the processes, without waiting for them."""
    count = shape.size()
    with ExitStack() as stack:
        processes = stack.enter_context(Processes())
        folder = sockets = processes.folder
        if len(bytes(folder)) > _MAX_SOCKET_FOLDER_BYTES:
            sockets = stack.enter_context(Processes("/tmp")).folder
        cluster = Embedded(processes, count, sockets / "coordinator.sock")
        processes.start(
            "coordinator", "hetcdc_coordinator", insecure=True, listen=cluster.address, state_dir=folder / "coordinator"
        )
        for index in range(count):
            name = f"w{index + 1}"
            processes.start(
                name,
                "hetcdc_worker",
                insecure=True,
                listen=_address(sockets / f"{name}.sock"),
                name=name,
                coordinator=cluster.address,
                data_dir=folder / name,
                capacity=shape.capacities[index] if shape.capacities else MAX_SIZE,
                reduce_share=shape.reduce_shares[index] if shape.reduce_shares else None,
                memory=machine.default_memory_bytes() // count if shape.memory_bytes is None else shape.memory_bytes,
                cores=math.ceil(machine.cores() / count),
            )
        yield cluster


def _address(socket: Path) -> str:
    return f"unix:{quote(bytes(socket))}"
