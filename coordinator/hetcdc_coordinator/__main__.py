"""The `hetcdc-coordinator` program."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from cyclopts import Parameter

from hetcdc.addresses import DEFAULT_GROUP
from hetcdc.service import Metric, ServiceOptions, own_folder, run_service, serve_metrics

log = logging.getLogger(__name__)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class CoordinatorOptions(ServiceOptions):
    state_dir: Path
    """Where the catalog is kept. It is created if need be."""
    multicast_group: str = DEFAULT_GROUP
    """The first of the 256 multicast addresses that the cluster uses, and the UDP port."""


async def serve(options: CoordinatorOptions) -> None:
    """Keep a hetcdc cluster's catalog, plan placements and drive jobs."""
    from hetcdc.rpc.channels import Channels
    from hetcdc.rpc.serving import serving
    from hetcdc.transport.multicast.sockets import parse_group
    from hetcdc.v1 import coordinator_pb2
    from hetcdc_coordinator.catalog import Catalog
    from hetcdc_coordinator.datasets import Datasets
    from hetcdc_coordinator.jobs import Jobs
    from hetcdc_coordinator.membership import Membership
    from hetcdc_coordinator.probing import Prober
    from hetcdc_coordinator.servicer import CoordinatorServicer

    credentials = options.load_credentials()
    parse_group(options.multicast_group)
    with own_folder(options.state_dir), closing(Catalog(options.state_dir)) as catalog:
        async with Channels(credentials) as channels:
            membership = Membership(channels, options.multicast_group)
            datasets = Datasets(catalog, membership)
            prober = Prober(membership)
            jobs = Jobs(membership, datasets, prober)

            def metrics() -> Iterator[Metric]:
                lacking = sum(summary.under_replicated_bytes for summary in datasets.summaries())
                yield Metric("live_workers", "gauge", "Workers that are attached.", "", {"": len(membership.live())})
                yield Metric("active_jobs", "gauge", "Jobs that are queued or running.", "", {"": jobs.active()})
                yield Metric("jobs", "counter", "Jobs that have ended.", "state", dict(jobs.ended))
                yield Metric("under_replicated_bytes", "gauge", "Bytes that have lost a replica.", "", {"": lacking})

            serve_metrics(options.metrics, metrics)
            service = coordinator_pb2.DESCRIPTOR.services_by_name["CoordinatorService"]
            async with serving(
                options.listen, credentials, {service: CoordinatorServicer(membership, datasets, jobs, prober)}
            ) as address:
                log.info("the coordinator is listening on %s", address)
                try:
                    await asyncio.Event().wait()
                finally:
                    await jobs.cancel_all()


def main() -> None:
    run_service("hetcdc-coordinator", serve)


if __name__ == "__main__":
    main()
