"""PageRank of the graph in lines of SOURCE TARGET, as a chain whose intermediate data stays on the cluster.

hetcdc run examples/pagerank.py links.txt -o ranks --param iterations=10

Every page starts with the rank 1. A page without links passes nothing on.
"""

import hetcdc

DAMPING = 0.85


class ReadLinks(hetcdc.Job):
    def map(self, line: str):
        if line.strip():
            source, target = line.split()
            yield source, target
            yield target, None

    def reduce(self, page: str, targets):
        yield page, (1.0, tuple(target for target in targets if target is not None))


class Iterate(hetcdc.Job):
    def __init__(self, is_last: bool):
        self.is_last = is_last

    def map(self, pair):
        page, (rank, targets) = pair
        yield page, targets
        for target in targets:
            yield target, rank / len(targets)

    def reduce(self, page: str, values):
        received, targets = 0.0, ()
        for value in values:
            if isinstance(value, tuple):
                targets = value
            else:
                received += value
        rank = 1 - DAMPING + DAMPING * received
        yield page, rank if self.is_last else (rank, targets)


class PageRank(hetcdc.Chain):
    def steps(self):
        yield ReadLinks()
        for left in reversed(range(int(self.params.get("iterations", 10)))):
            yield Iterate(is_last=not left)
