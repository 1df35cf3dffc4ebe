"""A block: records from some extents of the input, read into one buffer."""

from collections.abc import Sequence

import numpy as np

from hetcdc.formats import Format, Mark
from hetcdc.formats.protocol import Integers
from hetcdc.sources import Extent, Source, read_extents


class Block:
    def __init__(
        self, record_format: Format, source: Source, extents: Sequence[Extent], into: memoryview | None = None
    ) -> None:
        self.records = record_format.records(read_extents(source, extents, into))
        self.positions, lengths = np.array(extents, np.intp).reshape(-1, 2).T
        self._offsets = lengths.cumsum() - lengths

    def extent_of_each_row(self) -> Integers:
        counts = np.diff(self.records.rows_at(self._offsets), append=len(self.records))
        return np.arange(len(counts)).repeat(counts)

    def positions_of(self, rows: Integers) -> Integers:
        offsets = self.records.offsets(rows)
        extents = self._offsets.searchsorted(offsets, "right") - 1
        return self.positions[extents] + offsets - self._offsets[extents]

    def marks(self, rows: Integers) -> list[Mark]:
        return list(zip(self.records.keys(rows), self.positions_of(rows).tolist(), strict=True))
