"""What all of the project's command-line programs share."""

import atexit
import io
import os
import signal
import sys
from collections.abc import Coroutine
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, CycloptsError, Parameter

from hetcdc import __version__
from hetcdc.errors import HetcdcError, explain, root_cause

if TYPE_CHECKING:
    import asyncio

    from hetcdc.credentials import Credentials


@dataclass(frozen=True, kw_only=True)
class SecurityOptions:
    credentials: Annotated[Path | None, Parameter(env_var="HETCDC_CREDENTIALS")] = None
    """The folder that `hetcdc credentials init` made, for mutual TLS."""
    insecure: Annotated[bool, Parameter(env_var="HETCDC_INSECURE")] = False
    """Use no TLS. Anyone who can reach a port can then run code on the cluster."""

    def load_credentials(self) -> Credentials | None:
        from hetcdc.credentials import choose_credentials

        return choose_credentials(self.credentials, self.insecure)


def make_app(name: str, description: str | None = None) -> App:
    # Nothing here uses BLAS, and each of its idle threads costs start-up time and memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    return App(
        name,
        description,
        version=__version__,
        default_parameter=Parameter(negative=()),
        suppress_keyboard_interrupt=False,
    )


def run_app(app: App) -> None:
    """Every failure ends as one message and a non-zero exit, and only a bug shows a traceback."""
    name = app.name[0]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show is no reason to fail
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(sys.argv[1:], print_error=False, exit_on_error=False)
    except CycloptsError as error:
        print(f"{name}: {error} See `{name} --help`.", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print(f"{name}: interrupted", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except Exception as error:
        if not isinstance(root_cause(error), HetcdcError | OSError):
            raise
        sys.exit(f"{name}: {explain(error)}")


def _stop_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]


def interrupt_on_signals() -> None:
    """For work that is not async: SIGTERM and SIGHUP raise KeyboardInterrupt, so that it cleans up."""
    for number in _stop_signals():
        signal.signal(number, signal.default_int_handler)


@cache
def _runner() -> asyncio.Runner:
    """One loop for the whole process: gRPC delivers late completions to the loop that started a call."""
    import asyncio

    runner = asyncio.Runner()
    atexit.register(runner.close)
    return runner


def run_until_signalled[T](work: Coroutine[Any, Any, T]) -> T:
    """SIGTERM and SIGHUP act as Ctrl-C does: the work is cancelled, cleans up, and KeyboardInterrupt follows."""
    import asyncio

    async def guarded() -> T:
        task = asyncio.ensure_future(work)
        loop, before = asyncio.get_running_loop(), {number: signal.getsignal(number) for number in _stop_signals()}
        for number in before:
            loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        try:
            return await task
        finally:
            for number, handler in before.items():
                loop.remove_signal_handler(number)
                signal.signal(number, handler)

    try:
        return _runner().run(guarded())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
