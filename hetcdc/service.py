"""What the coordinator and the worker share as programs: options, logging, metrics, a folder, and stopping."""

import asyncio
import fcntl
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from cyclopts import Parameter, config

from hetcdc.addresses import is_unix, split_address
from hetcdc.commands import SecurityOptions, make_app, run_app, run_until_signalled
from hetcdc.errors import BadState
from hetcdc.logs import start_logging


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ServiceOptions(SecurityOptions):
    listen: str
    """The address to serve gRPC on, as HOST:PORT."""
    metrics: str | None = None
    """Serve Prometheus metrics on this HOST:PORT."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least that is logged."""
    log_format: Literal["json", "text"] | None = None
    """The default is text on a terminal, and one JSON object on each line elsewhere."""
    lifeline: Annotated[bool, Parameter(show=False)] = False
    """Stop when standard input ends. An embedded cluster's services die with their client this way."""


@dataclass(frozen=True, kw_only=True)
class AttachedOptions(ServiceOptions):
    coordinator: str
    """The coordinator's HOST:PORT."""
    advertise: str | None = None
    """The HOST:PORT at which others reach it. The default follows from --listen."""

    def check_addresses(self) -> None:
        for address in (self.coordinator, self.advertise):
            if address and not is_unix(address):
                split_address(address)


class Metric(NamedTuple):
    name: str
    kind: Literal["counter", "gauge"]
    help: str
    label: str
    values: dict[str, float]
    """By the label's value. A metric without a label has one value, under the empty string."""


def serve_metrics(address: str | None, read: Callable[[], Iterable[Metric]]) -> None:
    if not address:
        return
    import prometheus_client
    from prometheus_client import core, registry

    loop = asyncio.get_running_loop()

    async def snapshot() -> list[Metric]:
        return list(read())

    class Collector(registry.Collector):
        def describe(self) -> list[core.Metric]:
            return []

        def collect(self) -> Iterator[core.Metric]:
            for name, kind, text, label, values in asyncio.run_coroutine_threadsafe(snapshot(), loop).result(10):
                family_of = core.CounterMetricFamily if kind == "counter" else core.GaugeMetricFamily
                family = family_of(f"hetcdc_{name}", text, labels=[label] if label else [])
                for labelled, value in values.items():
                    family.add_metric([labelled] if label else [], value)
                yield family

    prometheus_client.REGISTRY.register(Collector())
    host, port = split_address(address)
    try:
        prometheus_client.start_http_server(port, host.strip("[]") or "0.0.0.0")
    except OSError as error:
        raise BadState(f"cannot serve metrics on {address}: {error.strerror}") from None


@contextmanager
def own_folder(folder: Path) -> Iterator[None]:
    """Create the folder, and keep any other service out of it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadState(f"another service is using {folder}; give each one a folder of its own") from None
        yield


def run_service[Options: ServiceOptions](name: str, serve: Callable[[Options], Awaitable[None]]) -> None:
    """Parse the options that `serve` declares, and run it until SIGTERM or SIGINT."""

    async def supervised(serving: Awaitable[None], options: ServiceOptions) -> None:
        if options.lifeline:
            loop = asyncio.get_running_loop()

            def client_gone() -> None:
                loop.remove_reader(sys.stdin)
                signal.raise_signal(signal.SIGTERM)

            loop.add_reader(sys.stdin, client_gone)
        with suppress(asyncio.CancelledError):
            await serving
        os._exit(0)  # all is cleaned up, and a solver's thread is not worth waiting for

    def command(options: Options) -> None:
        start_logging(
            options.log_level, options.log_format == "json" if options.log_format else not sys.stderr.isatty()
        )
        run_until_signalled(supervised(serve(options), options))

    command.__doc__, command.__annotations__ = serve.__doc__, serve.__annotations__
    app = make_app(name)
    app.config = config.Env("HETCDC_", command=False)
    app.default(command)
    run_app(app)
