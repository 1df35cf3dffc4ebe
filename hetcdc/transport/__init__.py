"""Moving bytes between workers and clients. The send path is one interface: these bytes to these workers."""

from collections.abc import Awaitable, Mapping
from typing import Protocol

from hetcdc.v1.worker_pb2 import Piece


class Transport(Protocol):
    """`routes.Outlets.open` makes one."""

    @property
    def piece_bytes(self) -> int:
        """The longest payload that `send` takes."""

    @property
    def wire_bytes(self) -> int: ...

    @property
    def repair_bytes(self) -> int: ...

    async def send(self, header: Piece, payload: memoryview, needs: Mapping[int, int]) -> None:
        """Get to each worker in `needs` at least the first so many bytes of the payload.

        It waits while too much is on its way. Neither the header nor the payload may be used afterwards.
        """

    def flushed(self) -> Awaitable[None]:
        """Done when all that has been sent so far has arrived."""

    async def finish(self) -> None: ...


class Destination(Protocol):
    """The receiving end: a job's shuffle, or a dataset's replicas."""

    async def accept(self, header: Piece, payload: memoryview) -> None: ...
