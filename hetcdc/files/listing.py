"""Turning paths, folders and globs into a list of files."""

import glob
import os
import stat
import time
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, takewhile
from pathlib import Path, PurePath
from typing import NamedTuple

from hetcdc.errors import BadInput, NotFound
from hetcdc.files.outputs import MARKER, read_marker
from hetcdc.files.reading import fingerprint
from hetcdc.formats import Format, agreed_format, format_named, name_by_extension
from hetcdc.v1.storage_pb2 import File, Origin

MAX_FILES = 200_000
_GROWTH_WAIT_S = 0.5


class Listing(NamedTuple):
    files: list[File]
    format: Format


def list_files(patterns: Sequence[str], format_name: str = "") -> Listing:
    """With no format named, the files' own default is used."""
    found = find_files(patterns)
    record_format = format_named(format_name) if format_name else _default_format([path for path, _ in found])
    return Listing([_describe(path, name, record_format) for path, name in found], record_format)


def find_files(patterns: Sequence[str]) -> list[tuple[Path, PurePath]]:
    """Each pattern's files in order of name: the path, and the name below the folder that the pattern names."""
    found: list[tuple[Path, PurePath]] = []
    for pattern in patterns:
        if PurePath(pattern).name == MARKER and len(patterns) > 1:
            continue  # the shell has expanded OUTPUT/*
        matches = list(islice(_expand(pattern), MAX_FILES + 1))
        if not matches:
            cause = "holds no files to read" if Path(pattern).exists() else "matches no file or folder"
            raise NotFound(f"{pattern} {cause}")
        found += matches
        if len(found) > MAX_FILES:
            raise BadInput(f"{pattern}: the input has more than {MAX_FILES:,} files; join some of them")
    return found


def _expand(pattern: str) -> Iterator[tuple[Path, PurePath]]:
    path = Path(pattern)
    if os.path.lexists(path):  # a name with brackets or stars in it is just a name
        root, matches = (path if path.is_dir() else path.parent), [path]
    else:
        root = Path(*takewhile(_is_literal, path.parts))
        while len(root.parts) < len(path.parts) and (root / path.parts[len(root.parts)]).is_dir():
            root /= path.parts[len(root.parts)]
        names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        matches = [root / name for name in sorted(names) if not Path(name).name.startswith("_")]
    seen = set()  # ** matches a folder and also the files in it
    for match in matches:
        for file in _walk(match):
            if file not in seen:
                seen.add(file)
                yield file, file.relative_to(root)


def _is_literal(part: str) -> bool:
    return glob.escape(part) == part


def _walk(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:  # a link back to a parent adds no files
        for child in sorted(path.iterdir()):
            if not child.name.startswith(("_", ".")):
                yield from _walk(child, above | {real})


def _default_format(paths: Sequence[Path]) -> Format:
    marker_in = cache(read_marker)

    def default_of(path: Path) -> str:
        marker = marker_in(path.parent)
        return marker.format if marker and path.name in marker.parts else name_by_extension(path)

    return agreed_format((str(path), default_of(path)) for path in paths)


def _describe(path: Path, name: PurePath, record_format: Format) -> File:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise BadInput(f"{path} is not a regular file; save its contents to one first")
    torn_bytes = status.st_size % record_format.record_bytes
    if torn_bytes and not _is_growing(path, status):
        raise BadInput(
            f"{path} is {status.st_size} bytes long, which is not a whole number of "
            f"{record_format.record_bytes}-byte {record_format.name} records; it is cut short or in another format"
        )
    with path.open("rb", buffering=0) as file:
        origin = Origin(
            path=bytes(path.absolute()),
            listed_size=status.st_size,
            modified_ns=status.st_mtime_ns,
            fingerprint=fingerprint(file.fileno(), status.st_size),
        )
    return File(name=bytes(name), size=status.st_size - torn_bytes, origin=origin)


def _is_growing(path: Path, status: os.stat_result) -> bool:
    if time.time() - status.st_mtime < 60:
        time.sleep(_GROWTH_WAIT_S)
    return path.stat().st_size > status.st_size
