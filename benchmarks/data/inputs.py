"""Input folders, each written when it is first used."""

import os
import shutil
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from data import formats
from data.formats import Format
from data.records import ORDERS_KEY, Chunk, Kind

_CHUNK_BYTES = 64_000_000
_SAMPLE_BYTES = 4_000_000


@dataclass(frozen=True)
class Input:
    """`tera` records are the same in every format, so that the peers can have them as Parquet."""

    parent: Path
    kind: Kind
    format: Format
    size_bytes: int
    files: int = 8
    skewed: bool = False
    long: bool = False

    @property
    def key(self) -> str:
        """The column to sort by."""
        return {"tera": "k", "orders": ORDERS_KEY}.get(self.kind, "line")

    @property
    def path(self) -> Path:
        name = "-".join(map(str, (self.kind, self.format, self.size_bytes, self.files, self.skewed, self.long)))
        if not (folder := self.parent / name).exists():
            folder.mkdir()
            self._write(folder)
            os.sync()  # or the first engine to run would pay for the write-back
        return folder

    def remove(self) -> None:
        shutil.rmtree(self.path)

    def _write(self, folder: Path) -> None:
        sides = ("left", "right") if self.kind == "pairs" else ("data",)
        row_bytes = _row_bytes(self)
        rows, step = max(1, round(self.size_bytes / row_bytes / len(sides))), int(_CHUNK_BYTES / row_bytes)
        files = min(rows, max(1, self.files // len(sides)))
        extension = "txt" if self.format == "lines" else self.format
        for seed, side in enumerate(sides):
            for number, (start, end) in enumerate(pairwise(rows * n // files for n in range(files + 1))):
                tables = (self._table(seed, first, min(step, end - first)) for first in range(start, end, step))
                formats.write(folder / f"{side}-{number:05}.{extension}", self.format, tables)

    def _table(self, seed: int, first: int, count: int) -> pa.Table:
        return getattr(Chunk(np.random.default_rng([seed, first]), first, count, self.skewed, self.long), self.kind)()


@cache
def _row_bytes(source: Input) -> float:
    """What a row takes on disk, from a sample."""
    if source.kind == "tera":
        return 100
    count, sample = 1 + 10 * _SAMPLE_BYTES // source._table(0, 0, 10).nbytes, source.parent / "sample"
    formats.write(sample, source.format, [source._table(0, 0, count)])
    return sample.stat().st_size / count
