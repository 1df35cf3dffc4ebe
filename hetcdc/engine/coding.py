"""XOR coding. A packet is one slice for each receiver, padded with zeros to the longest and XORed together."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

type Slice = tuple[int, int, int, int]
"""(receiver, block, offset, length): bytes of the segment that the block yields for the receiver."""
type Packet = Sequence[Slice]
type ReadSlice = Callable[[int, int, int, int], memoryview]
"""Takes a slice's four fields, and gives its bytes from the segments mapped here."""


def cut(packet: Packet, limit: int) -> Iterator[Packet]:
    """The same slices, as packets of at most `limit` bytes."""
    longest = max([length for _, _, _, length in packet])
    if longest <= limit:
        yield packet
        return
    for start in range(0, longest, limit):
        yield [
            (receiver, block, offset + start, min(limit, length - start))
            for receiver, block, offset, length in packet
            if length > start
        ]


def encode(packet: Packet, read: ReadSlice) -> memoryview:
    if len(packet) == 1:
        return read(*packet[0])
    longest, *others = sorted((read(*part) for part in packet), key=len, reverse=True)
    payload = np.empty(len(longest), np.uint8).data
    _xor(longest, others, payload)
    return payload


def decode(packet: Packet, receiver: int, payload: memoryview, read: ReadSlice, out: memoryview) -> None:
    """Recover the receiver's slice into `out`, from as much of the payload as that slice is long."""
    size = len(out)
    others = [
        read(other, block, offset, min(length, size)) for other, block, offset, length in packet if other != receiver
    ]
    _xor(payload[:size], others, out)


def _xor(first: memoryview, others: Sequence[memoryview], out: memoryview) -> None:
    """`first` is as long as `out`, and none of the others is longer."""
    if not others:
        out[:] = first
        return
    result = np.frombuffer(out, np.uint8)
    shared = len(others[0])
    np.bitwise_xor(first[:shared], others[0], result[:shared])
    out[shared:] = first[shared:]
    for other in others[1:]:
        head = result[: len(other)]
        np.bitwise_xor(head, other, head)
