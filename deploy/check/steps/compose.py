"""The compose stack, all but Grafana, driven by docker-compose with the manual's commands."""

import json
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deploy.check import podman
from deploy.check.harness import PROJECT, attempt, claim, eventually, metric, require, run, server
from deploy.check.isolation import CGROUP
from deploy.check.manual import follow
from deploy.check.queries import require_watching

_COMPOSE = "docker", "compose"
_FROM_OUTSIDE = "--coordinator=127.0.0.1:7070", "--credentials=keys"


def main() -> None:
    with podman.engine(), _docker_api():
        _configure()
        said = follow("docker compose up --build")
        with claim("it comes up, and sorts over multicast"):
            require("coded over multicast" in said and "same records" in said, said)
            workers = [*_containers("worker"), *_containers("worker-large")]
            require(all(_datagrams_received(worker) > 1000 for worker in workers), "multicast did not arrive")
        with claim("no running container has the authority's key"):
            names = run("podman", "ps", "--quiet").split()
            found = "".join(attempt("podman", "exec", name, "ls", "-R", "/etc/hetcdc").stdout for name in names)
            require(found.count("tls.key") == 5 and "ca.key" not in found, found)
        with claim("the credentials can be fetched, and show unequal workers from outside"):
            follow("docker compose cp")
            require(sorted(int(w["capacity_bytes"]) // 10**9 for w in _workers()) == [2, 2, 2, 6], _workers())
        with claim("a job on datasets works from outside"):
            run("hetcdc", "sort", "dataset:example", "-o", "dataset:outside", *_FROM_OUTSIDE)
        with claim("an ordinary user sorts local files from inside"):
            run("hetcdc", "gen", "data", "--size=10MB")
            os.chown(".", 1234, 1234)
            follow("client sort data", "id() { echo 1234; }")
            run("hetcdc", "validate", "sorted", "--against", "data")
        with claim("renewal, down and up keep the datasets"):
            _renew_and_recreate()
        with claim("workers scale, and Prometheus finds them all"):
            follow("--scale worker=5")
            _wait_for_workers(6)
            require_watching("127.0.0.1:9090", 7)
        with claim("a job outlives a worker's container"):
            _kill_in_mid_job()


def _configure() -> None:
    stack = PROJECT / "deploy/compose.yaml"
    services = json.loads(run(*_COMPOSE, "-f", stack, "--profile=*", "config", "--format=json"))["services"]
    with claim("ports are on localhost only, roots are read-only, and mounted files exist"):
        for name, service in services.items():
            require(all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ())), name)
            require(service["read_only"], name)
            require(all(Path(v["source"]).exists() for v in service["volumes"] if v["type"] == "bind"), name)
    override: dict[str, dict[str, object]] = {name: {"cgroup_parent": CGROUP} for name in services}
    override["grafana"]["profiles"] = ["unobtainable"]
    Path("override.json").write_text(json.dumps({"services": override}))
    os.environ["COMPOSE_FILE"] = f"{stack}:{Path('override.json').absolute()}"


@contextmanager
def _docker_api() -> Iterator[None]:
    os.environ.update(DOCKER_HOST="unix:///run/podman.sock", DOCKER_BUILDKIT="0")
    ended = threading.Event()

    def check_health() -> None:  # podman leaves this to systemd
        while not ended.wait(1):
            for name in attempt("podman", "ps", "--quiet", "--filter=health=starting").stdout.split():
                attempt("podman", "healthcheck", "run", name)

    with server("podman", "podman", "system", "service", "--time=0", os.environ["DOCKER_HOST"]):
        eventually("podman's socket", Path("/run/podman.sock").exists)
        threading.Thread(target=check_health, daemon=True).start()
        try:
            yield
        finally:
            ended.set()


def _containers(service: str) -> list[dict[str, Any]]:
    label = f"--filter=label=com.docker.compose.service={service}"
    return podman.inspect(*run("podman", "ps", "--quiet", label).split())


def _datagrams_received(container: dict[str, Any]) -> int:
    counters = Path(f"/proc/{container['State']['Pid']}/net/netstat").read_text().splitlines()
    names, values = (line.split() for line in counters if line.startswith("IpExt:"))
    return int(values[names.index("InMcastOctets")]) // 1500


def _from_inside(expected: str, *arguments: str) -> None:
    """By what it prints: podman's API can lose the exit status of a container that is removed."""
    done = attempt(*_COMPOSE, "run", "--rm", "client", *arguments)
    require(expected in done.stdout, done.stdout + done.stderr)


def _workers() -> list[dict[str, Any]]:
    return list(json.loads(run("hetcdc", "status", "--json", *_FROM_OUTSIDE))["workers"])


def _wait_for_workers(count: int) -> None:
    eventually(f"{count} workers", lambda: len(_workers()) == count)


def _renew_and_recreate() -> None:
    follow("credentials renew credentials")
    run(*_COMPOSE, "down")
    run(*_COMPOSE, "up", "--detach", "--wait")
    _wait_for_workers(4)  # with the certificate that was fetched before
    run(*_COMPOSE, "cp", "coordinator:/etc/hetcdc/credentials/tls.crt", "renewed.crt")
    require(Path("renewed.crt").read_text() != Path("keys/tls.crt").read_text(), "the certificate is the old one")
    _from_inside("same records", "validate", "dataset:outside", "--against", "dataset:example")


def _kill_in_mid_job() -> None:
    _from_inside("Wrote", "gen", "dataset:large", "--size=400MB", "--file-sizes=20MB", "--values=random")
    victim, coordinator = _containers("worker-large")[0], podman.address_of(_containers("coordinator")[0])
    metrics = f"{podman.address_of(victim)}:9070"
    idle_s = metric(metrics, "process_cpu_seconds_total")
    with ThreadPoolExecutor() as pool:
        sort = "sort", "dataset:large", "-o", "dataset:survivor", "--scheme=coded", "--transport=multicast"
        job = pool.submit(run, "hetcdc", *sort, *_FROM_OUTSIDE)
        eventually(
            "the worker to be at work",
            lambda: (
                metric(metrics, "hetcdc_worker_jobs") and metric(metrics, "process_cpu_seconds_total") > idle_s + 0.3
            ),
            every_s=0.05,
        )
        run("podman", "kill", victim["Id"])
        require(metric(f"{coordinator}:9070", "hetcdc_active_jobs") or job.exception(), "the job had ended already")
        job.result()
    _from_inside("same records", "validate", "dataset:survivor", "--against", "dataset:large")
