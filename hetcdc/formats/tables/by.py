"""What `--by` asks for, matched with a table's columns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from hetcdc.errors import BadInput

KINDS = ("text", "number", "decimal-comma", "boolean", "date", "timestamp", "time", "dmy", "mdy")
_MOST_LISTED = 40


class Key(NamedTuple):
    name: str
    descending: bool = False
    kind: str = ""
    """How text is to be read."""
    forced: bool = False
    """The user has named the kind."""

    def spelled(self, kind: str) -> str:
        return f"--by {self.name}:{kind}" + ":desc" * self.descending


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return (", ".join(map(repr, names[:_MOST_LISTED])) or "none") + f" and {more} more" * (more > 0)


def keys_named(by: Sequence[str], names: Sequence[str], path: str, hint: str = "") -> list[Key]:
    """`names` are the columns of the file at `path`. `hint` is a likely reason for one to be missing."""
    if not by:
        raise BadInput(f"a table is sorted --by COLUMN[:desc],...; the columns of {path} are {listed(names)}")

    def keys_in(words: list[str]) -> Iterator[Key]:
        while words:
            # The longest match wins, so that a name may have commas.
            for end in range(len(words), 0, -1):
                if key := _key(",".join(words[:end]), names):
                    break
            else:
                suffixes = f"; after a colon come asc, desc, {', '.join(KINDS)}" * (":" in words[0])
                raise BadInput(f"{path} has no column {words[0]!r}; its columns are {listed(names)}{suffixes}{hint}")
            require_distinct([name for name in names if name == key.name], path)
            yield key
            words = words[end:]

    return [key for item in by for key in keys_in(item.split(","))]


def require_distinct(names: Iterable[str], path: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise BadInput(f"{path} has {count} columns named {name!r}; rename all but one")


def _key(text: str, names: Sequence[str]) -> Key | None:
    if text in names:
        return Key(text)
    alike = {name for name in names if name.strip().casefold() == text.strip().casefold()}
    if len(alike) == 1:
        return Key(alike.pop())
    rest, colon, suffix = text.rpartition(":")
    suffix = suffix.strip().lower()
    if not colon or suffix not in ("asc", "desc", *KINDS) or not (key := _key(rest, names)):
        return None
    return key._replace(kind=suffix, forced=True) if suffix in KINDS else key._replace(descending=suffix == "desc")


def disagreeing(path: str, columns: Sequence[str], other_path: str, others: Sequence[str], hint: str = "") -> BadInput:
    same = len(list(takewhile(bool, map(eq, columns, others, strict=False))))
    return BadInput(
        f"the files' columns disagree from column {same + 1} on: {path} has {listed(columns[same:])} where "
        f"{other_path} has {listed(others[same:])}; give them the same columns in the same order{hint}"
    )
