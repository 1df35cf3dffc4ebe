"""The comparisons and their targets. One engine runs at a time, and the others' processes are gone or idle."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Literal

from data.checks import Answer, joined, sorted_rows, word_counts
from data.inputs import Input
from harness import EXAMPLES, Failed, cpu_seconds, hetcdc, megabytes, peak_memory_bytes, timed

from comparing import rivals
from comparing.bench import Bench
from comparing.environment import SOURCES, peers_bin
from comparing.findings import Finding, Limit, Race, Timing
from hetcdc.sizes import format_size
from hetcdc.testbed import Cluster, Shape, start_cluster
from hetcdc.testbed.cluster import COORDINATOR

MB, GB = 10**6, 10**9
_BITS_PER_SECOND = 100e6
_NAMES: dict[rivals.Peer, str] = {"duckdb": "DuckDB", "dask": "Dask", "spark": "Spark"}


def tera(bench: Bench) -> Iterator[Finding]:
    source = bench.input("tera", "tera", GB)
    with _local_cluster() as cluster:
        ours, _ = bench.job(sorted_rows(source), cluster, "sort", source.path.as_uri())
    copy, answer = _as_parquet(source)
    for peer, target in (("duckdb", 2), ("dask", 4), ("spark", 6)):
        with rivals.on_one_host(peer) as rival:
            theirs = bench.call(peer, answer, rival.run, "sort_tera", copy.path, bench.output)
        yield Race(f"sort {_size(source)}, running cluster", ours, _NAMES[peer], theirs, target)


def cold(bench: Bench) -> Iterator[Finding]:
    source = bench.input("tera", "tera", GB)
    ours = bench.call("hetcdc", sorted_rows(source), hetcdc, "sort", source.path, "-o", bench.output)
    copy, answer = _as_parquet(source)
    with rivals.isolated_commands() as run:
        script = (peers_bin() / "python", SOURCES / "duckdb_jobs.py")
        theirs = bench.call("duckdb", answer, run, *script, copy.path, bench.output)
    yield Race(f"sort {_size(source)}, from a cold start", ours, "DuckDB", theirs, 1)


def parquet(bench: Bench) -> Iterator[Finding]:
    source = bench.input("orders", "parquet", GB)
    answer, job = sorted_rows(source), ("sort", source.path.as_uri(), "--by", source.key)
    with _local_cluster() as cluster:
        seconds = bench.job(answer, cluster, *job)[0].seconds
        peak = _peak_bytes(cluster)
    with _local_cluster(memory=(memory := _tight_memory(bench))) as cluster:
        replace(bench, runs=1).job(answer, cluster, *job)
        bounded = f"{megabytes(_peak_bytes(cluster))} MB with `--memory {memory}`"
    ours = Timing(seconds, f"a worker peaks at {megabytes(peak)} MB, and at {bounded}")
    for peer, target in (("duckdb", 1), ("dask", 2)):
        with rivals.on_one_host(peer) as rival:
            theirs = bench.call(peer, answer, rival.run, "sort_table", source.path, bench.output, source.key)
        yield Race(f"sort {_size(source)} of Parquet", ours, _NAMES[peer], theirs, target)


def shaped(shape: Literal["shared", "switch"], target: float, bench: Bench) -> Iterator[Finding]:
    """The target is against the faster peer, which is to say against both."""
    source = bench.input("tera", "tera", 300 * MB, files=12)
    copy, answer = _as_parquet(source)
    with _testbed(6, shape) as cluster:
        cluster.run("put", "data", source.path.as_uri(), "--replication", 3)
        ours, _ = bench.job(sorted_rows(source), cluster, "sort", "dataset:data")
        for peer in ("spark", "dask"):
            with rivals.on_cluster(peer, cluster.network, list(cluster.workers)) as rival:
                theirs = bench.call(peer, answer, rival.run, "sort_tera", copy.path, bench.output, on=cluster.network)
            yield Race(f"sort {_size(source)}, K=6, {shape} 100 Mbit/s", ours, _NAMES[peer], theirs, target)


def words(bench: Bench) -> Iterator[Finding]:
    source = bench.input("words", "lines", 200 * MB)
    answer, work = word_counts(source), f"word count, {_size(source)}"
    with _local_cluster() as cluster:
        simple, in_mapper = (
            bench.job(answer, cluster, "run", EXAMPLES / example, source.path.as_uri())[0]
            for example in ("word_count.py", "word_count_in_mapper.py")
        )
    with rivals.on_one_host("spark") as rival:
        theirs = bench.call("spark", answer, rival.run, "count_words_with_lambdas", source.path, bench.output)
        yield Race(work, simple, "Spark RDD, lambdas", theirs, 3)
        theirs = bench.call("spark", answer, rival.run, "count_words_in_partitions", source.path, bench.output)
        yield Race(f"{work}, in-mapper", in_mapper, "Spark mapPartitions", theirs, 2)
    with rivals.on_one_host("dask") as rival:
        theirs = bench.call("dask", answer, rival.run, "count_words", source.path, bench.output)
        yield Race(f"{work}, in-mapper", in_mapper, "Dask bag", theirs, 1)


def lines(kind: Literal["logs", "ascii"], label: str, bench: Bench) -> Iterator[Finding]:
    source = bench.input(kind, "lines", GB)
    answer = sorted_rows(source)
    with _local_cluster() as cluster:
        ours, _ = bench.job(answer, cluster, "sort", source.path.as_uri())

    def gnu_sort(run: Callable[..., str]) -> None:
        bench.output.mkdir()
        options = ("-S", "8G", f"--parallel={os.process_cpu_count()}", "-o", bench.output / "part-00000")
        run("sort", *options, *sorted(source.path.iterdir()))

    with rivals.isolated_commands() as run:
        theirs = bench.call("GNU sort", answer, gnu_sort, run)
    yield Race(f"sort {_size(source)} of {label} lines", ours, "GNU sort", theirs, 2)


def small(bench: Bench) -> Iterator[Finding]:
    bench = replace(bench, scale=1, runs=max(3, bench.runs))
    source = bench.input("tera", "tera", MB, files=1)
    answer = sorted_rows(source)
    embedded = bench.call("hetcdc", answer, hetcdc, "sort", source.path, "-o", bench.output)
    yield Limit("sort 1 MB, from a cold start", embedded, embedded.seconds, 1.5, " s")
    with _local_cluster() as cluster:
        seconds = bench.job(answer, cluster, "sort", source.path.as_uri())[0].seconds
        command = bench.call("hetcdc", answer, cluster.run, "sort", source.path, "-o", bench.output)
    note = f"the whole command, with an upload and a fetch, takes {command.seconds:.2f} s"
    yield Limit("sort 1 MB, running cluster", Timing(seconds, note), seconds, 0.2, " s")
    seconds = min(timed(hetcdc, "--help") for _ in range(bench.runs))
    yield Limit("`hetcdc --help`", Timing(seconds), seconds, 0.2, " s")


def join(bench: Bench) -> Iterator[Finding]:
    cases = (
        ("join", bench.input("pairs", "lines", 100 * MB), joined, "join.py", 2),
        ("word count", bench.input("words", "lines", 50 * MB), word_counts, "word_count.py", 1),
    )
    with _testbed(6, "shared") as cluster:
        for work, source, answer_for, example, target in cases:
            cluster.run("put", "data", source.path.as_uri(), "--replication", 3, "--overwrite")
            run = partial(bench.job, answer_for(source), cluster, "run", EXAMPLES / example, "dataset:data")
            (default, _), (plain, _) = run(), run("--scheme", "plain")
            yield Race(f"{work}, {_size(source)}, K=6, shared 100 Mbit/s", default, "`--scheme plain`", plain, target)


def tenfold(bench: Bench) -> Iterator[Finding]:
    memory, seconds, peaks = _tight_memory(bench), [], []
    sources = [bench.input("tera", "tera", times * GB, files=8 * times) for times in (1, 10)]
    for source in sources:
        with _local_cluster(memory=memory) as cluster:
            timing, report = bench.job(sorted_rows(source), cluster, "sort", source.path.as_uri())
            seconds.append(timing.seconds)
            peaks.append(_peak_bytes(cluster))
        if not any(worker["spilled_bytes"] for worker in report["per_worker"]):
            raise Failed(f"the sort of {_size(source)} did not spill; use a larger --scale")
    sources[1].remove()
    work, base = f"sort {_size(sources[1])} with `--memory {memory}`", _size(sources[0])
    note = f"{base} takes {seconds[0]:.2f} s"
    yield Limit(work, Timing(seconds[1], note), seconds[1] / seconds[0], 13, "x the time")
    note = f"a worker peaks at {megabytes(peaks[1])} MB, and at {megabytes(peaks[0])} MB for {base}"
    yield Limit(work, Timing(seconds[1], note), peaks[1] / peaks[0], 1.1, "x the memory")


def scaling(bench: Bench) -> Iterator[Finding]:
    """The share is an upper bound: its three terms overlap each other and the shuffle.

    The input is files, so that the job plans its placement too.
    """
    source, once = bench.input("tera", "tera", 2 * GB), replace(bench, runs=1)
    answer = sorted_rows(source)
    for count in (4, 8, 16, 32):
        with _testbed(count, "shared") as cluster:
            before = _control_seconds(cluster)
            ours, report = once.job(answer, cluster, "sort", source.path.as_uri(), "--replication", 3)
            terms = {name: now - before[name] for name, now in _control_seconds(cluster).items()}
        terms["planning"] = report["seconds"]["plan"]
        note = ", ".join([ours.note, *(f"{name} {seconds:.2f} s" for name, seconds in terms.items())])
        work = f"planning and control, {_size(source)}, K={count}, shared 100 Mbit/s"
        yield Limit(work, ours._replace(note=note), 100 * sum(terms.values()) / ours.seconds, 10, "%")


def _control_seconds(cluster: Cluster) -> dict[str, float]:
    on_the_link = 8 * sum(cluster.network.traffic()[COORDINATOR]) / _BITS_PER_SECOND
    return {"coordinator's processor": cpu_seconds(cluster, COORDINATOR), "its messages": on_the_link}


def _local_cluster(**options: object) -> AbstractContextManager[Cluster]:
    """With TLS, and one worker a core, as Dask has."""
    return start_cluster([options] * max(2, os.process_cpu_count() or 1))


@contextmanager
def _testbed(workers: int, shape: Shape) -> Iterator[Cluster]:
    with start_cluster([{}] * workers, shape, _BITS_PER_SECOND, multicast=True) as cluster:
        cluster.run("probe")  # a cluster does this once, as part of its start-up
        yield cluster


def _as_parquet(source: Input) -> tuple[Input, Answer]:
    """The same records in the peers' best format."""
    return replace(source, format="parquet"), sorted_rows(source)._replace(format="parquet")


def _tight_memory(bench: Bench) -> str:
    return f"{max(1, round(200 * bench.scale))}MB"


def _peak_bytes(cluster: Cluster) -> int:
    return max(peak_memory_bytes(cluster, name) for name in cluster.workers)


def _size(source: Input) -> str:
    return format_size(source.size_bytes)


type Row = Callable[[Bench], Iterator[Finding]]

USUAL: dict[str, Row] = {
    "tera": tera,
    "cold": cold,
    "parquet": parquet,
    "shared": partial(shaped, "shared", 5),
    "switch": partial(shaped, "switch", 2.5),
    "words": words,
    "logs": partial(lines, "logs", "log"),
    "lines": partial(lines, "ascii", "random"),
    "small": small,
    "join": join,
}
ROWS: dict[str, Row] = USUAL | {"scaling": scaling, "tenfold": tenfold}
