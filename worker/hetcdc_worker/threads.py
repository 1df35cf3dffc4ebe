"""Running blocking work beside the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress

_WAITING_FOR_DISK = ThreadPoolExecutor(16, "disk")


async def in_thread[*Arguments, T](
    function: Callable[[*Arguments], T],
    *arguments: *Arguments,
    pool: Executor = _WAITING_FOR_DISK,
    interrupt: Callable[[], None] = lambda: None,
) -> T:
    """If the caller is cancelled, this still waits for the function, so its files and buffers can then be freed."""
    submitted = pool.submit(function, *arguments)
    future = asyncio.wrap_future(submitted)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        submitted.cancel()
        interrupt()
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        if not future.cancelled():
            future.exception()  # or asyncio would log it
        raise
