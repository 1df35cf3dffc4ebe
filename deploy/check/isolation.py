"""A step gets its own network, with no route out, and its own mounts and process ids.

When it ends, however that happens, the kernel ends its processes and drops its mounts.
"""

import importlib
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from deploy.check.downloads import BIN
from deploy.check.harness import PROJECT, WORK, Failed, require, run

CGROUP = WORK.name
"""Relative, so that containers stay within the caller's limits."""
_STEP_TIMEOUT_S = 600
_UNSHARE = ("unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", "catatonit", "--")


def run_isolated(step: str) -> bool:
    folder = WORK / step
    (folder / "tmp").mkdir(parents=True, exist_ok=True)
    # None of the caller's proxies, cloud keys or cluster settings get in.
    environment = {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "HOME": str(folder),
        "TMPDIR": str(folder / "tmp"),
        "LANG": "C.UTF-8",
        "PYTHONPATH": str(PROJECT),
        "PYTHONPYCACHEPREFIX": str(WORK / "bytecode"),
        "AWS_EC2_METADATA_DISABLED": "true",
        **{name: value for name, value in os.environ.items() if name.startswith("CHECK_")},
    }
    command = [*_UNSHARE, sys.executable, "-u", "-m", __name__, step]
    process = subprocess.Popen(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL)
    try:
        return process.wait(_STEP_TIMEOUT_S) == 0
    except subprocess.TimeoutExpired:
        return False
    finally:
        process.kill()
        process.wait()
        _remove_cgroups()


def _remove_cgroups() -> None:
    for _ in range(50):  # a group is busy until its last process has gone
        ours = [path for path, _, _ in Path("/sys/fs/cgroup").walk(top_down=False) if CGROUP in path.parts]
        if not ours:
            return
        for path in ours:
            with suppress(OSError):
                path.rmdir()
        time.sleep(0.1)


def _settle_in() -> None:
    require(os.getppid() == 1 and not run("ip", "route"), "not isolated")
    run("ip", "link", "set", "lo", "up")
    resolver = Path("resolv.conf")
    resolver.write_text("nameserver 127.0.0.1\n")
    run("mount", "--bind", resolver, "/etc/resolv.conf")
    for folder in ("/run", "/dev/shm", "/var/lib/containers"):  # podman keeps state here, whatever it is told
        if Path(folder).is_dir():
            run("mount", "-t", "tmpfs", "tmpfs", folder)


if __name__ == "__main__":
    try:
        _settle_in()
        importlib.import_module(f"deploy.check.steps.{sys.argv[1]}").main()
    except Failed as failure:
        sys.exit(str(failure))
