"""What the benchmarks share."""

import json
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from hetcdc.testbed import Cluster


@contextmanager
def scratch() -> Iterator[Path]:
    """Set TMPDIR to choose the disk."""
    print(f"{os.process_cpu_count()} {platform.machine()} cores, Python {platform.python_version()}\n", flush=True)
    with tempfile.TemporaryDirectory(prefix="hetcdc-benchmark-") as folder:
        yield Path(folder)


def hetcdc(*arguments: object) -> str:
    done = subprocess.run([sys.executable, "-m", "hetcdc", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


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


def cpu_seconds(cluster: Cluster) -> float:
    return sum(sum(psutil.Process(process.pid).cpu_times()[:4]) for process in cluster.processes.running.values())


def peak_memory_bytes(cluster: Cluster, name: str) -> int:
    status = Path(f"/proc/{cluster.processes.running[name].pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def megabytes(size: float) -> str:
    return f"{size / 1e6:.1f}"


class Table:
    """Printed as Markdown, a row at a time."""

    def __init__(self, *header: str) -> None:
        self.row(*header)
        print("|" + "---|" * len(header))

    def row(self, *cells: object) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
