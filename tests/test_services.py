"""The services as programs and as gRPC servers."""

import json
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from support import Remote, eventually, joined, local, naive_sort, needs_testbed, url, write_random

from hetcdc.credentials import choose_credentials
from hetcdc.machine import default_memory_bytes
from hetcdc.planning import check_plan, plan_from_json, problem_from_json
from hetcdc.testbed import start_cluster
from hetcdc.v1 import coordinator_pb2 as messages
from hetcdc.v1.coordinator_pb2_grpc import CoordinatorServiceStub
from hetcdc.v1.job_pb2 import JobSpec

BIN = Path(sys.executable).parent


def channel_to(address, authority, key=None, certificate=None):
    tls = grpc.ssl_channel_credentials(authority, key, certificate)
    return grpc.secure_channel(address, tls, [("grpc.ssl_target_name_override", "hetcdc")])


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def channel(cluster):
    authority, certificate, key = choose_credentials(cluster.running.credentials, False)
    with channel_to(cluster.running.address, authority, key, certificate) as opened:
        yield opened


@pytest.mark.parametrize(
    "command",
    [["hetcdc-coordinator", "--state-dir", "d"], ["hetcdc-worker", "--data-dir", "d", "--coordinator", "127.0.0.1:1"]],
)
def test_a_service_refuses_to_start_unlocked(command):
    done = subprocess.run([BIN / command[0], *command[1:], "--listen", "127.0.0.1:0"], capture_output=True, text=True)
    assert done.returncode == 1 and "--credentials" in done.stderr and "--insecure" in done.stderr


def test_every_port_refuses_strangers(cluster):
    local.ok("credentials", "init", "other")
    ours, theirs = (choose_credentials(folder, False) for folder in (cluster.running.credentials, Path("other")))
    for address in (cluster.running.address, cluster.json("status")["workers"][0]["address"]):
        with channel_to(address, ours.authority, ours.key, ours.certificate) as member:
            assert health_pb2_grpc.HealthStub(member).Check(health_pb2.HealthCheckRequest()).status == 1
        for stranger in (
            grpc.insecure_channel(address),
            channel_to(address, ours.authority),
            channel_to(address, ours.authority, theirs.key, theirs.certificate),
        ):
            with stranger, pytest.raises(grpc.RpcError):
                health_pb2_grpc.HealthStub(stranger).Check(health_pb2.HealthCheckRequest(), timeout=10)
    assert "same --credentials" in cluster.refused("status", "--credentials", "other")
    assert "--credentials" in local.refused("status", "--coordinator", cluster.running.address)


def test_credentials_are_private_and_never_replaced():
    local.ok("credentials", "init", "keys")
    assert all(key.stat().st_mode & 0o077 == 0 for key in (Path("keys/tls.key"), Path("keys/ca.key")))
    assert "already exists" in local.refused("credentials", "init", "keys")
    Path("keys/ca.key").replace("keys/tls.key")
    assert "do not belong together" in local.refused("ls", "--coordinator", "127.0.0.1:1", "--credentials", "keys")


def test_a_coordinator_that_is_not_there():
    address = free_address()
    assert f"cannot reach the coordinator at {address}" in local.refused("ls", "--coordinator", address, "--insecure")
    assert "HOST:PORT" in local.refused("ls", "--coordinator", "nonsense", "--insecure")
    assert "--coordinator" in local.refused("ls")


