"""These tests need a server and never restart it, so each worker boots one for all of them."""

import os
from collections.abc import Iterator

import pytest

from harness.appliance import Appliance
from harness.client import Client


@pytest.fixture(scope="package")
def shared_port(tmp_path_factory: pytest.TempPathFactory) -> Iterator[int]:
    """PAVO_COMPAT_PORT names a server on 127.0.0.1 to use instead, such as `pavo-hosted` or Redis. It is emptied."""
    if given := os.environ.get("PAVO_COMPAT_PORT"):
        yield int(given)
        return
    volume = tmp_path_factory.mktemp("compat") / "pavo.vol"
    with Appliance(volume) as appliance:
        yield appliance.ready().address[1]
        appliance.stop()
    volume.unlink()


@pytest.fixture
def port(shared_port: int) -> int:
    """The port of an empty server."""
    with Client(("127.0.0.1", shared_port)) as client:
        assert client("FLUSHALL") == "OK"
    return shared_port


@pytest.fixture
def client(port: int) -> Iterator[Client]:
    with Client(("127.0.0.1", port)) as client:
        yield client
