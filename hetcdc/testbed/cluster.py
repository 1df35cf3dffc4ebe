"""A coordinator and workers as real processes on TCP."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from hetcdc import machine
from hetcdc.credentials import create_credentials
from hetcdc.errors import BadState
from hetcdc.processes import Processes
from hetcdc.testbed.network import INTERFACE, RELAY, Network, Shape

type Options = Mapping[str, object]

CLIENT = "client"
COORDINATOR = "coordinator"
_START_TIMEOUT_S = 120
_WITHOUT_NETWORK_PRIVILEGES = ("setpriv", "--bounding-set=-net_admin,-net_raw,-net_bind_service")


class Cluster:
    """Workers are named w1, w2 and so on, and so are their hosts."""

    def __init__(
        self, processes: Processes, workers: Sequence[Options], network: Network | None, tls: bool, multicast: bool
    ) -> None:
        self._interface = INTERFACE if multicast and network else None
        self.processes = processes
        self.coordinator_options: Options = {}
        self.network = network
        self.workers = {f"w{index + 1}": dict(options) for index, options in enumerate(workers)}
        self.credentials = processes.folder / "credentials" if tls else None
        if self.credentials:
            create_credentials(self.credentials)
        self.address = f"{self._host(COORDINATOR)}:0"

    @property
    def environment(self) -> dict[str, str]:
        """With this, a client finds the cluster by itself."""
        own = {name: value for name, value in os.environ.items() if not name.startswith("HETCDC_")}
        security = {"HETCDC_CREDENTIALS": str(self.credentials)} if self.credentials else {"HETCDC_INSECURE": "true"}
        multicast = {"HETCDC_MULTICAST_INTERFACE": self._interface} if self._interface else {}
        return {**own, **security, **multicast, "HETCDC_COORDINATOR": self.address}

    def prefix(self, host: str = CLIENT) -> list[str]:
        return self.network.prefix(host) if self.network else []

    def hetcdc(self, *arguments: object) -> list[str]:
        """The command line that runs `hetcdc` on the client's host."""
        return [*self.prefix(), sys.executable, "-P", "-m", "hetcdc", *map(str, arguments)]

    def run(self, *arguments: object) -> str:
        """Run `hetcdc` as a client of this cluster, and return what it prints."""
        done = subprocess.run(
            self.hetcdc(*arguments), env=self.environment, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise BadState(done.stderr.strip())
        return done.stdout

    def start_coordinator(self) -> None:
        self._start(
            COORDINATOR,
            "hetcdc_coordinator",
            listen=self.address,
            state_dir=self.processes.folder / COORDINATOR,
            **self.coordinator_options,
        )
        self._wait_for(lambda: self._log(COORDINATOR).partition("is listening on ")[2].endswith("\n"))
        self.address = self._log(COORDINATOR).partition("is listening on ")[2].split()[0]

    def start_worker(self, name: str) -> None:
        """A worker that ran before comes back on its own data folder."""
        count = len(self.workers)
        defaults = {
            "listen": f"{self._host(name)}:0",
            "multicast_interface": self._interface,
            "shared_root": "/",
            "data_dir": self.processes.folder / name,
            "memory": machine.default_memory_bytes() // count,
            "cores": -(-machine.cores() // count),
        }
        self._start(name, "hetcdc_worker", name=name, coordinator=self.address, **defaults | self.workers[name])

    def start_relay(self) -> None:
        self._start(RELAY, "hetcdc.relay", coordinator=self.address, listen=f"{self._host(RELAY)}:0")

    def wait_until_ready(self) -> None:
        """Until the coordinator has taken in every worker that is running."""
        self._wait_for(lambda: all(map(self._has_joined, self.processes.running.keys() - {COORDINATOR})))

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not condition():
            self.processes.require_alive()
            if time.monotonic() > deadline:
                raise BadState(f"the cluster did not start; its logs are in {self.processes.folder}")
            time.sleep(0.02)

    def _log(self, label: str) -> str:
        return self.processes.log_of(label).read_text()

    def _has_joined(self, label: str) -> bool:
        said = re.findall(rf"\b{label} at \S+ has (joined|gone)", self._log(COORDINATOR))
        return said[-1:] == ["joined"] and "attached" in self._log(label)

    def _start(self, label: str, module: str, /, **options: object) -> None:
        self.processes.log_of(label).write_text("")
        security = {"credentials": self.credentials} if self.credentials else {"insecure": True}
        prefix = [*self.prefix(label), *_WITHOUT_NETWORK_PRIVILEGES] if self.network else []
        self.processes.start(label, module, prefix, **security, **options)

    def _host(self, name: str) -> str:
        return self.network.addresses[name] if self.network else "127.0.0.1"


@contextmanager
def start_cluster(
    workers: Sequence[Options],
    shape: Shape | None = None,
    bits_per_second: float = 100e6,
    tls: bool = True,
    multicast: bool = False,
    relay: bool = False,
    coordinator: Options | None = None,
    spare_hosts: int = 0,
) -> Iterator[Cluster]:
    """A worker is given by its options, such as {"capacity": "1GB"}. With no shape, all is on loopback."""
    with ExitStack() as stack:
        hosts = [COORDINATOR, CLIENT, RELAY, *(f"w{index + 1}" for index in range(len(workers) + spare_hosts))]
        network = stack.enter_context(Network(hosts, shape, bits_per_second)) if shape else None
        cluster = Cluster(stack.enter_context(Processes()), workers, network, tls, multicast)
        cluster.coordinator_options = coordinator or {}
        cluster.start_coordinator()
        for name in cluster.workers:
            cluster.start_worker(name)
        if relay:
            cluster.start_relay()
        cluster.wait_until_ready()
        yield cluster
