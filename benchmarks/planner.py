"""Time `hetcdc plan` on seeded problems, as a whole command, and compare its loads with references.

uv run benchmarks/planner.py [--seed 0]
"""

import json
import random
import time
from pathlib import Path

import cyclopts
from harness import Table, hetcdc, scratch

from hetcdc.planning import check_plan, plan_from_json, problem_from_json
from hetcdc.planning.designs import all_sets
from hetcdc.planning.program import solve_split
from hetcdc.planning.rules import Rules

SIZES = {
    "three sizes": lambda generator: generator.choice([110, 15, 15, 2, 2, 2]),
    "uniform": lambda generator: generator.randint(1, 100),
    "log-normal": lambda generator: round(generator.lognormvariate(2, 1.2), 2) + 0.01,
    "Pareto": lambda generator: round(generator.paretovariate(1.5), 2),
}


def make_problem(generator: random.Random, workers: int, files: int, sizes: str, copies: float, split: bool) -> dict:
    """Capacities are between 1 and 2 units, and add up to `copies` times the input."""
    listed = [{"name": f"f{n}", "size": SIZES[sizes](generator)} for n in range(files)]
    units = [generator.uniform(1, 2) for _ in range(workers)]
    scale = copies * sum(file["size"] for file in listed) / sum(units)
    return {
        "workers": [{"name": f"w{k}", "capacity": unit * scale} for k, unit in enumerate(units)],
        "files": listed,
        "split": split,
    }


def timed_plan(folder: Path, problem: dict):
    (folder / "problem.json").write_text(json.dumps(problem))
    started = time.perf_counter()
    printed = hetcdc("plan", folder / "problem.json", "--json")
    seconds = time.perf_counter() - started
    found = plan_from_json(json.loads(printed))
    check_plan(problem_from_json(problem), found)
    return found, f"{seconds:.2f}"


def main(*, seed: int = 0) -> None:
    generator = random.Random(seed)
    with scratch() as folder:
        table = Table("K=10, 1,000 files", "r", "whole: over the nested LP", "s", "split: over the nested LP", "s")
        for sizes in SIZES:
            for copies in (2, 3, 4):
                problem = make_problem(generator, 10, 1000, sizes, copies, split=True)
                rules = Rules(problem_from_json(problem))
                optimum = solve_split(rules, all_sets(rules, range(1, 11)), nest_to=1, seconds=600).bound
                cells = []
                for split in (False, True):
                    found, seconds = timed_plan(folder, problem | {"split": split})
                    cells += [f"{found.load / optimum - 1:+.1%}", seconds]
                table.row(sizes, copies, *cells)
        print()
        table = Table("K, with 10,000 files, split", "r", "load over uncoded", "batches", "s")
        for workers, copies in ((16, 3), (24, 3), (64, 2), (64, 3), (64, 3), (64, 3), (64, 5), (128, 3)):
            found, seconds = timed_plan(
                folder, make_problem(generator, workers, 10_000, "log-normal", copies, split=True)
            )
            uncoded = sum(size * (1 - len(holders) / workers) for _, size, holders in found.placement)
            table.row(
                workers,
                copies,
                f"{found.load / uncoded:.3f}",
                len({piece.workers for piece in found.placement}),
                seconds,
            )


if __name__ == "__main__":
    cyclopts.run(main)
