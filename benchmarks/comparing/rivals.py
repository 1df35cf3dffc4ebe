"""Running the peers. Each process is on a host of a testbed network, which has no route out."""

import json
import os
import select
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import psutil
from harness import Failed, output_of

from comparing.environment import SOURCES, peers_bin
from hetcdc.testbed import Network
from hetcdc.testbed.cluster import CLIENT, COORDINATOR

type Peer = Literal["duckdb", "dask", "spark"]

_TIMEOUT_S = 900
# In a PID namespace, all that a peer starts ends with its first process, and that ends with this one.
_CONTAINED = ("setpriv", "--pdeathsig", "KILL", "unshare", "--pid", "--mount-proc", "--kill-child")


class Hosts:
    """Starts processes that share a folder and a log, and end with `stack`."""

    def __init__(self, stack: ExitStack, network: Network) -> None:
        self.network = network
        self._stack = stack
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hetcdc-peer-")))
        self._log = stack.enter_context((self._folder / "log").open("a"))

    def start(self, host: str, program: str, *arguments: object, **streams: Any) -> subprocess.Popen[str]:
        own = Path(tempfile.mkdtemp(dir=self._folder))
        environment = os.environ | {
            "PATH": f"{peers_bin()}:{os.environ['PATH']}",
            "PYTHONPATH": str(SOURCES),
            "TMPDIR": str(own),
            "SPARK_LOCAL_DIRS": str(own),
            "SPARK_WORKER_DIR": str(own),
            "SPARK_LOCAL_IP": self.network.addresses[host],
            "SPARK_LOCAL_HOSTNAME": self.network.addresses[host],
            # The master and the workers only launch executors, so they need not be compiled well.
            "SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData",
            # Dask's profiler only feeds the dashboard.
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
        }
        command = [*self.network.prefix(host), *_CONTAINED, program, *map(str, arguments)]
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._log, "stderr": self._log} | streams
        process = subprocess.Popen(command, env=environment, cwd=own, text=True, start_new_session=True, **streams)
        self._stack.enter_context(process)
        self._stack.callback(_stop, process)
        return process

    def last_words(self) -> str:
        return Path(self._log.name).read_text(errors="replace")[-3000:]


class Rival:
    """A peer that has started, and waits for jobs."""

    def __init__(self, hosts: Hosts, peer: Peer, *cluster: object) -> None:
        self._hosts, self._peer = hosts, peer
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._driver = hosts.start(CLIENT, "python", SOURCES / "serve.py", peer, *cluster, **pipes)
        self._wait()

    def run(self, job: str, *arguments: object) -> None:
        print(json.dumps([job, *map(str, arguments)]), file=self._driver.stdin, flush=True)
        self._wait()

    def _wait(self) -> None:
        replies = self._driver.stdout
        if not (replies and select.select([replies], [], [], _TIMEOUT_S)[0] and replies.readline()):
            raise Failed(f"{self._peer} has ended or does not answer. Its log ends:\n{self._hosts.last_words()}")


@contextmanager
def on_one_host(peer: Peer) -> Iterator[Rival]:
    with Network([CLIENT]) as network, ExitStack() as stack:
        yield Rival(Hosts(stack, network), peer)


@contextmanager
def on_cluster(peer: Literal["dask", "spark"], network: Network, workers: list[str]) -> Iterator[Rival]:
    """A scheduler or master on the coordinator's host, and a worker with one core on each of the others."""
    head = network.addresses[COORDINATOR]
    with ExitStack() as stack:
        hosts = Hosts(stack, network)
        if peer == "dask":
            address = f"tcp://{head}:8786"
            hosts.start(COORDINATOR, "dask", "scheduler", "--host", address, "--no-dashboard")
            for name in workers:
                options = ("--host", network.addresses[name], "--nthreads", 1, "--no-nanny", "--no-dashboard")
                hosts.start(name, "dask", "worker", address, *options)
        else:
            address = f"spark://{head}:7077"
            hosts.start(COORDINATOR, "spark-class", "org.apache.spark.deploy.master.Master", "--host", head)
            for name in workers:
                hosts.start(name, "spark-class", "org.apache.spark.deploy.worker.Worker", "--cores", 1, address)
        yield Rival(hosts, peer, address, len(workers))


@contextmanager
def isolated_commands() -> Iterator[Callable[..., str]]:
    """Runs a peer that is one command, in the C locale."""
    with Network([CLIENT]) as network:
        yield partial(output_of, *network.prefix(CLIENT), env=os.environ | {"LC_ALL": "C"})


def _stop(process: subprocess.Popen[str]) -> None:
    if process.poll() is None:
        # unshare outlives its child until the whole namespace has gone, so that no file is still being written.
        for first in psutil.Process(process.pid).children() or [process]:
            first.kill()
