"""The sort, as a program: map by ranges of keys, and sort each range."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from hetcdc.codecs import compressing
from hetcdc.engine.mapping import scatter
from hetcdc.engine.program import Program, Target
from hetcdc.engine.reducing import Sorter
from hetcdc.engine.sampling import Weighted, sample
from hetcdc.sources import Extent, Joined
from hetcdc.v1.worker_pb2 import Effects, InspectResponse


class SortProgram(Program):
    is_ours = True

    def inspect(self, extents: Sequence[Extent]) -> InspectResponse:
        return InspectResponse(reduces=[True], schema=self.format.inspect(self.setting.reader, extents))

    def sample(self, probes: Sequence[Extent], weights: Sequence[int], marks: int) -> list[Weighted]:
        reader = self.setting.reader
        probes = [self.format.probe(reader, probe) for probe in probes]
        starts, lengths = np.array(probes, np.intp).reshape(-1, 2).T
        scales = np.array(weights) / lengths
        chunks = self.format.sample(reader, probes, self.setting.work.chunk_bytes)
        return sample(chunks, marks, lambda positions: scales[starts.searchsorted(positions, "right") - 1])

    def map(self, extents: Sequence[Extent], target: Target) -> Effects:
        for chunk in self.format.chunks(self.setting.reader, extents, self.setting.work.chunk_bytes):
            self.setting.checkpoint()
            buckets = chunk.records.buckets(target.boundaries, chunk.positions_of)
            target.emit(scatter(chunk, buckets, target.buckets))
        return Effects()

    def reduce(self, buckets: Iterable[Joined], part: Path) -> tuple[int, Effects]:
        setting, written = self.setting, 0
        sorter = Sorter(self.format, setting.chunk_bytes, setting.spool, setting.checkpoint)
        with (
            part.open("xb") as file,
            compressing(file, self.spec.output_compression) as out,
            self.format.writer(out) as write,
        ):
            for bucket in buckets:
                for records, rows in sorter.sort(bucket):
                    write(records, rows)
                    written += len(rows)
        return written, Effects(records=sorter.records)
