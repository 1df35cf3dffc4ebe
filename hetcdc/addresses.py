"""Network addresses: HOST:PORT, or unix:PATH."""

import re

from hetcdc.errors import BadInput

DEFAULT_GROUP = "239.255.77.0:7077"
CELLS = 8
"""Workers are dealt into this many cells. Each set of cells has one of the group's 256 multicast addresses."""
WILDCARD_HOSTS = ("", "0.0.0.0", "[::]")


def is_unix(address: str) -> bool:
    return address.startswith("unix:")


def split_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(\[[0-9a-fA-F:.%\w]+\]|[\w.-]*):(\d{1,5})", address)
    if not match or int(match[2]) > 65535:
        raise BadInput(f"{address!r} is not an address; write it as HOST:PORT, such as 127.0.0.1:7070 or [::1]:7070")
    return match[1], int(match[2])
