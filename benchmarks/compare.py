"""Run hetcdc and its peers side by side, and check every output.

    uv run benchmarks/compare.py [ROW...] [--scale 0.05] [--runs 2] [--write]

It needs root, for the network namespaces that the peers run in, and Java 17 or later.
"""

import sys
from typing import Annotated

import cyclopts
from comparing import chart
from comparing.bench import Bench
from comparing.environment import peer_versions
from comparing.findings import HEADER, Race
from comparing.rows import ROWS, USUAL
from cyclopts import Parameter, validators
from harness import FIGURES, Table, hardware, scratch

from hetcdc import HetcdcError, __version__


def main(
    *rows: str,
    scale: Annotated[float, Parameter(validator=validators.Number(gte=0.001))] = 1,
    runs: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 2,
    write: bool = False,
) -> None:
    """Run hetcdc beside its peers. A failed job or a wrong output is an error, and a missed target is not.

    Parameters
    ----------
    rows
        Any of tera, cold, parquet, shared, switch, words, logs, small and join, which are the default; of scaling and
        tenfold, which are long; or all.
    scale
        Multiply the inputs' sizes by this. The targets are meant for 1.
    runs
        Each time is the best of this many. With 1, the peers have no warm-up, which Spark needs.
    write
        Replace docs/figures/peers.md and peers.png with this run's rows.
    """
    names = list(ROWS if "all" in rows else rows or USUAL)
    if unknown := [name for name in names if name not in ROWS]:
        sys.exit(f"there is no row {unknown[0]}; choose from {', '.join(ROWS)} and all")
    versions = f"hetcdc {__version__}, {peer_versions()}" if write else ""
    races, failed = [], []
    with scratch() as folder:
        bench, table = Bench(folder, scale, runs), Table(*HEADER)
        for name in names:
            try:
                for finding in ROWS[name](bench):
                    table.row(name, *finding.cells())
                    # The chart is of other engines, and `join` races our own schemes.
                    races += [finding] if isinstance(finding, Race) and name != "join" else []
            except HetcdcError as error:
                print(f"{name} failed: {error}", file=sys.stderr, flush=True)
                failed.append(name)
    if failed:
        sys.exit(f"These rows failed: {', '.join(failed)}." + " Nothing was written." * write)
    if write:
        command = " ".join(["uv run benchmarks/compare.py", *sys.argv[1:]])
        method = f"Written by `{command}` on {hardware()}. Times are the best of {runs}."
        paragraphs = ("# Beside the peers", method, f"Versions: {versions}.", "\n".join(table.lines))
        (FIGURES / "peers.md").write_text("\n\n".join(paragraphs) + "\n")
        if races:
            chart.draw(races, hardware(), FIGURES / "peers.png")


if __name__ == "__main__":
    cyclopts.run(main)
