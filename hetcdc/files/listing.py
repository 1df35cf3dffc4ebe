"""Turning paths, folders, globs and s3:// URLs into a list of files, each with the places where it may be cut."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path, PurePath
from typing import NamedTuple

from hetcdc.errors import BadInput
from hetcdc.files.finding import Roots, find_files
from hetcdc.files.outputs import Marker, read_marker
from hetcdc.files.reading import OpenFile, fingerprint, source_of
from hetcdc.formats import Format, agreed_format, format_named, name_by_extension, require_format
from hetcdc.formats.spans import Span, path_of
from hetcdc.sizes import KIB, MIB
from hetcdc.sources import Extent, Source
from hetcdc.v1.storage_pb2 import Dialect, File, Origin

_GROWTH_WAIT_S = 0.5
_CUTS, _MIN_STEP_BYTES = 8192, KIB
_OBJECT_CUTS, _MIN_OBJECT_STEP_BYTES = 1024, 2 * MIB
"""Finding a cut in S3 takes a request."""


class Listing(NamedTuple):
    files: list[File]
    format: str


def list_files(patterns: Sequence[str], dialect: Dialect | None = None, roots: Roots | None = None) -> Listing:
    """With no format named, the files' own default is used."""
    dialect = dialect or Dialect()
    files = [_describe(path, name) for path, name in find_files(patterns, roots)]
    record_format = _format_of(files, dialect, lambda folder: read_marker(Path(folder)))
    _leave_out_unfinished_records(files, record_format)
    step = step_for(sum(file.size for file in files))
    for file in files:
        with OpenFile(file.origin.path) as source:
            record_format.index(_whole(file, source), dialect, step)
    return Listing(files, record_format.name)


def list_objects(urls: Sequence[str], dialect: Dialect) -> Listing:
    from hetcdc.files import objects

    files = objects.find_objects(urls)
    record_format = _format_of(files, dialect, objects.read_marker)
    step = max(_MIN_OBJECT_STEP_BYTES, sum(file.size for file in files) // _OBJECT_CUTS)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda file: record_format.index(_whole(file, source_of(file)), dialect, step), files))
    return Listing(files, record_format.name)


def describe_part(path: Path, dialect: Dialect, step: int) -> File:
    file = File(size=path.stat().st_size)
    with OpenFile(bytes(path)) as source:
        format_named(dialect.format).index(_whole(file, source), dialect, step)
    return file


def step_for(total_bytes: int) -> int:
    return max(_MIN_STEP_BYTES, total_bytes // _CUTS)


def _whole(file: File, source: Source) -> Span:
    return Span(file, path_of(file), source, Extent(0, file.size), 0)


def _format_of(files: Iterable[File], dialect: Dialect, marker_in: Callable[[str], Marker | None]) -> Format:
    marker_in = cache(marker_in)

    def default_of(path: str) -> str:
        folder, _, name = path.rpartition("/")
        marker = marker_in(folder) if name.startswith("part-") else None
        return marker.format if marker and name in marker.parts else name_by_extension(name)

    name = dialect.format or agreed_format((path, default_of(path)) for path in map(path_of, files))
    if dialect.delimiter and name != "csv":
        raise BadInput(f"--delimiter is for csv, and the input is {name}; see -t and --format")
    record_format = format_named(require_format(name))
    if dialect.encoding and not record_format.is_text:
        raise BadInput(f"--encoding is for text, and the input is {name}")
    return record_format


def _describe(path: Path, name: PurePath) -> File:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise BadInput(f"{path} is not a regular file; save its contents to one first")
    with path.open("rb", buffering=0) as file:
        origin = Origin(
            path=bytes(path.absolute()),
            listed_size=status.st_size,
            modified_ns=status.st_mtime_ns,
            fingerprint=fingerprint(file.fileno(), status.st_size),
        )
    return File(name=bytes(name), size=status.st_size, origin=origin)


def _leave_out_unfinished_records(files: Iterable[File], record_format: Format) -> None:
    """A last record without its end is whole, unless its file turns out to be growing."""
    doubtful, now = [], time.time()
    for file in files:
        if now - file.origin.modified_ns / 1e9 < _GROWTH_WAIT_S:
            with OpenFile(file.origin.path) as source:
                if (size := record_format.whole_size(_whole(file, source))) < file.size:
                    doubtful.append((file, size))
    if doubtful:
        age_s = time.time() - max(file.origin.modified_ns for file, _ in doubtful) / 1e9
        time.sleep(max(0, _GROWTH_WAIT_S - max(0, age_s)))
    for file, size in doubtful:
        if Path(os.fsdecode(file.origin.path)).stat().st_size > file.size:
            file.size = size
