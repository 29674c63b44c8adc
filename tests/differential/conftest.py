import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.waiting import wait_until


@pytest.fixture
def redis(tmp_path: Path) -> Iterator[tuple[str, int]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    # Redis sorts text by the locale, and ends timeouts `hz` times a second.
    command = ["redis-server", "--bind", address[0], "--port", str(address[1]), "--save", "", "--hz", "500"]
    with subprocess.Popen(
        command, cwd=tmp_path, env={**os.environ, "LC_ALL": "C"}, stdout=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(lambda: is_listening(address), "redis-server to listen")
            yield address
        finally:
            server.kill()


def is_listening(address: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0
