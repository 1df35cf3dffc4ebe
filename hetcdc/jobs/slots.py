"""A table that counts strings of up to 16 bytes. Each has one slot that it may take; the rest are handed back."""

import numpy as np

_BITS = 19
_WIDTH = 16
_MASKS = (np.tri(_WIDTH + 1, _WIDTH, -1, np.uint8) * np.uint8(255)).view(np.uint64)
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)


class Slots:
    def __init__(self) -> None:
        self._keys = np.zeros((1 << _BITS, 2), np.uint64)
        self._counts = np.zeros(1 << _BITS, np.int64)
        self.filled = 0
        self.pays = True
        """Most of the last strings had a slot."""

    def count(self, text: bytes) -> bytes:
        """The strings have zero bytes between them. Those that were not counted come back, each with a zero byte."""
        data = np.frombuffer(text + bytes(_WIDTH + 1), np.uint8)
        ends = np.flatnonzero(data[:-_WIDTH] == 0)
        lengths = np.diff(ends, prepend=-1) - 1
        windows = np.ndarray(len(text) + 1, f"V{_WIDTH}", data, strides=(1,))
        keys = windows[ends - lengths].view(np.uint64).reshape(-1, 2)
        keys &= _MASKS.take(lengths, axis=0, mode="clip")
        mixed = keys[:, 0] * _MIXERS[0] + keys[:, 1] * _MIXERS[1]
        slots = (mixed >> np.uint64(64 - _BITS)).view(np.intp)
        fits = (lengths > 0) & (lengths <= _WIDTH)

        stored = self._keys.take(slots, axis=0)
        if len(new := np.flatnonzero((stored[:, 0] == 0) & fits)):
            taken, first = np.unique(slots.take(new), return_index=True)
            self._keys[taken] = keys.take(new.take(first), axis=0)
            stored[new] = self._keys.take(slots.take(new), axis=0)
            self.filled += len(taken)
        stored ^= keys
        found = (stored[:, 0] | stored[:, 1] == 0) & fits
        np.add.at(self._counts, slots, found.astype(np.int64))
        self.pays = 2 * int(np.count_nonzero(found)) > len(found)

        missed = np.flatnonzero(~found)
        sizes = lengths.take(missed) + 1
        return data.take((ends.take(missed) + 1 - sizes.cumsum()).repeat(sizes) + np.arange(sizes.sum())).tobytes()

    def drain(self) -> dict[str, int]:
        used = np.flatnonzero(self._counts)
        keys = b"\0".join(self._keys[used].view(f"S{_WIDTH}").ravel().tolist()).decode(errors="surrogatepass")
        counts = dict(zip(keys.split("\0"), self._counts[used].tolist(), strict=False))
        self._keys[used] = self._counts[used] = self.filled = 0
        return counts
