"""The Python client: what the CLI does, as blocking calls for scripts and notebooks."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, Self

from hetcdc.arguments import Paths, Place, as_texts, path_list
from hetcdc.client import Client, attach
from hetcdc.embedded import Shape, start_embedded
from hetcdc.engine.memory import require_memory
from hetcdc.errors import BadInput, BadState, HetcdcError, explain, root_cause
from hetcdc.files.locations import Location, dataset_name, parse_location
from hetcdc.jobs.loading import IN_A_JOB, Definition
from hetcdc.options import ClusterOptions, JobOptions, PlacingOptions, SortOptions, TransferOptions
from hetcdc.sizes import parse_size
from hetcdc.specs import add_python, add_streaming
from hetcdc.v1 import coordinator_pb2 as messages
from hetcdc.v1.job_pb2 import Job, JobSpec, Report, Streaming


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """In a thread of its own, since a notebook's thread already runs one."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="hetcdc", daemon=True).start()
    return loop


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(root_cause(error), HetcdcError | OSError):
            raise
        raise explain(error) from None


def _finish[T](work: Awaitable[T]) -> T:
    ended = threading.Event()

    async def run() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = asyncio.run_coroutine_threadsafe(run(), _loop())
    try:
        with _explained():
            return future.result()
    except KeyboardInterrupt:
        future.cancel()
        ended.wait(30)
        raise


def _locations(places: Paths) -> list[Location]:
    return [parse_location(text) for text in path_list(places)]


def _take[T](kind: type[T], options: dict[str, Any]) -> T:
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: options.pop(name) for name in names if name in options})


def _require_known(options: Mapping[str, object]) -> None:
    if options:
        raise BadInput(f"there is no option {', '.join(options)}; options are the CLI's long ones, with underscores")


class Cluster:
    """A connection to the coordinator at HOST:PORT, or without one an embedded cluster that lasts until `close`.

    With neither an address nor a shape, it follows HETCDC_COORDINATOR and the CLI's other variables.
    The methods' options are the CLI's, with underscores. Failures are raised as `HetcdcError`.
    """

    def __init__(
        self,
        coordinator: str | None = None,
        *,
        credentials: Place | None = None,
        insecure: bool = False,
        multicast_interface: str | None = None,
        workers: int | None = None,
        capacities: Sequence[str | int] = (),
        reduce_shares: Sequence[float] = (),
        memory: str | int | None = None,
    ) -> None:
        if IN_A_JOB in os.environ:  # each worker would start a cluster, whose workers would each start one
            raise BadState(
                'a job\'s file cannot open a Cluster as it loads; do that under `if __name__ == "__main__":`'
            )
        capacities = capacities.split(",") if isinstance(capacities, str) else capacities
        memory_bytes = None if memory is None else require_memory(parse_size(str(memory)))
        shape = Shape(workers, [parse_size(str(capacity)) for capacity in capacities], reduce_shares, memory_bytes)
        if shape == Shape(capacities=[]):
            coordinator = coordinator or os.environ.get("HETCDC_COORDINATOR")
        elif coordinator:
            raise BadInput(
                "workers, capacities, reduce_shares and memory shape an embedded cluster; "
                "leave them out, or leave out the coordinator"
            )
        if not credentials and not insecure:
            credentials = os.environ.get("HETCDC_CREDENTIALS")
            insecure = os.environ.get("HETCDC_INSECURE", "").lower() in ("1", "true", "t", "yes", "y")
        remote = ClusterOptions(
            coordinator=coordinator,
            credentials=Path(credentials) if credentials else None,
            insecure=insecure,
            multicast_interface=multicast_interface or os.environ.get("HETCDC_MULTICAST_INTERFACE"),
        )

        async def start() -> tuple[Client, AsyncExitStack]:
            async with AsyncExitStack() as stack:
                opening = remote.connect() if coordinator else attach(stack.enter_context(start_embedded(shape)))
                client = await stack.enter_async_context(opening)
                await client.status()
                return client, stack.pop_all()

        self._open: Client | None
        self._open, self._stack = _finish(start())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open = None
        _finish(self._stack.aclose())

    def sort(self, inputs: Paths, output: Place, **options: Any) -> Report:
        """With `detach=True` it returns at once, and the report has only the job's id."""
        for name in ("by", "key"):
            if isinstance(options.get(name), str | int):
                options[name] = [str(options[name])]
        return self._run(inputs, output, JobSpec(sort=_take(SortOptions, options).message()), options)

    def run(
        self,
        job: Definition | Place,
        inputs: Paths,
        output: Place,
        *,
        params: Mapping[str, object] | None = None,
        files: Paths = (),
        **options: Any,
    ) -> Report:
        """The job is a class, an instance of one, or the path of a file that defines one."""
        with _explained():
            add_python(spec := JobSpec(), job, params, files)
        return self._run(inputs, output, spec, options)

    def streaming(
        self,
        inputs: Paths,
        output: Place,
        *,
        mapper: str,
        combiner: str = "",
        reducer: str = "",
        properties: Mapping[str, object] | None = None,
        environment: Mapping[str, object] | None = None,
        files: Paths = (),
        **options: Any,
    ) -> Report:
        commands = Streaming(mapper=mapper, combiner=combiner, reducer=reducer, environment=as_texts(environment))
        with _explained():
            add_streaming(spec := JobSpec(), commands, properties, files)
        return self._run(inputs, output, spec, options)

    def wait(self, job: str) -> Report:
        return _finish(self._client.wait(job)).report

    def jobs(self) -> Sequence[Job]:
        return _finish(self._client.jobs())

    def cancel(self, job: str) -> Job:
        return _finish(self._client.cancel(job))

    def put(self, name: str, inputs: Paths, **options: Any) -> Report:
        request = _take(TransferOptions, options).request(name, _take(PlacingOptions, options))
        _require_known(options)
        return _finish(self._client.put(_locations(inputs), request))

    def generate(
        self,
        name: str,
        size: str | int,
        *,
        file_sizes: str = "",
        values: str = "",
        overwrite: bool = False,
        **options: Any,
    ) -> Report:
        """Store TeraGen's records as a dataset."""
        request = messages.GenerateDatasetRequest(
            name=dataset_name(name).name,
            size=str(size),
            file_sizes=file_sizes,
            values=values,
            overwrite=overwrite,
            options=_take(PlacingOptions, options).message(),
        )
        _require_known(options)
        return _finish(self._client.generate(request))

    def get(self, name: str, folder: Place) -> None:
        _finish(self._client.get(dataset_name(name), Path(folder)))

    def datasets(self) -> Sequence[messages.DatasetSummary]:
        return _finish(self._client.datasets())

    def remove(self, name: str) -> Sequence[str]:
        return _finish(self._client.remove(dataset_name(name)))

    def status(self) -> messages.GetStatusResponse:
        return _finish(self._client.status())

    def probe(self, cached: bool = False) -> messages.ProbeNetworkResponse:
        return _finish(self._client.probe(cached))

    def rebalance(self, *names: str) -> messages.RebalanceResponse:
        return _finish(self._client.rebalance(names))

    def drain(self, worker: str) -> messages.DrainWorkerResponse:
        return _finish(self._client.drain(worker))

    @property
    def _client(self) -> Client:
        if not self._open:
            raise BadState("this Cluster has been closed")
        return self._open

    def _run(self, inputs: Paths, output: Place, program: JobSpec, options: dict[str, Any]) -> Report:
        job, placing = _take(JobOptions, options), _take(PlacingOptions, options)
        _require_known(options)
        return _finish(job.start(self._client, _locations(inputs), _locations(output)[0], program, placing))
