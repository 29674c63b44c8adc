"""A private network with a tap in it, and no route anywhere."""

import ctypes
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from harness.client import Client
from harness.waiting import PATIENCE_SECONDS, wait_until

TAP = "tap0"
HOST_ADDRESS = "192.168.77.1"
GUEST_ADDRESS = "192.168.77.2"
PREFIX = 24
CLONE_NEWNET = 0x40000000
ON_TAP = ("--tap", TAP, "--set", "protected-mode=no")

# An ordinary user becomes root of a user namespace, which is enough to own a network.
_AS_ROOT = os.geteuid() == 0
UNSHARE = ("unshare", "--net") if _AS_ROOT else ("unshare", "--net", "--map-root-user")


def tap_commands(*options: str) -> str:
    return (
        f"ip link set lo up && ip tuntap add {TAP} mode tap {' '.join(options)}"
        f" && ip address add {HOST_ADDRESS}/{PREFIX} dev {TAP} && ip link set {TAP} up"
    )


SET_UP_TAP = tap_commands()


class NotPermitted(Exception):
    """This machine does not let us make a namespace or a tap."""


@contextmanager
def loopback_only() -> Iterator[None]:
    """Moves this thread to a network of its own, and so the threads and processes that it starts."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as home:
        if libc.unshare(CLONE_NEWNET) != 0:
            raise NotPermitted(os.strerror(ctypes.get_errno()))
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


class Namespace:
    """It lasts until `close`, or until this process ends. `enter` goes in front of a command to run it inside."""

    def __init__(self, beside: "Namespace | None" = None) -> None:
        """Only one that is made `beside` another can be linked to it."""
        self._holder = subprocess.Popen(
            [
                *((*beside.enter, "unshare", "--net") if beside else UNSHARE),
                "sh",
                "-c",
                f"{SET_UP_TAP} && echo up && exec cat",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert self._holder.stdout
        if (line := self._holder.stdout.readline().strip()) != "up":
            self.close()
            raise NotPermitted(line)
        user = () if _AS_ROOT else ("--user", "--preserve-credentials")
        self.pid = self._holder.pid
        self.enter: tuple[str, ...] = ("nsenter", "--target", str(self.pid), "--net", *user)

    def make_tap_multi_queue(self) -> None:
        self.run(f"ip link delete {TAP} && {tap_commands('multi_queue')}")

    def run(self, shell: str) -> str:
        return subprocess.check_output([*self.enter, "sh", "-c", shell], text=True)

    @contextmanager
    def serving(self, *command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
        with subprocess.Popen([*self.enter, *command]) as server:
            try:
                yield server
            finally:
                server.kill()

    @contextmanager
    def dnsmasq(self, *options: str) -> Iterator[subprocess.Popen[bytes]]:
        """It knows only the names that it is given, under `.test`, and asks no other server."""
        alone = ("--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/test/")
        with self.serving("dnsmasq", *alone, f"--interface={TAP}", "--leasefile-ro", "--no-ping", *options) as server:
            wait_until(lambda: ":53 " in self.run("ss -Huln"), "dnsmasq to listen")
            yield server

    def leasing(self, *options: str, lease: str = "1h") -> AbstractContextManager[subprocess.Popen[bytes]]:
        return self.dnsmasq(f"--dhcp-range={GUEST_ADDRESS},{GUEST_ADDRESS},{lease}", *options)

    def connect(self, address: str, port: int = 6379, source: str = "") -> Client:
        connection = self.socket(socket.SOCK_STREAM, family=socket.AF_INET6 if ":" in address else socket.AF_INET)
        connection.settimeout(PATIENCE_SECONDS)
        connection.bind((source, 0))
        connection.connect((address, port))
        return Client(connection)

    def socket(self, type: int, protocol: int = 0, family: int = socket.AF_INET) -> socket.socket:
        """A socket of the namespace. A process inside makes it, and hands it over."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            program = (
                f"from socket import *; made = socket({int(family)}, {int(type)}, {int(protocol)});"
                " send_fds(socket(fileno=0), [b'.'], [made.fileno()])"
            )
            subprocess.run([*self.enter, sys.executable, "-c", program], stdin=theirs.fileno(), check=True)
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

    def close(self) -> None:
        self._holder.communicate()
