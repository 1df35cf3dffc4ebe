"""Commands about the network: measuring a real one, and making one up."""

import json
import os
import signal
import subprocess
import sys
import time
from typing import Annotated, Literal

from cyclopts import Parameter

from hetcdc.cli.cluster import with_client
from hetcdc.cli.tables import print_table
from hetcdc.commands import interrupt_on_signals
from hetcdc.errors import BadInput
from hetcdc.options import ClusterOptions, Json, require_range
from hetcdc.sizes import format_rate, format_size, parse_rate

_LIMITS = {
    "processors": "The network is faster than the processors, so coding does not help.",
    "shared medium": "The workers share one link. Coding helps if multicast arrives.",
    "uplinks": "Sending is slower than receiving. Coding helps with multicast or a well-connected relay.",
    "links": "Each worker has a link of its own. Replicas shorten what it must receive, and coding adds nothing.",
}


def probe(*, cached: bool = False, as_json: Json = False, cluster: ClusterOptions = ClusterOptions()) -> None:
    """Measure a cluster's network, and say whether coding will help on it.

    Parameters
    ----------
    cached
        Show the findings that jobs are using now, if there are any.
    as_json
        Print JSON.
    """
    from hetcdc.cli import display

    probed = with_client(cluster, lambda client: client.probe(cached))
    if as_json:
        print(json.dumps(display.as_json(probed), indent=2))
        return
    found = probed.findings

    def rate(bytes_per_second: float) -> str:
        return format_rate(bytes_per_second) if bytes_per_second < 1e11 else "more than a worker can use"

    rows = [
        ("one worker sending", rate(found.send_rate)),
        ("one worker receiving", rate(found.receive_rate)),
        ("all sending at once", rate(found.total_rate)),
        ("all sending through a relay", rate(found.relay_rate) if found.relay_rate else "not measured"),
        ("multicast reaches", f"{len(found.multicast_workers)} of {found.workers} workers"),
    ]
    print_table(rows[0], rows[1:], left=2)
    print(f"\n{_LIMITS[probed.limit]}\nA forecast for sorting 1 GB of stored, incompressible records:\n")
    print_table(
        ("replication", "auto would use", "seconds", "times plain's speed"),
        [
            (f.replication, f"{f.scheme} over {f.transport}", f"{f.seconds:.1f}", f"{f.plain_seconds / f.seconds:.1f}")
            for f in probed.forecasts
        ],
        left=2,
    )


def testbed(
    *command: Annotated[str, Parameter(allow_leading_hyphen=True)],
    workers: int = 4,
    shape: Literal["shared", "switch", "thin-uplink", "unshaped"] = "shared",
    rate: str = "100Mbit",
    loss: str = "0%",
    multicast: Annotated[bool, Parameter(negative="--no-multicast")] = True,
    relay: bool = False,
    memory: str | None = None,
) -> None:
    """Start a cluster on a slow network inside this machine, and run a command or a shell as its client. It needs root.

    Parameters
    ----------
    command
        What to run, after `--`. The default is a shell. `hetcdc` finds the cluster by itself there.
    workers
        The number of workers, each on a host of its own.
    shape
        shared queues all traffic for one link; switch limits each host both ways; thin-uplink gives each host a
        tenth of the rate for sending.
    rate
        The link's rate.
    loss
        The part of all packets that each host drops, such as 1%.
    multicast
        Whether the workers and the client may use multicast.
    relay
        Also start a relay, on a host that thin-uplink leaves unshaped.
    memory
        Each worker's memory.
    """
    from hetcdc.testbed import start_cluster

    require_range("--workers", workers, 1, 64)
    try:
        lost = float(loss.removesuffix("%")) / (100 if loss.endswith("%") else 1)
    except ValueError:
        raise BadInput(f"--loss takes a part such as 1% or 0.01, not {loss!r}") from None
    require_range("--loss", lost, 0, 0.5)
    interrupt_on_signals()
    options = [{"memory": memory} if memory else {}] * workers
    with start_cluster(options, shape, parse_rate(rate), multicast=multicast, relay=relay) as cluster:
        assert cluster.network
        cluster.network.drop(lost)
        print(f"{workers} workers are up on a {shape} network at {rate}", file=sys.stderr)
        before, started = cluster.network.traffic(), time.monotonic()
        environment = cluster.environment | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}  # noqa: PTH120
        with subprocess.Popen(
            [*cluster.prefix(), *(command or [os.environ.get("SHELL", "sh")])], env=environment
        ) as child:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command
            try:
                status = child.wait()
            finally:
                child.terminate()
        traffic = [
            (host, now.sent_bytes - before[host].sent_bytes, now.received_bytes - before[host].received_bytes)
            for host, now in cluster.network.traffic().items()
        ]
        traffic.append(("all", sum(sent for _, sent, _ in traffic), sum(received for _, _, received in traffic)))
        print(f"\nAt the interfaces, in {time.monotonic() - started:.1f} s:", file=sys.stderr)
        rows = [(host, format_size(sent), format_size(received)) for host, sent, received in traffic]
        print_table(("host", "sent", "received"), rows, file=sys.stderr)
    sys.exit(status if status >= 0 else 128 - status)
