"""A private podman, with stand-ins for the public images, which no step can pull."""

import json
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deploy.check import downloads
from deploy.check.harness import PROJECT, WORK, attempt, require, run
from deploy.check.isolation import CGROUP

IMAGE = "docker.io/library/hetcdc:local"
GATEWAY = "10.89.0.1"
"""Of the first network that podman makes."""
RUN = ("podman", "run", "--pull=never", f"--cgroup-parent={CGROUP}")

_STORAGE = f'[storage]\ndriver = "overlay"\ngraphroot = "{WORK}/store"\nrunroot = "/run/containers/storage"\n'
_SETTINGS = f"""
[containers]
cgroups = "no-conmon"
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
dns_servers = ["{GATEWAY}"]
log_driver = "k8s-file"
http_proxy = false
[network]
network_backend = "netavark"
network_config_dir = "/run/containers/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


@contextmanager
def engine() -> Iterator[None]:
    """The images are built once and stay for later steps. Containers and volumes do not."""
    for variable, content in (("CONTAINERS_STORAGE_CONF", _STORAGE), ("CONTAINERS_CONF", _SETTINGS)):
        os.environ[variable] = str(WORK / variable)
        (WORK / variable).write_text(content)
    os.environ["BUILDAH_ISOLATION"] = "chroot"  # needs no cgroup
    if attempt("podman", "image", "exists", IMAGE).returncode:
        _import_prometheus(Path("root"))
        _import_base(Path("root"))
        build(IMAGE)
    try:
        yield
    finally:
        attempt("podman", "rm", "--all", "--force", "--time=0", "--volumes")
        attempt("podman", "volume", "prune", "--force")


def build(tag: str, *options: str) -> None:
    run(
        "podman",
        "build",
        "--pull-never",
        "--format=docker",
        "-f",
        "deploy/Dockerfile",
        "-t",
        tag,
        *options,
        ".",
        cwd=PROJECT,
    )


def inspect(*containers: str) -> list[dict[str, Any]]:
    return list(json.loads(run("podman", "container", "inspect", *containers)))


def address_of(container: dict[str, Any]) -> str:
    (network,) = container["NetworkSettings"]["Networks"].values()
    return str(network["IPAddress"])


def _import_prometheus(root: Path) -> None:
    """conda-forge's, since Debian's cannot discover pods."""
    run("cp", "--archive", downloads.ROOT, root)
    shutil.copy(downloads.CONDA / "bin/prometheus", root / "usr/bin")
    command = ["/usr/bin/prometheus"]
    if downloads.EMULATOR:
        command.insert(0, downloads.EMULATOR)
        shutil.copy(downloads.EMULATOR, root / "usr/bin")
        for library in re.findall(r"=> (/\S+)", run("ldd", downloads.EMULATOR)):
            shutil.copy(library, root / "usr/lib")
    run("install", "-d", "-o", "65534", "-g", "65534", root / "prometheus")
    name = _named_in("compose.yaml", r"image: (prom/\S+)")
    _import(root, f"docker.io/{name}", f"ENTRYPOINT {json.dumps(command)}", "USER 65534")


def _import_base(root: Path) -> None:
    run("cp", "--archive", downloads.ROOT, root)
    _copy_python(root / "usr/local")
    run("ldconfig", "-r", root)
    shutil.copytree(downloads.WHEELS, root / "wheels")
    offline = "ENV PIP_NO_INDEX=1", "ENV PIP_FIND_LINKS=/wheels", "ENV PATH=/usr/local/bin:/usr/bin:/usr/sbin"
    _import(root, "docker.io/library/" + _named_in("Dockerfile", r"BASE_IMAGE=(\S+)"), *offline)


def _copy_python(target: Path) -> None:
    prefix = Path(sys.base_prefix).resolve()
    require(prefix != Path("/usr"), "the stand-in base image needs a Python with a folder of its own, such as uv's")
    unneeded = shutil.ignore_patterns("site-packages", "test", "*.a")
    shutil.copytree(prefix / "lib", target / "lib", symlinks=True, ignore=unneeded, dirs_exist_ok=True)
    shutil.copy(prefix / "bin" / f"python{sysconfig.get_python_version()}", target / "bin/python")


def _named_in(file: str, pattern: str) -> str:
    return str(re.findall(pattern, (PROJECT / "deploy" / file).read_text())[0])


def _import(root: Path, name: str, *changes: str) -> None:
    run("tar", "--create", "--file=root.tar", "--directory", root, ".")
    run("podman", "import", *(f"--change={change}" for change in changes), "root.tar", name)
    run("rm", "-r", "root.tar", root)
