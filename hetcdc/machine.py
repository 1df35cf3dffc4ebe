"""What this process may use of the machine."""

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LOCAL_FILE_SYSTEMS = (b"ext4", b"xfs", b"btrfs", b"zfs", b"f2fs", b"tmpfs", b"overlay")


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


def keep_freed_memory(size: int, heaps: int) -> None:
    """Have glibc reuse buffers of up to this size. It would unmap them, and fresh pages cost as much as the work.

    Each heap keeps its own, so the threads share at most `heaps`.
    """
    import ctypes

    with suppress(AttributeError):  # another C library
        for option, value in ((_M_MMAP_THRESHOLD, size), (_M_TRIM_THRESHOLD, 2 * size), (_M_ARENA_MAX, heaps)):
            ctypes.CDLL(None).mallopt(option, value)


def is_remote(path: Path, mounts: Path = Path("/proc/self/mountinfo")) -> bool:
    """Whether reading the file may cross a network. Only the file systems known to be local count as local."""
    with suppress(OSError):
        device = path.stat().st_dev
        for fields in map(bytes.split, mounts.read_bytes().splitlines()):
            if fields[2] == b"%d:%d" % (os.major(device), os.minor(device)):
                return fields[fields.index(b"-") + 1] not in _LOCAL_FILE_SYSTEMS
    return True
