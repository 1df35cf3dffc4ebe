"""Writing files that are addressed as one run of bytes."""

import os
import shutil
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path, PurePath

from hetcdc.errors import BadInput, NoRoom
from hetcdc.sizes import format_size
from hetcdc.sources import runs_within, write_at
from hetcdc.v1.storage_pb2 import File


class FileWriter:
    """Creates the files, empty. They can then be written in any order, from any thread."""

    def __init__(self, folder: Path, files: Sequence[File]) -> None:
        self._starts = [0, *accumulate(file.size for file in files)]
        free = shutil.disk_usage(folder).free
        if self._starts[-1] > free:
            raise NoRoom(
                f"{format_size(self._starts[-1])} does not fit in {folder.parent}, which has {format_size(free)} free"
            )
        self._paths = []
        for file in files:
            name = PurePath(os.fsdecode(file.name))
            if name.is_absolute() or ".." in name.parts:
                raise BadInput(f"the file name {name} leads out of the output folder")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch(exist_ok=False)
            self._paths.append(folder / name)

    def write(self, position: int, data: memoryview) -> None:
        for index, offset, start, end in runs_within(self._starts, position, len(data)):
            with self._paths[index].open("r+b", buffering=0) as file:
                write_at(file.fileno(), offset, data[start:end])
