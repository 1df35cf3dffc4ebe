"""What the steps share: commands, servers, waiting, and the record of what held."""

import json
import os
import subprocess
import textwrap
import time
import traceback
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).parents[2]
WORK = Path(os.environ["CHECK_WORK"])
RESULTS = WORK / "results"
COMMAND_TIMEOUT_S = 300
_SHOWN_CHARACTERS = 4000


class Failed(Exception):
    pass


def require(condition: object, otherwise: object) -> None:
    if not condition:
        raise Failed(otherwise)


@contextmanager
def claim(text: str) -> Iterator[None]:
    """One counted result. After a failure the step goes on, so that one run shows all that is wrong."""
    started = time.monotonic()
    try:
        yield
    except Exception as error:
        detail = str(error) if isinstance(error, Failed) else traceback.format_exc()
        print(f"FAILED  {text}\n{textwrap.indent(detail, ' ' * 8)}", flush=True)
        outcome = "failed"
    else:
        print(f"ok      {text} ({time.monotonic() - started:.0f} s)", flush=True)
        outcome = "passed"
    with RESULTS.open("a") as results:
        print(outcome, file=results)


def attempt(*command: object, stdin: str = "", cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    return subprocess.run(
        words, input=stdin, cwd=cwd, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_S, check=False
    )


def run(*command: object, stdin: str = "", cwd: Path | None = None) -> str:
    done = attempt(*command, stdin=stdin, cwd=cwd)
    said = (done.stdout[-_SHOWN_CHARACTERS:] + done.stderr[-_SHOWN_CHARACTERS:]).strip()
    require(not done.returncode, f"`{' '.join(done.args)[:300]}` ended with {done.returncode}:\n{said}")
    return done.stdout


def refusal(*command: object) -> str:
    """What a command that must fail says."""
    done = attempt(*command)
    require(done.returncode, f"`{' '.join(done.args)}` should have failed:\n{done.stdout}")
    return done.stdout + done.stderr


def eventually[T](what: str, condition: Callable[[], T], timeout_s: float = 90, every_s: float = 0.3) -> T:
    """A server that is not up yet counts as not yet."""
    deadline, cause = time.monotonic() + timeout_s, ""
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except (OSError, Failed) as error:
            cause = f": {error}"
        time.sleep(every_s)
    raise Failed(f"waited {timeout_s:g} s for {what}{cause}")


@contextmanager
def server(name: str, *command: object, env: Mapping[str, str] = {}) -> Iterator[subprocess.Popen[bytes]]:
    """Its output goes to NAME.log, whose end is shown if the step breaks off."""
    log = Path(f"{name}.log")
    with log.open("ab") as output:
        process = subprocess.Popen(
            [str(word) for word in command], stdout=output, stderr=output, env={**os.environ, **env}
        )
    try:
        yield process
    except Exception:
        print(f"-- the end of {log}\n{log.read_text(errors='replace')[-1500:]}")
        raise
    finally:
        process.kill()
        process.wait()


def fetch(url: str) -> str:
    with urllib.request.urlopen(url, timeout=15) as response:
        return str(response.read().decode())


def fetch_json(url: str) -> Any:
    return json.loads(fetch(url))


def metric(address: str, name: str) -> float:
    """The sum of its series, straight from a service."""
    lines = fetch(f"http://{address}/metrics").splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith((f"{name} ", f"{name}{{")))
