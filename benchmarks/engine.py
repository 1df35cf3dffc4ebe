"""Measure the engine against its own model: load, balance, wire bytes, CPU and memory.

uv run benchmarks/engine.py load|thesis|wire|cpu|memory
"""

import shutil

import cyclopts
from harness import Checker, Table, cpu_seconds, hetcdc, megabytes, peak_memory_bytes, reported, scratch

from hetcdc.sizes import parse_size
from hetcdc.testbed import start_cluster

THESIS_FILES = "110MB,15MB,2MB"
app = cyclopts.App()


def spread(report: dict, field: str) -> str:
    amounts = [worker[field] for worker in report["per_worker"]]
    return f"{max(amounts) / min(amounts) - 1:.1%}"


@app.command
def load(
    *,
    size: str = "100MB",
    file_sizes: str = "44MB,6MB,800kB",
    workers: tuple[int, ...] = (3, 6, 10),
    copies: tuple[int, ...] = (1, 2, 3, 5, 7, 9),
) -> None:
    """The coded load against (1 - r/K) D / r, and how far the busiest worker is above the idlest."""
    with scratch() as folder:
        source, output = folder / "input", folder / "output"
        hetcdc("gen", source, "--size", size, "--file-sizes", file_sizes)
        checker = Checker(source)
        table = Table("K", "r", "load, MB", "over the formula", "stored", "load sent", "wire sent", "seconds")
        for count in workers:
            with start_cluster([{}] * count) as cluster:
                for r in (r for r in copies if r < count):
                    report = reported(
                        cluster, "sort", source.as_uri(), "-o", output.as_uri(), "--scheme", "coded", "--replication", r
                    )
                    checker.check(output)
                    shutil.rmtree(output)
                    measured, formula = report["shuffle"]["load_bytes"], (1 - r / count) * report["input_bytes"] / r
                    spreads = (spread(report, field) for field in ("stored_bytes", "load_bytes", "wire_bytes"))
                    table.row(
                        count,
                        r,
                        megabytes(measured),
                        f"{measured / formula - 1:+.1%}",
                        *spreads,
                        f"{report['seconds']['total']:.1f}",
                    )


@app.command
def thesis() -> None:
    """The same for the thesis's input: 2 GB in files of 110, 15 and 2 MB, on 10 workers."""
    load(size="2GB", file_sizes=THESIS_FILES, workers=(10,), copies=(1, 2, 3, 5))


@app.command
def wire(*, size: str = "100MB", workers: int = 10) -> None:
    """Reported wire bytes against the interfaces' counters. It needs root."""
    with scratch() as folder, start_cluster([{}] * workers, "unshaped") as cluster:
        source, output = folder / "input", folder / "output"
        hetcdc("gen", source, "--size", size)
        table = Table("command", "reported, MB", "interfaces, MB", "difference")

        def compare(label: str, *arguments: object) -> None:
            before = cluster.network.sent_bytes()
            report = reported(cluster, *arguments, "--transport", "direct", "--overwrite")
            counted = cluster.network.sent_bytes() - before
            claimed = report["store_wire_bytes"] + report["shuffle"]["wire_bytes"] + report["output_wire_bytes"]
            table.row(label, megabytes(claimed), megabytes(counted), f"{claimed / counted - 1:+.1%}")

        for r in (3, 5):
            compare(f"put, r={r}", "put", "data", source, "--replication", r)
            for scheme in ("coded", "uncoded", "plain"):
                compare(f"{scheme}, r={r}", "sort", "dataset:data", "-o", output.as_uri(), "--scheme", scheme)
        compare("coded, r=5, to a dataset", "sort", "dataset:data", "-o", "dataset:sorted", "--scheme", "coded")
        compare("coded, r=2, client to client", "sort", source, "-o", output, "--scheme", "coded", "--replication", 2)


@app.command
def cpu(*, size: str = "1GB", runs: int = 3) -> None:
    """The whole cluster's CPU time for coded and uncoded on the same replicas, at best."""
    with scratch() as folder:
        source, output = folder / "input", folder / "output"
        hetcdc("gen", source, "--size", size, "--values", "random")
        table = Table("K", "r", "coded, CPU s", "uncoded, CPU s", "coded costs")
        for count, r in ((4, 2), (6, 3), (10, 3), (10, 5)):
            with start_cluster([{}] * count) as cluster:
                cluster.run("put", "data", source, "--replication", r)
                used = {"coded": [], "uncoded": []}
                for scheme in [*used] * runs:
                    before = cpu_seconds(cluster)
                    cluster.run(
                        "sort", "dataset:data", "-o", output.as_uri(), "--scheme", scheme, "--transport", "direct"
                    )
                    used[scheme].append(cpu_seconds(cluster) - before)
                    shutil.rmtree(output)
            coded, uncoded = min(used["coded"]), min(used["uncoded"])
            table.row(count, r, f"{coded:.2f}", f"{uncoded:.2f}", f"{coded / uncoded - 1:+.1%}")


@app.command
def memory() -> None:
    """A worker's peak resident memory when its share is ten times its --memory."""
    with scratch() as folder:
        source, output = folder / "input", folder / "output"
        table = Table("--memory", "K", "job", "peak, MB", "above --memory, MB", "seconds")
        for limit, count, options in (
            ("100MB", 2, ()),
            ("50MB", 4, ("--scheme", "coded", "--replication", 2)),
            ("10MB", 10, ("--scheme", "coded", "--replication", 3)),
            ("100MB", 2, ("--reducers", 1)),
            ("300MB", 2, ()),
        ):
            hetcdc("gen", source, "--size", 10 * parse_size(limit) * count, "--overwrite")
            with start_cluster([{"memory": limit, "cores": 2}] * count) as cluster:
                report = reported(cluster, "sort", source.as_uri(), "-o", output.as_uri(), *options)
                peak = max(peak_memory_bytes(cluster, name) for name in cluster.workers)
            Checker(source).check(output)
            shutil.rmtree(output)
            job = " ".join(map(str, options)) or "default"
            table.row(
                limit,
                count,
                job,
                megabytes(peak),
                megabytes(peak - parse_size(limit)),
                f"{report['seconds']['total']:.1f}",
            )


if __name__ == "__main__":
    app()
