"""Word count with a histogram in the mapper, which yields each word once for a whole block of input.

hetcdc run examples/word_count_in_mapper.py books/ -o counts
"""

from collections import Counter

import hetcdc


class WordCount(hetcdc.Job):
    def setup(self):
        self.counts = Counter()
        self.lines = []

    def map(self, line: str):
        self.lines.append(line)
        if len(self.lines) == 500:  # a Counter is quickest when it gets many words at once
            self.tally()

    def tally(self):
        self.counts.update(" ".join(self.lines).split())
        self.lines.clear()

    def finish(self):
        self.tally()
        return self.counts.items()

    def reduce(self, word: str, counts):
        yield word, sum(counts)
