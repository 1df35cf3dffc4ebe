"""The same counts as pairs.py, with one key for each word and a table of its neighbours as the value.

hetcdc run examples/stripes.py books/ -o stripes --param window=2
"""

from collections import Counter, defaultdict

from pairs import neighbours

import hetcdc


class Stripes(hetcdc.Job):
    def setup(self):
        self.stripes = defaultdict(Counter)

    def map(self, line: str):
        for word, near in neighbours(line, int(self.params.get("window", 2))):
            if near:
                self.stripes[word].update(near)

    def finish(self):
        return self.stripes.items()

    def reduce(self, word: str, stripes):
        total = Counter()
        for stripe in stripes:
            total.update(stripe)
        yield word, dict(sorted(total.items()))
