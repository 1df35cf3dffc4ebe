"""The mean of each key's numbers, from lines of KEY NUMBER. Means cannot be combined, but sums and counts can.

hetcdc run examples/mean.py readings.txt -o means
"""

import hetcdc


def added(partials):
    total = count = 0
    for partial_total, partial_count in partials:
        total, count = total + partial_total, count + partial_count
    return total, count


class Mean(hetcdc.Job):
    def map(self, line: str):
        if line.strip():
            key, number = line.rsplit(maxsplit=1)
            yield key, (float(number), 1)

    def combine(self, key: str, partials):
        yield key, added(partials)

    def reduce(self, key: str, partials):
        total, count = added(partials)
        yield key, total / count
