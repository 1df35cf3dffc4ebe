"""Seeded records of each kind, as Arrow tables. Text has the one column `line`."""

import string
from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

type Kind = Literal["tera", "words", "logs", "ascii", "orders", "pairs"]

ORDERS_KEY = "customer"
_VOCABULARY = 100_000
_VISITORS = 200_000
_LONG_BYTES = 100_000
_EPOCH_S = 1_767_225_600
_LETTERS = string.ascii_lowercase.encode()
_TOKEN = (string.ascii_letters + string.digits).encode()
_VALUE = bytes(set(range(256)) - set(b"\t\r\n"))
_AGENTS = (
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 Version/18.6 Mobile Safari/604.1",
    "Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0",
    "curl/8.14.1",
)


class Chunk(NamedTuple):
    """Rows `first` to `first + count` of an input. Its method for a kind makes them."""

    generator: np.random.Generator
    first: int
    count: int
    skewed: bool = False
    """Half the rows have one key."""
    long: bool = False
    """Rows have about 100 kB."""

    def tera(self) -> pa.Table:
        return pa.table({"k": self._skew(self._bytes(10)), "v": self._bytes(90)})

    def words(self) -> pa.Table:
        lengths = self.generator.integers(5, 20, self.count) * (_LONG_BYTES // 80 if self.long else 1)
        offsets = np.append(0, lengths.cumsum())
        words = self._skew(_vocabulary().take(self._zipf(_VOCABULARY, offsets[-1])))
        return pa.table({"line": pc.binary_join(pa.ListArray.from_arrays(offsets, words), " ")})

    def ascii(self) -> pa.Table:
        """Lines of 99 random printable characters."""
        data = self.generator.integers(33, 127, 99 * self.count, np.uint8)
        lines = pa.FixedSizeBinaryArray.from_buffers(pa.binary(99), self.count, [None, pa.py_buffer(data)])
        return pa.table({"line": lines.cast(pa.binary()).cast(pa.string())})

    def logs(self) -> pa.Table:
        """Apache's combined format, at 100 requests a second."""
        seconds = (self.first + np.arange(self.count)) // 100
        clock = pa.array(_EPOCH_S + np.arange(seconds[0], seconds[-1] + 1), pa.timestamp("s"))
        page = self._zipf(_VOCABULARY, self.count)
        fields = (
            self._skew(self._pick(_addresses())),
            " - - [",
            pc.strftime(clock, "%d/%b/%Y:%H:%M:%S").take(seconds - seconds[0]),
            ' +0000] "',
            self._pick(["GET /products/", "GET /static/", "GET /search?q=", "POST /api/v2/cart/", "GET /blog/"]),
            _vocabulary().take(page),
            self._text(_LONG_BYTES) if self.long else "",
            ' HTTP/1.1" ',
            self._pick(["200"] * 5 + ["304", "302", "404", "500"]),
            " ",
            pa.array(200 + page * 7919 % 90_000).cast(pa.string()),
            ' "https://example.com/',
            self._pick(_vocabulary()),
            '" "',
            self._pick(_AGENTS),
            '"',
        )
        return pa.table({"line": pc.binary_join_element_wise(*fields, "")})

    def orders(self) -> pa.Table:
        rows = self.first + np.arange(self.count)
        return pa.table(
            {
                "id": rows,
                ORDERS_KEY: self._skew(pa.array(self.generator.integers(10**7, size=self.count))),
                "placed_ms": _EPOCH_S * 1000 + rows * 10 + self.generator.integers(10, size=self.count),
                "amount": self.generator.integers(100, 100_000, self.count) / 100,
                "country": self._pick(["US", "DE", "IN", "BR", "JP", "FR", "NG", "GB"]),
                "note": self._text(_LONG_BYTES if self.long else 100),
            }
        )

    def pairs(self) -> pa.Table:
        """A row's number, a tab and an incompressible value of 1 kB."""
        keys = pa.array(self.first + np.arange(self.count)).cast(pa.string()).cast(pa.binary())
        return pa.table({"line": pc.binary_join_element_wise(keys, self._bytes(1000, _VALUE), b"\t")})

    def _bytes(self, width: int, alphabet: bytes = b"") -> pa.Array:
        size = self.count * width
        data = self.generator.bit_generator.random_raw(size // 8 + 1).tobytes()
        if alphabet:
            data = data.translate((alphabet * 256)[:256])
        return pa.Array.from_buffers(pa.binary(width), self.count, [None, pa.py_buffer(data)]).cast(pa.binary())

    def _text(self, width: int) -> pa.Array:
        return self._bytes(width, _TOKEN).view(pa.string())

    def _zipf(self, choices: int, count: int) -> NDArray[np.int64]:
        """Rank n comes up in proportion to about 1/n."""
        return (choices ** self.generator.random(count)).astype(np.int64) - 1

    def _pick(self, choices: pa.Array | Sequence[str]) -> pa.Array:
        return pc.take(choices, self._zipf(len(choices) + 1, self.count))

    def _skew(self, keys: pa.Array) -> pa.Array:
        if not self.skewed:
            return keys
        common = pa.scalar(5 * 10**6 if pa.types.is_integer(keys.type) else "5000000000", keys.type)
        return pc.if_else(self.generator.random(len(keys)) < 0.5, common, keys)


@cache
def _vocabulary() -> pa.Array:
    """The commoner a word, the shorter."""
    chunk = Chunk(np.random.default_rng(0), 0, _VOCABULARY)
    lengths = 2 + np.log(np.arange(1, _VOCABULARY + 1)) / 2 + 3 * chunk.generator.random(_VOCABULARY)
    letters = chunk._bytes(12, _LETTERS).to_pylist()
    return pa.array([word[: int(length)].decode() for word, length in zip(letters, lengths, strict=True)])


@cache
def _addresses() -> pa.Array:
    octets = np.random.default_rng(0).integers(1, 224, (4, _VISITORS))
    return pc.binary_join_element_wise(*(pa.array(octet).cast(pa.string()) for octet in octets), ".")
