"""Feeding a command while reading what it writes, in one thread."""

import io
import os
import select
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_EXIT_CHECK_MS = 50
_MAX_PIPE_BYTES = 1 << 20


class CommandOutput(io.RawIOBase):
    """It ends when the command does, even if something that the command left running still holds the pipes."""

    def __init__(self, process: subprocess.Popen[bytes], texts: Iterable[bytes]) -> None:
        assert process.stdin and process.stdout
        self._process = process
        self._stdin, self._stdout = process.stdin, process.stdout.fileno()
        self._texts = filter(None, texts)
        self._unsent = memoryview(b"")
        self._left: io.BytesIO | None = None
        self._poll = select.poll()
        for descriptor, event in (self._stdin.fileno(), select.POLLOUT), (self._stdout, select.POLLIN):
            os.set_blocking(descriptor, False)
            self._poll.register(descriptor, event)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        while self._left is None:
            if self._process.poll() is not None:
                self._left = io.BytesIO(self._in_pipe())
                break
            ready = dict(self._poll.poll(_EXIT_CHECK_MS))
            if ready.keys() - {self._stdout}:
                self._feed()
            if self._stdout in ready:
                if count := os.readv(self._stdout, [buffer]):
                    return count
                self._poll.unregister(self._stdout)  # it may still want its input
                self._stdout = -1
            if self._stdout < 0 and self._stdin.closed:
                self._process.wait()
        return self._left.readinto(buffer)

    def _in_pipe(self) -> bytes:
        try:
            return os.read(self._stdout, _MAX_PIPE_BYTES) if self._stdout >= 0 else b""
        except BlockingIOError:
            return b""

    def _feed(self) -> None:
        if not self._unsent:
            self._unsent = memoryview(next(self._texts, b""))
        if self._unsent:
            with suppress(BrokenPipeError):  # a command such as `head` need not read it all
                self._unsent = self._unsent[os.write(self._stdin.fileno(), self._unsent) :]
                return
        self._poll.unregister(self._stdin)
        self._stdin.close()
