"""A snapshot stays as it was, whatever happens to the live data."""

import copy
import random

from harness import KIB, MIB
from harness.appliance import pavo
from harness.client import Error
from harness.data import DataSet
from harness.waiting import wait_until


def reading(appliance, name):
    def connect():
        client = appliance.connect()
        assert client("PAVO.SNAPSHOT", "READ", name) == "OK"
        return client

    return connect


def test_a_snapshot_outlasts_overwrites_collection_and_a_kill_and_rolls_back(boot, volume):
    flags = ("--size", "96M", "--memory", "64M")
    appliance = boot(*flags)
    client = appliance.connect()
    large, small = DataSet(500, 16 * KIB), DataSet(3000, 40, prefix=b"small:")
    for data in (large, small):
        data.write(appliance.connect)
    assert client("SET", "timed", "v", "PXAT", 4_000_000_000_000) == "OK"
    written = client.info("pavo")["device_written_bytes"]
    assert client("PAVO.SNAPSHOT", "CREATE", "before") == "OK"
    assert client.info("pavo")["device_written_bytes"] - written < 8000 * KIB // 2
    frozen = copy.deepcopy((large, small))

    # The volume's size, so its free segments are all collected and reused.
    large.write(appliance.connect, random.Random(0).choices(large.numbers, k=96 * MIB // large.value_bytes))
    small.delete(appliance.connect)
    assert client.pipeline([("PERSIST", "timed"), ("SET", "later", "v")]) == [1, "OK"]

    def assert_frozen(connect):
        for data in frozen:
            data.verify(connect)
        with connect() as reader:
            commands = [("DBSIZE",), ("GET", "later"), ("PEXPIRETIME", "timed")]
            assert reader.pipeline(commands) == [3501, None, 4_000_000_000_000]

    assert_frozen(reading(appliance, "before"))
    appliance.kill()
    assert pavo("check", volume).returncode == 0
    appliance = boot(*flags)
    assert_frozen(reading(appliance, "before"))
    large.verify(appliance.connect)

    reader = reading(appliance, "before")()
    assert isinstance(reader("SET", "k", "v"), Error)
    assert reader.pipeline([("PAVO.SNAPSHOT", "LIVE"), ("GET", "later")]) == ["OK", b"v"]

    assert appliance.connect()("PAVO.SNAPSHOT", "ROLLBACK", "before") == "OK"
    assert_frozen(appliance.connect)
    appliance.kill()
    assert pavo("check", volume).returncode == 0
    assert_frozen(boot(*flags).connect)


def test_dropping_a_snapshot_frees_its_space(boot):
    appliance = boot("--size", "128M", "--set", "compression=no")
    client = appliance.connect()
    data = DataSet(4500, 16 * KIB)
    data.write(appliance.connect)
    assert client("PAVO.SNAPSHOT", "CREATE", "held") == "OK"
    data.delete(appliance.connect)

    value = b"v" * (70 * MIB)
    assert client("SET", "large", value).code == "OOM"
    data.verify(reading(appliance, "held"))
    assert client("PAVO.SNAPSHOT", "DROP", "held") == "OK"
    assert client("PAVO.SNAPSHOT", "LIST") == []
    wait_until(lambda: client.info("pavo")["volume_used_bytes"] < 32 * MIB, "the space to be freed")
    assert client("SET", "large", value) == "OK"
