"""Output folders. Files are written to a hidden staging folder, and appear only when all of them are whole."""

import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from hetcdc.errors import AlreadyExists, BadInput

MARKER = "_SUCCESS"
_MARKER_VERSION = 1
_STAGING_PREFIX = ".hetcdc-"


class Marker(NamedTuple):
    """What `_SUCCESS` holds."""

    format: str
    parts: Collection[str]


def part_name(partition: int) -> str:
    return f"part-{partition:05}"


def attempt_name(partition: int, attempt: int) -> str:
    return f"{part_name(partition)}.attempt-{attempt}"


def write_marker(folder: Path, format_name: str, partitions: int) -> None:
    parts = [part_name(partition) for partition in range(partitions)]
    content = {"hetcdc": _MARKER_VERSION, "format": format_name, "parts": parts}
    (folder / MARKER).write_text(json.dumps(content) + "\n")


def read_marker(folder: Path) -> Marker | None:
    """None unless a job of ours wrote the folder."""
    with suppress(OSError, ValueError):
        match json.loads((folder / MARKER).read_bytes()):
            case {"hetcdc": int(), "format": str(format_name), "parts": list(parts)}:
                return Marker(format_name, frozenset(map(str, parts)))
    return None


def written_by_a_job(folder: Path) -> Collection[str]:
    marker = read_marker(folder)
    return {MARKER, *marker.parts} if marker else ()


def discard(staging: Path) -> None:
    """Safe while another worker commits: both rename the folder first, and only one of them can."""
    discarded = staging.with_suffix(".discarded")
    with suppress(OSError):
        staging.rename(discarded)
    shutil.rmtree(discarded, ignore_errors=True)


def refuse_replacing(output: Path, inputs: Iterable[bytes]) -> None:
    folder = output.resolve()
    for path in map(Path, map(os.fsdecode, inputs)) if folder.exists() else ():
        if path.resolve().is_relative_to(folder) or path.parent.resolve().is_relative_to(folder):
            raise BadInput(f"the output {output} would replace the input {path}; name another output")


class OutputFolder:
    """Checks the folder and makes `staging`. Leaving the context removes whatever was not committed.

    `replaceable` lists the names in an earlier output that `overwrite` may remove.
    """

    def __init__(
        self,
        path: Path,
        overwrite: bool = False,
        inputs: Iterable[bytes] = (),
        replaceable: Callable[[Path], Collection[str]] = written_by_a_job,
    ) -> None:
        self._shown = path
        self._path = path.resolve()
        self._overwrite = overwrite
        self._replaceable = replaceable
        refuse_replacing(path, inputs)
        self._earlier_output()
        # The nearest existing folder is on the output's disk, so committing only renames.
        nearest = next(folder for folder in (self._path, *self._path.parents) if folder.exists())
        self.staging = nearest / f"{_STAGING_PREFIX}{secrets.token_hex(8)}"
        try:
            self.staging.mkdir()
        except OSError as error:
            raise BadInput(f"cannot write the output {path}: {nearest}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        discard(self.staging)

    def commit(self, finish: Callable[[Path], None] | None = None) -> None:
        """Publish what is staged. `finish` gets the staged folder once nobody else can touch it."""
        staged = self.staging.rename(self.staging.with_suffix(".committing"))
        try:
            if finish:
                finish(staged)
            if self._path.exists():
                self._move_in(staged)
            else:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                staged.rename(self._path)
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    def _move_in(self, staged: Path) -> None:
        """The folder itself stays, since it may be a mount point or someone's working directory."""
        lock = os.open(self._path, os.O_RDONLY)
        try:
            with suppress(OSError):  # some network disks cannot lock a folder
                fcntl.flock(lock, fcntl.LOCK_EX)
            old = sorted(self._earlier_output(), key=lambda name: name != MARKER)
            new = sorted((entry.name for entry in staged.iterdir()), key=lambda name: name == MARKER)
            aside = self._path / self.staging.with_suffix(".replaced").name
            aside.mkdir()
            moves = [(self._path / name, aside / name) for name in old]
            moves += [(staged / name, self._path / name) for name in new]
            _move_all(moves)
            shutil.rmtree(aside, ignore_errors=True)
        finally:
            os.close(lock)

    def _earlier_output(self) -> list[str]:
        """The names that a commit would remove."""
        if not self._path.exists():
            return []
        if not self._path.is_dir():
            raise AlreadyExists(f"the output {self._shown} exists and is not a folder; name another output")
        entries = sorted(entry for entry in self._path.iterdir() if not entry.name.startswith(_STAGING_PREFIX))
        replaceable = self._replaceable(self._path)
        for entry in entries:
            if entry.name not in replaceable or entry.is_dir():
                raise AlreadyExists(
                    f"the output {self._shown} already exists and holds {entry.name}, which is not an earlier "
                    "output of this command, so even --overwrite will not replace it; name another folder"
                )
        if entries and not self._overwrite:
            raise AlreadyExists(f"the output {self._shown} already exists; pass --overwrite to replace it")
        return [entry.name for entry in entries]


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """All of the moves, or none."""
    done = []
    try:
        for source, target in moves:
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise
