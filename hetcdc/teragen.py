"""Hadoop TeraGen's records, bit for bit, made with numpy."""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import accumulate, cycle, islice
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hetcdc import machine
from hetcdc.engine.compression import sample_ratio
from hetcdc.errors import BadInput
from hetcdc.files.finding import MAX_FILES
from hetcdc.files.outputs import OutputFolder
from hetcdc.files.writing import FileWriter
from hetcdc.formats.tera import RECORD_BYTES
from hetcdc.sources import Extent, read_extents
from hetcdc.v1.storage_pb2 import File

type Values = Literal["teragen", "random"]
type Words = NDArray[np.uint64]

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_INCREMENT = 0x4A696D47726179524950202020202001
_WORD = (1 << 64) - 1
_CHUNK_RECORDS = 1 << 14
_BLANK = b"\0" * 10 + b"\x00\x11" + b"0" * 32 + b"\x88\x99\xaa\xbb" + b"0" * 48 + b"\xcc\xdd\xee\xff"
_FIELDS = np.dtype(
    {
        "names": ["high", "low", "row", "filler"],
        "formats": [">u8", ">u2", "V16", "V48"],
        "offsets": [0, 8, 28, 48],
        "itemsize": RECORD_BYTES,
    }
)
_DIGITS = np.frombuffer(b"".join(b"%02X" % byte for byte in range(256)), "V2")
_DIGITS_FOUR_TIMES = _DIGITS.view(np.uint8).repeat(4).view("V8")


def _state(steps: int) -> int:
    """The generator after so many steps from 0: the increment times a geometric series."""
    series = (pow(_MULTIPLIER, steps, (_MULTIPLIER - 1) << 128) - 1) // (_MULTIPLIER - 1)
    return _INCREMENT * series % (1 << 128)


@cache
def _series() -> tuple[Words, Words]:
    """The high and low words of 1 + a + ... + a^i. A state i + 1 steps on is x + that times the first step."""
    sums = list(accumulate([1] * _CHUNK_RECORDS, lambda total, one: (total * _MULTIPLIER + one) % (1 << 128)))
    return np.array([total >> 64 for total in sums], np.uint64), np.array([total & _WORD for total in sums], np.uint64)


def _states(first_row: int, count: int) -> tuple[Words, Words]:
    before = _state(first_row)
    step = ((_MULTIPLIER - 1) * before + _INCREMENT) % (1 << 128)
    high, low = (words[:count] for words in _series())
    # numpy has no 128-bit product, so the carry out of the low words is made from their halves.
    half = 0xFFFFFFFF
    upper, lower = low >> 32, low & half
    middle = upper * (step & half) + (lower * (step & half) >> 32)
    carry = upper * (step >> 32 & half) + (middle >> 32) + ((middle & half) + lower * (step >> 32 & half) >> 32)
    new_low = low * (step & _WORD) + (before & _WORD)
    new_high = carry + high * (step & _WORD) + low * (step >> 64) + (before >> 64) + (new_low < (before & _WORD))
    return new_high, new_low


class TeraGen:
    """The endless sequence of records, as a source. `random` keeps the keys and makes the values incompressible."""

    def __init__(self, values: Values = "teragen") -> None:
        self._values = values

    def read_into(self, position: int, out: memoryview, /) -> None:
        skipped = position % RECORD_BYTES
        if skipped or len(out) % RECORD_BYTES:
            length = skipped + len(out)
            whole = read_extents(self, [Extent(position - skipped, length + -length % RECORD_BYTES)])
            out[:] = whole[skipped:length]
            return
        for start, length in Extent(0, len(out)).cut(_CHUNK_RECORDS * RECORD_BYTES):
            self._fill((position + start) // RECORD_BYTES, out[start : start + length])

    def _fill(self, first_row: int, out: memoryview) -> None:
        records = np.frombuffer(out, _FIELDS)
        count = len(records)
        high, low = _states(first_row, count)
        if self._values == "random":
            words, skipped = divmod(first_row * RECORD_BYTES, 8)
            noise = np.random.PCG64DXSM(0).advance(words).random_raw(len(out) // 8 + 2)
            out[:] = noise.astype("<u8", copy=False).view(np.uint8).data[skipped : skipped + len(out)]
        else:
            np.frombuffer(out, f"V{RECORD_BYTES}")[:] = np.void(_BLANK)
            rows = np.arange(first_row, first_row + count, dtype=">u8")
            records["row"] = _DIGITS.take(rows.view(np.uint8)).view("V16")
            low_bytes = low.astype(">u8").view(np.uint8).reshape(count, 8)[:, 2:]
            records["filler"] = _DIGITS_FOUR_TIMES.take(low_bytes).view("V48")[:, 0]
        records["high"], records["low"] = high, low >> 48


def plan_files(size: int, file_sizes: Sequence[int]) -> list[File]:
    """The file sizes repeat in turn until the total is reached. All sizes round down to whole records."""
    if min(file_sizes) < RECORD_BYTES or 0 < size < RECORD_BYTES:
        raise BadInput(f"a size must be at least one record, which is {RECORD_BYTES} bytes")

    def sizes(left: int) -> Iterator[int]:
        for wanted in cycle(file_sizes):
            yield (taken := min(left, wanted - wanted % RECORD_BYTES))
            if not (left := left - taken):
                return

    planned = list(islice(sizes(size - size % RECORD_BYTES), MAX_FILES + 1))
    if len(planned) > MAX_FILES:
        raise BadInput(f"that would make more than {MAX_FILES:,} files; give larger --file-sizes")
    width = max(5, len(str(len(planned) - 1)))
    return [File(name=b"data-%0*d.tera" % (width, number), size=size) for number, size in enumerate(planned)]


def generate(
    folder: Path,
    files: Sequence[File],
    values: Values = "teragen",
    overwrite: bool = False,
    advance: Callable[[int], None] = lambda _: None,
) -> None:
    def generated_before(existing: Path) -> list[str]:
        return [entry.name for entry in existing.iterdir() if re.fullmatch(r"data-\d{5,}\.tera", entry.name)]

    source, size = TeraGen(values), sum(file.size for file in files)
    with OutputFolder(folder, overwrite, replaceable=generated_before) as output:
        writer = FileWriter(output.staging, files)

        def write(extent: Extent) -> int:
            writer.write(extent.position, read_extents(source, [extent]))
            return extent.length

        with ThreadPoolExecutor(machine.cores()) as pool:
            extents = Extent(0, size).cut(_CHUNK_RECORDS * RECORD_BYTES)
            for written in pool.map(write, extents, buffersize=2 * machine.cores()):
                advance(written)
        output.commit()


def compression_ratio(values: Values) -> float:
    return sample_ratio(TeraGen(values), 1000 * RECORD_BYTES)
