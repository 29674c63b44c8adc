"""Guests that replicate must be able to connect, so each test runs in a network of its own with only loopback in it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.appliance import Appliance
from harness.namespace import NotPermitted, loopback_only
from replication.peers import Process


@pytest.fixture(autouse=True)
def private_network() -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(loopback_only())
        except NotPermitted as error:
            pytest.skip(f"replication is tested in a network namespace: {error}")
        yield


@pytest.fixture
def pavo_at(boot: Callable[..., Appliance], tmp_path: Path) -> Callable[..., Appliance]:
    """Boots the appliance that has this port, on the volume that it had before."""

    def pavo_at(port: int, *settings: str, memory: str = "128M") -> Appliance:
        flags = [word for setting in settings for word in ("--set", setting)]
        return boot("--port", str(port), "--memory", memory, *flags, volume=tmp_path / f"{port}.vol", isolated=False)

    return pavo_at


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Callable[..., Process]]:
    """Starts a program that listens on a port, in that port's own directory."""
    with ExitStack() as stack:
        yield lambda port, *command: stack.enter_context(Process(tmp_path / str(port), port, command))


@pytest.fixture
def redis_at(start: Callable[..., Process]) -> Callable[..., Process]:
    def redis_at(port: int, *options: str, program: str | Path = "redis-server") -> Process:
        usual = ("--port", str(port), "--bind", "127.0.0.1", "--save", "", "--repl-diskless-sync-delay", "0")
        return start(port, program, *usual, "--client-output-buffer-limit", "replica", "0", "0", "0", *options)

    return redis_at
