"""What the benchmarks share."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from hetcdc import HetcdcError
from hetcdc.testbed import Cluster

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "examples"
FIGURES = ROOT / "docs/figures"


class Failed(HetcdcError):
    """A command failed, or its output is wrong."""


def hardware() -> str:
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    return f"{os.process_cpu_count()} {platform.machine()} cores, {memory}, Python {platform.python_version()}"


@contextmanager
def scratch() -> Iterator[Path]:
    """Set TMPDIR to choose the disk."""
    print(f"{hardware()}\n", flush=True)
    with tempfile.TemporaryDirectory(prefix="hetcdc-benchmark-") as folder:
        yield Path(folder)


def output_of(*command: object, env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    if done.returncode:
        raise Failed(done.stderr.strip() or f"{command[0]} ended with status {done.returncode}")
    return done.stdout


def hetcdc(*arguments: object) -> str:
    """With no HETCDC_COORDINATOR in its environment, so that a job's cluster is embedded."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("HETCDC_")}
    return output_of(sys.executable, "-P", "-m", "hetcdc", *arguments, env=own)


def timed(action: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - started


def reported(cluster: Cluster | None, *arguments: object) -> dict[str, Any]:
    """Run a job or a put, on the cluster or an embedded one, and return its report."""
    with tempfile.NamedTemporaryFile() as report:
        (cluster.run if cluster else hetcdc)(*arguments, "--report", report.name)
        return json.loads(Path(report.name).read_text())


class Checker:
    """Checks outputs against one input, which is read only once."""

    def __init__(self, source: Path) -> None:
        listed = subprocess.run([sys.executable, "-m", "hetcdc", "validate", source], capture_output=True, text=True)
        self._expected = listed.stdout.splitlines()[:2]

    def check(self, output: Path) -> None:
        found = hetcdc("validate", output).splitlines()[:2]
        if found != self._expected:
            sys.exit(f"{output} has {found}, and its input {self._expected}")


def cpu_seconds(cluster: Cluster, *names: str) -> float:
    """Of the named services, or of all."""
    running = cluster.processes.running
    return sum(sum(psutil.Process(running[name].pid).cpu_times()[:4]) for name in names or running)


def peak_memory_bytes(cluster: Cluster, name: str) -> int:
    """The service's peak, and those of its live children."""
    service = psutil.Process(cluster.processes.running[name].pid)
    statuses = (Path(f"/proc/{one.pid}/status").read_text() for one in (service, *service.children(recursive=True)))
    return sum(int(size) * 1024 for status in statuses for size in status.partition("VmHWM:")[2].split()[:1])


def megabytes(size: float) -> str:
    return f"{size / 1e6:.1f}"


class Table:
    """Printed as Markdown, a row at a time."""

    def __init__(self, *header: str) -> None:
        self.lines: list[str] = []
        self.row(*header)
        self._add("|" + "---|" * len(header))

    def row(self, *cells: object) -> None:
        self._add("| " + " | ".join(map(str, cells)) + " |")

    def _add(self, line: str) -> None:
        self.lines.append(line)
        print(line, flush=True)
