"""The `hetcdc-worker` program."""

import asyncio
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from cyclopts import Parameter

from hetcdc import __version__, machine
from hetcdc.errors import BadInput, BadState
from hetcdc.service import AttachedOptions, Metric, own_folder, run_service, serve_metrics
from hetcdc.sizes import parse_rate, parse_size

log = logging.getLogger(__name__)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class WorkerOptions(AttachedOptions):
    data_dir: Path
    """Where replicas and spills go. It is created if need be."""
    capacity: str | None = None
    """The most that it stores, such as 500GB. The default is half of the disk's free space."""
    memory: str | None = None
    """The memory for jobs, past which they spill. The default is half of the container's limit."""
    cores: int | None = None
    """How many cores jobs use. The default is all."""
    name: str | None = None
    """Its name in reports. The default is the host's name and the port."""
    multicast_interface: str | None = None
    """Allow multicast, on this network interface only."""
    zone: str = ""
    """Its failure domain. Replicas are kept in different zones."""
    reduce_share: float = 1
    """Its part of the reduce work, relative to the other workers'."""
    uplink: str | None = None
    """How fast it can send, such as 100Mbit. A slow worker is given less to send."""
    ephemeral: bool = False
    """Its data folder will not outlive it, so on SIGTERM it hands its replicas over before it exits."""
    shared_root: tuple[Path, ...] = ()
    """A folder that file:// may name. It can be repeated. With --insecure the default is /, and otherwise none."""
    local_root: tuple[Path, ...] = ()
    """A folder that local:// may name. It can be repeated."""


async def serve(options: WorkerOptions) -> None:
    """Store replicas and run jobs for a hetcdc cluster."""
    from hetcdc.engine import compression
    from hetcdc.engine.memory import MemoryPlan, require_memory
    from hetcdc.files.finding import Roots
    from hetcdc.rpc.attachment import stay_attached
    from hetcdc.rpc.channels import Channels
    from hetcdc.rpc.serving import serving
    from hetcdc.transport.multicast.sockets import Interface
    from hetcdc.transport.routes import Outlets
    from hetcdc.v1 import worker_pb2
    from hetcdc.v1.coordinator_pb2 import AttachRequest, AttachResponse, WorkerInfo
    from hetcdc_worker.leaving import hand_over
    from hetcdc_worker.resources import Resources
    from hetcdc_worker.servicers import DataServicer, WorkerServicer
    from hetcdc_worker.store import Store

    credentials = options.load_credentials()
    options.check_addresses()
    if not 1e-6 <= options.reduce_share <= 1e6 or (options.cores is not None and options.cores < 1):
        raise BadInput("--reduce-share and --cores must be above 0")
    memory = MemoryPlan(
        require_memory(parse_size(options.memory) if options.memory else machine.default_memory_bytes()),
        options.cores or machine.cores(),
    )
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # or Arrow would keep a second pool of freed memory
    machine.keep_freed_memory(max(4 << 20, memory.chunk_bytes), memory.heaps)
    with (
        own_folder(options.data_dir),
        Interface(options.multicast_interface) if options.multicast_interface else nullcontext() as interface,
    ):
        store = Store(options.data_dir)
        info = WorkerInfo(
            id=store.worker_id,
            capacity_bytes=parse_size(options.capacity) if options.capacity else store.default_capacity(),
            memory_bytes=memory.memory_bytes,
            cores=memory.cores,
            zone=options.zone,
            version=__version__,
            multicast=bool(interface),
            zstd_version=compression.VERSION,
            reduce_share=options.reduce_share,
            has_local_files=bool(options.local_root),
            uplink_bits_per_second=parse_rate(options.uplink) if options.uplink else 0,
        )
        async with Channels(credentials) as channels:
            shared = Roots(options.shared_root or ([] if credentials else [Path("/")]), "--shared-root")
            resources = Resources(
                store, memory, Outlets(channels, interface), shared, Roots(options.local_root, "--local-root")
            )
            jobs = WorkerServicer(resources)
            services = worker_pb2.DESCRIPTOR.services_by_name
            servicers = {
                services["WorkerService"]: jobs,
                services["DataService"]: DataServicer(resources, jobs.sessions),
            }

            def metrics() -> Iterator[Metric]:
                yield Metric("worker_jobs", "gauge", "Jobs running here.", "", {"": len(jobs.sessions)})
                yield Metric("worker_stored_bytes", "gauge", "Replicas on disk.", "", {"": store.stored_bytes()})
                yield Metric("worker_capacity_bytes", "gauge", "The most it stores.", "", {"": info.capacity_bytes})
                yield Metric("worker_bytes", "counter", "Bytes sent or spilled.", "kind", dict(resources.bytes_by_kind))
                yield Metric(
                    "worker_damaged_replicas", "counter", "Checks that found damage.", "", {"": store.damage_found}
                )

            def heartbeat() -> AttachRequest:
                return AttachRequest(damaged_ids=[store.damaged_ids.pop() for _ in range(len(store.damaged_ids))])

            def join_multicast(welcome: AttachResponse) -> None:
                try:
                    if interface:
                        interface.join(welcome.multicast_group, welcome.cell)
                except BadState as error:
                    log.warning("%s. This worker will be served directly", error)

            serve_metrics(options.metrics, metrics)
            try:
                async with serving(options.listen, credentials, servicers) as address:
                    info.address = options.advertise or address
                    info.name = resources.name = options.name or f"{socket.gethostname()}:{address.rpartition(':')[2]}"
                    log.info("worker %s is listening on %s", info.name, address)
                    attached = asyncio.create_task(
                        stay_attached(
                            options.coordinator,
                            channels,
                            lambda: AttachRequest(worker=info, dataset_ids=store.dataset_ids()),
                            join_multicast,
                            heartbeat,
                        )
                    )
                    try:
                        await asyncio.wait([attached])
                        attached.result()
                    except asyncio.CancelledError:
                        if options.ephemeral:
                            await hand_over(options.coordinator, channels, info.name)
                        raise
                    finally:
                        attached.cancel()
            finally:
                await jobs.close()


def main() -> None:
    run_service("hetcdc-worker", serve)


if __name__ == "__main__":
    main()
