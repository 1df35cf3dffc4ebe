"""Reading a bucket back, some whole runs at a time."""

from collections.abc import Iterator

from hetcdc.sources import Extent, Joined

SHORT_ROW_BYTES = 32
"""Sorting takes several arrays of 8 bytes a row, so a shorter row counts as this long."""


def whole_runs(runs: Joined, limit: int, row_bytes: int) -> Iterator[Extent]:
    limit = limit * min(row_bytes, SHORT_ROW_BYTES) // SHORT_ROW_BYTES
    start = 0
    for run in runs.runs():
        if run.position > start and sum(run) - start > limit:
            yield Extent(start, run.position - start)
            start = run.position
    if runs.size > start:
        yield Extent(start, runs.size - start)
