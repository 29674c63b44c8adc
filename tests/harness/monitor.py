"""QEMU's monitor."""

import json
import socket
import uuid
from typing import Any

from harness.namespace import Namespace
from harness.waiting import PATIENCE_SECONDS


class Monitor:
    """Controls a guest that was booted with `qemu=monitor.arguments`."""

    def __init__(self, namespace: Namespace | None = None) -> None:
        """A guest that is in a namespace has its monitor there."""
        self._namespace = namespace
        self._name = f"pavo-qmp-{uuid.uuid4().hex}"
        self.arguments: tuple[str, ...] = (
            *("-chardev", f"socket,id=qmp,path={self._name},abstract=on,server=on,wait=off"),
            *("-mon", "chardev=qmp,mode=control"),
        )

    def _socket(self) -> socket.socket:
        make = self._namespace.socket if self._namespace else socket.socket
        return make(family=socket.AF_UNIX, type=socket.SOCK_STREAM)

    def is_up(self) -> bool:
        with self._socket() as monitor:
            return monitor.connect_ex(f"\0{self._name}") == 0

    def execute(self, command: str, arguments: dict[str, Any] | None = None) -> Any:
        with self._socket() as monitor, monitor.makefile("rb") as messages:
            monitor.settimeout(PATIENCE_SECONDS)
            monitor.connect(f"\0{self._name}")
            for request in ({"execute": "qmp_capabilities"}, {"execute": command, "arguments": arguments or {}}):
                monitor.sendall(json.dumps(request).encode())
                answer = next(m for m in map(json.loads, messages) if "return" in m or "error" in m)
                assert "return" in answer, answer
        return answer["return"]

    def human(self, line: str) -> str:
        return str(self.execute("human-monitor-command", {"command-line": line}))
