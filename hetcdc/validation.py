"""Checking a sort's output, with none of the code that sorted it."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, InterpreterPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from hetcdc import machine
from hetcdc.checksums import check_lines, check_tera
from hetcdc.errors import BadInput, DataLoss
from hetcdc.files.listing import Listing, list_files
from hetcdc.files.outputs import read_marker
from hetcdc.files.reading import FileSet
from hetcdc.formats.spans import Reader, Span
from hetcdc.sources import Extent, read_extents
from hetcdc.v1.storage_pb2 import Dialect

_CHUNK_BYTES = 2_000_000
_PARALLEL_FROM_BYTES = 50_000_000


class Summary(NamedTuple):
    records: int
    checksum: int
    """The sum of the records' CRC-32s, which does not depend on their order."""
    first_unsorted: str | None
    """Where a key is first below the one before it."""

    def __str__(self) -> str:
        return f"{self.records} records with checksum {self.checksum:#x}"


def summarise(listing: Listing, advance: Callable[[int], None] = lambda _: None) -> Summary:
    if listing.format not in ("tera", "lines"):
        raise BadInput(f"validate checks tera and lines, and this is {listing.format}")
    reader, is_tera = Reader(FileSet(listing.files), listing.files), listing.format == "tera"
    spans: deque[Span] = deque()

    def chunks() -> Iterator[bytes]:
        for span in reader.spans(Extent(0, reader.size)):
            parts = (read_extents(span.source, [part]).tobytes() for part in span.extent.cut(_CHUNK_BYTES))
            for data in parts if is_tera else span.texts(_CHUNK_BYTES):
                spans.append(span)
                yield data
            advance(span.extent.length)

    records = checksum = in_file = 0
    first_unsorted, last_key, last_span = None, b"", None
    # zlib holds the interpreter's lock for inputs this short, so only more interpreters use more cores.
    cores = min(8, machine.cores())
    pool: Executor = InterpreterPoolExecutor(cores) if reader.size > _PARALLEL_FROM_BYTES else ThreadPoolExecutor(1)
    with pool:
        for count, total, row, first, last in pool.map(
            check_tera if is_tera else check_lines, chunks(), buffersize=2 * cores
        ):
            span, row = spans.popleft(), 0 if first < last_key else row
            in_file = in_file if span is last_span else 0
            if row is not None and not first_unsorted:
                first_unsorted = f"{'record' if is_tera else 'line'} {in_file + row + 1} of {span.path}"
            records, checksum, in_file, last_key, last_span = (
                records + count,
                checksum + total,
                in_file + count,
                last,
                span,
            )
    return Summary(records, checksum, first_unsorted)


def list_output(path: str, format_name: str = "") -> Listing:
    marker = read_marker(Path(path))
    for part in sorted(marker.parts) if marker else ():
        if not (Path(path) / part).exists():
            raise DataLoss(f"{path} lacks {part}, which its job wrote")
    return list_files([path], Dialect(format=format_name))


def require_valid(name: str, found: Summary, inputs: Sequence[str] = (), expected: Summary | None = None) -> None:
    if found.first_unsorted:
        raise DataLoss(f"{name} is not sorted: {found.first_unsorted} has a lower key than the one before it")
    if expected and found[:2] != expected[:2]:
        raise DataLoss(f"{name} differs from {', '.join(inputs)}: it has {found}, against {expected}")
