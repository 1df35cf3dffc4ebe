"""Input on its way to a Python job's `map`. This module is light, since every child process imports it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Feed(NamedTuple):
    """Whole records from one file."""

    kind: Literal["lines", "json", "arrow", "tera", "pairs"]
    """UTF-8 lines; a JSON value on each line; an Arrow IPC stream; 100-byte records; or an earlier step's output."""
    data: bytes
    name: str
    path: str
    position: int
    """Where the file's span begins, in the job's input."""
    line: int
    """The lines between there and this feed. For a file without lines, the records from the start of the file."""
    offset: int
    """The bytes before it in the file, or in the decompressed text. For Arrow, the rows or lines, if known."""
    row_lines: Sequence[int] | None = None
    """For Arrow rows that were parsed from text: the line of each, counted from 0 at the start of this feed."""
