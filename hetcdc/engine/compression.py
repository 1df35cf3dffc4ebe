"""Segments are compressed before they are XORed, since XORed bytes do not compress."""

from compression import zstd

from hetcdc.engine.spool import Blob, Spool, chained
from hetcdc.sizes import KIB, MIB
from hetcdc.sources import Extent, Source, read_extents

VERSION = zstd.zstd_version
"""Holders must produce the same bytes, which only the same version promises."""
_LEVEL = 1
_STEP_BYTES = MIB
_SAMPLES, _SAMPLE_BYTES = 8, 32 * KIB


def compress(data: memoryview) -> memoryview:
    return memoryview(zstd.compress(data, _LEVEL))


def decompress(segment: Blob, spool: Spool) -> Blob:
    """A frame at a time, so a segment need not fit in memory."""
    blobs, frame = [], zstd.ZstdDecompressor()
    for offset, length in Extent(0, segment.size).cut(_STEP_BYTES):
        data: bytes | memoryview = segment.view(offset, length)
        while data:
            blobs.append(spool.keep(memoryview(frame.decompress(data))))
            data = frame.unused_data if frame.eof else b""
            if frame.eof:
                frame = zstd.ZstdDecompressor()
    return chained(blobs)


def sample_ratio(source: Source, size: int) -> float:
    """How many times smaller compression makes bytes from all over the source."""
    starts = range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES))
    sample = read_extents(source, [Extent(start, min(_SAMPLE_BYTES, size - start)) for start in starts])
    return ratio_of(sample)


def ratio_of(sample: memoryview) -> float:
    return len(sample) / len(compress(sample)) if sample else 1
