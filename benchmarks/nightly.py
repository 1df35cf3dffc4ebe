"""Sessions from the logs of 8 unequal workers, in place and from a stored dataset. It needs root.

uv run benchmarks/nightly.py [--size 200MB]
"""

import json
import os
import re
import shutil
from collections import defaultdict
from datetime import datetime
from functools import cache
from itertools import pairwise
from pathlib import Path

import cyclopts
from data.inputs import Input
from harness import EXAMPLES, Failed, Table, megabytes, reported, scratch

from hetcdc.sizes import parse_size
from hetcdc.testbed import start_cluster

LOGS = "local:///proc/self/cwd/access.log"
"""Another file for each worker, as /var/log/nginx/access.log would be."""
WEIGHTS = (8, 5, 3, 2, 2, 1, 1, 1)
GAP_S = 5


def expected_sessions(lines: list[str]) -> list[tuple[str, int, int]]:
    seconds_of = cache(lambda text: int(datetime.strptime(text, "%d/%b/%Y:%H:%M:%S %z").timestamp()))
    times, sessions = defaultdict(list), []
    for line in lines:
        times[line.split()[0]].append(seconds_of(re.split(r"[][]", line)[1]))
    for visitor, seen in times.items():
        seen.sort()
        breaks = [0, *(n for n in range(1, len(seen)) if seen[n] - seen[n - 1] > GAP_S), len(seen)]
        sessions += [(visitor, seen[end - 1] - seen[start], end - start) for start, end in pairwise(breaks)]
    return sorted(sessions)


def found_sessions(output: Path) -> list[tuple[str, int, int]]:
    pairs = (line.split("\t") for part in output.glob("part-*") for line in part.read_text().splitlines())
    return sorted((visitor, (found := json.loads(text))["seconds"], found["requests"]) for visitor, text in pairs)


def main(*, size: str = "200MB") -> None:
    with scratch() as folder, start_cluster([], "shared", multicast=True, spare_hosts=len(WEIGHTS)) as cluster:
        source, output = Input(folder, "logs", "lines", parse_size(size)).path, folder / "output"
        lines = [line for file in sorted(source.iterdir()) for line in file.read_text().splitlines(keepends=True)]
        dealt = [number for number, weight in enumerate(WEIGHTS, 1) for _ in range(weight)]
        for number, weight in enumerate(WEIGHTS, 1):
            (site := folder / f"site{number}").mkdir()
            (site / "access.log").write_text(
                "".join(line for n, line in enumerate(lines) if dealt[n % len(dealt)] == number)
            )
            capacity = parse_size(size) * (weight + 4) // 12
            cluster.workers[f"w{number}"] = {"local_root": site, "capacity": capacity, "memory": "1GB", "cores": 1}
            os.chdir(site)
            cluster.start_worker(f"w{number}")
        cluster.wait_until_ready()
        cluster.run("probe")
        expected, table = expected_sessions(lines), Table("command", "ran as", "MB sent", "seconds")
        sessions = "run", EXAMPLES / "sessions.py", "--param", f"gap={GAP_S}", "-o", output.as_uri()
        for label, *command in (
            ("sessions, in place", *sessions, LOGS),
            ("sort, in place", "sort", LOGS, "-o", output.as_uri()),
            ("put, 3 replicas", "put", "logs", LOGS),
            ("sessions, stored", *sessions, "dataset:logs"),
            ("sort, stored", "sort", "dataset:logs", "-o", output.as_uri()),
        ):
            before, report = cluster.network.sent_bytes(), reported(cluster, *command)
            sent = cluster.network.sent_bytes() - before
            if label.startswith("sessions") and found_sessions(output) != expected:
                raise Failed(f"{label}: the sessions are wrong")
            if label.startswith("sort") and "".join(map(Path.read_text, sorted(output.glob("part-*")))) != "".join(
                sorted(lines)
            ):
                raise Failed(f"{label}: the lines are wrong")
            shutil.rmtree(output, ignore_errors=True)
            ran_as = f"{report['scheme']} {report['transport']}{' zstd' * (report['compression'] == 'zstd')}".strip()
            table.row(label, ran_as, megabytes(sent), f"{report['seconds']['total']:.1f}")


if __name__ == "__main__":
    cyclopts.run(main)
