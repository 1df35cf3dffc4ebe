"""The peers' own Python environment."""

import hashlib
import json
import os
import sys
from functools import cache
from pathlib import Path

from harness import ROOT, output_of

SOURCES = ROOT / "benchmarks/peers"


@cache
def peers_bin() -> Path:
    """uv makes it once for each Python and set of requirements, in the user's cache."""
    requirements = SOURCES / "requirements.txt"
    version = hashlib.sha256(sys.version.encode() + requirements.read_bytes()).hexdigest()[:12]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hetcdc", f"peers-{version}")
    if not (folder / "complete").exists():
        print(f"Installing the peers in {folder}", file=sys.stderr)
        output_of("uv", "venv", "--clear", "--python", sys.executable, folder)
        output_of("uv", "pip", "install", "--compile-bytecode", "--python", folder, "--requirements", requirements)
        (folder / "complete").touch()
    return folder / "bin"


def peer_versions() -> str:
    listed = json.loads(output_of("uv", "pip", "list", "--python", peers_bin().parent, "--format", "json"))
    versions = {package["name"]: package["version"] for package in listed}
    java, sort = (output_of(program, "--version").partition("\n")[0] for program in ("java", "sort"))
    return ", ".join([*(f"{name} {versions[name.lower()]}" for name in ("DuckDB", "Dask", "PySpark")), java, sort])
