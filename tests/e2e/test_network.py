"""The guest's address: leased or static, behind QEMU's stack or on a tap."""

import re
import socket
import subprocess
from collections import Counter
from contextlib import ExitStack

import pytest

from harness import MIB
from harness.namespace import GUEST_ADDRESS, PREFIX, TAP
from harness.waiting import PATIENCE_SECONDS


def assert_serves(namespace, address):
    def redis_cli(*words, stdin=b""):
        command = [*namespace.enter, "redis-cli", "-h", address, "--pass", "secret", "--no-auth-warning", *words]
        return subprocess.check_output(command, input=stdin, timeout=PATIENCE_SECONDS)

    value = bytes(range(256)) * (4 * MIB // 256)
    assert redis_cli("-x", "SET", "k", stdin=value) == b"OK\n"
    assert redis_cli("GET", "k") == value + b"\n"


ON_TAP = ("--tap", TAP, "--set", "requirepass=secret")


@pytest.mark.parametrize("nic", ["virtio", "e1000e"])
def test_a_static_address_on_a_tap(boot, namespace, nic):
    appliance = boot(*ON_TAP, "--nic", nic, "--set", f"ip={GUEST_ADDRESS}/{PREFIX}", launcher=namespace.enter)
    assert GUEST_ADDRESS in appliance.log
    assert_serves(namespace, GUEST_ADDRESS)
    appliance.stop()


@pytest.mark.parametrize(("nic", "cpus"), [("virtio", 1), ("e1000e", 2)])
def test_a_multi_queue_tap_serves_a_guest_that_uses_one_queue(boot, namespace, nic, cpus):
    namespace.make_tap_multi_queue()
    flags = ("--nic", nic, "--cpus", str(cpus), "--set", f"ip={GUEST_ADDRESS}/{PREFIX}")
    assert "pair of queues" not in boot(*ON_TAP, *flags, launcher=namespace.enter).log
    assert_serves(namespace, GUEST_ADDRESS)


@pytest.mark.parametrize(("cpus", "losses"), [(2, ()), (4, ()), (2, ("--set", "lose=net-rx,net-tx,interrupts"))])
def test_each_core_receives_on_its_own_queue(boot, namespace, tmp_path, cpus, losses):
    namespace.make_tap_multi_queue()
    trace = tmp_path / "trace"
    flags = ("--tap", TAP, "--cpus", str(cpus), "--set", f"ip={GUEST_ADDRESS}/{PREFIX}", "--set", "protected-mode=no")
    appliance = boot(*flags, *losses, launcher=namespace.enter, qemu=("-trace", "virtqueue_fill", "-D", trace))
    assert f"virtio-net has a pair of queues for each of {cpus} cores" in appliance.log
    requests = 20
    with ExitStack() as stack:
        connections = [stack.enter_context(namespace.socket(socket.SOCK_STREAM)) for _ in range(cpus)]
        for connection in connections:
            connection.settimeout(PATIENCE_SECONDS)
            connection.connect((GUEST_ADDRESS, 6379))
        for number in range(requests):
            for index, connection in enumerate(connections):
                connection.sendall(b"INCR n%d\r\n" % index)
                assert connection.recv(100) == b":%d\r\n" % (number + 1)
    appliance.stop()
    # QEMU names a queue by its address. Only a receive queue gives back buffers with anything written in them.
    received = Counter(re.findall(r"virtqueue_fill vq (\S+) elem \S+ len [1-9]", trace.read_text()))
    assert sum(frames >= requests for frames in received.values()) == cpus, received


def test_a_static_address_without_a_tap(boot):
    assert boot("--set", "ip=10.0.2.99/24").connect()("PING") == "PONG"
