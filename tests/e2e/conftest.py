import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import Any

import pytest

from harness import BUILD
from harness.appliance import Appliance, Argument
from harness.data import DataSet
from harness.machine import Machine
from harness.namespace import Namespace


@pytest.fixture
def cold_data(boot: Callable[..., Appliance]) -> DataSet:
    """On the test's volume and in no cache."""
    data = DataSet(20_000)
    appliance = boot()
    data.write(appliance.connect)
    appliance.stop()
    return data


@pytest.fixture
def machine() -> Iterator[Callable[..., Machine]]:
    """Starts QEMU itself, with `Machine`'s arguments."""
    started: list[Machine] = []
    with ExitStack() as stack:

        def machine(*arguments: Argument, **options: Any) -> Machine:
            started.append(stack.enter_context(Machine(*arguments, **options)))
            return started[-1]

        yield machine
    print(*(it.log for it in started))


@pytest.fixture(scope="session")
def newer_qemu() -> str:
    """One that has igb, and NVMe's `mqes`."""
    for program in ("qemu-system-x86_64", BUILD / "tools/newer-qemu"):
        if subprocess.run(["sh", "-c", '"$0" -device nvme,help | grep -q mqes', program]).returncode == 0:
            return str(program)
    pytest.skip("this needs QEMU 9.1 or later, which ci/newer-qemu.sh could not get")


@pytest.fixture
def other_namespace(namespace: Namespace) -> Iterator[Namespace]:
    with closing(Namespace(beside=namespace)) as other:
        yield other
