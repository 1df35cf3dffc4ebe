"""What coding saves on shaped networks: whole jobs' seconds, and bytes at the interfaces. It needs root.

    uv run benchmarks/network.py [CASE...] [--size 1GB]

Records are incompressible, and every output is validated. All cases together take about half an hour.
"""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import cyclopts
import psutil
from harness import Checker, Table, cpu_seconds, hetcdc, megabytes, reported, scratch

from hetcdc.testbed import Cluster, Shape, start_cluster

type Case = Literal["shared", "storing", "delivery", "thin-uplink", "switch", "gigabit", "unshaped", "faults"]

PLAIN = ("--scheme", "plain")
UNCODED = ("--scheme", "uncoded")
MULTICAST = ("--scheme", "coded", "--transport", "multicast")


class Cost(NamedTuple):
    seconds: float
    sent_bytes: int

    def __add__(self, other):
        return Cost(self.seconds + other.seconds, self.sent_bytes + other.sent_bytes)


class Bench:
    def __init__(self, folder: Path, size: str) -> None:
        self.source, self.output = folder / "input", folder / "output"
        hetcdc("gen", self.source, "--size", size, "--values", "random")
        self.size = sum(path.stat().st_size for path in self.source.iterdir())
        self.checker = Checker(self.source)
        self.table = Table("network", "job", "ran as", "seconds", "MB sent", "times faster", "times fewer bytes")

    @contextmanager
    def testbed(self, label: str, shape: Shape, rate: float = 100e6, workers: int = 10, **options) -> Iterator[Cluster]:
        with start_cluster([{}] * workers, shape, rate, **{"multicast": True} | options) as cluster:
            self.label, self.cluster = label, cluster
            cluster.run("probe")
            yield cluster

    def stock(self, copies: int) -> None:
        """From the shared disk, which is off the shaped network."""
        self.cluster.run("put", "data", self.source.as_uri(), "--replication", copies, "--overwrite")

    def measure(self, name: str, *arguments: object, against: Cost | None = None) -> Cost:
        os.sync()
        before = self.cluster.network.sent_bytes()
        report = reported(self.cluster, *arguments, "--overwrite")
        cost = Cost(report["seconds"]["total"], self.cluster.network.sent_bytes() - before)
        if self.output.exists():
            self.checker.check(self.output)
            shutil.rmtree(self.output)
        self.show(name, f"{report['scheme']} {report['transport']}".strip(), cost, against)
        return cost

    def sort(self, name: str, *options: object, against: Cost | None = None) -> Cost:
        return self.measure(name, "sort", "dataset:data", "-o", self.output.as_uri(), *options, against=against)

    def show(self, name: str, ran_as: str, cost: Cost, against: Cost | None) -> None:
        ratios = [f"{theirs / ours:.2f}" for theirs, ours in zip(against, cost, strict=True)] if against else ["", ""]
        self.table.row(self.label, name, ran_as, f"{cost.seconds:.1f}", megabytes(cost.sent_bytes), *ratios)

    def start_sort(self, output: Path, *options: object) -> subprocess.Popen:
        command = self.cluster.hetcdc("sort", "dataset:data", "-o", output.as_uri(), *options)
        return subprocess.Popen(
            command, env=self.cluster.environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def finish(self, job: subprocess.Popen, output: Path) -> None:
        if job.wait():
            raise SystemExit(f"the sort into {output} failed")
        self.checker.check(output)
        shutil.rmtree(output)

    def shared(self) -> None:
        with self.testbed("shared 100 Mbit/s", "shared") as cluster:
            self.stock(3)
            plain = self.sort("r=3, plain", *PLAIN)
            default = self.sort("r=3", against=plain)
            self.sort("r=3, uncoded", *UNCODED, against=plain)
            cluster.network.drop(0.01)
            self.sort("r=3, 1% loss, against no loss", against=default)
            cluster.network.drop(0)
            self.stock(5)
            plain = self.sort("r=5, plain", *PLAIN)
            self.sort("r=5", against=plain)
            self.sort("r=5, again", against=plain)

    def storing(self) -> None:
        with self.testbed("shared 100 Mbit/s", "shared"):
            once, thrice = (
                self.measure(f"put, r={r}", "put", "data", self.source, "--replication", r)
                + self.sort(f"then sort, r={r}")
                for r in (1, 3)
            )
            self.show("put and sort, r=3 against r=1", "", thrice, once)

    def delivery(self) -> None:
        with self.testbed("shared 100 Mbit/s", "shared") as cluster:
            self.stock(3)
            self.measure("r=3, output fetched", "sort", "dataset:data", "-o", self.output)
            self.measure("r=3, output stored 3 times", "sort", "dataset:data", "-o", "dataset:sorted")
            cluster.run("rm", "sorted")

    def thin_uplink(self) -> None:
        with self.testbed("thin-uplink, relay", "thin-uplink", multicast=False, relay=True):
            self.stock(3)
            plain = self.sort("r=3, plain", *PLAIN)
            self.sort("r=3", against=plain)
            self.sort("r=3, uncoded", *UNCODED, against=plain)

    def forced_choices(self) -> None:
        self.stock(3)
        self.sort("r=3, the cluster's first job")
        plain = self.sort("r=3, plain", *PLAIN)
        for name, options in (("r=3", ()), ("r=3, uncoded", UNCODED), ("r=3, coded", MULTICAST)):
            self.sort(name, *options, against=plain)

    def switch(self) -> None:
        with self.testbed("switch 100 Mbit/s", "switch"):
            self.forced_choices()
            needed = self.size * (1 - 3 / 10) / 10
            self.show(
                "receiving alone, with TCP's headers", "", Cost(needed * 1514 / 1448 / 12.5e6, int(10 * needed)), None
            )

    def unshaped(self) -> None:
        with self.testbed("unshaped", "unshaped"):
            self.forced_choices()

    def gigabit(self) -> None:
        with self.testbed("shared 1 Gbit/s, K=6", "shared", 1e9, workers=6) as cluster:
            self.forced_choices()
            # Holding the coordinator still once the map has begun lets the map finish with no schedule out.
            coordinator, worker = (
                cluster.processes.running["coordinator"],
                psutil.Process(cluster.processes.running["w1"].pid),
            )
            read, job = worker.io_counters().read_chars, self.start_sort(self.output, *MULTICAST)
            while worker.io_counters().read_chars < read + 0.04 * self.size:
                time.sleep(0.002)
            coordinator.send_signal(signal.SIGSTOP)
            used = 0.0
            while (now := cpu_seconds(cluster)) > used + 0.05:
                used = now
                time.sleep(0.2)
            coordinator.send_signal(signal.SIGCONT)
            samples = []
            while job.poll() is None:
                samples.append((time.monotonic(), cluster.network.sent_bytes()))
                time.sleep(0.02)
            self.finish(job, self.output)
            first, last = samples[0][1], samples[-1][1]
            busy = [sample for sample in samples if 0.01 < (sample[1] - first) / (last - first) < 0.99]
            cost = Cost(busy[-1][0] - busy[0][0], busy[-1][1] - busy[0][1])
            self.show(
                f"after the map: {8 * cost.sent_bytes / cost.seconds / 1e9:.0%} of the link",
                "coded multicast",
                cost,
                None,
            )

    def faults(self) -> None:
        with self.testbed("shared 100 Mbit/s", "shared") as cluster:
            self.stock(3)
            network = cluster.network
            started, before = time.monotonic(), network.sent_bytes()
            outputs = [self.output.with_name(name) for name in "ab"]
            for output, job in [(output, self.start_sort(output)) for output in outputs]:
                job.wait()
                cost = Cost(time.monotonic() - started, network.sent_bytes() - before)
                self.finish(job, output)
            self.show("two jobs at once", "", cost, None)

            started, before, job = time.monotonic(), network.sent_bytes(), self.start_sort(self.output)
            while network.sent_bytes() - before < 0.11 * self.size:
                time.sleep(0.01)
            network.drop(multicast_loss=1)
            job.wait()
            self.show(
                "multicast cut off halfway", "", Cost(time.monotonic() - started, network.sent_bytes() - before), None
            )
            self.finish(job, self.output)
            network.drop(0.2)
            self.sort("20% loss, of TCP too")


def main(*cases: Case, size: str = "1GB") -> None:
    with scratch() as folder:
        bench = Bench(folder, size)
        for case in cases or Case.__value__.__args__:
            getattr(bench, case.replace("-", "_"))()


if __name__ == "__main__":
    cyclopts.run(main)
