from collections.abc import Callable

import pytest

from harness.appliance import Appliance
from harness.data import DataSet


@pytest.fixture
def cold_data(boot: Callable[..., Appliance]) -> DataSet:
    """On the test's volume and in no cache."""
    data = DataSet(20_000)
    appliance = boot()
    data.write(appliance.connect)
    appliance.stop()
    return data
