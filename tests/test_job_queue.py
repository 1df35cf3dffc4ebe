"""Many jobs on one cluster: detached, listed, cancelled, and submitted twice."""

import os
from pathlib import Path

from support import eventually, gate, joined, naive_sort, url, write_random

from hetcdc.files.outputs import MARKER, Marker, OutputFolder, clear_attempts

FOREVER = ("--mapper", "sleep 600", "--detach")


def state_of(cluster, job):
    return next(listed["state"] for listed in cluster.json("jobs") if listed["id"] == job)


def test_a_detached_job_runs_on_and_can_be_awaited(cluster):
    data = write_random("in", 2000)
    job = cluster.ok("sort", url("in"), "-o", url("out"), "--detach", "--scheduler", gate("gate")).strip()
    eventually(Path("gate/reached").exists)
    assert state_of(cluster, job) == "running" and job in cluster.ok("jobs")
    Path("gate/open").touch()
    assert cluster.report("wait", job)["output_records"] == 2000 and joined("out") == naive_sort(data)
    assert "already succeeded" in cluster.refused("cancel", job)
    assert "no job" in cluster.refused("cancel", "nonsense")
    assert "detached job needs" in cluster.refused("sort", "in", "-o", url("other"), "--detach")


def test_jobs_queue_and_cancelling_frees_their_place(cluster):
    Path("in").write_text("a\n")
    jobs = [cluster.ok("streaming", url("in"), "-o", url(f"out{n}"), *FOREVER).strip() for n in range(5)]
    assert [state_of(cluster, job) for job in jobs] == ["running"] * 4 + ["queued"]
    cluster.ok("cancel", jobs[0])
    eventually(lambda: state_of(cluster, jobs[4]) == "running")
    for job in jobs[1:]:
        cluster.ok("cancel", job)
    assert "was cancelled" in cluster.refused("wait", jobs[0])
    eventually(lambda: os.listdir() == ["in"] and not list(cluster.running.processes.folder.glob("w*/scratch/*")))


def test_a_key_makes_one_job_of_two_submissions(cluster):
    write_random("in", 100)
    command = "sort", url("in"), "-o", "dataset:out", "--idempotency-key", str(Path.cwd())
    assert cluster.report(*command)["job"] == cluster.report(*command)["job"]


def test_dataset_names_can_be_globbed(cluster):
    days = {day: write_random(day, 50 + number) for number, day in enumerate(("day-1", "day-2", "night"))}
    for day in days:
        cluster.ok("put", day, day)
    cluster.ok("sort", "dataset:day-*", "-o", "out")
    assert joined("out") == naive_sort(days["day-1"] + days["day-2"])
    assert "also an input" in cluster.refused("sort", "dataset:day-*", "-o", "dataset:day-1", "--overwrite")
    assert "no dataset:week*" in cluster.refused("sort", "dataset:week*", "-o", "other")
    cluster.ok("rm", "day-?")
    assert [dataset["name"] for dataset in cluster.json("ls")] == ["night"]


def test_a_commit_that_died_half_way_is_undone():
    out = Path("out")
    out.mkdir()
    old = {"part-00000": b"old", MARKER: Marker("lines", ["part-00000"], "earlier").serialise()}
    (aside := out / OutputFolder(out, job="this").staging.with_suffix(".replaced").name).mkdir()
    for name, content in old.items():
        (aside / name).write_bytes(content)
    for name in ("part-00000", "part-00001"):
        (out / name).write_bytes(b"new")
    assert not clear_attempts(out, "this") and clear_attempts(out, "earlier")
    assert {path.name: path.read_bytes() for path in out.iterdir()} == old


def test_names_that_look_like_something_else(cluster):
    Path("a").mkdir()
    Path("a/x").write_bytes(b"apple\n\xff\xfeab\nzz\n")
    cluster.ok("sort", "a", "-o", "dataset:log1", "-r", "--reducers", 1)  # its part begins as UTF-16 does
    assert cluster.report("sort", "dataset:log[1]", "-o", "out")["output_records"] == 3
    assert "no dataset" in cluster.refused("rm", "log[1]")
    write_random("b/x", 1)
    assert "both named x" in cluster.refused("put", "clash", "a", "b", "--format", "lines")
    write_random("b/_temporary", 1)
    assert cluster.report("sort", "b/**", "-o", "visible")["output_records"] == 1
    assert "zero byte" in cluster.refused("sort", "a", "-o", "file:///a%00b")
