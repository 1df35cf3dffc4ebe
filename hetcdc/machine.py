"""What this process may use of the machine."""

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath


def cores() -> int:
    return os.process_cpu_count() or 1


def default_memory_bytes(root: Path = Path("/")) -> int:
    """Half of the container's limit, or of the machine's memory. The rest is for Python and the page cache."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        relative = PurePosixPath(group.lstrip("/"))
        for folder in (relative, *relative.parents):  # a parent's limit binds too
            with suppress(OSError, ValueError):  # no such group in this mount, or "max"
                limits.append(int((root / "sys/fs/cgroup" / mount / folder / name).read_text()))
    return min(limits) // 2
