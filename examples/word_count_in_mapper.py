"""Word count with a histogram in the mapper, which yields each word once for a whole block of input.

hetcdc run examples/word_count_in_mapper.py books/ -o counts
"""

import hetcdc


class WordCount(hetcdc.Job):
    def setup(self):
        self.counts = hetcdc.Histogram()  # a collections.Counter works too
        self.lines = []

    def map(self, line: str):
        self.lines.append(line)
        if len(self.lines) == 200:  # counting is quickest with many words at once
            self.tally()

    def tally(self):
        self.counts.update(" ".join(self.lines).split())
        self.lines.clear()

    def finish(self):
        self.tally()
        return self.counts.items()

    def reduce(self, word: str, counts):
        yield word, sum(counts)
