"""An inner join of two inputs whose lines are KEY TAB VALUE. It writes KEY TAB LEFT TAB RIGHT.

    hetcdc run examples/join.py left.tsv right.tsv -o joined
    hetcdc run examples/join.py users/ orders/ -o joined --param left=users

The left side is the files whose name, folder or dataset begins with the `left` parameter. One key's left values must
fit in memory; its right values stream past.
"""

import re
from functools import cache

import hetcdc

LEFT, RIGHT = 0, 1


@cache
def side_of(path: str, left: str) -> int:
    return LEFT if any(name.startswith(left) for name in re.split("[/:]", path)[-2:]) else RIGHT


class Join(hetcdc.Job):
    lines_as_bytes = True  # the values are only passed on, so they need not be decoded

    def map(self, line: bytes):
        key, _, value = line.partition(b"\t")
        yield key, (side_of(self.path, self.params.get("left", "left")), value)

    def sort_key(self, tagged: tuple[int, bytes]):
        return tagged[0]

    def reduce(self, key: bytes, tagged):
        lefts = []
        for side, value in tagged:
            if side == LEFT:
                lefts.append(value)
            elif not lefts:
                self.count("keys with no left side")
                return
            else:
                for left in lefts:
                    yield key, left + b"\t" + value
