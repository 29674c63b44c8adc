"""A private network with a tap in it, and no route anywhere."""

import os
import socket
import subprocess
import sys

TAP = "tap0"
HOST_ADDRESS = "192.168.77.1"
GUEST_ADDRESS = "192.168.77.2"
PREFIX = 24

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


class Namespace:
    """It lasts until `close`, or until this process ends. `enter` goes in front of a command to run it inside."""

    def __init__(self) -> None:
        self._holder = subprocess.Popen(
            [*UNSHARE, "sh", "-c", f"{SET_UP_TAP} && echo up && exec cat"],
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
        self.enter = ("nsenter", "--target", str(self._holder.pid), "--net", *user)

    def make_tap_multi_queue(self) -> None:
        commands = f"ip link delete {TAP} && {tap_commands('multi_queue')}"
        subprocess.run([*self.enter, "sh", "-c", commands], check=True)

    def socket(self, kind: int, protocol: int = 0) -> socket.socket:
        """An IPv4 socket of the namespace. A process inside makes it, and hands it over."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            program = (
                f"from socket import *; made = socket(AF_INET, {int(kind)}, {int(protocol)});"
                " send_fds(socket(fileno=0), [b'.'], [made.fileno()])"
            )
            subprocess.run([*self.enter, sys.executable, "-c", program], stdin=theirs.fileno(), check=True)
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

    def close(self) -> None:
        self._holder.communicate()
