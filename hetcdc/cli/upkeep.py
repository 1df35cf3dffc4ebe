"""Commands that look after a running cluster's jobs and workers."""

import json
import time

from hetcdc.cli.cluster import with_client
from hetcdc.cli.tables import print_table
from hetcdc.errors import BadState
from hetcdc.options import ClusterOptions, Json, ReportFile
from hetcdc.sizes import format_size


def jobs(*, as_json: Json = False, cluster: ClusterOptions = ClusterOptions()) -> None:
    """List the jobs that are queued or running, and those that ended last."""
    from hetcdc.cli import display

    found = with_client(cluster, lambda client: client.jobs())
    if as_json:
        print(json.dumps([display.as_json(job) for job in found], indent=2))
        return
    rows = []
    for job in found:
        done = ", ".join(f"{p.stage} {p.done_bytes / max(1, p.total_bytes):.0%}" for p in job.progress)
        remark = {"running": f"{done} {job.status}", "succeeded": f"{job.report.seconds.total:.1f} s"}.get(job.state)
        submitted = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(job.submitted))
        rows.append(
            (job.id, job.state, submitted, job.description, remark or job.failure.message.partition("\n")[0][:80])
        )
    print_table(("job", "state", "submitted", "what", ""), rows, left=5)


def wait(job: str, /, *, report: ReportFile = None, cluster: ClusterOptions = ClusterOptions()) -> None:
    """Follow a detached job until it ends, and fail if it fails.

    Parameters
    ----------
    job
        Its id.
    """
    from hetcdc.cli import display

    display.require_writable(report)
    ended = with_client(cluster, lambda client: client.wait(job))
    display.write_report(ended.report, report)
    display.print_summary(ended.report, "Wrote", ended.output)


def cancel(job: str, /, *, cluster: ClusterOptions = ClusterOptions()) -> None:
    """Stop a job. It leaves no output.

    Parameters
    ----------
    job
        Its id.
    """
    if (state := with_client(cluster, lambda client: client.cancel(job)).state) != "cancelled":
        raise BadState(f"job {job} has already {state}")
    print(f"Cancelled job {job}")


def drain(workers: list[str], /, *, cluster: ClusterOptions = ClusterOptions()) -> None:
    """Hand workers' replicas to the others, and have them exit. An absent worker is given up for good.

    Parameters
    ----------
    workers
        Their names.
    """
    for worker in workers:
        drained = with_client(cluster, lambda client: client.drain(worker))  # noqa: B023
        print(f"Drained {worker}; {format_size(drained.moved_bytes)} went to other workers")
        if drained.under_replicated_bytes:
            print(f"  {format_size(drained.under_replicated_bytes)} has a replica less until another worker joins")


def rebalance(*names: str, cluster: ClusterOptions = ClusterOptions()) -> None:
    """Place datasets anew, so that workers which joined later hold their share.

    Parameters
    ----------
    names
        Datasets or globs. The default is every dataset that some live worker has no part in.
    """
    done = with_client(cluster, lambda client: client.rebalance(names))
    print(f"Rebalanced {len(done.names)} dataset(s), copying {format_size(done.moved_bytes)}")
    if done.failures:
        raise BadState("\n".join(done.failures))
