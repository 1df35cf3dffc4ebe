"""Files on each worker's own disk, and the folders that operators allow."""

import os
from pathlib import Path

import pytest
from support import Remote, eventually, gate, joined, tree, url

from hetcdc.testbed import start_cluster

LOGS = "local:///proc/self/cwd/logs/*.log"
"""Another folder for each worker, as /var/log would be."""


@pytest.fixture
def sites(tmp_path):
    with start_cluster([]) as running:
        cluster = Remote(running)
        cluster.logs = {}
        for number, lines in enumerate((9000, 40, 700, 0), 1):
            (logs := tmp_path / f"site{number}/logs").mkdir(parents=True)
            if lines:
                cluster.logs[f"w{number}/access.log"] = b"".join(b"%d at site %d\n" % (n, number) for n in range(lines))
                (logs / "access.log").write_bytes(cluster.logs[f"w{number}/access.log"])
            running.workers[f"w{number}"] = {"local_root": logs, "shared_root": tmp_path / "shared"}
            os.chdir(logs.parent)
            running.start_worker(f"w{number}")
        os.chdir(tmp_path)
        running.wait_until_ready()
        yield cluster


def in_order(logs):
    return b"".join(sorted(b"".join(logs).splitlines(keepends=True)))


def test_they_are_mapped_in_place_stored_from_worker_to_worker_and_never_missed(sites):
    report = sites.report("sort", LOGS, "-o", "out")
    assert joined("out") == in_order(sites.logs.values())
    assert (report["scheme"], report["store_wire_bytes"]) == ("plain", 0)
    assert [worker["stored_bytes"] for worker in report["per_worker"]] == [*map(len, sites.logs.values()), 0]

    stored = sites.report("put", "logs", LOGS, "--replication", 2)
    assert stored["store_wire_bytes"] == pytest.approx(stored["input_bytes"], rel=0.1)  # the origin keeps a copy
    sites.kill("w3")
    assert "w3" in sites.refused("sort", LOGS, "-o", "other") and "w3" in sites.refused("put", "other", LOGS)
    assert sites.json("status")["absent_workers"] == ["w3"]
    sites.ok("sort", LOGS, "-o", "other", "--allow-missing")
    assert joined("other") == in_order([sites.logs["w1/access.log"], sites.logs["w2/access.log"]])
    sites.ok("get", "logs", "copy")
    assert tree("copy") == sites.logs


def test_no_site_is_left_out_in_silence(sites):
    (dangling := Path("site2/logs/current.log")).symlink_to("gone")
    assert "current.log" in sites.refused("sort", LOGS, "-o", "out")
    dangling.unlink()
    with sites.start("sort", LOGS, "-o", "out", "--scheduler", gate("gate")) as job:
        eventually(Path("gate/reached").exists)
        sites.ok("drain", "w1")
        Path("gate/open").touch()
        assert "local files of w1" in job.communicate()[1] and job.returncode == 1


def test_nothing_outside_the_roots_is_read_or_written(sites):
    Path("secret").write_text("secret\n")
    Path("shared").mkdir()
    Path("shared/allowed").write_text("b\na\n")
    sites.ok("sort", url("shared/allowed"), "-o", url("shared/out"))
    assert joined("shared/out") == b"a\nb\n"
    Path("shared/link").symlink_to("../secret")
    for source in (url("secret"), url("shared") + "/../secret", url("shared/link"), url("shared"), url("sec") + "*"):
        assert "--shared-root" in sites.refused("sort", source, "-o", "out")
        assert "--shared-root" in sites.refused("put", "data", source)
    assert "--shared-root" in sites.refused("sort", url("shared/allowed"), "-o", url("out"))
    assert "--local-root" in sites.refused("sort", f"local://{Path('secret').absolute()}", "-o", "out")
    assert "on any worker" in sites.refused("sort", LOGS + ".gz", "-o", "out")
    assert not Path("out").exists()


def test_a_locked_cluster_opens_no_folder_by_default():
    Path("in").write_text("a\n")
    with start_cluster([{"shared_root": None}]) as running:
        assert "--shared-root" in Remote(running).refused("sort", url("in"), "-o", "out")
        assert "--local-root" in Remote(running).refused("sort", f"local://{Path('in').absolute()}", "-o", "out")
