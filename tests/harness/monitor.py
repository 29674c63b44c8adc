"""QEMU's monitor."""

import json
import socket
import uuid
from typing import Any

from harness.waiting import PATIENCE_SECONDS


class Monitor:
    """Controls a guest that was booted with `qemu=monitor.arguments`."""

    def __init__(self) -> None:
        self._name = f"pavo-qmp-{uuid.uuid4().hex}"
        self.arguments: tuple[str, ...] = (
            *("-chardev", f"socket,id=qmp,path={self._name},abstract=on,server=on,wait=off"),
            *("-mon", "chardev=qmp,mode=control"),
        )

    def is_up(self) -> bool:
        with socket.socket(socket.AF_UNIX) as monitor:
            return monitor.connect_ex(f"\0{self._name}") == 0

    def execute(self, command: str, arguments: dict[str, Any] | None = None) -> None:
        with socket.socket(socket.AF_UNIX) as monitor, monitor.makefile("rb") as messages:
            monitor.settimeout(PATIENCE_SECONDS)
            monitor.connect(f"\0{self._name}")
            for request in ({"execute": "qmp_capabilities"}, {"execute": command, "arguments": arguments or {}}):
                monitor.sendall(json.dumps(request).encode())
                answer = next(m for m in map(json.loads, messages) if "return" in m or "error" in m)
                assert "return" in answer, answer
