"""Tables that stay whole in a pipe, at any width."""

from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.cells import cell_len


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1, file: TextIO | None = None
) -> None:
    """The first `left` columns are text, and the others figures."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        print(
            "  ".join(
                cell + pad if column < left else pad + cell
                for column, (cell, pad) in enumerate(zip(row, pads, strict=True))
            ).rstrip(),
            file=file,
        )
