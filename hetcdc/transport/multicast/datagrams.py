"""Blocks and datagrams. A block is one piece, sealed with AES-GCM, and each datagram carries a chunk of it.

    8  the transfer    4  the block's number    2  its number of datagrams    4  the sending time, in microseconds
    n  a bit for each receiver    4  a keyed hash of all that    2  the datagram's index    ...  the chunk

The hash keeps a damaged header from misleading the receiver. What proves the data is the block's GCM tag.
"""

import struct
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from xxhash import xxh32_digest

from hetcdc.transport.frames import pack, unpack
from hetcdc.v1.worker_pb2 import Opening, Piece, PushRequest

TRANSFER_BYTES = 8
CLOCK_MODULUS = 1 << 32
_FIXED = struct.Struct("<QIHI")
_HASH_BYTES = 4
INDEX = struct.Struct("<H")


class Header(NamedTuple):
    block: int
    count: int  # type: ignore[assignment]
    sent_us: int
    receivers: int


def overhead_bytes(map_bytes: int) -> int:
    return _FIXED.size + map_bytes + _HASH_BYTES + INDEX.size


class Codec:
    def __init__(self, opening: Opening) -> None:
        self._transfer = opening.transfer
        self._map_bytes = opening.map_bytes
        self._cipher = AESGCM(opening.key)
        self._seed = int.from_bytes(self._cipher.encrypt(b"\xff" * 12, b"", None)[:4])
        self.header_bytes = overhead_bytes(opening.map_bytes) - INDEX.size

    def seal(self, block: int, header: Piece, payload: memoryview) -> bytes:
        return self._cipher.encrypt(
            block.to_bytes(12), pack([payload], [PushRequest(pieces=[header]).SerializeToString()]), None
        )

    def unseal(self, block: int, sealed: bytes) -> tuple[Piece, memoryview] | None:
        try:
            frame, payload = unpack(self._cipher.decrypt(block.to_bytes(12), sealed, None), PushRequest)
        except InvalidTag:
            return None
        return frame.pieces[0], payload

    def write_header(self, header: Header) -> bytes:
        fields = _FIXED.pack(self._transfer, header.block, header.count, header.sent_us % CLOCK_MODULUS)
        fields += header.receivers.to_bytes(self._map_bytes, "little")
        return fields + xxh32_digest(fields, self._seed)

    def read_header(self, raw: bytes) -> Header | None:
        fields = raw[:-_HASH_BYTES]
        if len(raw) != self.header_bytes or xxh32_digest(fields, self._seed) != raw[-_HASH_BYTES:]:
            return None
        _, block, count, sent_us = _FIXED.unpack_from(fields)
        return Header(block, count, sent_us, int.from_bytes(fields[_FIXED.size :], "little"))
