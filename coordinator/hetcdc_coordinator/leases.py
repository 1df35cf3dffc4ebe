"""A lease ties things to a client's connection, so that a client which dies leaves nothing behind."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from hetcdc.errors import Unreachable


class Lease:
    def __init__(self) -> None:
        self.id = secrets.token_hex(8)
        self.work = AsyncExitStack()
        """Stopped first, so that nothing is added to `data` once it is being freed."""
        self.data = AsyncExitStack()


class Leases:
    def __init__(self) -> None:
        self._held: dict[str, Lease] = {}
        self._ending: set[asyncio.Task[None]] = set()

    def find(self, lease_id: str) -> Lease:
        if lease_id not in self._held:
            raise Unreachable("the lease has ended, or the coordinator has restarted; try again")
        return self._held[lease_id]

    async def hold(self, granted: Callable[[str], Awaitable[None]]) -> None:
        """Grant a lease, and keep it until this call is cancelled."""
        lease = Lease()
        self._held[lease.id] = lease
        try:
            await granted(lease.id)
            await asyncio.Event().wait()
        finally:
            task = asyncio.create_task(self._end(self._held.pop(lease.id)))
            self._ending.add(task)
            task.add_done_callback(self._ending.discard)

    @staticmethod
    async def _end(lease: Lease) -> None:
        await lease.work.aclose()
        await lease.data.aclose()
