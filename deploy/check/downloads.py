"""All that needs the network, fetched before any step starts."""

import os
import platform
import shutil
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path

from deploy.check.harness import PROJECT, WORK, run

CACHE = Path(os.environ.get("CHECK_CACHE") or WORK / "downloads").absolute()
BIN = WORK / "bin"
CONDA = CACHE / "conda"
DEBIAN = CACHE / "debian"
ROOT = CACHE / "root"
WHEELS = WORK / "wheels"
EMULATOR = None if platform.machine() == "x86_64" else "/usr/bin/qemu-x86_64"
ADDED_PACKAGE = "sortedcontainers"
"""It stands for what a user's job imports."""

_CONDA_PACKAGES = ("docker-compose", "grpcurl", "kubernetes-client", "kubernetes-server", "minio-server", "prometheus")
_CONDA_PROGRAMS = ("docker-compose", "grpcurl", "kubectl", "kube-apiserver", "kube-controller-manager", "minio")
_PYTHON_NEEDS = "libbz2-1.0,libexpat1,libffi8,liblzma5,libreadline8,libsqlite3-0,libssl3,libstdc++6,libzstd1"


def fetch_programs() -> None:
    """conda-forge builds these for x86 only, so other machines emulate them."""
    create = ("micromamba", "create", "--yes", "--quiet", "--platform", "linux-64", "--channel", "conda-forge")
    _once(CONDA, lambda folder: run(*create, "--prefix", folder, *_CONDA_PACKAGES))
    emulator = f"{EMULATOR} -L /usr/x86_64-linux-gnu" if EMULATOR else ""
    for name in _CONDA_PROGRAMS:
        _launcher(name, f'exec {emulator} "{CONDA}/bin/{name}" "$@"')
    _launcher("docker", '[ "$1" = compose ] && shift && exec docker-compose "$@"')


def fetch_debian_programs() -> None:
    """Unpacked and not installed, which would start them on this machine's own network."""

    def unpack(folder: Path) -> None:
        folder.mkdir()
        run("apt-get", "download", "etcd-server", "prometheus", cwd=folder)
        for package in folder.glob("*.deb"):
            run("dpkg-deb", "--extract", package, folder)

    _once(DEBIAN, unpack)
    for name in ("etcd", "prometheus", "promtool"):
        _launcher(name, f'exec "{DEBIAN}/usr/bin/{name}" "$@"')


def fetch_root() -> None:
    sources = filter(Path.exists, (Path("/etc/apt/sources.list"), Path("/etc/apt/sources.list.d/debian.sources")))
    options = "--quiet", "--variant=essential", f"--include={_PYTHON_NEEDS}"
    # Its own mount namespace takes its mounts with it, however it ends.
    _once(ROOT, lambda folder: run("unshare", "--mount", "mmdebstrap", *options, "bookworm", folder, *sources))


def fetch_wheels() -> None:
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    needs = [*project["project"]["dependencies"], *project["build-system"]["requires"], ADDED_PACKAGE]
    for extra in ("tables", "s3"):
        needs += project["project"]["optional-dependencies"].get(extra, [])
    download = sys.executable, "-m", "pip", "download", "--quiet", "--constraint", PROJECT / "constraints.txt"
    run(*download, "--dest", WHEELS, *needs)


def _once(folder: Path, make: Callable[[Path], object]) -> Path:
    done = folder.with_suffix(".done")
    if not done.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        make(folder)
        done.touch()
    return folder


def _launcher(name: str, script: str) -> None:
    BIN.mkdir(exist_ok=True)
    (BIN / name).write_text(f"#!/bin/sh\n{script}\n")
    (BIN / name).chmod(0o755)
