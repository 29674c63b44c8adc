"""Cluster clients go wherever they are sent, so each test has a network of its own with only loopback in it."""

from collections.abc import Callable
from pathlib import Path

import pytest

from cluster.nodes import NODE_TIMEOUT_MS
from harness import BUILD
from harness.appliance import Appliance
from replication.conftest import pavo_at, private_network, redis_at, start
from replication.peers import Process, program

__all__ = ["pavo_at", "private_network", "redis_at", "start"]


@pytest.fixture
def pavo_node(pavo_at: Callable[..., Appliance]) -> Callable[..., Appliance]:
    """Boots the node that has this port, on the volume that it had before."""
    usual = ("cluster-enabled=yes", f"cluster-node-timeout={NODE_TIMEOUT_MS}")
    return lambda port, *settings, **options: pavo_at(port, *usual, *settings, **options)


@pytest.fixture
def redis_node(redis_at: Callable[..., Process]) -> Callable[..., Process]:
    usual = ("--cluster-enabled", "yes", "--cluster-node-timeout", str(NODE_TIMEOUT_MS))
    return lambda port, *options, peer="redis-7": redis_at(port, *usual, *options, program=program(peer))


@pytest.fixture(scope="session")
def go_programs() -> Path:
    """The folder that has them."""
    if not (BUILD / "go").exists():
        pytest.skip("`make soak` builds the programs in Go, if there is a Go")
    return BUILD / "go"
