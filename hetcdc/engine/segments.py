"""The bytes of a segment: pieces, end to end, each with an index and then its records.

    int64   n, the number of stretches of input that the piece comes from
    int64   the input position of each stretch
    uint32  the length of each run, as a table of the lane's buckets by the n stretches
    ...     the runs, in the order of that table

All is little-endian. A segment without records has no bytes at all. The index travels inside the segment, so
that it is coded with it and tells the reducer where in the input each run came from.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from xxhash import xxh3_64

from hetcdc.engine.spool import Blob
from hetcdc.errors import BadInput
from hetcdc.formats.strings import Integers
from hetcdc.sizes import MIB
from hetcdc.sources import Extent, Joined


def digest(blob: Blob) -> int:
    hashed = xxh3_64()
    for offset, length in Extent(0, blob.size).cut(MIB):
        hashed.update(blob.view(offset, length))
    return hashed.intdigest()


def index_of(positions: Integers, lengths: Integers) -> bytes:
    if lengths.max() >> 32:
        raise BadInput("the map has made a record of more than 4 GB")
    return len(positions).to_bytes(8, "little") + positions.astype("<i8").tobytes() + lengths.astype("<u4").tobytes()


def pieces_in(segment: Blob, buckets: int) -> Iterator[tuple[Integers, Integers, Integers]]:
    """Each piece's positions, and its tables of the runs' offsets and lengths."""
    offset = 0
    while offset < segment.size:
        stretches = int.from_bytes(segment.view(offset, 8), "little")
        index = segment.view(offset + 8, stretches * (8 + 4 * buckets))
        lengths = np.frombuffer(index, "<u4", offset=8 * stretches).astype(np.intp).reshape(buckets, stretches)
        ends = lengths.cumsum().reshape(lengths.shape) + (offset + 8 + len(index))
        yield np.frombuffer(index, "<i8", stretches).astype(np.intp), ends - lengths, lengths
        offset = int(ends[-1, -1])


def read_buckets(segments: Iterable[Blob], buckets: int, wanted: range) -> Iterator[Joined]:
    """Each wanted bucket's runs, in input order, from segments that have `buckets` buckets each."""
    blobs: list[Blob] = []
    positions, offsets, lengths = [], [], []
    for segment in segments:
        for piece_positions, piece_offsets, piece_lengths in pieces_in(segment, buckets):
            blobs += [segment] * len(piece_positions)
            positions.append(piece_positions)
            offsets.append(piece_offsets[wanted.start : wanted.stop].copy())
            lengths.append(piece_lengths[wanted.start : wanted.stop].copy())
    if not blobs:
        return
    input_order = np.concatenate(positions).argsort(kind="stable")  # one segment's pieces may share a position
    for bucket_offsets, bucket_lengths in zip(np.hstack(offsets), np.hstack(lengths), strict=True):
        used = input_order[bucket_lengths[input_order] > 0]
        yield Joined(
            [blobs[run] for run in used.tolist()], bucket_offsets[used].tolist(), bucket_lengths[used].tolist()
        )
