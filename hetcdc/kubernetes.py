"""`python -m hetcdc.kubernetes SECRET`, in a pod: store new credentials as a Secret, unless it exists.

It only ever creates, so its service account needs no right to read a Secret, and two runs cannot disagree.
"""

import json
import os
import ssl
import tempfile
from http import HTTPStatus
from http.client import HTTPSConnection
from pathlib import Path

from hetcdc.commands import make_app, run_app
from hetcdc.credentials import create_credentials
from hetcdc.errors import BadState, Unreachable

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TIMEOUT_S = 30


def bootstrap(secret: str, /) -> None:
    """Make a cluster's credentials, once, as a Secret in this pod's namespace."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        raise BadState("this runs in a Kubernetes pod; elsewhere, use `hetcdc credentials init DIR`")
    with tempfile.TemporaryDirectory() as folder:
        create_credentials(Path(folder))
        files = {path.name: path.read_text() for path in Path(folder).iterdir()}
    namespace, token = ((_ACCOUNT / name).read_text().strip() for name in ("namespace", "token"))
    trust = ssl.create_default_context(cafile=_ACCOUNT / "ca.crt")
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many clusters' authorities lack the key identifiers that it wants
    server = HTTPSConnection(host, int(port), timeout=_TIMEOUT_S, context=trust)
    try:
        server.request(
            "POST",
            f"/api/v1/namespaces/{namespace}/secrets",
            json.dumps({"metadata": {"name": secret}, "type": "kubernetes.io/tls", "stringData": files}),
            {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
        )
        response = server.getresponse()
    except OSError as error:
        raise Unreachable(f"cannot reach the Kubernetes API at {host}:{port}: {error}") from None
    match response.status:
        case HTTPStatus.CREATED:
            print(f"Created the Secret {secret}.")
        case HTTPStatus.CONFLICT:
            print(f"The Secret {secret} exists already, and stays as it is.")
        case _:
            raise BadState(f"cannot create the Secret {secret}: {response.read().decode(errors='replace').strip()}")


if __name__ == "__main__":
    app = make_app("hetcdc.kubernetes")
    app.default(bootstrap)
    run_app(app)
