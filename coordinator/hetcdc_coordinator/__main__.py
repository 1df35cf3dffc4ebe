"""The `hetcdc-coordinator` program."""

import logging
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from cyclopts import Parameter

from hetcdc.addresses import DEFAULT_GROUP
from hetcdc.errors import BadInput
from hetcdc.rpc import HEARTBEAT_S, SILENCE_S
from hetcdc.service import ServiceOptions, own_folder, run_service, serve_metrics

log = logging.getLogger(__name__)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class CoordinatorOptions(ServiceOptions):
    state_dir: Path
    """Where the catalog is kept. It is created if need be."""
    multicast_group: str = DEFAULT_GROUP
    """The first of the 256 multicast addresses that the cluster uses, and the UDP port."""
    repair_delay: float = 600
    """Seconds to wait for an absent worker before its replicas are restored on the others."""
    worker_timeout: float = SILENCE_S
    """Seconds without a heartbeat after which a worker counts as gone."""
    scrub_interval: float = 7 * 24 * 3600
    """Seconds between passes that read every replica and check it."""


async def serve(options: CoordinatorOptions) -> None:
    """Keep a hetcdc cluster's catalog, plan placements and drive jobs."""
    from hetcdc.rpc.channels import Channels
    from hetcdc.rpc.serving import serving
    from hetcdc.transport.multicast.sockets import parse_group
    from hetcdc.v1 import coordinator_pb2
    from hetcdc_coordinator import metrics
    from hetcdc_coordinator.catalog import Catalog
    from hetcdc_coordinator.datasets import Datasets
    from hetcdc_coordinator.jobs import Jobs
    from hetcdc_coordinator.membership import Membership
    from hetcdc_coordinator.probing import Prober
    from hetcdc_coordinator.servicer import CoordinatorServicer
    from hetcdc_coordinator.upkeep import Upkeep

    credentials = options.load_credentials()
    parse_group(options.multicast_group)
    if not (options.repair_delay >= 0 and options.scrub_interval > 0 and options.worker_timeout >= 2 * HEARTBEAT_S):
        raise BadInput("--repair-delay is at least 0, --scrub-interval above 0, and --worker-timeout at least 2")
    with own_folder(options.state_dir), closing(Catalog(options.state_dir)) as catalog:
        async with Channels(credentials) as channels:
            membership = Membership(catalog, channels, options.multicast_group, options.repair_delay)
            datasets, prober = Datasets(catalog, membership), Prober(membership)
            jobs, upkeep = (
                Jobs(catalog, membership, datasets, prober),
                Upkeep(membership, datasets, options.scrub_interval),
            )
            serve_metrics(
                options.metrics, lambda: metrics.snapshot(len(membership.live()), jobs.all(), datasets.summaries())
            )
            service = coordinator_pb2.DESCRIPTOR.services_by_name["CoordinatorService"]
            servicer = CoordinatorServicer(membership, datasets, jobs, prober, upkeep, options.worker_timeout)
            async with serving(options.listen, credentials, {service: servicer}) as address:
                log.info("the coordinator is listening on %s", address)
                try:
                    await upkeep.run()
                finally:
                    await jobs.suspend()


def main() -> None:
    run_service("hetcdc-coordinator", serve)


if __name__ == "__main__":
    main()
