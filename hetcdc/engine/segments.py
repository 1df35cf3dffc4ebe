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
    positions, starts, lengths = [], [], []
    for segment in segments:
        for piece_positions, piece_offsets, piece_lengths in pieces_in(segment, buckets):
            blobs += [segment] * len(piece_positions)
            positions.append(piece_positions)
            starts.append(piece_offsets[wanted.start, 0])
            lengths.append(piece_lengths[wanted.start : wanted.stop].astype(np.uint32))
    if not blobs:
        return
    input_order = np.concatenate(positions).argsort(kind="stable")  # one segment's pieces may share a position
    stretches = np.array([len(piece) for piece in positions])
    first_runs, cursors, table = stretches.cumsum() - stretches, np.array(starts), np.hstack(lengths)
    del positions, lengths
    # The table has a cell for each run of a partition, so it is kept narrow, and the offsets are not kept at all.
    for row in table:
        before = row.cumsum(dtype=np.intp) - row
        offsets = before + (cursors - before[first_runs]).repeat(stretches)
        cursors += np.add.reduceat(row, first_runs, dtype=np.intp)
        used = input_order[row[input_order] > 0]
        yield Joined([blobs[run] for run in used.tolist()], offsets[used].tolist(), row[used].tolist())
