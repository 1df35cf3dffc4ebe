"""Hosts as network namespaces on a bridge, shaped with tc. Nothing leads in or out.

The namespaces have no names. Each lasts as long as the processes in it, so none is ever left behind.
"""

import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Literal, NamedTuple

from hetcdc.errors import BadState

type Shape = Literal["unshaped", "shared", "switch", "thin-uplink"]

INTERFACE = "eth0"
RELAY = "relay"
"""The host that `thin-uplink` leaves unshaped."""
_BRIDGE = "bridge"
_TOOLS = {"ip": "iproute2", "tc": "iproute2", "nft": "nftables"} | dict.fromkeys(
    ("nsenter", "setpriv", "unshare"), "util-linux"
)
_QUEUE_MS = 50
_THIN = 10


class Traffic(NamedTuple):
    sent_bytes: int
    received_bytes: int


def why_unavailable() -> str | None:
    if os.geteuid() != 0:
        return "the testbed makes network namespaces, which needs root"
    for tool, package in _TOOLS.items():
        if not shutil.which(tool):
            return f"the testbed needs {tool}; install {package}"
    if subprocess.run(["unshare", "--net", "true"], capture_output=True, check=False).returncode:
        return "the testbed makes network namespaces, which this container does not allow"
    return None


class Network(AbstractContextManager["Network"]):
    """`shared` queues all traffic for one link. `switch` limits each host both ways. `thin-uplink` gives each host
    the rate down and a tenth of it up."""

    def __init__(self, hosts: Sequence[str], shape: Shape = "unshaped", bits_per_second: float = 100e6) -> None:
        if reason := why_unavailable():
            raise BadState(reason)
        self.addresses = {host: f"10.77.{index // 200}.{index % 200 + 1}" for index, host in enumerate(hosts)}
        with ExitStack() as stack:
            self._pids = {name: _hold_namespace(stack) for name in (_BRIDGE, *hosts)}
            self._connect()
            self._shape(shape, bits_per_second)
            self._stack = stack.pop_all()

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def prefix(self, host: str) -> list[str]:
        """Put this before a command to run it on the host."""
        return ["nsenter", f"--net=/proc/{self._pids[host]}/ns/net"]

    def traffic(self) -> dict[str, Traffic]:
        """Each host's interface counters."""
        found = {}
        for host in self.addresses:
            table = Path(f"/proc/{self._pids[host]}/net/dev").read_text()
            counters = table.partition(f"{INTERFACE}:")[2].split()
            found[host] = Traffic(sent_bytes=int(counters[8]), received_bytes=int(counters[0]))
        return found

    def sent_bytes(self) -> int:
        return sum(traffic.sent_bytes for traffic in self.traffic().values())

    def drop(self, loss: float = 0, multicast_loss: float = 0) -> None:
        """Have every host drop these fractions of all arriving packets, and of the multicast ones."""
        # Without this, the kernel would keep dozens of packets together, and drop them as one.
        segments = 1 if loss or 0 < multicast_loss < 1 else 65535
        self._batch(_BRIDGE, "ip", (f"link set port{n} gso_max_segs {segments}" for n in range(len(self.addresses))))
        rules = "".join(
            f'iifname "{INTERFACE}" {match} numgen random mod 1000000 <= {round(fraction * 1e6) - 1} drop;'
            for match, fraction in (("", loss), ("ip daddr 224.0.0.0/4 meta l4proto udp", multicast_loss))
            if fraction >= 1e-6
        )
        table = f"flush ruleset; table ip loss {{ chain in {{ type filter hook prerouting priority 0; {rules} }}; }}"
        for host in self.addresses:
            self._run(host, ["nft", "-f", "-"], table)

    def partition(self, host: str, others: Iterable[str]) -> None:
        """Silently drop all between the host and the others. With no others, its partition heals."""
        addresses = ", ".join(self.addresses[other] for other in others if other != host)
        chains = "".join(
            f"chain {hook} {{ type filter hook {hook} priority 0; ip {end} {{ {addresses} }} drop; }};"
            for hook, end in (("input", "saddr"), ("postrouting", "daddr"))
            if addresses
        )
        self._run(host, ["nft", "-f", "-"], f"table ip cut; delete table ip cut; table ip cut {{ {chains} }}")

    def enter(self, host: str) -> None:
        """Move this thread, and the threads and processes that it starts from now on, onto the host."""
        with Path(f"/proc/{self._pids[host]}/ns/net").open() as namespace:
            os.setns(namespace, os.CLONE_NEWNET)

    def _connect(self) -> None:
        # The bridge snoops on group memberships, as a managed switch does.
        commands = [
            "link add br0 up type bridge mcast_query_response_interval 50",
            "link set br0 type bridge mcast_querier 1",
        ]
        for index, host in enumerate(self.addresses):
            commands.append(f"link add port{index} master br0 up type veth peer {INTERFACE} netns {self._pids[host]}")
        self._batch(_BRIDGE, "ip", commands)
        for host, address in self.addresses.items():
            setup = [f"link set {INTERFACE} addrgenmode none", f"address add {address}/16 dev {INTERFACE}"]
            self._batch(host, "ip", [*setup, f"link set {INTERFACE} up", "link set lo up"])

    def _shape(self, shape: Shape, rate: float) -> None:
        def limit(device: str, bits_per_second: float) -> str:
            # Below 64 KiB, tbf cuts up every large packet, and the processors become the limit.
            burst = int(max(3000, bits_per_second / 8 * 0.002, min(72_000, bits_per_second / 8 * 0.006)))
            return f"qdisc add dev {device} root tbf rate {int(bits_per_second)} burst {burst} latency {_QUEUE_MS}ms"

        def queue_for(device: str, index: int) -> list[str]:
            redirect = f"u32 match u32 0 0 action mirred egress redirect dev {device}"
            return [f"qdisc add dev port{index} ingress", f"filter add dev port{index} ingress protocol all {redirect}"]

        if shape == "shared":
            self._batch(_BRIDGE, "ip", ["link add medium up type ifb"])
            queues = (command for index in range(len(self.addresses)) for command in queue_for("medium", index))
            self._batch(_BRIDGE, "tc", [limit("medium", rate), *queues])
        for index, host in enumerate(self.addresses):
            if shape == "switch" or (shape == "thin-uplink" and host != RELAY):
                self._batch(_BRIDGE, "tc", [limit(f"port{index}", rate)])
                self._batch(host, "tc", [limit(INTERFACE, rate if shape == "switch" else rate / _THIN)])

    def _batch(self, host: str, tool: str, commands: Iterable[str]) -> None:
        self._run(host, [tool, "-batch", "-"], "\n".join(commands))

    def _run(self, host: str, command: Sequence[str], script: str) -> None:
        done = subprocess.run(
            [*self.prefix(host), *command], input=script + "\n", capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise BadState(f"cannot set up the testbed: {command[0]}: {done.stderr.strip()}")


def _hold_namespace(stack: ExitStack) -> int:
    holder = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    process = stack.enter_context(
        subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    )
    # Until it has spoken, its namespace is still the machine's own.
    if not (process.stdout and process.stdout.read(1)):
        raise BadState("cannot make a network namespace")
    return process.pid
