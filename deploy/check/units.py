"""Services started with the commands and settings of the systemd units, though not by systemd."""

import re
import subprocess
import sys
from contextlib import AbstractContextManager
from pathlib import Path

from deploy.check.harness import PROJECT, attempt, require, server


def verify_units() -> None:
    units = [Path(unit.name) for unit in (PROJECT / "deploy/systemd").iterdir()]
    for unit in units:
        unit.write_text(_text_of(unit.name))
    done = attempt("systemd-analyze", "verify", *(unit.absolute() for unit in units))
    require(not done.returncode and "hetcdc" not in done.stderr, done.stderr)  # a misspelt key is only a warning


def service(name: str, host: str, **settings: str) -> AbstractContextManager[subprocess.Popen[bytes]]:
    """It reads the credentials in `keys`, and keeps its state in the folder `host`."""
    text = _text_of(f"hetcdc-{name}.service").replace("%d", "keys").replace("%S", host)
    pairs = " ".join(re.findall(r"^Environment=(.*)", text, re.MULTILINE)).split()
    own = {f"HETCDC_{key.upper()}": value for key, value in settings.items()}
    (command,) = re.findall(r"^ExecStart=(.*)", text, re.MULTILINE)
    return server(host, *command.split(), env=dict(pair.split("=", 1) for pair in pairs) | own)


def _text_of(unit: str) -> str:
    return (PROJECT / "deploy/systemd" / unit).read_text().replace("/opt/hetcdc", sys.prefix)
