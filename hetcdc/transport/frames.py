"""Protobuf messages whose field 1 is a large payload, written with one copy of it and read with none."""

from collections.abc import Iterable, Sequence

from google.protobuf.message import Message

_PAYLOAD_TAG = b"\x0a"


def pack(payloads: Sequence[memoryview], fields: Iterable[bytes]) -> bytes:
    """`fields` are serialised messages, which protobuf merges when they follow one another."""
    length, varint = sum(map(len, payloads)), bytearray()
    while length > 0x7F:
        varint.append(length & 0x7F | 0x80)
        length >>= 7
    varint.append(length)
    return b"".join((_PAYLOAD_TAG, varint, *payloads, *fields))


def unpack[M: Message](raw: bytes, kind: type[M]) -> tuple[M, memoryview]:
    """The message without its payload, and the payload."""
    start = length = 0
    if raw.startswith(_PAYLOAD_TAG):
        for start in range(2, 8):
            length |= (raw[start - 1] & 0x7F) << 7 * (start - 2)
            if raw[start - 1] < 0x80:
                break
    return kind.FromString(raw[start + length :]), memoryview(raw)[start : start + length]
