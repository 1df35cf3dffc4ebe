"""UDP multicast on one network interface, without privileges.

Workers are dealt into 8 cells, and each set of cells has an address. A datagram goes to the address of its
receivers' cells, so a switch that snoops on memberships keeps it from all other cells.
"""

import asyncio
import errno
import fcntl
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from ipaddress import IPv4Address
from itertools import batched

from hetcdc.addresses import CELLS, DEFAULT_GROUP, split_address
from hetcdc.errors import BadInput, BadState
from hetcdc.sizes import MIB
from hetcdc.transport.multicast.pacing import Pacer

MAX_BATCH_BYTES = 65_000
MAX_BATCH_DATAGRAMS = 64
_MEMBERSHIPS_PER_SOCKET = 20
_IP_AND_UDP_BYTES = 28
# Linux's numbers, for which the socket module has no names.
_UDP_SEGMENT, _UDP_GRO, _SO_TIMESTAMPNS, _SIOCGIFMTU = 103, 104, 35, 0x8921
_MAX_DRAIN_BYTES = 8 * MIB
_BUFFER_OVERHEAD_BYTES = 1000
_MAX_PAUSE_S = 0.025
_TIMESPEC = struct.Struct("@ll")

type Listener = Callable[[bytes, int, int], None]
"""Takes datagrams end to end, the length of each but the last, and their arrival time in microseconds."""


def parse_group(text: str) -> tuple[IPv4Address, int]:
    host, port = split_address(text)
    with suppress(ValueError):
        if (first := IPv4Address(host)).is_multicast and first.packed[-1] == 0 and port:
            return first, port
    raise BadInput(f"{text!r} is not a multicast group; write it like {DEFAULT_GROUP}, ending in .0")


def address_of(group: tuple[IPv4Address, int], cells: Iterable[int]) -> tuple[str, int]:
    return str(group[0] + sum({1 << cell - 1 for cell in cells})), group[1]


class Interface(AbstractContextManager["Interface"]):
    """One sending socket and one pace for all of a process's transfers, and on a worker one receiving socket."""

    def __init__(self, name: str) -> None:
        if sys.platform != "linux":
            raise BadInput("--multicast-interface works only on Linux")
        known = {known: index for index, known in socket.if_nameindex()}
        if name not in known:
            raise BadInput(f"there is no network interface {name!r}; --multicast-interface takes {', '.join(known)}")
        self._name, self._index = name, known[name]
        self._sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, self._membership(IPv4Address(0)))
        self._sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * MIB)
        request = struct.pack("16s24x", name.encode())
        (mtu,) = struct.unpack_from("i", fcntl.ioctl(self._sender, _SIOCGIFMTU, request), 16)
        self.datagram_bytes: int = min(mtu, 9000) - _IP_AND_UDP_BYTES
        self._segments = True
        self._joined = ExitStack()
        self._receiver: socket.socket | None = None
        self.pacer = Pacer()
        self.listeners: dict[bytes, Listener] = {}
        """By a datagram's first 8 bytes. Any other datagram is dropped."""

    def __exit__(self, *_: object) -> None:
        self._receiver = None
        self._joined.close()
        self._sender.close()

    def join(self, group: str, cell: int) -> None:
        first, port = parse_group(group)
        self._joined.close()
        self._receiver = receiver = self._joined.enter_context(
            socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        )
        try:
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # workers may share a host
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, self._name.encode())
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 * MIB)  # Linux grants what its limit allows
            receiver.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
            with suppress(OSError):
                receiver.setsockopt(socket.IPPROTO_UDP, _UDP_GRO, 1)
            receiver.bind(("", port))
            # A socket may hold only so many memberships, but it hears those of all the host's sockets.
            addresses = [first + cells for cells in range(1 << CELLS) if cells >> cell - 1 & 1]
            for some in batched(addresses, _MEMBERSHIPS_PER_SOCKET, strict=False):
                holder = self._joined.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
                for address in some:
                    holder.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, self._membership(address))
        except OSError as error:
            self._receiver = None
            raise BadState(f"cannot listen for multicast at {group} on {self._name}: {error.strerror}") from None
        self._buffer_bytes = receiver.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        self._joined.callback(asyncio.get_running_loop().remove_reader, receiver)
        self._listen(receiver, 0)

    async def send(self, datagrams: bytes, address: tuple[str, int]) -> None:
        """All but the last are `datagram_bytes` long. One that cannot be sent counts as lost, and is repaired."""
        size = self.datagram_bytes
        if self._segments:
            error = await self._send(datagrams, [(socket.IPPROTO_UDP, _UDP_SEGMENT, struct.pack("H", size))], address)
            self._segments = error not in (errno.EINVAL, errno.EIO, errno.ENOPROTOOPT, errno.EMSGSIZE)
        if not self._segments:
            for start in range(0, len(datagrams), size):
                await self._send(datagrams[start : start + size], [], address)

    def _listen(self, receiver: socket.socket, since: float) -> None:
        """Waking for each datagram costs more than handling it, so they gather for as long as the buffer allows."""
        loop = asyncio.get_running_loop()
        if receiver.fileno() < 0:
            return
        loop.remove_reader(receiver)
        now, drained = loop.time(), self.drain()
        if drained:
            waited = min(now - since, _MAX_PAUSE_S) if since else 0.001
            pause = min(_MAX_PAUSE_S, 2 * waited, waited * self._buffer_bytes / (8 * drained))
            loop.call_later(pause, self._listen, receiver, now)
        else:
            loop.add_reader(receiver, self._listen, receiver, 0)

    def drain(self) -> int:
        """Hand on what has arrived, and say how much that was."""
        drained = 0
        while self._receiver and drained < _MAX_DRAIN_BYTES:
            try:
                data, extras, _, _ = self._receiver.recvmsg(65_536, 64)
            except BlockingIOError:
                break
            drained += len(data) + _BUFFER_OVERHEAD_BYTES
            size, arrived_us = len(data), 0
            for level, kind, value in extras:
                if (level, kind) == (socket.IPPROTO_UDP, _UDP_GRO):
                    (size,) = struct.unpack("i", value)
                elif (level, kind) == (socket.SOL_SOCKET, _SO_TIMESTAMPNS):
                    seconds, nanoseconds = _TIMESPEC.unpack(value)
                    arrived_us = seconds * 1_000_000 + nanoseconds // 1000
            if listener := self.listeners.get(data[:8]):
                listener(data, size, arrived_us or time.time_ns() // 1000)
        return drained

    async def _send(self, data: bytes, extras: list[tuple[int, int, bytes]], address: tuple[str, int]) -> int | None:
        for _ in range(500):
            try:
                self._sender.sendmsg([data], extras, 0, address)
            except BlockingIOError:
                await asyncio.sleep(0.002)
            except OSError as error:
                return error.errno
            else:
                break
        return None

    def _membership(self, address: IPv4Address) -> bytes:
        return struct.pack("4s4xi", address.packed, self._index)
