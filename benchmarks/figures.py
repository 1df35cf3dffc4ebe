"""Redraw figures 3.5, 3.6, 4.10 and 4.11 of the HetCDC thesis, with `hetcdc` as a further curve.

    uv run --extra plot benchmarks/figures.py [--only planned|real] [--size 2GB]

The first two are planned, and the last two are real sorts. It prints the tables and writes docs/figures/.
"""

import shutil
from collections import defaultdict
from typing import Literal

import cyclopts
from harness import FIGURES, Checker, Table, hetcdc, reported, scratch
from matplotlib.figure import Figure

from hetcdc.planning import File, Problem, Worker, plan
from hetcdc.testbed import start_cluster

COLOURS = {"plain": "C7", "homogeneous": "C1", "ncdc": "C4", "hct": "C2", "thesis": "C3", "hetcdc": "C0"}
type Curves = dict[str, dict[int, float]]


def draw(name: str, x_label: str, panels: dict[str, Curves]) -> None:
    figure = Figure(figsize=(5.5 * len(panels), 3.8), layout="constrained")
    for axes, (y_label, curves) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for label, points in curves.items():
            axes.plot(list(points), list(points.values()), marker="o", label=label, color=COLOURS[label])
        axes.set(xlabel=x_label, ylabel=y_label, ylim=0, xticks=list(curves["hetcdc"]))
        axes.legend()
        print(f"\nFigure {name}: {y_label}\n")
        table = Table(x_label, *curves)
        for x in curves["hetcdc"]:
            table.row(x, *(f"{points[x]:.3g}" for points in curves.values()))
    figure.suptitle(f"The set-up of figure {name}")
    FIGURES.mkdir(exist_ok=True)
    figure.savefig(FIGURES / f"{name}.png", dpi=100)


def planned_loads(capacities: dict[int, list[int]], files: dict[int, int], time_limit: float) -> dict[str, Curves]:
    """File n has the size 1/n, and capacities count files of the mean size."""
    curves: Curves = defaultdict(dict)
    for x, count in files.items():
        listed = [File(f"f{n}", 1 / n) for n in range(1, count + 1)]
        total = sum(file.size for file in listed)
        problem = Problem([Worker(f"w{k}", held * total / count) for k, held in enumerate(capacities[x])], listed)
        for placement in ("homogeneous", "ncdc", "thesis", "hetcdc"):
            curves[placement][x] = plan(problem, placement, time_limit=time_limit).load / total
    return {"load over input": curves}


def real_sorts(size: str) -> None:
    measured = {}
    with scratch() as folder:
        source, output = folder / "input", folder / "output"
        hetcdc("gen", source, "--size", size, "--file-sizes", "110MB,15MB,2MB")
        checker = Checker(source)
        for workers in (4, 6, 8, 10):
            with start_cluster([{}] * workers) as cluster:
                for copies in (1, 2, 3, 4, 5) if workers == 10 else (2,):
                    for curve in ("plain", "homogeneous", "hct", "hetcdc"):
                        choice = ("--scheme", "plain") if curve == "plain" else ("--placement", curve)
                        job = ("sort", source.as_uri(), "-o", output.as_uri(), "--replication", copies, *choice)
                        measured[curve, workers, copies] = reported(cluster, *job, "--transport", "direct")
                        checker.check(output)
                        shutil.rmtree(output)

    def panels(x_of) -> dict[str, Curves]:
        loads, seconds = defaultdict(dict), defaultdict(dict)
        for (curve, workers, copies), report in measured.items():
            if x := x_of(workers, copies):
                loads[curve][x] = report["shuffle"]["load_bytes"] / report["input_bytes"]
                seconds[curve][x] = report["seconds"]["total"]
        return {"load over input": loads, "job seconds, on loopback": seconds}

    draw("4.10", "workers, at r=2", panels(lambda workers, copies: copies == 2 and workers))
    draw("4.11", "replication, on 10 workers", panels(lambda workers, copies: workers == 10 and copies))
    print("\nMeasured load over planned load, on 10 workers\n")
    table = Table("placement", "r", "ratio")
    for (curve, workers, copies), report in measured.items():
        if workers == 10 and copies in (2, 5) and curve != "plain":
            table.row(curve, copies, f"{report['shuffle']['load_bytes'] / report['shuffle']['planned_load_bytes']:.3f}")


def main(*, only: Literal["planned", "real"] | None = None, size: str = "2GB", time_limit: float = 10) -> None:
    if only != "real":
        files = {count: count for count in (8, 12, 16, 20)}
        draw("3.5", "files", planned_loads({x: [2, 3, 3, 4, 5, 5, 6, 7] for x in files}, files, time_limit))
        capacities = {workers: [6] * workers for workers in range(3, 9)}
        draw("3.6", "workers", planned_loads(capacities, dict.fromkeys(capacities, 12), time_limit))
    if only != "planned":
        real_sorts(size)


if __name__ == "__main__":
    cyclopts.run(main)
