"""Counting many strings. A dictionary takes one cache miss after another for each; numpy overlaps them."""

from collections import Counter
from collections.abc import ItemsView, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hetcdc.jobs.slots import Slots

_FEW = 100_000
"""So many are counted sooner than numpy is imported."""
_BATCH_CHARACTERS = 1 << 19


class Histogram:
    """Counts `str`s as a `Counter` does, and short ones that repeat, such as words, about three times as fast."""

    def __init__(self) -> None:
        self._counter: Counter[str] = Counter()
        self._slots: Slots | None = None
        self._texts: list[str] = []
        self._characters = self._counted = 0

    def __len__(self) -> int:
        """About the number of distinct strings."""
        return len(self._counter) + (self._slots.filled if self._slots else 0)

    def update(self, strings: Sequence[str]) -> None:
        """It is quickest with some hundreds at a time."""
        text = "\0".join(strings)
        self._counted += len(strings)
        if self._counted > _FEW and (not self._slots or self._slots.pays) and text.count("\0") == len(strings) - 1:
            self._texts.append(text)
            self._characters += len(text) + 1
            if self._characters > _BATCH_CHARACTERS:
                self._count_texts()
        else:
            self._counter.update(strings)

    def items(self) -> ItemsView[str, int]:
        """Each string once, with its count, in no particular order."""
        self._count_texts()
        if self._slots and self._slots.filled:
            drained = Counter(self._slots.drain())
            drained.update(self._counter)
            self._counter = drained
        return self._counter.items()

    def clear(self) -> None:
        self.items()
        self._counter.clear()

    def _count_texts(self) -> None:
        if self._texts:
            from hetcdc.jobs.slots import Slots

            self._slots = self._slots or Slots()
            left = self._slots.count("\0".join(self._texts).encode(errors="surrogatepass"))
            self._counter.update(left.decode(errors="surrogatepass").split("\0")[:-1])
            self._texts, self._characters = [], 0
