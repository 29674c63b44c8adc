"""The other programs, and waiting for a replica."""

import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, Self

import pytest

from harness import BUILD
from harness.client import Client
from harness.waiting import PATIENCE_SECONDS, wait_until

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
NEWER = {"redis-8": "redis/bin/redis-server", "valkey-9": "valkey/bin/valkey-server"}
OTHERS = {"redis-6": "redis-6/bin/redis-server", **NEWER}


class Server(Protocol):
    def connect(self) -> Client: ...


def program(name: str) -> str | Path:
    if name not in OTHERS:
        return "redis-server"
    path = BUILD / "peers" / OTHERS[name]
    if not path.exists():
        pytest.skip(f"{name} comes from conda-forge, and needs micromamba")
    return path


class Process:
    def __init__(self, directory: Path, port: int, command: Sequence[str | Path]) -> None:
        self.directory, self.address = directory, ("127.0.0.1", port)
        directory.mkdir(exist_ok=True)
        with open(directory / "log", "a") as log:
            self.process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
        wait_until(self._listens, f"{command[0]} to listen")

    def _listens(self) -> bool:
        assert self.process.poll() is None, self.log
        with suppress(ConnectionError), socket.create_connection(self.address):
            return True
        return False

    @property
    def log(self) -> str:
        return (self.directory / "log").read_text(errors="replace")

    def connect(self) -> Client:
        return Client(self.address)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        print(self.log[-3000:])


def info(server: Server, field: str) -> Any:
    with server.connect() as client:
        return client.info("default").get(field)


def ask(server: Server, *words: str | bytes | int) -> Any:
    with server.connect() as client:
        return client(*words)


def catch_up(replica: Server, primary: Server, seconds: float = 5 * PATIENCE_SECONDS) -> None:
    def is_level() -> bool:
        fields = ("master_replid", "master_repl_offset")
        wanted = [info(primary, field) for field in fields]
        return info(replica, "master_link_status") == "up" and [info(replica, field) for field in fields] == wanted

    wait_until(is_level, "the replica to catch up", seconds)


def keep_up(replica: Server, primary: Server) -> None:
    """As `catch_up`, for a link that must meet no error."""

    def is_level() -> bool:
        with replica.connect() as ours, primary.connect() as theirs:
            wanted, found = theirs.info("replication"), ours.info("replication")
        assert "master_link_error" not in found, found["master_link_error"]
        fields = ("master_replid", "master_repl_offset")
        return found["master_link_status"] == "up" and all(found[field] == wanted[field] for field in fields)

    wait_until(is_level, "the replica to catch up", 5 * PATIENCE_SECONDS)
