"""Real jobs on the testbed while workers, disks, links and the coordinator fail. It needs root.

    uv run tests/chaos.py [--runs 200] [--seed 0]

Each run strikes up to r - 1 times in one stage of one job. The job must then give the right output, and the
stored datasets must become whole again.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import cyclopts
from support import PROJECT, eventually, joined, naive_sort, tree, write_random

import hetcdc
from hetcdc.testbed import start_cluster

WORKERS = [f"w{number}" for number in range(1, 6)]
TRANSPORTS = ("direct", "multicast", "relay")
STAGES = ("start", "map", "shuffle", "reduce", "output")
FAULTS = ("kill", "stop", "coordinator", "partition", "full disk", "flipped bit", "broken link")
HANG_S = 180
NUMBERING = """
import random, hetcdc
class Scatter(hetcdc.Job):
    def map(self, line):
        yield random.random(), line
    def reduce(self, key, lines):
        for line in lines:
            yield line, 1
"""


class Chaos:
    def __init__(self, running, client, disks):
        self.running, self.client, self.disks = running, client, disks
        self.undo = []
        sorted_records, generator = naive_sort(write_random("records", 90_000, 30_000, 7)), random.Random(0)
        lines = [" ".join(f"w{generator.randrange(40_000)}" for _ in range(8)) for _ in range(60_000)]
        Path("text").mkdir()
        Path("text/lines").write_text("\n".join(lines))
        Path("scatter.py").write_text(NUMBERING)
        counts = Counter(" ".join(lines).split())
        self.jobs = {
            "sort": (
                lambda **options: client.sort("dataset:records", **options),
                lambda found: found == sorted_records,
            ),
            "word count": self.python_job(PROJECT / "examples/word_count.py", (f"{w}\t{n}" for w, n in counts.items())),
            "random keys": self.python_job("scatter.py", (f"{line}\t1" for line in lines)),
        }
        for name in ("records", "text"):
            client.put(name, name, replication=3)

    def python_job(self, file, lines):
        expected = sorted(lines)
        return (
            lambda **options: self.client.run(file, "dataset:text", **options),
            lambda found: sorted(found.decode().splitlines()) == expected,
        )

    def run(self, number, generator):
        """It returns what happened, and raises if that was wrong."""
        transport, stage, fault = TRANSPORTS[number % 3], STAGES[number % 5], FAULTS[number % 7]
        kind = generator.choice(["sort", "sort", "word count", "random keys"])
        output = generator.choice(["dataset:out", Path("out").absolute().as_uri(), "out"])
        scheme = generator.choice(["coded", "coded", "plain"])
        faults = [fault, *generator.choices(FAULTS, k=generator.randrange(2))]
        (start, is_right), started = self.jobs[kind], time.monotonic()
        earlier = {job.id for job in self.client.jobs()}
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(start, output=output, transport=transport, scheme=scheme)
            reached = self.wait_for(stage, earlier, job)
            for each, worker in zip(faults, generator.sample(WORKERS, 2), strict=False):
                self.strike(each, worker, generator)
            print(
                f"{number:3} {kind}, {scheme} over {transport} to {output[:7]}: {' and '.join(faults)} in {reached}",
                end="",
            )
            sys.stdout.flush()
            try:
                report = job.result(HANG_S)
            except TimeoutError:
                print(": IT HANGS", flush=True)
                self.show_logs()
                os._exit(1)
        while self.undo:
            self.undo.pop()()
        self.recover()
        if output == "dataset:out":
            self.client.get("out", "out")
            self.client.remove("out")
        assert is_right(joined("out")), "the output is wrong"
        for name in ("records", "text"):
            self.client.get(name, "copy")
            assert tree("copy") == tree(name), f"dataset:{name} has changed"
            shutil.rmtree("copy")
        shutil.rmtree("out")
        print(f": right, {len(report.incidents)} incident(s), {time.monotonic() - started:.1f} s", flush=True)
        return [(each, reached) for each in faults]

    def wait_for(self, stage, earlier, running_job):
        """The stage that the job is in when this returns. A short one may have passed."""
        while not running_job.done():
            for job in (job for job in self.client.jobs() if job.id not in earlier):
                done = {p.stage: p.done_bytes / p.total_bytes for p in job.progress}
                begun = [bool(done), done.get("map") == 1 or done.get("shuffle", 0) > 0.7, done.get("shuffle") == 1]
                now = STAGES[sum([*begun, done.get("reduce") == 1])]
                if STAGES.index(now) >= STAGES.index(stage):
                    return now
            time.sleep(0.003)
        return "output"

    def strike(self, fault, worker, generator):
        running, network, disk = self.running, self.running.network, self.disks / worker
        match fault:
            case "kill":
                running.processes.kill(worker)
                self.undo.append(lambda: running.start_worker(worker))
                if generator.random() < 0.3:  # its disk has gone with it
                    self.undo.append(lambda: shutil.rmtree(disk / "data"))
            case "stop":
                (process := running.processes.running[worker]).send_signal(signal.SIGSTOP)
                self.undo.append(lambda: process.send_signal(signal.SIGCONT))
            case "coordinator":
                running.processes.kill("coordinator")
                running.start_coordinator()
            case "partition":
                network.partition(worker, network.addresses)
                self.undo.append(lambda: network.partition(worker, ()))
            case "broken link":
                network.partition(worker, [generator.choice(WORKERS)])
                time.sleep(2)
                network.partition(worker, ())
            case "full disk":
                with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
                    while ballast.write(bytes(1 << 20)):
                        pass
                self.undo.append((disk / "ballast").unlink)
            case "flipped bit":
                stored = {dataset.parent.name for dataset in (disk / "data").glob("replicas/*/*.pack")}
                with suppress(FileNotFoundError, IndexError):  # scratch data may be going
                    pack = generator.choice(
                        sorted((disk / "data/replicas" / generator.choice(sorted(stored))).iterdir())
                    )
                    with pack.open("r+b") as file:
                        place = generator.randrange(pack.stat().st_size)
                        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, place)[0] ^ 16]), place)
                self.undo.append(lambda: time.sleep(3))  # for the scrub to come round

    def recover(self):
        def is_whole():
            with suppress(hetcdc.HetcdcError):
                status = self.client.status()
                return len(status.workers) == len(WORKERS) and not status.under_replicated_bytes and status.relays
            return False

        eventually(is_whole, HANG_S)

    def show_logs(self):
        for log in sorted(self.running.processes.folder.glob("*.log")):
            print(f"--- {log.name}", *log.read_text().splitlines()[-15:], sep="\n", flush=True)


def main(*, runs: int = 200, seed: int = 0) -> None:
    os.unshare(os.CLONE_NEWNS)  # the small disks are this process's own, and go with it
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    with tempfile.TemporaryDirectory(prefix="hetcdc-chaos-") as folder:
        os.chdir(folder)
        disks = Path(folder, "disks")
        for worker in WORKERS:
            subprocess.run(["mount", "--mkdir", "-t", "tmpfs", "-o", "size=100m", "disk", disks / worker], check=True)
        options = [{"data_dir": disks / name / "data", "memory": "8MB", "capacity": "80MB"} for name in WORKERS]
        coordinator, struck = {"worker_timeout": 4, "scrub_interval": 2}, Counter()
        try:
            with start_cluster(
                options, "shared", 200e6, multicast=True, relay=True, coordinator=coordinator
            ) as running:
                running.network.enter("client")
                with hetcdc.Cluster(running.address, credentials=running.credentials) as client:
                    chaos = Chaos(running, client, disks)
                    for number in range(seed, seed + runs):
                        try:
                            struck.update(chaos.run(number, random.Random(number)))
                        except BaseException:
                            chaos.show_logs()
                            for process in running.processes.running.values():
                                process.send_signal(signal.SIGCONT)
                            raise
        finally:
            subprocess.run(["umount", "--lazy", *(disks / worker for worker in WORKERS)], check=True)
    print(f"\n{runs} runs, all right. Strikes:\n{'':12}", *(f"{stage:>8}" for stage in STAGES))
    for fault in FAULTS:
        print(f"{fault:12}", *(f"{struck[fault, stage]:8}" for stage in STAGES))


if __name__ == "__main__":
    cyclopts.run(main)
