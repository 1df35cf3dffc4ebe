"""Timing one engine on one job: the best of a few runs, each of them checked."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data.checks import Answer
from data.formats import Format
from data.inputs import Input
from data.records import Kind
from harness import Failed, megabytes, reported, timed

from comparing.findings import Timing
from hetcdc.testbed import Cluster, Network


@dataclass(frozen=True)
class Bench:
    folder: Path
    scale: float
    runs: int

    @property
    def output(self) -> Path:
        return self.folder / "output"

    def input(self, kind: Kind, format: Format, size_bytes: float, files: int = 8) -> Input:
        return Input(self.folder, kind, format, round(size_bytes * self.scale), files)

    def job(self, answer: Answer, cluster: Cluster, *arguments: object) -> tuple[Timing, dict[str, Any]]:
        """Our job on a running cluster, from its submission to its commit, and its report."""
        reports = {}

        def run() -> float:
            report = reported(cluster, *arguments, "-o", self.output.as_uri())
            reports[seconds := report["seconds"]["total"]] = report
            return seconds

        seconds, sent = self._best("hetcdc", answer, run, cluster.network)
        report = reports[seconds]
        return Timing(seconds, sent and f"{report['scheme']} {report['transport']}, {sent}"), report

    def call(
        self, name: str, answer: Answer, action: Callable[..., object], *arguments: object, on: Network | None = None
    ) -> Timing:
        """A whole call that writes `output`."""
        return self._best(name, answer, lambda: timed(action, *arguments), on)

    def _best(self, name: str, answer: Answer, run: Callable[[], float], network: Network | None) -> Timing:
        timings = []
        for _ in range(self.runs):
            before = network.sent_bytes() if network else 0
            try:
                seconds = run()
                sent = f"{megabytes(network.sent_bytes() - before)} MB sent" if network else ""
                answer.check(self.output)
            except Failed as error:
                raise Failed(f"{name}: {error}") from None
            finally:
                shutil.rmtree(self.output, ignore_errors=True)
            timings.append(Timing(seconds, sent))
        return min(timings)
