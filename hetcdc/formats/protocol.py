"""What the engine needs from a format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import IO, ClassVar, NamedTuple

import numpy as np

from hetcdc.errors import BadInput
from hetcdc.feeds import Feed
from hetcdc.formats.ordering import Boundaries, sort_strings
from hetcdc.formats.spans import Reader, Span
from hetcdc.formats.strings import Integers, Strings
from hetcdc.sources import Buffer, Extent, Joined
from hetcdc.v1.job_pb2 import Sort
from hetcdc.v1.storage_pb2 import Dialect


class Runs(NamedTuple):
    """Records in groups, ready to be written as bytes."""

    sizes: Integers
    write: Callable[[int, int, memoryview], None]
    """Takes the first group, the one after the last, and a buffer of their size."""


class Records(ABC):
    """Some records in memory. A row is a record's index."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def offsets(self) -> Integers:
        """Where each row starts, in bytes or about so, and last the size of them all."""

    @abstractmethod
    def keys(self) -> Strings:
        """They compare as bytes."""

    @abstractmethod
    def runs(self, order: Integers, labels: Integers, count: int) -> Runs:
        """A group for each label below `count`. `order` has the rows, sorted by label."""

    def order(self) -> Integers:
        """The rows in sorted order. The sort is stable."""
        return sort_strings(self.keys())[0]

    def buckets(self, boundaries: Boundaries, positions_of: Callable[[Integers], Integers]) -> Integers:
        keys = self.keys()
        return boundaries.locate(keys.words(), keys.take, positions_of)


class ByteRecords(Records):
    """Records that travel, and are written out, as the bytes that they were read as."""

    @abstractmethod
    def gather(self, rows: Integers, out: memoryview) -> int:
        """Returns the bytes written."""

    def runs(self, order: Integers, labels: Integers, count: int) -> Runs:
        rows = np.bincount(labels, minlength=count)
        firsts = np.append(0, rows.cumsum())

        def write(first: int, end: int, out: memoryview) -> None:
            self.gather(order[firsts[first] : firsts[end]], out)

        return Runs(self.sizes(labels, rows), write)

    @property
    def size(self) -> int:
        return int(self.offsets()[-1])

    def sizes(self, labels: Integers, rows: Integers) -> Integers:
        return np.bincount(labels, np.diff(self.offsets()), len(rows)).astype(np.intp)


class Stretch(NamedTuple):
    """The records of a chunk that come from one extent."""

    extent: Extent
    before: int
    """How much of the extent's records came in earlier chunks."""
    offset: int
    """Where they start in this chunk. Both are in the unit of `Records.offsets`."""


class Chunk:
    """Records, and their positions in the input.

    Positions only have to follow the input's order. So where the records were decoded, and are `inflation` times
    larger than their extent or less, they are estimates that stay within the extent.
    """

    def __init__(self, records: Records, stretches: Sequence[Stretch], inflation: int = 1) -> None:
        self.records = records
        self._inflation = inflation
        table = np.array([(*extent, before, offset) for extent, before, offset in stretches], np.intp)
        self._starts, self._lengths, self._before, self._offsets = table.reshape(-1, 4).T
        self.positions = self._positions(np.arange(len(stretches)), self._offsets)
        """Of each stretch."""

    def stretch_of_each_row(self) -> Integers:
        counts = np.diff(self.records.offsets().searchsorted(self._offsets), append=len(self.records))
        return np.arange(len(counts)).repeat(counts)

    def positions_of(self, rows: Integers) -> Integers:
        offsets = self.records.offsets().take(rows)
        return self._positions(self._offsets.searchsorted(offsets, "right") - 1, offsets)

    def _positions(self, stretches: Integers, offsets: Integers) -> Integers:
        within = (offsets + (self._before - self._offsets).take(stretches)) // self._inflation
        return self._starts.take(stretches) + np.minimum(within, self._lengths.take(stretches) - 1)


type Write = Callable[[Records, Integers], None]
"""Appends these rows to an output part."""


class Format(ABC):
    """Making one checks the sort's options. `schema` is what `inspect` has returned for this job."""

    name: ClassVar[str]
    record_bytes: ClassVar[int] = 0
    """If records have one size, files are cut at its multiples. Otherwise they are cut at `File.cuts`."""
    is_text: ClassVar[bool] = True
    """Its files have lines, and may be compressed."""
    is_table: ClassVar[bool] = False

    def __init__(self, sort: Sort | None = None, schema: bytes = b"") -> None:
        self.sort = sort or Sort()
        self.schema = schema
        if self.sort.by and not self.is_table:
            raise BadInput(f"--by is for csv, jsonl and parquet, and the input is {self.name}; see -k and --format")
        if self.name != "lines" and Sort(by=self.sort.by) != self.sort:
            raise BadInput(f"-k, -t, -n, -r and -u are for lines, and the input is {self.name}; see --by and --format")

    @abstractmethod
    def index(self, whole: Span, dialect: Dialect, step: int) -> None:
        """Check a file that is being listed, and fill in `whole.file`, with cuts about `step` bytes apart."""

    def whole_size(self, whole: Span) -> int:
        """The file's size without a last record that may still be being written."""
        return whole.extent.length

    def inspect(self, reader: Reader, extents: Sequence[Extent]) -> bytes:
        """For a table that is to be sorted: check `reader.files` against each other, and learn from a sample."""
        return b""

    @abstractmethod
    def chunks(self, reader: Reader, extents: Sequence[Extent], limit: int) -> Iterator[Chunk]:
        """The extents' records, about `limit` bytes at a time. The same arguments always give the same chunks."""

    def probe(self, reader: Reader, extent: Extent) -> Extent:
        """As much of the extent's beginning as a sample needs, if that can be read alone."""
        return extent

    def sample(self, reader: Reader, extents: Sequence[Extent], limit: int) -> Iterator[Chunk]:
        """As `chunks`, but only keys and offsets are used, and rows may be left out evenly."""
        return self.chunks(reader, extents, limit)

    @abstractmethod
    def reread(self, runs: Joined, limit: int, buffer: Buffer) -> Iterator[Records]:
        """Records from what `Records.runs` wrote, in one piece if it is within `limit`. Each may reuse `buffer`."""

    def writer(self, out: IO[bytes]) -> AbstractContextManager[Write]:
        return _writing_bytes(out)

    @abstractmethod
    def feed(self, span: Span, limit: int, batches: bool) -> Iterator[Feed]:
        """For a Python job. `batches` says that it has `map_batch`."""


@contextmanager
def _writing_bytes(out: IO[bytes]) -> Iterator[Write]:
    buffer = Buffer()

    def write(records: Records, rows: Integers) -> None:
        assert isinstance(records, ByteRecords)
        data = buffer.of(records.size)
        out.write(data[: records.gather(rows, data)])

    yield write
