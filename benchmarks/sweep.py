"""Time each feature through each door, on inputs of several sizes and shapes, and list the slowest first.

uv run benchmarks/sweep.py [--sizes 1MB,200MB,2GB] [--features ...] [--doors ...] [--inputs ...]
"""

import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import cyclopts
import grpc
from data.inputs import Input
from harness import Table, scratch
from sweeping.doors import DOORS, open_door
from sweeping.features import FEATURES, Case

from hetcdc import HetcdcError
from hetcdc.sizes import format_size, parse_sizes

SHAPES: dict[str, dict[str, Any]] = {
    "even": {},
    "skewed": {"skewed": True},
    "long-lines": {"long": True},
    "tiny-files": {"files": 5000},
    "one-file": {"files": 1},
}
_SHAPES_DOOR = "cli-tls"


class Result(NamedTuple):
    feature: str
    door: str
    shape: str
    size_bytes: int
    seconds: float = 0
    failure: str = ""

    @property
    def rate(self) -> float | None:
        return self.size_bytes / 1e6 / self.seconds if self.seconds and FEATURES[self.feature].has_rate else None

    def rank(self) -> tuple[bool, float, float]:
        return not self.failure, self.rate or float("inf"), -self.seconds

    def cells(self) -> tuple[str, ...]:
        case = (self.feature, self.door, self.shape, format_size(self.size_bytes))
        if self.failure:
            return *case, f"failed: {self.failure}", ""
        return *case, f"{self.seconds:.3f}", f"{self.rate:.1f}" if self.rate else ""


def sweep(folder: Path, size: int, door_name: str, shape: str, features: Sequence[str]) -> Iterator[Result]:
    output = folder / "output"
    with open_door(door_name) as (door, aside):
        for name in features:
            feature = FEATURES[name]
            source = Input(folder, feature.kind, feature.format, size, **SHAPES[shape])
            if not feature.offered_by(door) or (source.long and source.kind == "tera"):
                continue
            result = Result(name, door_name, shape if feature.reads_input else "", size)
            try:
                yield result._replace(seconds=feature.measure(Case(door, aside, source, output)))
            except (HetcdcError, grpc.RpcError) as error:
                yield result._replace(failure=" ".join(str(error).replace("|", "/").split())[-200:])
            shutil.rmtree(output, ignore_errors=True)


def chosen(option: str, text: str, known: Collection[str]) -> list[str]:
    names = text.split(",") if text else list(known)
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"{option} has no {unknown[0]}; choose from {','.join(known)}")
    return names


def main(*, sizes: str = "1MB,200MB,2GB", features: str = "", doors: str = "", inputs: str = "") -> None:
    """Each case runs once, on two workers. Lists have commas between their items, and default to everything.

    Unless --doors or --inputs is given, the uneven inputs go through cli-tls only.

    Parameters
    ----------
    features
        gen, put, get, sort-tera, sort-lines, sort-csv, sort-jsonl, sort-parquet, validate, run, streaming, plan, status
    doors
        cli-embedded, cli-tls, cli-insecure, python-embedded, python-tls, python-insecure, grpc-tls, grpc-insecure
    inputs
        even, skewed, long-lines, tiny-files, one-file
    """
    names, shapes = chosen("--features", features, FEATURES), chosen("--inputs", inputs, SHAPES)
    door_names, results = chosen("--doors", doors, DOORS), []
    with scratch() as folder:
        for size, shape in product(parse_sizes(sizes), shapes):
            # gen and status read no input, so once for each size is enough.
            wanted = [name for name in names if FEATURES[name].reads_input or shape == shapes[0]]
            with tempfile.TemporaryDirectory(dir=folder) as own:  # only one shape's inputs are on disk at a time
                for door in door_names if doors or inputs or shape == "even" else [_SHAPES_DOOR]:
                    for result in sweep(Path(own), size, door, shape, wanted):
                        print(*result.cells(), sep="\t", file=sys.stderr)
                        results.append(result)
    table = Table("feature", "door", "input", "size", "seconds", "MB/s")
    for result in sorted(results, key=Result.rank):
        table.row(*result.cells())
    if failures := sum(bool(result.failure) for result in results):
        sys.exit(f"{failures} of {len(results)} cases failed")


if __name__ == "__main__":
    cyclopts.run(main)
