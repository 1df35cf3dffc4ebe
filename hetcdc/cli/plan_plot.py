"""A plan, drawn: who holds what, and what another replica would buy."""

import importlib.util
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hetcdc.cli.plan_summary import figures_of
from hetcdc.errors import BadInput, BadState, NoRoom
from hetcdc.planning import Plan, Problem
from hetcdc.planning.rules import Rules
from hetcdc.planning.waterfill import water_fill

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_COPIES = 6


def require_plotting(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
        raise BadInput(f"--plot takes a .png, .svg or .pdf file in an existing folder, not {path}")
    if not importlib.util.find_spec("matplotlib"):
        raise BadState(
            '--plot needs matplotlib; install the plot extra, as with `uv sync --extra plot` or `pip install ".[plot]"`'
        )


def draw(path: Path, problem: Problem, name: str, plan: Plan, solve: Callable[[Problem], Plan]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rules = Rules(problem)
    if not rules.total:
        raise BadInput("there is nothing to plot: the files are all empty")
    with rc_context({"text.parse_math": False}):  # a name with dollar signs in it is just a name
        figure = Figure(figsize=(12, max(4.5, 0.16 * rules.size)), layout="constrained")
        left, right = figure.subplots(1, 2)
        _draw_placement(left, rules, plan)
        _draw_curve(right, rules, name, plan, solve)
        figure.savefig(path, dpi=120)


def _draw_placement(axes: Axes, rules: Rules, plan: Plan) -> None:
    batches: dict[int, float] = defaultdict(float)
    for _, size, holders in plan.placement:
        batches[rules.set_named(holders)] += size / rules.total
    spans: list[list[tuple[float, float]]] = [[] for _ in rules.workers]
    start = 0.0
    for batch in sorted(batches, key=lambda holders: f"{holders:0{rules.size}b}"[::-1], reverse=True):
        for worker in range(rules.size):
            if batch >> worker & 1:
                spans[worker].append((start, batches[batch]))
        start += batches[batch]
    for worker, held in enumerate(spans):
        axes.broken_barh(held, (worker - 0.4, 0.8), color=f"C{worker % 10}")
    axes.set_yticks(range(rules.size), [worker.name for worker in rules.workers])
    axes.invert_yaxis()
    axes.set(title="Who holds what", xlabel="the input, batch by batch", xlim=(0, 1))


def _draw_curve(axes: Axes, rules: Rules, name: str, plan: Plan, solve: Callable[[Problem], Plan]) -> None:
    """Where the capacities are too small, they grow in proportion."""
    problem, points = rules.problem, []
    now = sum(figures_of(rules, plan).stored.values()) / rules.total
    for copies in range(1, min(rules.size, max(_MAX_COPIES, int(now) + 2)) + 1):
        speeds, limits = [capacity or 1e-9 for capacity in rules.capacities], [rules.total] * rules.size
        grown = water_fill(copies * rules.total * (1 + 1e-9), speeds, [0] * rules.size, limits)
        workers = [
            replace(w, capacity=max(w.capacity, needed)) for w, needed in zip(problem.workers, grown, strict=True)
        ]
        variant = replace(problem, workers=workers, replication=copies, min_replicas=min(copies, problem.min_replicas))
        with suppress(NoRoom):
            found = solve(variant)
            figures = figures_of(rules, found)
            points.append(
                (copies, found.load / rules.total, figures.uncoded / rules.total, figures.plain / rules.total)
            )
    for column, label in enumerate((f"coded ({name})", "uncoded", "plain"), 1):
        axes.plot([point[0] for point in points], [point[column] for point in points], marker="o", label=label)
    axes.plot([now], [plan.load / rules.total], "k*", markersize=14, label="this plan")
    axes.set(title="What another replica would buy", xlabel="replication", ylabel="load over input", ylim=(0, 1))
    axes.legend()
