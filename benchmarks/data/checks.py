"""Each job's answer, from its input alone, and the check of an output against it."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from harness import Failed

from data import formats
from data.formats import Columns, Format
from data.inputs import Input


class Digest(NamedTuple):
    """Equal for the same rows in any order. Python's hashes compare only within one process."""

    rows: int
    hash_sum: int


class Answer(NamedTuple):
    digest: Digest
    format: Format = "lines"
    sorted_by: str | None = None

    def check(self, output: Path) -> None:
        batches = _read(output, self.format)
        try:
            found = _digest(_in_order(batches, self.sorted_by) if self.sorted_by else batches)
        except (OSError, KeyError, ValueError) as error:
            raise Failed(f"the output cannot be read as {self.format}: {error!r}") from None
        if found.rows != self.digest.rows:
            raise Failed(f"the output has {found.rows:,} rows, and the answer {self.digest.rows:,}")
        if found != self.digest:
            raise Failed("the output's rows differ from the answer's")


@cache
def same_rows(source: Input) -> Answer:
    return Answer(_digest(_read(source.path, source.format)), source.format)


def sorted_rows(source: Input) -> Answer:
    return same_rows(source)._replace(sorted_by=source.key)


@cache
def word_counts(source: Input) -> Answer:
    lines = (pa.array(batch["line"], pa.string()) for batch in _read(source.path, "lines"))
    counts = pa.chunked_array(pc.ascii_split_whitespace(batch).flatten().value_counts() for batch in lines)
    totals = pa.Table.from_struct_array(counts).group_by("values").aggregate([("counts", "sum")]).to_pylist()
    return _lines(f"{row['values']}\t{row['counts_sum']}\n".encode() for row in totals if row["values"])


@cache
def spaces_as_tabs(source: Input) -> Answer:
    return _lines(line.replace(b" ", b"\t") for batch in _read(source.path, "lines") for line in batch["line"])


@cache
def joined(source: Input) -> Answer:
    def pairs(side: str) -> Iterator[list[bytes]]:
        lines = chain.from_iterable(path.read_bytes().splitlines() for path in source.path.glob(f"{side}*"))
        return (line.split(b"\t") for line in lines)

    left = defaultdict(list)
    for key, value in pairs("left"):
        left[key].append(value)
    return _lines(b"%s\t%s\t%s\n" % (key, ours, theirs) for key, theirs in pairs("right") for ours in left[key])


def _lines(lines: Iterator[bytes]) -> Answer:
    return Answer(_digest({"line": batch} for batch in iter(lambda: list(islice(lines, 1000)), [])))


def _read(folder: Path, format: Format) -> Iterator[Columns]:
    for path in sorted(folder.glob("[!._]*")):
        yield from formats.read(path, format)


def _digest(batches: Iterable[Columns]) -> Digest:
    rows = hash_sum = 0
    for batch in batches:
        columns = [batch[name] for name in sorted(batch)]
        hashes = np.fromiter(map(hash, zip(*columns, strict=True)), np.int64).view(np.uint64)
        # A tuple's hash is nearly linear, so without this a sum would miss values that changed rows.
        hashes = (hashes ^ hashes >> 32) * (hashes | 1)
        rows, hash_sum = rows + len(hashes), (hash_sum + int(hashes.sum())) % 2**64
    return Digest(rows, hash_sum)


def _in_order(batches: Iterable[Columns], key: str) -> Iterator[Columns]:
    """Lines compare with their line ends, which changes nothing as no generated log has a lower byte."""
    keys: list[bytes | int] = []
    for batch in batches:
        keys = keys[-1:] + batch[key]
        if any(map(operator.gt, keys, keys[1:], strict=False)):
            raise Failed(f"the output is not sorted by {key}")
        yield batch
