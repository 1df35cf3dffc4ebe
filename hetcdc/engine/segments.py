"""The bytes of a segment: an index, and then the records.

    int64   n, the number of the block's extents
    int64   the input position of each extent
    uint32  the length of each run, as a table of the reducer's buckets by the n extents
    ...     the runs, in the order of that table

All is little-endian. A segment without records has no bytes at all. The index travels inside the segment, so
that it is coded with it and tells the reducer where in the input each run came from.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from xxhash import xxh3_64_intdigest as digest

from hetcdc.engine.spool import Blob
from hetcdc.formats.protocol import Integers
from hetcdc.sources import Joined

__all__ = ["digest", "index_of", "read_buckets"]


def index_of(positions: Integers, lengths: Integers) -> bytes:
    return len(positions).to_bytes(8, "little") + positions.astype("<i8").tobytes() + lengths.astype("<u4").tobytes()


def read_buckets(segments: Iterable[Blob], buckets: int, wanted: range) -> Iterator[Joined]:
    """Each wanted bucket's records, in input order, from segments that have `buckets` buckets each."""
    blobs: list[Blob] = []
    positions, offsets, lengths = [], [], []
    for segment in segments:
        if not segment.size:
            continue
        extents = int.from_bytes(segment.view(0, 8), "little")
        index = segment.view(8, extents * (8 + 4 * buckets))
        runs = np.frombuffer(index, "<u4", offset=8 * extents).reshape(buckets, extents)
        starts = runs.cumsum(dtype=np.uint32).reshape(runs.shape) - runs + np.uint32(8 + len(index))
        blobs += [segment] * extents
        positions.append(np.frombuffer(index, "<i8", extents).copy())
        offsets.append(starts[wanted.start : wanted.stop].copy())
        lengths.append(runs[wanted.start : wanted.stop].copy())
    if not blobs:
        return
    input_order = np.concatenate(positions).argsort()
    for bucket_offsets, bucket_lengths in zip(np.hstack(offsets), np.hstack(lengths), strict=True):
        used = input_order[bucket_lengths[input_order] > 0]
        yield Joined(
            [blobs[run] for run in used.tolist()], bucket_offsets[used].tolist(), bucket_lengths[used].tolist()
        )
