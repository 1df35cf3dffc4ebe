"""Download what the chosen steps need, and run each of them in isolation."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from deploy.check import downloads, isolation
from deploy.check.harness import RESULTS, Failed

STEPS = ("image", "compose", "kubernetes", "grpcurl", "prometheus", "s3")


def main(steps: list[str]) -> int:
    if unknown := [step for step in steps if step not in STEPS]:
        sys.exit(f"There is no step {unknown[0]}. The steps are {', '.join(STEPS)}.")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    fetches = [downloads.fetch_programs, downloads.fetch_debian_programs]
    if {"image", "compose", "kubernetes"} & set(steps):
        fetches += [downloads.fetch_root, downloads.fetch_wheels]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda fetch: fetch(), fetches))
    RESULTS.touch()
    for step in steps:
        print(f"== {step}", flush=True)
        started = time.monotonic()
        if not isolation.run_isolated(step):
            print(f"FAILED  {step} did not reach its end")
            with RESULTS.open("a") as results:
                print("failed", file=results)
        print(f"== {step} took {time.monotonic() - started:.0f} s", flush=True)
    outcomes = RESULTS.read_text().split()
    print(f"deployment: {outcomes.count('passed')} passed, {outcomes.count('failed')} failed")
    return int("failed" in outcomes)


try:
    sys.exit(main(sys.argv[1:] or list(STEPS)))
except Failed as failure:
    sys.exit(str(failure))
except KeyboardInterrupt:
    sys.exit("interrupted")
