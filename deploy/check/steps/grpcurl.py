"""The grpcurl page's examples, and strangers at every gRPC port."""

import json
import os
import subprocess
from pathlib import Path

from deploy.check.harness import COMMAND_TIMEOUT_S, claim, refusal, require, run
from deploy.check.manual import shell_blocks
from hetcdc.testbed import start_cluster


def main() -> None:
    with start_cluster([{}] * 4, relay=True) as cluster:
        assert cluster.credentials
        os.environ.update(cluster.environment)
        status = json.loads(cluster.run("status", "--json"))
        run("hetcdc", "credentials", "init", "strangers")
        ports = {
            "coordinator": cluster.address,
            "worker": status["workers"][0]["address"],
            "relay": status["relays"][0],
        }
        for service, address in ports.items():
            with claim(f"the {service} answers the cluster's certificate, and no other"):
                _knock(address, cluster.credentials, Path("strangers"))
        with claim("every example in docs/grpcurl.md runs"):
            _follow_page()


def _knock(address: str, ours: Path, theirs: Path) -> None:
    trusting = "grpcurl", "-connect-timeout=5", "-authority=hetcdc", f"-cacert={ours}/ca.crt"
    said = run(*trusting, f"-cert={ours}/tls.crt", f"-key={ours}/tls.key", address, "list")
    require("hetcdc.v1." in said, said)
    for stranger in (
        trusting,
        (*trusting, f"-cert={theirs}/tls.crt", f"-key={theirs}/tls.key"),
        ("grpcurl", "-connect-timeout=2", "-plaintext"),
    ):
        said = refusal(*stranger, address, "list")
        require("Failed to dial" in said or "Failed to list services" in said, said)


def _follow_page() -> None:
    blocks = shell_blocks("grpcurl.md")
    require(blocks, "it has no examples")
    Path("examples").mkdir()
    with Path("examples.log").open("w") as log:  # not a pipe, which an example's background job would hold open
        command = "bash", "-e", "-x", "-c", "\n".join(blocks)
        done = subprocess.run(command, cwd="examples", stdout=log, stderr=log, timeout=COMMAND_TIMEOUT_S, check=False)
    require(not done.returncode, Path("examples.log").read_text()[-4000:])
