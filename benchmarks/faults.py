"""What failures cost, and whether a busy cluster leaks. All but `soak` need root.

uv run benchmarks/faults.py kill|straggler|soak
"""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cyclopts
import psutil
from harness import EXAMPLES, Checker, Failed, Table, hetcdc, megabytes, scratch

from hetcdc import Cluster as Client
from hetcdc.testbed import Cluster, start_cluster

RATE = 100e6
SLEEPER = """
import os, time, hetcdc
class Sleeper(hetcdc.Job):
    def setup(self):
        self.pause_s = 0.01 * (10 if f"/{self.params['slow']}/" in os.getcwd() else 1)
    def map(self, line):
        time.sleep(self.pause_s)
        yield line[:8], 1
    def reduce(self, key, ones):
        yield key, sum(ones)
"""
app = cyclopts.App()


def client_of(cluster: Cluster) -> Client:
    if cluster.network:
        cluster.network.enter("client")
    return Client(cluster.address, credentials=cluster.credentials)


@app.command
def kill(*, size: str = "1GB") -> None:
    """A sort at K=6 and r=3 on a shared 100 Mbit/s, without and with a worker killed half way through the shuffle."""
    with scratch() as folder, start_cluster([{}] * 6, "shared", RATE, multicast=True) as cluster:
        source, output, network = folder / "input", folder / "output", cluster.network
        hetcdc("gen", source, "--size", size, "--values", "random")
        checker, table = Checker(source), Table("job", "seconds", "MB sent", "extra s", "of them, for the extra bytes")
        with client_of(cluster) as client:
            client.put("data", source.as_uri(), replication=3)
            costs: list[tuple[float, int]] = []
            for label in ("undisturbed", "one worker killed"):
                before, job = network.sent_bytes(), client.sort("dataset:data", output.as_uri(), detach=True).job
                while costs and "w3" in cluster.processes.running:
                    time.sleep(0.02)
                    if network.sent_bytes() - before > costs[0][1] / 2:
                        cluster.processes.kill("w3")
                costs.append((client.wait(job).seconds.total, network.sent_bytes() - before))
                checker.check(output)
                shutil.rmtree(output)
                (seconds, sent), (usual_seconds, usual_sent) = costs[-1], costs[0]
                extra = f"{seconds - usual_seconds:.1f}", f"{(sent - usual_sent) * 8 / RATE:.1f}"
                table.row(label, f"{seconds:.1f}", megabytes(sent), *extra)


@app.command
def straggler(*, lines: int = 12_000) -> None:
    """K=6 and r=3, with a map that sleeps 10 ms a line, so that six workers do not compete for the cores."""
    with scratch() as folder, start_cluster([{"cores": 1}] * 6, "unshaped") as cluster, client_of(cluster) as client:
        (folder / "job.py").write_text(SLEEPER)
        (folder / "text").write_text("".join(f"{number:08}{'x' * 1000}\n" for number in range(lines)))
        client.put("text", folder / "text", replication=3)
        table = Table("scheme", "seconds", "with one worker 10 times slower", "costs")
        for scheme in ("auto", "coded"):
            reports = [
                client.run(
                    folder / "job.py",
                    "dataset:text",
                    folder / slow,
                    params={"slow": slow},
                    scheme=scheme,
                    overwrite=True,
                )
                for slow in ("nobody", "w2")
            ]
            if any(report.output_records != lines for report in reports):
                raise Failed("the job has lost records")
            even, uneven = (report.seconds.total for report in reports)
            table.row(f"{scheme}: {reports[0].scheme}", f"{even:.1f}", f"{uneven:.1f}", f"{uneven / even - 1:+.0%}")


@app.command
def soak(*, jobs: int = 500) -> None:
    """Small jobs of each kind, 8 at a time, and all services' resources after each fifth of them."""
    with scratch() as folder, start_cluster([{}] * 4) as cluster, client_of(cluster) as client:
        (text := folder / "text").write_text("".join(f"word{number % 997} and {number}\n" for number in range(10_000)))
        services = [psutil.Process(process.pid) for process in cluster.processes.running.values()]

        def run(number: int) -> None:
            output = folder / f"output{number}"
            match number % 4:
                case 0:
                    report = client.sort(text, output, scheme="coded")
                case 1:
                    report = client.sort(text.as_uri(), f"dataset:sorted{number}")
                    client.remove(f"sorted{number}")
                case 2:
                    report = client.run(EXAMPLES / "word_count.py", text, output)
                case _:
                    report = client.streaming(text.as_uri(), output.as_uri(), mapper="cat", reducer="cat")
            if report.output_records != (10_998 if number % 4 == 2 else 10_000):
                raise Failed(f"job {number} wrote {report.output_records} records")
            shutil.rmtree(output, ignore_errors=True)

        table = Table("jobs", "seconds", "resident MB", "threads", "descriptors", "children", "disk MB")
        started = time.monotonic()
        for done in range(jobs // 5, jobs + 1, jobs // 5):
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(run, range(done - jobs // 5, done)))
            time.sleep(1)
            files = (path for path in Path(cluster.processes.folder).glob("*/**/*") if path.is_file())
            table.row(
                done,
                f"{time.monotonic() - started:.0f}",
                megabytes(sum(service.memory_info().rss for service in services)),
                sum(service.num_threads() for service in services),
                sum(service.num_fds() for service in services),
                sum(len(service.children(recursive=True)) for service in services),
                megabytes(sum(path.stat().st_size for path in files)),
            )


if __name__ == "__main__":
    app()
