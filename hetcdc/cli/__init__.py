"""The `hetcdc` command. Heavy libraries are imported inside each command, so that `--help` is quick."""

from collections.abc import Callable

from hetcdc.cli import cluster, credentials, data, demo, jobs, network, plan, upkeep
from hetcdc.commands import make_app, run_app


def main() -> None:
    app = make_app("hetcdc", "A shuffle engine for clusters with slow networks and unequal machines.")
    commands: tuple[Callable[..., None], ...] = (
        demo.demo,
        data.gen,
        jobs.sort,
        jobs.run,
        jobs.streaming,
        data.validate,
        plan.plan,
        cluster.put,
        cluster.get,
        cluster.ls,
        cluster.rm,
        cluster.status,
        upkeep.jobs,
        upkeep.wait,
        upkeep.cancel,
        upkeep.drain,
        upkeep.rebalance,
        network.probe,
        network.testbed,
    )
    for order, command in enumerate(commands):
        app.command(command, sort_key=order)
    app.command(credentials.commands(sort_key=len(commands)))
    run_app(app)
