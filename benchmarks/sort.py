"""Time a sort beside DuckDB and Dask, in one run, and check every output.

uv run --group peers benchmarks/sort.py [--size 1GB] [--runs 5]
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cyclopts
from harness import Checker, Table, hetcdc, reported, scratch

from hetcdc.testbed import Network, start_cluster, why_unavailable


def time_ours(source: Path, output: Path, runs: int, tls: bool) -> tuple[list[float], list[float]]:
    """Seconds from submitting the job to its commit, and for the whole command."""
    jobs, commands, checker = [], [], Checker(source)
    with start_cluster([{}, {}], tls=tls) as cluster:
        for _ in range(runs):
            started = time.perf_counter()
            report = reported(cluster, "sort", source.as_uri(), "-o", output.as_uri(), "--replication", 1)
            commands.append(time.perf_counter() - started)
            jobs.append(report["seconds"]["total"])
            checker.check(output)
            shutil.rmtree(output)
    return jobs, commands


def run_peer(*arguments: object) -> str:
    command = [sys.executable, Path(__file__).with_name("peer_sorts.py"), *map(str, arguments)]
    if why_unavailable():
        return subprocess.check_output(command, text=True)
    with Network(["peer"]) as network:  # no route out, whatever the peer tries
        return subprocess.check_output([*network.prefix("peer"), *command], text=True)


def main(*, size: str = "1GB", runs: int = 5) -> None:
    with scratch() as folder:
        source, parquet, output = folder / "input", folder / "parquet", folder / "output"
        hetcdc("gen", source, "--size", size, "--values", "random")
        run_peer("convert", source, parquet)
        os.sync()
        seconds = {}
        for label, tls in (("TLS", True), ("no TLS", False)):
            seconds[f"hetcdc job, {label}"], seconds[f"hetcdc command, {label}"] = time_ours(source, output, runs, tls)
        for peer in ("DuckDB", "Dask"):
            seconds[peer] = json.loads(run_peer(peer.lower(), parquet, output, runs))
    table = Table(f"sort {size}", "best, s", "median, s", "times DuckDB's speed", "times Dask's speed")
    for name, times in seconds.items():
        ratios = (f"{min(seconds[peer]) / min(times):.2f}" for peer in ("DuckDB", "Dask"))
        table.row(name, f"{min(times):.2f}", f"{sorted(times)[len(times) // 2]:.2f}", *ratios)


if __name__ == "__main__":
    cyclopts.run(main)
