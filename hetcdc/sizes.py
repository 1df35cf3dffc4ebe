"""Sizes as people write them."""

import re
from decimal import Decimal

from hetcdc.errors import BadInput

KIB = 1 << 10
MIB = 1 << 20
MAX_SIZE = 1 << 60

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgtp])(i?))?b?\s*", re.IGNORECASE | re.ASCII)


def parse_size(text: str) -> int:
    """`500MB` is decimal, `2GiB` binary, and a bare number is bytes."""
    match = _SIZE.fullmatch(text)
    if not match:
        raise BadInput(f"{text!r} is not a size; write it like 500MB, 2GiB or 1048576")
    number, prefix, binary = match.groups()
    power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
    size = int(Decimal(number) * (1024 if binary else 1000) ** power)
    if size > MAX_SIZE:
        raise BadInput(f"{text!r} is above the largest size, {format_size(MAX_SIZE)}")
    return size


def parse_sizes(text: str) -> list[int]:
    return [parse_size(item) for item in text.split(",")]


def parse_rate(text: str) -> float:
    """Bits per second, from `100Mbit` or `100Mbit/s`, or from bytes as `12MB/s`."""
    amount = text.strip().removesuffix("/s")
    try:
        rate = (
            parse_size(amount[:-3]) if amount.lower().endswith("bit") else 8 * parse_size(amount) * amount.endswith("B")
        )
    except BadInput:
        rate = 0
    if not rate:
        raise BadInput(f"{text!r} is not a rate; write it like 100Mbit, 1Gbit or 12MB/s")
    return rate


def format_rate(bytes_per_second: float) -> str:
    return format_size(8 * bytes_per_second).removesuffix("B") + "bit/s"


def format_size(size: float) -> str:
    """Three significant digits, in decimal units."""
    for unit in ("B", "kB", "MB", "GB", "TB", "PB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} EB"
