"""What a person sees: progress on stderr, and results on stdout."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from hetcdc.errors import BadInput
from hetcdc.progress import Show
from hetcdc.sizes import format_size
from hetcdc.v1.job_pb2 import Report

_LOG_INTERVAL_S = 10
_MAX_REPORT_BYTES = 1_000_000


@contextmanager
def progress() -> Iterator[Show]:
    """Bars on a terminal. Elsewhere, a line when a stage ends and every few seconds before that."""
    if not sys.stderr.isatty():
        yield _progress_lines()
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TimeElapsedColumn

    columns = ("{task.description:<8}", BarColumn(), DownloadColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        tasks: dict[str, TaskID] = {}

        def show(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=done, total=total)

        yield show


def _progress_lines() -> Show:
    shown: dict[str, tuple[int, float]] = {}

    def show(stage: str, done: int, total: int) -> None:
        last_done, last_time = shown.setdefault(stage, (0, time.monotonic()))
        if done != last_done and (done == total or time.monotonic() - last_time > _LOG_INTERVAL_S):
            shown[stage] = done, time.monotonic()
            print(f"{stage}: {format_size(done)} of {format_size(total)}", file=sys.stderr)

    return show


def as_json(message: Message) -> dict[str, Any]:
    """Unlike protobuf's own JSON, this has every field, and 64-bit integers stay numbers."""

    def convert(value: Any) -> Any:
        if isinstance(value, Message):
            return as_json(value)
        if isinstance(value, float):
            return round(value, 6)
        if isinstance(value, str | int):
            return value
        return dict(sorted(value.items())) if hasattr(value, "items") else [convert(item) for item in value]

    return {field.name: convert(getattr(message, field.name)) for field in message.DESCRIPTOR.fields}


def require_writable(report: Path | None) -> None:
    """Checked first, so that a long job does not end by losing its report."""
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise BadInput(f"cannot write the report to {report}: it is a folder, or its folder does not exist")
    if report and report.is_file() and report.stat().st_size:
        with report.open("rb") as file, suppress(ValueError):
            if isinstance(json.loads(file.read(_MAX_REPORT_BYTES)), dict):
                return
        raise BadInput(f"{report} exists and is not an earlier report; name another file for --report")


def write_report(report: Report, path: Path | None) -> None:
    if path:
        document = as_json(report)
        if report.replication.is_integer():
            document["replication"] = int(report.replication)
        path.write_text(json.dumps(document, indent=2) + "\n")


def print_summary(report: Report, verb: str, output: str) -> None:
    shuffle, seconds = report.shuffle, report.seconds
    stages = ("plan", "store", "map", "encode", "shuffle", "decode", "reduce", "output")
    lines = {
        "scheme": f"{report.scheme} over {report.transport}"
        + ", with zstd" * (report.compression == "zstd")
        + (report.reason and f": {report.reason}"),
        "cluster": f"{report.workers} workers, replication {report.replication:g}, placement {report.placement}",
        "seconds": ", ".join(f"{stage} {getattr(seconds, stage):.2f}" for stage in stages if getattr(seconds, stage)),
        "shuffle": f"load {format_size(shuffle.load_bytes)}, wire {format_size(shuffle.wire_bytes)}, "
        f"padding {format_size(shuffle.padding_bytes)}"
        + f", repair {format_size(shuffle.repair_bytes)}"
        * bool(shuffle.repair_bytes),
        "compare": f"uncoded sends {format_size(shuffle.uncoded_bytes)}, plain {format_size(shuffle.plain_bytes)}",
    }
    if report.store_wire_bytes or report.output_wire_bytes:
        lines["also sent"] = (
            f"{format_size(report.store_wire_bytes)} to store the input, "
            f"{format_size(report.output_wire_bytes)} to deliver the output"
        )
    if report.uncoded_inputs:
        lines["uncoded"] = (
            f"the map is not repeatable, so these fell back to uncoded: {', '.join(report.uncoded_inputs)}"
        )
    if report.printed:
        print(f"The job's code printed, last:\n{report.printed.rstrip()}", file=sys.stderr)
    print(
        f"{verb} {report.output_records:,} records from {format_size(report.input_bytes)} "
        f"into {output} in {seconds.total:.2f} s"
    )
    counters = [("counter", f"{name}: {amount:,}") for name, amount in sorted(report.counters.items())]
    for label, text in (*lines.items(), *(("incident", incident) for incident in report.incidents), *counters):
        print(f"  {label:<10}{text}")
