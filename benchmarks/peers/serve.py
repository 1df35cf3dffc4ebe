"""Start one peer, and run a job of its `Jobs` class for each line of input. It runs in the peers' environment.

serve.py duckdb|dask|spark [CLUSTER_ADDRESS WORKERS]
"""

import importlib
import json
import os
import sys


def main(peer: str, *cluster: str) -> None:
    with os.fdopen(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)  # whatever the peer prints goes to the log
        jobs = importlib.import_module(f"{peer}_jobs").Jobs(*cluster)
        print("ready", file=replies)
        for line in sys.stdin:
            job, *arguments = json.loads(line)
            getattr(jobs, job)(*arguments)
            print("done", file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
