"""A job's inputs, as one worker lists and reads them."""

import os
from collections.abc import Sequence
from pathlib import Path

from hetcdc import machine
from hetcdc.engine.compression import sample_ratio
from hetcdc.errors import BadState
from hetcdc.files.finding import NoMatch, find_files
from hetcdc.files.listing import list_files, list_objects
from hetcdc.files.locations import SHARED_DISK, LocalPath, ObjectPath, SharedPath, parse_location
from hetcdc.files.reading import FileChanged, FileSet
from hetcdc.formats.spans import Reader
from hetcdc.formats.strings import count_lines
from hetcdc.sizes import MIB
from hetcdc.sources import Extent, Joined, Source, read_extents
from hetcdc.v1.storage_pb2 import File, Origin
from hetcdc.v1.worker_pb2 import Input, ListFilesRequest, ListFilesResponse
from hetcdc_worker.resources import Resources


def list_inputs(resources: Resources, request: ListFilesRequest) -> ListFilesResponse:
    locations = [parse_location(text) for text in request.locations]
    paths = [location.path for location in locations if isinstance(location, SharedPath | LocalPath)]
    local = isinstance(locations[0], LocalPath)
    roots = resources.local_roots if local else resources.shared_roots
    if request.paths_only:
        found = find_files(paths, roots)
        return ListFilesResponse(files=[File(origin=Origin(path=bytes(path.absolute()))) for path, _ in found])
    if isinstance(locations[0], ObjectPath):
        listing, remote = list_objects(request.locations, request.dialect), True
    else:
        try:
            listing = list_files(paths, request.dialect, roots)
        except NoMatch:
            if local:
                return ListFilesResponse()
            raise
        remote = machine.is_remote(Path(os.fsdecode(listing.files[0].origin.path)))
    files = FileSet(listing.files)
    ratio = sample_ratio(files, files.size)
    for file in listing.files if local else ():
        file.name, file.origin.worker = b"%b/%b" % (resources.name.encode(), file.name), resources.name
    return ListFilesResponse(files=listing.files, format=listing.format, compression_ratio=ratio, remote=remote)


def open_listed(files: Sequence[File], worker: str) -> FileSet:
    """Files that may have been listed by another worker."""
    opened = FileSet(files, worker)
    try:
        opened.verify()
    except FileChanged as changed:
        if any(file.origin.worker for file in files):
            raise
        raise BadState(
            f"{changed.path} is not the file that was listed: it has just been replaced or removed, "
            f"or it is not the same file on every worker ({SHARED_DISK})"
        ) from None
    return opened


class Inputs:
    def __init__(self, inputs: Sequence[Input], resources: Resources) -> None:
        sources: list[Source] = [
            resources.store.open(one.dataset_id) if one.dataset_id else open_listed(one.files, resources.name)
            for one in inputs
        ]
        self._file_sets = [source for source in sources if isinstance(source, FileSet)]
        self.reader = Reader(
            Joined.whole(sources, [sum(file.size for file in one.files) for one in inputs]),
            [file for one in inputs for file in one.files],
            [one.label for one in inputs for _ in one.files],
        )

    def verify(self) -> None:
        for files in self._file_sets:
            files.verify()

    def count_lines(self, extents: Sequence[Extent]) -> int:
        parts = (part for extent in extents for part in extent.cut(4 * MIB))
        return sum(count_lines(read_extents(self.reader.source, [part])) for part in parts)
