"""A job's inputs, as one worker reads them."""

from collections.abc import Sequence
from pathlib import Path

from hetcdc.errors import BadState
from hetcdc.files.locations import SHARED_DISK
from hetcdc.files.reading import FileChanged, FileSet
from hetcdc.sources import Joined, Source
from hetcdc.v1.storage_pb2 import File
from hetcdc.v1.worker_pb2 import Input
from hetcdc_worker.store import Store


def open_shared(files: Sequence[File]) -> FileSet:
    """Files that another worker has listed."""
    opened = FileSet(files)
    try:
        opened.verify()
    except FileChanged as changed:
        raise BadState(
            f"{changed.path} is not the file that was listed: it has just been replaced or removed, "
            f"or it is not the same file on every worker ({SHARED_DISK})"
        ) from None
    return opened


def require_shared(staging: Path) -> None:
    if not staging.is_dir():
        raise BadState(f"the output's folder {staging.parent} is not the same folder on every worker ({SHARED_DISK})")


class Inputs:
    def __init__(self, inputs: Sequence[Input], store: Store) -> None:
        sources: list[Source] = [
            store.open(one.dataset_id) if one.dataset_id else open_shared(one.files) for one in inputs
        ]
        self._file_sets = [source for source in sources if isinstance(source, FileSet)]
        self.source = Joined.whole(sources, [one.size for one in inputs])

    def verify(self) -> None:
        for files in self._file_sets:
            files.verify()
