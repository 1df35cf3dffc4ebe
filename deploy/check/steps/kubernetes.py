"""k8s/ and its overlays on a real control plane, with the pods on podman."""

import json
from pathlib import Path
from typing import Any

from deploy.check import podman
from deploy.check.control_plane import NAMESPACE, api, control_plane
from deploy.check.harness import PROJECT, attempt, claim, eventually, require, run
from deploy.check.kubelet import Kubelet, kubelet
from deploy.check.manual import block_with, follow
from deploy.check.queries import require_watching

_KUBECTL = "kubectl", "--namespace=hetcdc"
_CLIENT = "podman", "exec", "pod-client", "hetcdc"
_PODS = 6
"""The coordinator, four workers and the client."""


def main() -> None:
    for name in ("k8s", "deploy"):
        Path(name).symlink_to(PROJECT / name)
    with podman.engine(), control_plane(), kubelet() as node:
        with claim("one command applies it to an empty cluster, with no warning"):
            _quietly("bash", "-ec", block_with("kubectl apply -f k8s/"))
        _quietly("kubectl", "apply", "-f", "deploy/client-pod.yaml")
        node.wait_until_ready(_PODS)
        _check_admission()
        with claim("workers follow their pods' limits and nodes"):
            for worker in _workers(4):
                sizes = int(worker["capacity_bytes"]), int(worker["memory_bytes"]), worker["cores"]
                require(sizes == (5 * 2**30, 2**29, 2) and worker["zone"].startswith("node-"), worker)
        with claim("the client's pod sorts local files, and stores them"):
            run(*_CLIENT, "gen", "data", "--size=20MB", "--file-sizes=3MB")
            run(*_CLIENT, "sort", "data", "-o", "sorted")
            run(*_CLIENT, "validate", "sorted", "--against", "data")
            run(*_CLIENT, "put", "kept", "data", "--replication=2")
        _check_credentials(node)
        _check_overlays(node)


def _check_admission() -> None:
    with claim("Pod Security is enforced"):
        done = attempt(*_KUBECTL, "run", "plain", "--image=hetcdc:local", "--dry-run=server")
        require(done.returncode and 'violates PodSecurity "restricted' in done.stderr, done.stderr)
    with claim("the bootstrap may create Secrets, and not read them"):
        for verb in ("create", "get", "list", "update", "delete"):
            asked = {"namespace": "hetcdc", "verb": verb, "resource": "secrets"}
            review = {"spec": {"user": "system:serviceaccount:hetcdc:bootstrap", "resourceAttributes": asked}}
            answer = api("/apis/authorization.k8s.io/v1/subjectaccessreviews", "POST", review)
            require(answer["status"]["allowed"] == (verb == "create"), answer)
    with claim("the disruption budget lets one worker go"):
        budget = "/apis/policy/v1/namespaces/hetcdc/poddisruptionbudgets/worker"
        eventually("the budget", lambda: api(budget)["status"]["disruptionsAllowed"] == 1, 30)


def _check_credentials(node: Kubelet) -> None:
    with claim("no pod is given the authority's key"):
        require(list(Path("pods").glob("*/*/tls.key")) and not list(Path("pods").glob("*/*/ca.key")), "one is")
    with claim("a second bootstrap leaves the credentials alone"):
        before = api(f"{NAMESPACE}/secrets/credentials")
        job = "/apis/batch/v1/namespaces/hetcdc/jobs/bootstrap"
        api(f"{job}?propagationPolicy=Background", "DELETE")
        _quietly("kubectl", "apply", "-f", "k8s/")
        eventually("the Job", lambda: api(job)["status"].get("succeeded"))
        require(api(f"{NAMESPACE}/secrets/credentials") == before, "they changed")
    with claim("the credentials can be fetched and renewed, and the old ones still work"):
        follow("mkdir -m 700 keys")
        old = Path("keys/tls.crt").read_text()
        follow("rollout restart deployment/worker")
        run(*_KUBECTL, "rollout", "status", "deployment/worker")
        node.wait_until_ready(_PODS)
        served = run("podman", "exec", "pod-coordinator-0", "cat", "/etc/hetcdc/credentials/tls.crt")
        require(old != served == Path("keys/tls.crt").read_text(), "the coordinator has the old certificate")
        _workers(4)
    with claim("a dataset outlives the replacement of every worker"):
        run(*_CLIENT, "sort", "dataset:kept", "-o", "again")
        run(*_CLIENT, "validate", "again", "--against", "data")


def _check_overlays(node: Kubelet) -> None:
    with claim("each restricted overlay is admitted with no warning"):
        overlays = [overlay for overlay in Path("deploy/overlays").iterdir() if overlay.name != "multicast"]
        Path("overlays.yaml").write_text("---\n".join(run("kubectl", "kustomize", overlay) for overlay in overlays))
        _quietly("kubectl", "apply", "--dry-run=server", "-f", "overlays.yaml")  # once: an emulated apply is slow
    with claim("volumes, pools, the relay and monitoring run together"):
        Path("together").mkdir()
        components = [f"../deploy/components/{name}" for name in ("pools", "volumes", "relay")]
        overlay_file = {"resources": ["../k8s"], "components": [*components, "../deploy/monitoring"]}
        Path("together/kustomization.yaml").write_text(json.dumps(overlay_file))
        _quietly("kubectl", "apply", "-k", "together")
        node.wait_until_ready(_PODS + 8)  # six more workers, the relay and Prometheus
        _scale(node, "deployment/worker", replicas=0, pods=_PODS + 4)
        require(sorted(worker["reduce_share"] for worker in _workers(6)) == [1, 1, 1, 1, 2, 2], "no pools")
        eventually("the relay", lambda: json.loads(run(*_CLIENT, "status", "--json"))["relays"])
        said = run(*_CLIENT, "sort", "data", "-o", "dataset:lasting", "--scheme=coded", "--transport=relay")
        require("coded over relay" in said, said)
        (prometheus,) = api(f"{NAMESPACE}/pods?labelSelector=app.kubernetes.io/name=prometheus")["items"]
        require_watching(f"{prometheus['status']['podIP']}:9090", 8)
    with claim("with volumes, a dataset outlives scaling to zero"):
        _scale(node, "statefulset/worker", "statefulset/worker-large", replicas=0, pods=4)
        _scale(node, "statefulset/worker", replicas=4, pods=8)
        _scale(node, "statefulset/worker-large", replicas=2, pods=10)
        _workers(6)
        run(*_CLIENT, "validate", "dataset:lasting", "--against", "data")
    node.closing.set()
    with claim("the multicast overlay is applied with no warning, and its pods are admitted"):
        _quietly("kubectl", "apply", "-k", "deploy/overlays/multicast")
        eventually("a pod", lambda: any(pod["spec"].get("hostNetwork") for pod in api(f"{NAMESPACE}/pods")["items"]))


def _scale(node: Kubelet, *workloads: str, replicas: int, pods: int) -> None:
    run(*_KUBECTL, "scale", *workloads, f"--replicas={replicas}")
    node.wait_until_ready(pods)


def _quietly(*command: object) -> None:
    done = attempt(*command)
    require(not done.returncode and not done.stderr, done.stderr)


def _workers(count: int) -> list[dict[str, Any]]:
    def all_of_them() -> list[dict[str, Any]]:
        workers = json.loads(run(*_CLIENT, "status", "--json"))["workers"]
        return workers if len(workers) == count else []

    return eventually(f"{count} workers", all_of_them)
