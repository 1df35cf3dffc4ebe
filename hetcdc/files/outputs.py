"""Output folders. Files are written to a hidden staging folder, and appear only when all of them are whole."""

import fcntl
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from hetcdc.codecs import suffix_of
from hetcdc.errors import AlreadyExists, BadInput

MARKER = "_SUCCESS"
_MARKER_VERSION = 1
_STAGING_PREFIX = ".hetcdc-"


class Marker(NamedTuple):
    """What `_SUCCESS` holds."""

    format: str
    parts: Collection[str]
    job: str = ""

    def serialise(self) -> bytes:
        content = {"hetcdc": _MARKER_VERSION, "format": self.format, "parts": sorted(self.parts), "job": self.job}
        return json.dumps(content).encode() + b"\n"

    @classmethod
    def parse(cls, content: bytes) -> Marker | None:
        """None unless a job of ours wrote it."""
        with suppress(ValueError):
            match json.loads(content):
                case {"hetcdc": int(), "format": str(format_name), "parts": list(parts), **rest}:
                    return cls(format_name, frozenset(map(str, parts)), str(rest.get("job", "")))
        return None


def part_name(number: int, codec: str = "") -> str:
    return f"part-{number:05}{suffix_of(codec)}"


def is_part(name: str) -> bool:
    return bool(re.fullmatch(r"part-\d{5}(\.\w+)?", name))


def read_marker(folder: Path) -> Marker | None:
    with suppress(OSError):
        return Marker.parse((folder / MARKER).read_bytes())
    return None


def require_replaceable(output: object, names: Collection[str], replaceable: Container[str], overwrite: bool) -> None:
    for name in names:
        if name not in replaceable:
            raise AlreadyExists(
                f"the output {output} already exists and holds {name}, which is not an earlier "
                "output of this command, so even --overwrite will not replace it; name another folder"
            )
    if names and not overwrite:
        raise AlreadyExists(f"the output {output} already exists; pass --overwrite to replace it")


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


def _nearest_folder(path: Path) -> Path:
    """It is on the output's disk, so committing only renames."""
    return next(folder for folder in (path, *path.parents) if folder.exists())


def clear_attempts(output: Path, job: str) -> bool:
    """Undo what a job's earlier attempts have left, and say whether one of them has committed."""
    path, attempts = output.resolve(), f"{_STAGING_PREFIX}{job}-*"
    for left in _nearest_folder(path).glob(attempts):
        if left.suffix != ".replaced":
            discard(left)
    committed = (marker := read_marker(path)) is not None and marker.job == job
    for aside in path.glob(f"{attempts}.replaced"):
        if not committed:  # its committer died between two renames
            for old in aside.iterdir():
                old.replace(path / old.name)
            for name in set(filter(is_part, os.listdir(path))).difference(written_by_a_job(path)):  # noqa: PTH208
                (path / name).unlink()
        shutil.rmtree(aside, ignore_errors=True)
    return committed


class OutputFolder:
    """Leaving the context removes whatever was not committed.

    `replaceable` lists the names in an earlier output that `overwrite` may remove. Unless a `staging` folder is
    given, the output is checked and one is made.
    """

    def __init__(
        self,
        path: Path,
        overwrite: bool = False,
        inputs: Iterable[bytes] = (),
        replaceable: Callable[[Path], Collection[str]] = written_by_a_job,
        job: str = "",
        staging: Path | None = None,
    ) -> None:
        self._shown = path
        self._path = path.resolve()
        self._overwrite = overwrite
        self._replaceable = replaceable
        self.staging = staging or _nearest_folder(self._path) / f"{_STAGING_PREFIX}{job}-{secrets.token_hex(8)}"
        if not staging:
            refuse_replacing(path, inputs)
            self._earlier_output()
            try:
                self.staging.mkdir()
            except OSError as error:
                raise BadInput(f"cannot write the output {path}: {self.staging.parent}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        discard(self.staging)

    def empty(self) -> None:
        shutil.rmtree(self.staging)
        self.staging.mkdir()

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
        names = [entry.name + "/" * entry.is_dir() for entry in entries]
        require_replaceable(self._shown, names, self._replaceable(self._path), self._overwrite)
        return names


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
