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
    def map(self, line: str):
        key, _, value = line.partition("\t")
        # As bytes, a value that is not UTF-8 travels at its own size.
        yield key, (side_of(self.path, self.params.get("left", "left")), value.encode(errors="surrogateescape"))

    def sort_key(self, tagged: tuple[int, bytes]):
        return tagged[0]

    def reduce(self, key: str, tagged):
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
