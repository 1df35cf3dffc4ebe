"""The sort, as a program: map by ranges of keys, and sort each range."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from hetcdc.codecs import compressing
from hetcdc.engine.compression import ratio_of
from hetcdc.engine.mapping import scatter
from hetcdc.engine.program import Program, Target
from hetcdc.engine.reducing import Sorter
from hetcdc.engine.sampling import Weighted, sample
from hetcdc.formats import format_named
from hetcdc.sizes import MIB
from hetcdc.sources import Extent, Joined
from hetcdc.v1.worker_pb2 import Effects, InspectResponse


class SortProgram(Program):
    is_ours = True

    def inspect(self, extents: Sequence[Extent]) -> InspectResponse:
        reader = self.setting.reader
        found = InspectResponse(reduces=[True], schema=self.format.inspect(reader, extents))
        if not self.format.is_text:  # its rows travel decoded, which may be many times their size in the file
            chunks = format_named(self.spec.format, self.spec.sort, found.schema).chunks(reader, extents[:1], MIB)
            if (chunk := next(chunks, None)) and (rows := len(chunk.records)) > 1:
                output = scatter(chunk, np.zeros(rows, np.intp), 1).joined()
                first, last = chunk.positions_of(np.array([0, rows - 1])).tolist()
                found.growth = len(output) / max(1, last - first) * (rows - 1) / rows
                found.compression_ratio = ratio_of(output)
        return found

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
