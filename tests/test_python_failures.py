"""A job that misbehaves fails once and clearly, and harms nothing."""

import gzip
from pathlib import Path

import psutil
import pytest
from job_support import WORD_COUNT, both_schemes, has_ended, job, numbered, table, write
from support import eventually, tree, url

SUM = """
    def map(self, line):
        yield "sum", int(line)

    def reduce(self, key, numbers):
        yield key, sum(numbers)
"""


def require_unharmed(cluster):
    assert len(cluster.live()) == 4
    workers = [psutil.Process(process.pid) for process in cluster.running.processes.running.values()]
    assert eventually(lambda: not any(worker.children() for worker in workers))


@pytest.mark.parametrize(
    ("kind", "scheme"),
    [("path", "coded"), ("url", "plain"), ("dataset", "coded"), ("dataset", "plain"), ("gzip", "coded")],
)
def test_a_traceback_names_the_file_and_the_line(cluster, scheme, kind):
    data = numbered(200_000).replace("\n187654\n", "\noops\n").replace("\n187650\n", "\n1\r2\n").encode()
    write("in/a.txt", numbered(10))
    write("in/b.txt", gzip.compress(data, 1) if kind == "gzip" else data)
    if kind == "dataset":
        cluster.ok("put", "numbers", "in")
    source = {"url": url("in"), "dataset": "dataset:numbers"}.get(kind, "in")
    message = cluster.refused("run", job(SUM), source, "-o", "out", "--scheme", scheme)
    assert "b.txt, line 187654: " in message
    assert message.count("Traceback") == message.count("File ") == 1
    assert 'File "job.py", line 5, in map\n    yield "sum", int(line)' in message
    assert "ValueError: invalid literal for int() with base 10: 'oops'" in message
    assert not Path("out").exists()


def test_the_old_output_survives_a_failed_job(cluster):
    cluster.ok("run", WORD_COUNT, write("in", "a\n"), "-o", "out")
    before = tree("out")
    assert "ValueError" in cluster.refused("run", job(SUM), "in", "-o", "out", "--overwrite")
    assert tree("out") == before


@both_schemes
def test_a_mapper_may_print_read_fork_and_start_programs(cluster, scheme):
    methods = """
    def finish(self):
        print("noise", sys.stdin.read())
        os.write(1, b"raw noise")
        subprocess.run(["echo", "more noise"])
        with open(self.params["pids"], "a") as pids:
            print(subprocess.Popen(["sleep", "600"]).pid, file=pids)
        if not (pid := os.fork()):
            sys.exit()
        os.waitpid(pid, 0)
    """
    source, pids = job(SUM + methods, "os, subprocess, sys"), Path("pids").absolute()
    result = cluster.call("run", source, write("in", numbered(9000)), "-o", "out", "--scheme", scheme, f"-ppids={pids}")
    assert table() == {"sum": 9000 * 9001 // 2}
    assert "raw noise" in result.stderr and "noise" not in result.stdout
    assert eventually(lambda: all(map(has_ended, pids.read_text().split())))


@pytest.mark.parametrize(
    ("scheme", "end", "cause"),
    [
        ("coded", "os._exit(0)", "exited with status 0"),
        ("plain", "os._exit(3)", "exited with status 3"),
        ("plain", "os.kill(os.getpid(), 9)", "signal 9"),
    ],
)
def test_a_mapper_that_ends_its_process(cluster, scheme, end, cause):
    methods = f"""
        def map(self, line):
            if line == "8000":
                print("last words")
                os.system("sleep 600 &")
                {end}
            yield line, 1

        def reduce(self, key, values): ...
    """
    write("in.txt", numbered(9000))
    message = cluster.refused("run", job(methods, "os"), "in.txt", "-o", "out", "--scheme", scheme)
    assert cause in message and "in.txt" in message and "last words" in message
    assert not Path("out").exists()
    require_unharmed(cluster)


def test_a_mapper_with_a_pool_of_its_own(cluster):
    methods = """
        def map(self, line):
            with multiprocessing.Pool(1) as pool:
                yield line, pool.apply(self.double, [line])

        def double(self, line):
            return 2 * int(line)
    """
    Path(job(methods, "multiprocessing")).rename("code.py")  # the standard library has that name too
    cluster.ok("run", "code.py", write("in", "4\n"), "-o", "out")
    assert table() == {"4": 8}


def test_a_failure_stops_the_tasks_that_are_still_running(cluster):
    source = job("def map(self, line):\n    time.sleep(600 if line != '1' else 1 / 0)", "time")
    assert "line 1: " in cluster.refused("run", source, write("in", numbered(30000)), "-o", "out")
    require_unharmed(cluster)


MAP = "def map(self, line): yield line, 1\n"


@pytest.mark.parametrize(
    ("methods", "causes"),
    [
        ("import no_such_package", ["package no_such_package is missing"]),
        ("def map(self line)", ['File "job.py", line 4', "SyntaxError"]),
        ("def map(self, line):\n    return [(line, next(iter(line[1:])))]", ["in, line 2", "line 5", "StopIteration"]),
        ("def map(self, line): raise SystemExit", ["in, line 1", "SystemExit"]),
        (MAP + "def reduce(self, key, values): yield key, 1 / (key != 'c')", ["at the key 'c'", "ZeroDivisionError"]),
        ("def map(self, key, line): ...", ["map(self, record)"]),
        ("def map(self, line): open('in')", ["FileNotFoundError", "--file"]),
        ("hetcdc.Cluster(workers=1)", ["__main__"]),
    ],
)
def test_mistakes_are_named(cluster, methods, causes):
    message = cluster.refused("run", job(methods), write("in", "ab\nc\nde\n"), "-o", "out")
    assert [cause for cause in causes if cause not in message] == []


def test_a_file_that_is_no_job(cluster):
    write("in", "a\n")
    assert "missing.py" in cluster.refused("run", "missing.py", "in", "-o", "out")
    assert "no subclass of hetcdc.Job" in cluster.refused("run", write("none.py", ""), "in", "-o", "out")
    assert "NAME=VALUE" in cluster.refused("run", WORD_COUNT, "in", "-o", "out", "-p", "window")
    assert "not UTF-8" in cluster.refused("run", WORD_COUNT, "in", "-o", "out", "-p", "a=\udcfd")
    assert "gone.txt" in cluster.refused("run", WORD_COUNT, "in", "-o", "out", "--file", "gone.txt")
