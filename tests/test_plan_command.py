"""`hetcdc plan`, and placements and schedulers in real runs."""

import json
from pathlib import Path

import pytest
from support import PROJECT, joined, local, naive_sort, url, write_random

EXAMPLE = PROJECT / "examples/own_scheme.py"
PROBLEM = {
    "workers": [{"name": "w1", "capacity": 12}, {"name": "w2", "capacity": 12}, {"name": "wé$3$", "capacity": 12}],
    "files": [{"name": f"f{n}", "size": 3} for n in range(6)],
}


def saved(document, name="problem.json", encoding="utf-8"):
    Path(name).write_text(json.dumps(document, ensure_ascii=False), encoding)
    return name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_summary(encoding):
    printed = local.ok("plan", saved(PROBLEM, encoding=encoding), "--compare")
    assert "load         3 (uncoded 6, plain 12)" in printed and "a gap of 0.0%" in printed
    assert all(word in printed for word in ("wé$3$", "padding", "thesis", "ncdc", "hct", "homogeneous"))


def test_a_size_in_quotes_keeps_its_fraction():
    assert (
        local.json("plan", saved(PROBLEM | {"files": [{"name": "f", "size": "3.5"}]}))["placement"][0]["bytes"] == 3.5
    )


def test_a_real_folder_and_its_plot():
    write_random("in", 1000, 100, 10)
    found = local.json("plan", "in", "--workers", 4, "--replication", 2, "--plot", "plan.png")
    assert found["load"] == pytest.approx(111_000 / 4)
    assert Path("plan.png").read_bytes().startswith(b"\x89PNG")
    assert "--workers" in local.refused("plan", "in")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"workers": []}, "workers must list"),
        ({"files": 3}, "files must be a list"),
        ({"files": [{"name": "f"}]}, "files[0] lacks the field 'size'"),
        ({"files": [{"name": "f", "size": -1}]}, "files[0].size"),
        ({"files": [{"name": "f", "size": float("nan")}]}, "files[0].size"),
        ({"files": [{"name": "f", "size": "big"}]}, "files[0].size"),
        ({"files": [{"name": "f", "size": 1}] * 2}, "'f' 2 times"),
        ({"workers": [{"name": "w", "capacty": 1}]}, "unknown field 'capacty'"),
        ({"workers": [{"name": "w", "reduce_share": 0}]}, "workers[0].reduce_share"),
        ({"split": "no"}, "split must be"),
        ({"min_replicas": 4}, "4 replicas need 4 workers"),
        ({"files": [{"name": "f3", "size": "110MB"}]}, "f3 is 110 MB and no worker can hold it"),
    ],
)
def test_a_bad_problem_names_the_field(change, cause):
    assert cause in local.refused("plan", saved(PROBLEM | change))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda plan: plan["schedule"].pop(), "the schedule sends it"),
        (lambda plan: plan["schedule"][0].update(sender=plan["schedule"][0]["parts"][0]["receiver"]), "does not hold"),
        (lambda plan: plan["schedule"][0]["parts"][0].update(holders=[plan["schedule"][0]["sender"]]), "cannot decode"),
        (lambda plan: plan["placement"].pop(), "has 0 of f5"),
        (lambda plan: plan["placement"][0].update(workers=["w1", "w2", "wé$3$"]), "which holds 12"),
        (lambda plan: plan["placement"][0].update(workers=["w9"]), "no worker named 'w9'"),
        (lambda plan: plan.update(load=2), "states a load of 2"),
        (lambda plan: plan.update(lower_bound=4), "above its load"),
    ],
)
def test_check(spoil, cause):
    found = local.json("plan", saved(PROBLEM))
    assert "is valid" in local.ok("plan", "problem.json", "--check", saved(found, "plan.json"))
    spoil(found)
    assert cause in local.refused("plan", "problem.json", "--check", saved(found, "plan.json"))


def test_own_functions_in_a_plan():
    found = local.json(
        "plan", saved(PROBLEM), "--placement", f"{EXAMPLE}:least_filled", "--scheduler", f"{EXAMPLE}:pairs"
    )
    assert found["load"] == pytest.approx(4)


@pytest.mark.parametrize("placement", ["hetcdc", "thesis", "ncdc", "hct", "homogeneous"])
@pytest.mark.parametrize("stored", [False, True])
def test_each_placement_runs_with_the_load_it_planned(cluster, placement, stored):
    data = write_random("in", *[22_000, 3000, 400] * 3)
    options = ("--replication", 2, "--placement", placement)
    if stored:
        cluster.ok("put", "in", "in", *options)
    report = cluster.report(
        "sort", *(("dataset:in", "--scheme", "coded") if stored else (url("in"), *options)), "-o", url("out")
    )
    assert joined("out") == naive_sort(data)
    assert (report["scheme"], report["placement"]) == ("coded", placement)
    assert report["shuffle"]["load_bytes"] == pytest.approx(report["shuffle"]["planned_load_bytes"], rel=0.05)
    if stored and placement != "ncdc":
        assert report["shuffle"]["load_bytes"] == pytest.approx(
            local.json("plan", "in", "--workers", 4, *options)["load"], rel=0.05
        )


def test_the_example_against_thesis_in_a_real_run(cluster):
    data = write_random("in", *[11_000, 1500, 200] * 4)

    def load(*options):
        report = cluster.report("sort", url("in"), "-o", "out", "--overwrite", "--replication", 2, *options)
        assert joined("out") == naive_sort(data)
        return report["shuffle"]["load_bytes"], report["shuffle"]["uncoded_bytes"]

    best, _ = load("--placement", "thesis")
    own, uncoded = load("--placement", f"{EXAMPLE}:least_filled", "--scheduler", f"{EXAMPLE}:pairs")
    assert best < own < uncoded


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return [(min(d.holders), [d]) for d in demands[1:]]", "the schedule sends it 0"),
        ("return [(d.receiver, [d]) for d in demands]", "does not hold"),
        ("print('noise'); return 1 / 0", "ZeroDivisionError"),
        ("return [1]", "must return or yield"),
        ("import os; os._exit(3)", "status 3"),
    ],
)
def test_a_bad_scheduler_stops_the_job_before_a_byte_is_sent(cluster, body, cause):
    write_random("in", 1000)
    Path("bad.py").write_text(f"def schedule(workers, demands):\n    {body}\n")
    assert cause in cluster.refused("sort", "in", "-o", "out", "--scheduler", "bad.py:schedule")
    assert not Path("out").exists()
