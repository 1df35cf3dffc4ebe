"""The Python client as scripts and notebooks use it."""

import os
import subprocess
import sys
from pathlib import Path

from job_support import WORD_COUNT, table, write
from support import joined


def run(cluster, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, env=cluster.environment() | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_a_script_with_its_own_classes(cluster):
    script = """
        import dataclasses, os, hetcdc
        from marks import MARK

        @dataclasses.dataclass
        class Seen:
            text: str

        class Own(hetcdc.Job):
            def __init__(self, suffix):
                self.suffix = suffix

            def map(self, line):
                self.count("lines")
                yield line, Seen(MARK + open("side.txt").read() + self.params["n"] + self.suffix)

            def reduce(self, line, seen):
                yield line, next(seen)

        with hetcdc.Cluster(os.environ["HETCDC_COORDINATOR"]) as cluster:
            report = cluster.run(Own("s"), ["in"], "out", params={"n": 1}, files="side.txt", scheme="coded")
        print(dict(report.counters))
    """
    write("code/marks.py", "MARK = '!'")
    write("side.txt", "side")
    write("in", "a\na\n")
    done = run(cluster, "python", write("code/script.py", script))
    assert (done.stdout, done.stderr) == ("{'lines': 2}\n", "")
    assert table() == {"a": {"text": "!side1s"}}


def test_inside_a_running_event_loop(cluster):
    cell = f"""
import asyncio, pathlib, hetcdc

class Bad(hetcdc.Job):
    def map(self, line):
        raise KeyError(line)

async def cell():
    with hetcdc.Cluster() as cluster:
        cluster.put("text", pathlib.Path("in"), replication=2)
        cluster.wait(cluster.run({str(WORD_COUNT)!r}, "dataset:text", "dataset:counts", detach=True).job)
        cluster.get("counts", "out")
        cluster.streaming("dataset:text", "streamed", mapper="sed s/a/$NEW/g", environment={{"NEW": 7}})
        print(list(cluster.remove("text")), [dataset.name for dataset in cluster.datasets()])
        for call in (
            lambda: cluster.run(Bad, "in", "bad"),
            lambda: cluster.run("gone.py", "in", "bad"),
            lambda: cluster.sort("in", "bad", k=1),
            cluster.close,
            cluster.jobs,
        ):
            try:
                call()
            except hetcdc.HetcdcError as error:
                print(str(error).splitlines()[-1])

asyncio.run(cell())
"""
    write("in", "a b a\n")
    listed, failed, gone, unknown, closed = run(cluster, "python", "-c", cell).stdout.splitlines()
    assert (listed, failed) == ("['text'] ['counts']", "KeyError: 'a b a'")
    assert "gone.py" in gone and "no option k" in unknown and "closed" in closed
    assert table() == {"a": 2, "b": 1}
    assert joined("streamed") == b"7 b 7\n"
