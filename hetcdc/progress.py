"""How long work tells its caller how far it has come."""

from collections.abc import Callable

type Show = Callable[[str, int, int], None]
"""Takes a stage, the bytes done and the bytes in all."""


def counter(show: Show, stage: str, total: int) -> Callable[[int], None]:
    """A function to call with each amount as it is done."""
    done = 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        show(stage, done, total)

    return advance
