"""How often each word occurs.

hetcdc run examples/word_count.py books/ -o counts
"""

import hetcdc


class WordCount(hetcdc.Job):
    def map(self, line: str):
        for word in line.split():
            yield word, 1

    def reduce(self, word: str, counts):
        yield word, sum(counts)

    combine = reduce
