"""The ways in. Each has the Python client's methods, for the features that it offers."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict, ParseDict
from harness import Failed
from harness import hetcdc as run_embedded

import hetcdc
from hetcdc.credentials import CLUSTER_NAME, choose_credentials
from hetcdc.testbed import Cluster, start_cluster
from hetcdc.v1 import coordinator_pb2 as messages
from hetcdc.v1.coordinator_pb2_grpc import CoordinatorServiceStub
from hetcdc.v1.job_pb2 import JobSpec

WORKERS = 2
DOORS = (
    "cli-embedded",
    "cli-tls",
    "cli-insecure",
    "python-embedded",
    "python-tls",
    "python-insecure",
    "grpc-tls",
    "grpc-insecure",
)


class Command:
    """Whole commands. With no cluster, each job starts an embedded one."""

    def __init__(self, cluster: Cluster | None) -> None:
        self._run = cluster.run if cluster else run_embedded
        self._shape = {} if cluster else {"workers": WORKERS}

    def generate_files(self, folder: Path, size: int) -> None:
        self._call("gen", folder, size=size)

    def sort(self, inputs: Sequence[str], output: str, **options: object) -> None:
        self._call("sort", *inputs, output=output, **options, **self._shape)

    def run(self, job: str, inputs: Sequence[str], output: str) -> None:
        self._call("run", job, *inputs, output=output, **self._shape)

    def streaming(self, inputs: Sequence[str], output: str, **options: object) -> None:
        self._call("streaming", *inputs, output=output, **options, **self._shape)

    def validate(self, folder: str, against: str) -> str:
        return self._call("validate", folder, against=against)

    def plan(self, problem: Path) -> dict[str, Any]:
        return json.loads(self._call("plan", problem, "--json"))

    def _call(self, *arguments: object, **options: object) -> str:
        return self._run(*arguments, *chain.from_iterable((f"--{name}", value) for name, value in options.items()))


class ClusterCommand(Command):
    def generate(self, name: str, size: int) -> None:
        self._call("gen", f"dataset:{name}", size=size)

    def put(self, name: str, inputs: Sequence[str]) -> None:
        self._call("put", name, *inputs)

    def get(self, name: str, folder: Path) -> None:
        self._call("get", name, folder)

    def remove(self, name: str) -> None:
        self._call("rm", name)

    def status(self) -> dict[str, Any]:
        return json.loads(self._call("status", "--json"))


class RawGrpc:
    """The generated stubs alone, as a client in another language has them. Its files are file:// URLs."""

    def __init__(self, channel: grpc.Channel) -> None:
        self._stub = CoordinatorServiceStub(channel)

    def put(self, name: str, inputs: Sequence[str]) -> None:
        self._stub.ImportDataset(messages.ImportDatasetRequest(name=name, inputs=map(_url, inputs)))

    def remove(self, name: str) -> None:
        self._stub.RemoveDataset(messages.RemoveDatasetRequest(name=name))

    def sort(self, inputs: Sequence[str], output: str, by: str = "") -> None:
        self._job(inputs, output, **{"sort": {"by": [by]}} if by else {})

    def run(self, job: str, inputs: Sequence[str], output: str) -> None:
        self._job(inputs, output, python={"source": Path(job).read_text()})

    def streaming(self, inputs: Sequence[str], output: str, **commands: str) -> None:
        self._job(inputs, output, streaming=commands)

    def plan(self, problem: Path) -> dict[str, Any]:
        planned = self._stub.Plan(ParseDict(json.loads(problem.read_text()), messages.PlanRequest()))
        return MessageToDict(planned, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)

    def status(self) -> messages.GetStatusResponse:
        return self._stub.GetStatus(messages.GetStatusRequest())

    def _job(self, inputs: Sequence[str], output: str, **program: object) -> None:
        spec = JobSpec(inputs=map(_url, inputs), output=_url(output), **program)
        job = self._stub.SubmitJob(messages.SubmitJobRequest(spec=spec)).job
        *_, last = self._stub.WatchJob(messages.WatchJobRequest(job=job))
        if last.job.state != "succeeded":
            raise Failed(last.job.failure.message)


type Door = Command | RawGrpc | hetcdc.Cluster


@contextmanager
def open_door(name: str) -> Iterator[tuple[Door, Door]]:
    """The door, and one to the same cluster for what is not timed."""
    client, kind = name.split("-")
    with ExitStack() as stack:
        if kind == "embedded":
            door = Command(None) if client == "cli" else stack.enter_context(hetcdc.Cluster(workers=WORKERS))
            yield door, door
            return
        cluster = stack.enter_context(start_cluster([{}] * WORKERS, tls=kind == "tls"))
        door = command = ClusterCommand(cluster)
        if client == "python":
            security = {"credentials": cluster.credentials} if cluster.credentials else {"insecure": True}
            door = stack.enter_context(hetcdc.Cluster(cluster.address, **security))
        elif client == "grpc":
            door = RawGrpc(stack.enter_context(_channel(cluster)))
        yield door, command


def _channel(cluster: Cluster) -> grpc.Channel:
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    if not (found := choose_credentials(cluster.credentials, insecure=not cluster.credentials)):
        return grpc.insecure_channel(cluster.address, options)
    tls = grpc.ssl_channel_credentials(found.authority, found.key, found.certificate)
    return grpc.secure_channel(cluster.address, tls, [*options, ("grpc.ssl_target_name_override", CLUSTER_NAME)])


def _url(path: str) -> str:
    return Path(path).as_uri()
