"""For each word, the lines that have it, as [file, byte offset]. Values keep the input's order.

hetcdc run examples/inverted_index.py books/ -o index
"""

import hetcdc


class InvertedIndex(hetcdc.Job):
    def map(self, line: str):
        place = self.file, self.offset
        for word in set(line.split()):
            yield word, place

    def reduce(self, word: str, places):
        yield word, list(places)
