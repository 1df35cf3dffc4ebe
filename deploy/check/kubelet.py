"""In place of a kubelet: it runs the API server's pods on podman, probes them, and reports back."""

import itertools
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from deploy.check import podman
from deploy.check.control_plane import NAMESPACE, api
from deploy.check.harness import Failed, attempt, eventually, fetch, require, run, server
from deploy.check.pod_spec import Json, NotYet, podman_arguments

_NETWORK = "pods"
_NODES = 3


class Kubelet:
    def __init__(self) -> None:
        self.faults: list[str] = []
        self.threads: list[threading.Thread] = []
        self.closing = threading.Event()
        self._deleted: dict[str, threading.Event] = {}
        self._numbers = itertools.count(10)

    def watch(self) -> None:
        while not self.closing.wait(0.5):
            with suppress(OSError, Failed):  # the emulated server may be slow to answer
                pods = {pod["metadata"]["uid"]: pod for pod in api(f"{NAMESPACE}/pods")["items"]}
                for uid in self._deleted.keys() - pods.keys():
                    self._deleted[uid].set()
                for uid in pods.keys() - self._deleted.keys():
                    self._deleted[uid] = threading.Event()
                    self.threads.append(threading.Thread(target=self._keep, args=[pods[uid]], daemon=True))
                    self.threads[-1].start()

    def _keep(self, pod: Json) -> None:
        if pod["spec"]["containers"][0]["image"].startswith("grafana/"):
            return
        try:
            self._live(pod, next(self._numbers))
        except Exception as error:
            self.faults.append(f"{pod['metadata']['name']}: {error!r}")

    def _live(self, pod: Json, number: int) -> None:
        uid, address = pod["metadata"]["uid"], f"10.89.0.{number}"
        deleted, arguments = self._deleted[uid], None
        while not arguments:
            with suppress(NotYet):
                arguments = podman_arguments(pod, f"node-{number % _NODES}", address)
            if deleted.wait(0.5):
                return
        # One that is being replaced has the same name, and may hold the same claim.
        eventually(
            "its forerunner to end", lambda: attempt("podman", "container", "exists", name_of(pod)).returncode, 60
        )
        names = [f"--name={name_of(pod)}", *(f"--network-alias={service}" for service in _services_of(pod))]
        with server(uid, *podman.RUN, "--rm", f"--network={_NETWORK}", *names, *arguments) as process:
            if pod["spec"]["restartPolicy"] != "Always":
                require(process.wait(120) == 0, "it failed")
                _report(pod, {"phase": "Succeeded"})
                return
            eventually("its probes to pass", lambda: process.poll() is not None or _probe(pod, address))
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": f"{datetime.now(UTC):%FT%TZ}"}
            _report(pod, {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": [ready]})
            while not deleted.wait(0.5):
                require(process.poll() is None or self.closing.is_set(), "it ended by itself")
            attempt("podman", "kill", "--signal=TERM", name_of(pod))
            process.wait(pod["spec"]["terminationGracePeriodSeconds"])

    def wait_until_ready(self, count: int) -> None:
        """Until this many pods are ready, and all that were deleted have ended."""

        def settled() -> bool:
            ready = sum(pod["status"]["phase"] == "Running" for pod in api(f"{NAMESPACE}/pods")["items"])
            return bool(self.faults) or ready == count == sum(thread.is_alive() for thread in self.threads)

        eventually(f"{count} pods", settled, 180, 1)
        require(not self.faults, "\n".join(self.faults))


@contextmanager
def kubelet() -> Iterator[Kubelet]:
    run("podman", "network", "create", "--subnet=10.89.0.0/24", f"--gateway={podman.GATEWAY}", _NETWORK)
    running = Kubelet()
    threading.Thread(target=running.watch, daemon=True).start()
    try:
        yield running
    finally:
        running.closing.set()


def name_of(pod: Json) -> str:
    """Its container's. Podman resolves these too, so they must differ from the Services' names."""
    return f"pod-{pod['metadata']['name']}"


def _services_of(pod: Json) -> list[str]:
    services, labels = api(f"{NAMESPACE}/services")["items"], pod["metadata"]["labels"].items()
    return [service["metadata"]["name"] for service in services if service["spec"]["selector"].items() <= labels]


def _probe(pod: Json, address: str) -> bool:
    (container,) = pod["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container.get("ports", ())}
    for probe in (probe for key, probe in container.items() if key.endswith("Probe")):
        if "httpGet" in probe:
            fetch(f"http://{address}:{ports[probe['httpGet']['port']]}{probe['httpGet']['path']}")
        else:
            socket.create_connection((address, ports[probe["tcpSocket"]["port"]]), 5).close()
    return bool(ports) or not attempt("podman", "exec", name_of(pod), "true").returncode


def _report(pod: Json, status: Json) -> None:
    api(f"{NAMESPACE}/pods/{pod['metadata']['name']}/status", "PATCH", {"status": status})
