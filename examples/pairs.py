"""How often two words stand near each other, with one key for each pair.

hetcdc run examples/pairs.py books/ -o pairs --param window=2
"""

import hetcdc


def neighbours(line: str, window: int):
    words = line.split()
    for place, word in enumerate(words):
        yield word, words[max(0, place - window) : place] + words[place + 1 : place + 1 + window]


class Pairs(hetcdc.Job):
    def map(self, line: str):
        for word, near in neighbours(line, int(self.params.get("window", 2))):
            for other in near:
                yield (word, other), 1

    def reduce(self, pair: tuple[str, str], counts):
        yield pair, sum(counts)

    combine = reduce
