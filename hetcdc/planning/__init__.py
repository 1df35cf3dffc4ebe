"""Placement and shuffle scheduling. Nothing in this package does I/O.

from hetcdc.planning import File, Problem, Worker, plan

workers = [Worker(f"w{n}", capacity=12) for n in range(3)]
files = [File(f"f{n}", size=3) for n in range(6)]
assert round(plan(Problem(workers, files)).load) == 3
"""

from hetcdc.planning.documents import plan_from_json, plan_to_json, problem_from_json
from hetcdc.planning.model import File, Packet, Part, Piece, Plan, Problem, Worker
from hetcdc.planning.planner import check_plan, plan, schedule_shuffle

__all__ = [
    "File",
    "Packet",
    "Part",
    "Piece",
    "Plan",
    "Problem",
    "Worker",
    "check_plan",
    "plan",
    "plan_from_json",
    "plan_to_json",
    "problem_from_json",
    "schedule_shuffle",
]
