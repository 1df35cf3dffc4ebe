"""What Python jobs and streaming jobs share as programs."""

import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from hetcdc.codecs import compressing
from hetcdc.engine.calibration import scatter_rate
from hetcdc.engine.children import Children
from hetcdc.engine.compression import ratio_of
from hetcdc.engine.mapping import Scattered
from hetcdc.engine.program import Program, Setting, Target
from hetcdc.formats import Boundaries
from hetcdc.formats.protocol import Runs
from hetcdc.formats.strings import count_lines
from hetcdc.sizes import KIB
from hetcdc.sources import Extent, Joined, read_extents
from hetcdc.v1.worker_pb2 import Effects, InspectResponse

SAMPLE_BYTES = 256 * KIB
_CALIBRATION_S = 0.01


def emit_runs(target: Target, position: int, runs: Sequence[bytes]) -> None:
    """One run for each bucket, or just one in a job that only maps."""
    if target.only is not None:
        runs = [runs[0] if bucket == target.only else b"" for bucket in range(target.buckets)]

    def write(first: int, end: int, out: memoryview) -> None:
        out[:] = b"".join(runs[first:end])

    target.emit(Scattered(np.array([position]), Runs(np.array([len(run) for run in runs]), write)))


class UserProgram(Program):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.children = Children(setting.folder, self.spec.files)

    @abstractmethod
    def reduces(self) -> list[bool]:
        """For each step, whether it has a reduce."""

    @abstractmethod
    def map_some(self, extent: Extent, target: Target, most_bytes: int | None = None) -> tuple[int, Effects]:
        """Map the extent, or about its first `most_bytes` of text. It returns how much text it has read."""

    @abstractmethod
    def reduce_bucket(self, bucket: Joined, part: Path) -> tuple[int, Effects]: ...

    def inspect(self, extents: Sequence[Extent]) -> InspectResponse:
        found = InspectResponse(reduces=self.reduces())
        read, seconds, output = 0, 0.0, bytearray()

        only = None if found.reduces[self.setting.work.step] else 0
        target = Target(1, Boundaries([]), only, lambda scattered: output.extend(scattered.joined()))
        for extent in extents:
            started = time.perf_counter()
            read += self.map_some(extent, target, SAMPLE_BYTES)[0]
            seconds += time.perf_counter() - started
        if read:
            inflation = 5 if self.setting.reader.is_compressed else 1  # a guess, which scales all schemes alike
            found.growth = inflation * len(output) / read
            found.cost = inflation * seconds / read * scatter_rate(_CALIBRATION_S)
            found.compression_ratio = ratio_of(memoryview(output))
        return found

    def map(self, extents: Sequence[Extent], target: Target) -> Effects:
        (extent,) = extents
        return self.map_some(extent, target)[1]

    def reduce(self, buckets: Iterable[Joined], part: Path) -> tuple[int, Effects]:
        bucket = next(iter(buckets), Joined([], [], []))
        if self.reduces()[self.setting.work.step]:
            return self.reduce_bucket(bucket, part)
        lines = 0
        with part.open("xb") as file, compressing(file, self.codec) as out:
            for extent in Extent(0, bucket.size).cut(self.setting.chunk_bytes):
                out.write(data := read_extents(bucket, [extent]))
                lines += count_lines(data)
        return lines, Effects()

    @property
    def codec(self) -> str:
        return "" if self.setting.work.intermediate else self.spec.output_compression

    def stop(self) -> None:
        self.children.stop()
