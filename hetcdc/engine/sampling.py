"""Choosing range boundaries from a sample of all the input."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from hetcdc.engine.blocks import Block
from hetcdc.formats import Format, Mark
from hetcdc.sources import Extent, Source, merge_extents

PROBE_RECORDS = 80
"""Records that follow one another cost little more to read than one does."""


class Density(NamedTuple):
    """One probe is read from each stride; of the records read, sorted, every n-th is kept."""

    stride_bytes: int
    keep_every: int

    @classmethod
    def of(cls, record_format: Format, size: int, probes: int, marks: int) -> Density:
        records = size // record_format.record_bytes
        stride = max(PROBE_RECORDS, records // probes)
        sampled = records * PROBE_RECORDS // stride
        return cls(stride * record_format.record_bytes, max(1, sampled // marks))


def sample(record_format: Format, source: Source, extents: Iterable[Extent], density: Density) -> list[Mark]:
    """Evenly spaced marks in the sorted order of the extents' records."""
    probes = merge_extents(_probes(sorted(extents), density.stride_bytes, record_format.record_bytes))
    block = Block(record_format, source, probes)
    return block.marks(block.records.order()[density.keep_every // 2 :: density.keep_every])


def _probes(extents: Iterable[Extent], stride: int, record_bytes: int) -> Iterator[Extent]:
    probe = PROBE_RECORDS * record_bytes
    for position, length in extents:
        for stratum in range(position - position % stride, position + length, stride):
            # At a fixed place in its stride, a probe would be fooled by periodic input.
            place = stratum + xxh3_64_intdigest(stratum.to_bytes(8)) % (stride // record_bytes) * record_bytes
            for first in (place - stride, place):  # it wraps around, so that every record is as likely
                start, end = max(first, stratum, position), min(first + probe, stratum + stride, position + length)
                if start < end:
                    yield Extent(start, end - start)


def choose_boundaries(marks: Iterable[Mark], weights: Sequence[float]) -> list[Mark]:
    """Cut the sorted order into one bucket for each weight, in proportion."""
    ordered = sorted(marks)
    if not ordered:
        return [(b"", 0)] * (len(weights) - 1)
    scale = len(ordered) / sum(weights)
    return [ordered[min(round(below * scale), len(ordered) - 1)] for below in accumulate(weights[:-1])]
