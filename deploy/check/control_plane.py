"""A real etcd, API server and controller manager, with no nodes."""

import json
import os
import secrets
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from deploy.check.harness import Failed, eventually, fetch, run, server

HOST, PORT = "10.90.0.1", 6443
"""On the step's own loopback device, where containers reach it too."""
AUTHORITY = Path("certificates/apiserver.crt")
NAMESPACE = "/api/v1/namespaces/hetcdc"

_TOKEN = secrets.token_hex()
_CONTROLLERS = "deployment,replicaset,statefulset,job,disruption,serviceaccount,root-ca-cert-publisher"


def api(path: str, method: str = "GET", body: object = None) -> Any:
    """As the administrator. It gives None for what does not exist."""
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    request = urllib.request.Request(
        f"https://{HOST}:{PORT}{path}",
        None if body is None else json.dumps(body).encode(),
        {"Authorization": f"Bearer {_TOKEN}", "Content-Type": kind},
        method=method,
    )
    trust = ssl.create_default_context(cafile=AUTHORITY)
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        with urllib.request.urlopen(request, timeout=30, context=trust) as response:
            text = response.read()
            return json.loads(text) if response.headers.get_content_type() == "application/json" else text
    except urllib.error.HTTPError as error:
        if error.code == 404:
            return None
        raise Failed(f"{method} {path}: {error.read().decode()[-500:]}") from None


@contextmanager
def control_plane() -> Iterator[None]:
    run("ip", "address", "add", f"{HOST}/32", "dev", "lo")
    _write_settings()
    with ExitStack() as servers:
        etcd = "etcd", "--data-dir=/run/etcd", "--advertise-client-urls=http://127.0.0.1:2379"
        servers.enter_context(server("etcd", *etcd, env={"ETCD_UNSUPPORTED_ARCH": "arm64"}))
        eventually("etcd", lambda: fetch("http://127.0.0.1:2379/health"))
        servers.enter_context(
            server(
                "apiserver",
                "kube-apiserver",
                "--etcd-servers=http://127.0.0.1:2379",
                f"--bind-address={HOST}",
                f"--advertise-address={HOST}",
                f"--cert-dir={AUTHORITY.parent}",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.91.0.0/24",
                "--authorization-mode=RBAC",
                "--token-auth-file=tokens.csv",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=accounts.key",
                "--service-account-signing-key-file=accounts.key",
            )
        )
        eventually("the API server", lambda: api("/readyz"), 180, 1)
        manager = "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0", f"--root-ca-file={AUTHORITY}"
        servers.enter_context(server("manager", "kube-controller-manager", *manager, f"--controllers={_CONTROLLERS}"))
        eventually("the controllers", lambda: api("/api/v1/namespaces/default/serviceaccounts/default"), 120, 1)
        yield


def _write_settings() -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    Path("accounts.key").write_bytes(key.private_bytes(*form))
    Path("tokens.csv").write_text(f"{_TOKEN},admin,admin,system:masters\n")
    cluster = {"server": f"https://{HOST}:{PORT}", "certificate-authority": str(AUTHORITY.absolute())}
    settings = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "check", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": _TOKEN}}],
        "contexts": [{"name": "check", "context": {"cluster": "check", "user": "admin"}}],
        "current-context": "check",
    }
    Path("kubeconfig").write_text(json.dumps(settings))
    os.environ["KUBECONFIG"] = str(Path("kubeconfig").absolute())
