"""The embedded cluster, through the real command in a process of its own."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import eventually, gate, joined, naive_sort, parts, with_keys, write_files, write_random

HETCDC = str(Path(sys.executable).with_name("hetcdc"))


@pytest.fixture(autouse=True)
def leaves_nothing(tmp_path, monkeypatch):
    private = tmp_path / ("tmp " + "x" * 20)
    private.mkdir()
    monkeypatch.setenv("TMPDIR", str(private))
    yield

    def ours(process):
        return process.pid != os.getpid() and (process.info["environ"] or {}).get("TMPDIR") == str(private)

    eventually(lambda: not any(map(ours, psutil.process_iter(["environ"]))) and not os.listdir(private))
    assert not list(tmp_path.glob(".hetcdc-*"))


def run(*arguments, prefix=()):
    return subprocess.run([*prefix, HETCDC, *map(str, arguments)], capture_output=True, text=True)


def test_demo():
    done = run("demo")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("and validated") == 3


def test_unequal_capacities_and_the_report():
    data = write_random("in", 11_000, 1500, 200)
    done = run(
        "sort",
        "in",
        "-o",
        "out",
        "--capacities",
        "1.1MB,900kB,540kB",
        "--replication",
        2,
        "--scheme",
        "coded",
        "--report",
        "r.json",
    )
    assert done.returncode == 0, done.stderr
    assert joined("out") == naive_sort(data)
    assert all(word in done.stdout for word in ("load", "wire", "padding", "uncoded", "plain"))
    assert all(f"{stage}: " in done.stderr for stage in ("map", "shuffle", "reduce"))
    report = json.loads(Path("r.json").read_text())
    assert [worker["stored_bytes"] for worker in report["per_worker"]] == [1_100_000, 900_000, 540_000]
    assert report["seconds"].keys() >= {"total", "plan", "map", "encode", "shuffle", "decode", "reduce"}
    assert (report["workers"], report["replication"], report["placement"], report["transport"]) == (
        3,
        2,
        "hetcdc",
        "direct",
    )


def test_one_odd_key_on_eight_workers():
    data = write_files("in", [with_keys([b"a"] * 50 + [b"z"] + [b"a"] * 49)])
    assert run("sort", "in", "-o", "out", "--workers", 8, "--scheme", "coded", "--reducers", 200).returncode == 0
    assert joined("out") == naive_sort(data) and b"" in parts("out")


def test_many_files_with_few_descriptors():
    data = write_random("in", *[3] * 2000)
    done = run(
        "sort",
        "in",
        "-o",
        "out",
        "--scheme",
        "coded",
        "--workers",
        3,
        prefix=["sh", "-c", 'ulimit -n 256; exec "$@"', "sh"],
    )
    assert done.returncode == 0, done.stderr
    assert joined("out") == naive_sort(data)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--capacities", "100kB,100kB"], "too little capacity"),
        (["--workers", 2, "--replication", 3], "number of workers"),
        (["--workers", 2, "--capacities", "1GB"], "disagree"),
        (["--memory", "10"], "--memory must be at least"),
        (["--scheme", "best"], "--scheme"),
    ],
)
def test_a_failure_is_one_message(options, cause):
    write_random("in", 3000)
    done = run("sort", "in", "-o", "out", *options)
    assert done.returncode and cause in done.stderr and len(done.stderr.splitlines()) == 1 and not done.stdout
    assert not Path("out").exists()


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_client_that_is_stopped_in_mid_job(blow):
    write_random("in", 3000)
    command = [HETCDC, "sort", "in", "-o", "out", "--scheduler", gate("gate")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as client:
        eventually(Path("gate/reached").exists)
        assert list(Path().glob(".hetcdc-*"))
        os.killpg(client.pid, blow)
        _, message = client.communicate()
    assert client.returncode and "Traceback" not in message and not Path("out").exists()
