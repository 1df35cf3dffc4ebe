"""Where some files, end to end, may be cut between records."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from hetcdc.v1.storage_pb2 import File


class Cuts:
    def __init__(self, files: Iterable[File], record_bytes: int) -> None:
        self._record_bytes = record_bytes
        self.positions = [0]
        """All of them, unless records have one size."""
        for file in files:
            start = self.positions[-1]
            self.positions += [start + cut for cut in file.cuts] + [start + file.size] * bool(file.size)

    def before(self, position: float) -> int:
        if self._record_bytes:
            return int(position // self._record_bytes) * self._record_bytes
        return self.positions[bisect_right(self.positions, position) - 1]

    def after(self, position: float) -> int:
        if self._record_bytes:
            return min(-self.before(-position), self.positions[-1])
        return self.positions[min(bisect_left(self.positions, position), len(self.positions) - 1)]

    def nearest(self, position: float) -> int:
        return min(self.before(position), self.after(position), key=lambda cut: abs(cut - position))
