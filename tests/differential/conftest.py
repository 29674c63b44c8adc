import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from replication.peers import Process, program


@pytest.fixture
def peer(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[[str], tuple[str, int]]]:
    """Starts a server, and gives its address."""
    # Redis sorts text by the locale, and ends timeouts `hz` times a second.
    monkeypatch.setitem(os.environ, "LC_ALL", "C")
    with ExitStack() as stack:

        def peer(name: str) -> tuple[str, int]:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                host, port = probe.getsockname()
            command = [program(name), "--bind", host, "--port", str(port), "--save", "", "--hz", "500"]
            return stack.enter_context(Process(tmp_path / name, port, command)).address

        yield peer
