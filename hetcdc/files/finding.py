"""Which files a path, folder or glob names."""

import glob
import os
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path, PurePath

from hetcdc.errors import BadInput, Denied, NotFound
from hetcdc.files.outputs import MARKER

MAX_FILES = 200_000


class NoMatch(NotFound):
    """A pattern names no file. That is not the same as a file that cannot be read."""


class Roots:
    """The folders that a worker's operator has opened to jobs, with the option that does so."""

    def __init__(self, folders: Sequence[Path], option: str) -> None:
        self.folders = [folder.resolve() for folder in folders]
        self._option = option

    def require(self, path: Path) -> None:
        if Path("/") not in self.folders and not any(map(path.resolve().is_relative_to, self.folders)):
            allowed = ", ".join(map(str, self.folders)) or "none"
            raise Denied(
                f"{path} is outside the folders that jobs may use ({allowed}); "
                f"start the workers with {self._option} DIR"
            )


def find_files(patterns: Sequence[str], roots: Roots | None = None) -> list[tuple[Path, PurePath]]:
    """Each pattern's files in order of name: the path, and the name below the folder that the pattern names."""
    found: list[tuple[Path, PurePath]] = []
    for pattern in patterns:
        if PurePath(pattern).name == MARKER and len(patterns) > 1:
            continue  # the shell has expanded OUTPUT/*
        if roots:
            roots.require(Path(pattern))
        matches = list(islice(_expand(pattern), MAX_FILES + 1))
        if not matches:
            cause = "holds no files to read" if Path(pattern).exists() else "matches no file or folder"
            raise NoMatch(f"{pattern} {cause}")
        found += matches
        require_few(pattern, len(found))
    if roots:
        for path, _ in found:  # a link may lead out
            roots.require(path)
    return found


def require_few(pattern: str, files: int) -> None:
    if files > MAX_FILES:
        raise BadInput(f"{pattern}: the input has more than {MAX_FILES:,} files; join some of them")


def is_literal(part: str) -> bool:
    return glob.escape(part) == part


def is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def _expand(pattern: str) -> Iterator[tuple[Path, PurePath]]:
    path = Path(pattern)
    if os.path.lexists(path):  # a name with brackets or stars in it is just a name
        root, matches = (path if path.is_dir() else path.parent), [path]
    else:
        root = Path(*takewhile(is_literal, path.parts))
        while len(root.parts) < len(path.parts) and (root / path.parts[len(root.parts)]).is_dir():
            root /= path.parts[len(root.parts)]
        names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        matches = [
            root / name
            for name in sorted(names)
            if not any(part.startswith("_") and part not in path.parts for part in Path(name).parts)
        ]
    seen = set()  # ** matches a folder and also the files in it
    for match in matches:
        for file in _walk(match):
            if file not in seen:
                seen.add(file)
                yield file, PurePath(*file.parts[len(root.parts) :])


def _walk(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:  # a link back to a parent adds no files
        for child in sorted(path.iterdir(), key=lambda child: child.name):
            if not is_hidden(child.name):
                yield from _walk(child, above | {real})