def test_a_job_with_nothing_but_grpc(channel):
    assert "hetcdc.v1.CoordinatorService" in ProtoReflectionDescriptorDatabase(channel).get_services()
    data, coordinator = write_random("in", 5000), CoordinatorServiceStub(channel)
    spec = JobSpec(inputs=[url("in")], output=url("out"), scheme="coded")
    job = coordinator.SubmitJob(messages.SubmitJobRequest(spec=spec)).job
    *_, last = coordinator.WatchJob(messages.WatchJobRequest(job=job))
    assert last.job.state == "succeeded" and joined("out") == naive_sort(data)
    rounds = coordinator.GetSchedule(messages.GetScheduleRequest(job=job)).rounds
    packets = [packet for schedule in rounds for sends in schedule.senders for packet in sends.packets]
    assert sum(max(packet.lengths) for packet in packets) == last.job.report.shuffle.load_bytes
    with pytest.raises(grpc.RpcError) as refusal:
        coordinator.SubmitJob(messages.SubmitJobRequest(spec=JobSpec(inputs=["relative"], output="also")))
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_planning_over_grpc_with_an_answer_above_grpcs_default_limit(channel, cluster):
    from google.protobuf.json_format import MessageToDict

    problem = {
        "workers": [{"name": name, "capacity": 12} for name in "abc"],
        "files": [{"name": name, "size": 3} for name in "uvwxyz"],
    }
    answer = CoordinatorServiceStub(channel).Plan(messages.PlanRequest(**problem))
    assert answer.load == pytest.approx(3)
    check_plan(problem_from_json(problem), plan_from_json(MessageToDict(answer, preserving_proto_field_name=True)))
    files = [{"name": f"{number:0200}", "size": 1} for number in range(25_000)]
    request = messages.PlanRequest(files=files, replication=2, split=True)
    assert request.ByteSize() > 4 << 20
    authority, certificate, key = choose_credentials(cluster.running.credentials, False)
    options = [("grpc.ssl_target_name_override", "hetcdc"), ("grpc.max_receive_message_length", -1)]
    with grpc.secure_channel(
        cluster.running.address, grpc.ssl_channel_credentials(authority, key, certificate), options
    ) as roomy:
        assert CoordinatorServiceStub(roomy).Plan(request).load == pytest.approx(25_000 / 4)


def test_options_come_from_variables_and_metrics_are_served(monkeypatch):
    address, metrics = free_address(), [free_address(), free_address()]
    monkeypatch.setenv("HETCDC_INSECURE", "true")
    monkeypatch.setenv("HETCDC_COORDINATOR", address)
    variables = [
        {"HETCDC_LISTEN": address, "HETCDC_STATE_DIR": "a/b", "HETCDC_METRICS": metrics[0]},
        {
            "HETCDC_LISTEN": "127.0.0.1:0",
            "HETCDC_DATA_DIR": "c/d",
            "HETCDC_METRICS": metrics[1],
            "HETCDC_CAPACITY": "2GiB",
        },
    ]
    commands = [
        ["env", *map("=".join, own.items()), BIN / f"hetcdc-{name}"]
        for name, own in zip(("coordinator", "worker"), variables, strict=True)
    ]
    services = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    try:
        eventually(lambda: json.loads(local.call("status", "--json").stdout or "{}").get("workers"))
        write_random("in", 10)
        local.ok("sort", "in", "-o", "out")
        scraped = [urllib.request.urlopen(f"http://{served}/metrics").read().decode() for served in metrics]
        assert 'hetcdc_jobs_total{state="succeeded"} 1.0' in scraped[0]
        assert "hetcdc_worker_capacity_bytes 2.147483648e+09" in scraped[1]
        assert "another service is using" in subprocess.run(commands[1], capture_output=True, text=True).stderr
        clash = [BIN / "hetcdc-coordinator", "--listen", address, "--state-dir", "e"]
        assert "in use" in subprocess.run(clash, capture_output=True, text=True).stderr
    finally:
        for service in services:
            service.terminate()
    assert [service.wait() for service in services] == [0, 0]


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        ("0::/\n", {"memory.max": "400000000"}),
        ("0::/pod/box\n", {"pod/box/memory.max": "max", "pod/memory.max": "400000000"}),
        ("3:cpu:/x\n4:memory:/docker/abc\n", {"memory/memory.limit_in_bytes": "400000000"}),
    ],
)
def test_default_memory_is_half_the_containers_limit(tmp_path, groups, limits):
    for name, content in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in limits.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert default_memory_bytes(tmp_path) == 200_000_000


@needs_testbed
def test_reported_wire_bytes_are_what_the_interfaces_count():
    write_random("in", 200_000)
    with start_cluster([{"listen": "0.0.0.0:7000"}] * 4, "unshaped") as running:
        before = running.network.sent_bytes()
        report = Remote(running).report(
            "sort", "in", "-o", "out", "--scheme", "coded", "--replication", 2, "--transport", "direct"
        )
        claimed = report["store_wire_bytes"] + report["shuffle"]["wire_bytes"] + report["output_wire_bytes"]
        assert claimed == pytest.approx(running.network.sent_bytes() - before, rel=0.05)
