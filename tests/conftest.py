"""Fixtures for every suite that boots the image."""

import resource
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pytest

from harness.appliance import Appliance, Argument
from harness.namespace import Namespace, NotPermitted

SOAK_TIMEOUT_SECONDS = 4 * 3600


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--soak", action="store_true", help="run the long tests, and the others at full size")
    parser.addoption("--cpus", type=int, default=1, help="the cores of each guest whose test does not choose")


def pytest_configure(config: pytest.Config) -> None:
    Appliance.default_cpus = config.getoption("--cpus")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("--soak"):
        for item in items:
            item.add_marker(pytest.mark.timeout(SOAK_TIMEOUT_SECONDS))
    else:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("soak")])
        items[:] = [item for item in items if not item.get_closest_marker("soak")]


@pytest.fixture(scope="session")
def soak(pytestconfig: pytest.Config) -> bool:
    return bool(pytestconfig.getoption("--soak"))


@pytest.fixture
def volume(tmp_path: Path) -> Path:
    return tmp_path / "pavo.vol"


@pytest.fixture
def namespace() -> Iterator[Namespace]:
    try:
        namespace = Namespace()
    except NotPermitted as error:
        pytest.skip(f"cannot make a network namespace with a tap: {error}")
    with closing(namespace):
        yield namespace


@pytest.fixture
def launch(volume: Path) -> Iterator[Callable[..., Appliance]]:
    """Starts `pavo run` on the test's volume, with `Appliance`'s arguments. A test fails if any guest panicked."""
    started: list[Appliance] = []
    with ExitStack() as stack:

        def launch(*flags: Argument, volume: Path = volume, **options: Any) -> Appliance:
            started.append(stack.enter_context(Appliance(volume, *flags, **options)))
            return started[-1]

        yield launch
    for appliance in started:
        print(appliance.log)
        assert "panicked" not in appliance.log


@pytest.fixture
def boot(launch: Callable[..., Appliance]) -> Callable[..., Appliance]:
    """As `launch`, and waits until the guest serves."""
    return lambda *flags, **options: launch(*flags, **options).ready()
