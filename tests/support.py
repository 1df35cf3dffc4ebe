"""Helpers for tests: records, the naive sort, and running commands as a user does."""

import contextlib
import io
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from hetcdc.cli import main
from hetcdc.testbed import why_unavailable

PROJECT = Path(__file__).parents[1]
needs_testbed = pytest.mark.skipif(bool(why_unavailable()), reason=why_unavailable() or "")


def with_keys(keys):
    """Each value holds its record's number, so that an unstable sort shows."""
    return b"".join(key.ljust(10, b"\0") + b"%90d" % number for number, key in enumerate(keys))


def random_records(count, seed=0):
    return random.Random(seed).randbytes(100 * count)


def naive_sort(data):
    return b"".join(sorted((data[at : at + 100] for at in range(0, len(data), 100)), key=lambda record: record[:10]))


def write_files(folder, contents):
    """Returns the files' bytes, end to end."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(contents):
        (Path(folder) / f"{number:05}.tera").write_bytes(data)
    return b"".join(contents)


def write_random(folder, *counts):
    return write_files(folder, [random_records(count, seed) for seed, count in enumerate(counts)])


def parts(folder):
    assert (Path(folder) / "_SUCCESS").is_file()
    return [part.read_bytes() for part in sorted(Path(folder).glob("part-*"))]


def joined(folder):
    return b"".join(parts(folder))


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def url(path):
    return Path(path).absolute().as_uri()


def eventually(condition, timeout_s=40):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str


class Commands:
    """Runs the CLI's own main() in this process, which spares each call Python's start-up."""

    def environment(self):
        return {}

    def call(self, *arguments):
        stdout, stderr = io.StringIO(), io.StringIO()
        with (
            mock.patch.object(sys, "argv", ["hetcdc", *map(str, arguments)]),
            mock.patch.dict(os.environ, self.environment()),
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
            pytest.raises(SystemExit) as ended,
        ):
            main()
        code = ended.value.code or 0
        return Result(1 if isinstance(code, str) else code, stdout.getvalue(), stderr.getvalue() + str(code or ""))

    def ok(self, *arguments):
        result = self.call(*arguments)
        assert result.status == 0, result.stderr
        return result.stdout

    def refused(self, *arguments):
        result = self.call(*arguments)
        assert result.status != 0, result.stdout
        assert "internal error" not in result.stderr
        return result.stderr

    def report(self, *arguments):
        self.ok(*arguments, "--report", "report.json")
        report = json.loads(Path("report.json").read_text())
        Path("report.json").unlink()
        return report

    def json(self, *arguments):
        return json.loads(self.ok(*arguments, "--json"))


local = Commands()


class Remote(Commands):
    """The same, against a running cluster."""

    def __init__(self, running):
        self.running = running

    def environment(self):
        return self.running.environment

    def call(self, *arguments):
        if not self.running.network:
            return super().call(*arguments)
        done = subprocess.run(self.running.hetcdc(*arguments), env=self.environment(), capture_output=True, text=True)
        return Result(done.returncode, done.stdout, done.stderr)

    def start(self, *arguments):
        pipe = subprocess.PIPE
        return subprocess.Popen(
            self.running.hetcdc(*arguments), env=self.environment(), stdout=pipe, stderr=pipe, text=True
        )

    def remove_all(self):
        for dataset in self.json("ls"):
            self.ok("rm", f"dataset:{dataset['name']}")

    def packs(self, worker="*"):
        return sorted(self.running.processes.folder.glob(f"{worker}/replicas/*/*.pack"))

    def live(self):
        return [worker["name"] for worker in self.json("status")["workers"]]

    def kill(self, worker):
        self.running.processes.kill(worker)
        eventually(lambda: worker not in self.live())

    def restart(self, worker):
        self.running.start_worker(worker)
        self.running.wait_until_ready()


def gate(folder):
    """A scheduler that holds its job in mid-shuffle: it makes `reached`, and waits for `open`."""
    Path(folder).mkdir()
    script = Path(folder, "gate.py").absolute()
    script.write_text(
        "import pathlib, time\n"
        "from hetcdc.planning import schedule_shuffle\n"
        "def wait(workers, demands):\n"
        "    folder = pathlib.Path(__file__).parent\n"
        "    (folder / 'reached').touch()\n"
        "    for _ in range(6000):\n"
        "        if (folder / 'open').exists():\n"
        "            break\n"
        "        time.sleep(0.01)\n"
        "    return schedule_shuffle(workers, demands)\n"
    )
    return f"{script}:wait"
