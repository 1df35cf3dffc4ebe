"""A plan, for reading."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from hetcdc.cli.tables import print_table
from hetcdc.errors import NoRoom
from hetcdc.planning import Plan, Problem
from hetcdc.planning.rules import Rules


class Figures(NamedTuple):
    stored: dict[str, float]
    sent: dict[str, float]
    padding: float
    uncoded: float
    plain: float
    batches: int


def figures_of(rules: Rules, plan: Plan) -> Figures:
    stored = {worker.name: 0.0 for worker in rules.workers}
    sent = dict(stored)
    share = dict(zip(stored, rules.shares, strict=True))
    uncoded = plain = padding = 0.0
    for _, size, holders in plan.placement:
        local = sum(share[name] for name in holders)
        uncoded += size * max(0, 1 - local)
        plain += size * (1 - local / len(holders))
        for name in holders:
            stored[name] += size
    for sender, parts in plan.schedule:
        longest = max(part.bytes for part in parts)
        sent[sender] += longest
        padding += sum(longest - part.bytes for part in parts)
    batches = len({piece.workers for piece in plan.placement if piece.bytes})
    return Figures(stored, sent, padding if padding > rules.total * 1e-7 else 0, uncoded, plain, batches)


def _gap(plan: Plan) -> str:
    return f"{plan.load / plan.lower_bound - 1:.1%}" if plan.lower_bound else "0.0%" if not plan.load else "-"


def print_plan(problem: Problem, name: str, plan: Plan) -> None:
    rules = Rules(problem)
    figures, show = figures_of(rules, plan), rules.show
    print(f"Placement {name}: {len(problem.files):,} files, {show(rules.total)} in all, on {rules.size} workers\n")
    print_table(
        ("worker", "capacity", "stores", "reduces", "sends"),
        [
            (
                w.name,
                show(w.capacity) if w.capacity < math.inf else "-",
                show(figures.stored[w.name]),
                f"{share:.1%}",
                show(figures.sent[w.name]),
            )
            for w, share in zip(rules.workers, rules.shares, strict=True)
        ],
    )
    copies = sum(figures.stored.values()) / rules.total if rules.total else 0
    fewest = min((len(piece.workers) for piece in plan.placement if piece.bytes), default=0)
    print(f"\nload         {show(plan.load)} (uncoded {show(figures.uncoded)}, plain {show(figures.plain)})")
    print(f"padding      {show(figures.padding)}")
    print(f"lower bound  {show(plan.lower_bound)}, a gap of {_gap(plan)}, for {plan.bound_class}")
    print(f"replication  {copies:.3g}, and at least {fewest} of every byte")
    print(f"shape        {figures.batches:,} batches, {len(plan.schedule):,} packets")


def print_comparison(problem: Problem, plans: Mapping[str, Plan | NoRoom]) -> None:
    rules, rows = Rules(problem), []
    first = next(plan.load for plan in plans.values() if isinstance(plan, Plan))
    for name, plan in plans.items():
        if isinstance(plan, Plan):
            figures = figures_of(rules, plan)
            amounts = (plan.load, figures.padding, max(figures.sent.values()), max(figures.stored.values()))
            rows.append((name, f"{plan.load / first:.2f}" if first else "-", *map(rules.show, amounts)))
    print()
    print_table(("placement", "ratio", "load", "padding", "most sent", "most stored"), rows)
    for name, plan in plans.items():
        if isinstance(plan, NoRoom):
            print(f"{name}: {plan}")
