"""The image builds, and works without root and without writing to itself."""

from deploy.check import podman
from deploy.check.downloads import ADDED_PACKAGE
from deploy.check.harness import claim, refusal, require, run

_CONFINED = (*podman.RUN, "--rm", "--network=none", "--read-only", "--cap-drop=ALL")


def main() -> None:
    with podman.engine():
        with claim("it runs as an ordinary user, and holds no source tree"):
            require(run(*_CONFINED, podman.IMAGE, "id", "-u").strip() == "10001", "another user")
            run(*_CONFINED, podman.IMAGE, "test", "!", "-e", "/src")
        with claim("it sorts on a read-only root"):
            script = "cd /tmp; hetcdc gen in --size 5MB; hetcdc sort in -o out; hetcdc validate out --against in"
            run(*_CONFINED, podman.IMAGE, "sh", "-ec", script)
        with claim("it has the tables and s3 extras"):
            run(*_CONFINED, podman.IMAGE, "python", "-c", "import obstore, pyarrow")
        with claim("PACKAGES adds a Python package"):
            importing = "python", "-c", f"import {ADDED_PACKAGE}"
            require("ModuleNotFoundError" in refusal(*_CONFINED, podman.IMAGE, *importing), "it was there already")
            podman.build("added", f"--build-arg=PACKAGES={ADDED_PACKAGE}>=2")
            run(*_CONFINED, "added", *importing)
