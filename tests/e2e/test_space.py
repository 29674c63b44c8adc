"""Space comes back: after overwrites, after deletes, and when the device grows."""

import random

import pytest

from harness import GIB, KIB, MIB
from harness.appliance import pavo
from harness.blocks import allocated_bytes
from harness.client import Error
from harness.data import DataSet, batches
from harness.waiting import wait_until


def fill(appliance, data, first=0):
    """Writes keys in order until one is refused. Returns the numbers of those that were stored."""
    stored = []
    with appliance.connect() as client:
        for numbers in batches(data.numbers[first:], max(1, 256 * KIB // data.value_bytes)):
            client.send(b"".join(map(data.next_set, numbers)))
            replies = [client.reply() for _ in numbers]
            stored += [number for number, reply in zip(numbers, replies, strict=True) if reply == "OK"]
            if refusals := [reply for reply in replies if reply != "OK"]:
                assert all(reply.code == "OOM" and "volume is full" in reply.text for reply in refusals), refusals
                return stored
    raise AssertionError("the volume took more than its size")


@pytest.mark.parametrize("value_bytes", [8 * KIB, pytest.param(KIB, marks=pytest.mark.soak)])
def test_random_overwrites_at_sixty_percent_full(boot, soak, value_bytes):
    size, times = (512 * MIB, 10) if soak else (256 * MIB, 1)
    data = DataSet(size * 6 // 10 // value_bytes, value_bytes)
    flags = ("--size", str(size), "--memory", "128M")
    appliance = boot(*flags)
    data.write(appliance.connect)
    chance = random.Random(0)
    for _ in range(times):
        data.write(appliance.connect, chance.choices(data.numbers, k=size // value_bytes))
    data.verify(appliance.connect)
    appliance.kill()
    assert pavo("check", appliance.volume).returncode == 0
    data.verify(boot(*flags).connect)


@pytest.mark.parametrize(
    ("value_bytes", "emptied_by"),
    [(KIB, "DEL"), (16 * KIB, "FLUSHALL"), pytest.param(100, "FLUSHALL", marks=pytest.mark.soak)],
)
def test_a_full_volume_is_emptied_and_takes_as_much_again(boot, soak, value_bytes, emptied_by):
    size = (256 if soak else 64) * MIB
    appliance = boot("--size", str(size), "--memory", "128M")
    client = appliance.connect()
    data = DataSet(size // value_bytes, value_bytes)
    first = fill(appliance, data)
    data.verify(appliance.connect, first[::16])
    assert client("DBSIZE") == len(first)

    if emptied_by == "DEL":
        data.delete(appliance.connect, first)
    else:
        assert client("FLUSHALL") == "OK"
    assert client("DBSIZE") == 0
    wait_until(lambda: allocated_bytes(appliance.volume) < size // 4, "the space to be deallocated on the device")
    data = DataSet(size // value_bytes, value_bytes, prefix=b"new:")
    second = fill(appliance, data)
    print(f"{len(first)} keys, then {len(second)}: {len(first) * value_bytes / size:.1%} of the volume")
    assert len(second) >= 0.95 * len(first)
    data.verify(appliance.connect, second[::16])


@pytest.mark.soak
def test_large_values_fill_most_of_a_gibibyte(boot):
    appliance = boot("--size", "1G")
    data = DataSet(GIB // MIB, MIB)
    stored = fill(appliance, data)
    print(f"{len(stored) * MIB / GIB:.1%} of the volume")
    assert len(stored) * MIB >= 0.8 * GIB
    data.verify(appliance.connect, stored[::32])


def test_a_full_volume_restarts_and_can_be_emptied(boot):
    appliance = boot("--size", "64M")
    data = DataSet(4096, 16 * KIB)
    stored = fill(appliance, data)
    appliance.kill()
    appliance = boot()
    data.verify(appliance.connect, stored)
    data.delete(appliance.connect, stored[::2])
    client = appliance.connect()
    wait_until(lambda: not isinstance(client("SET", "k", b"v" * MIB), Error), "writes to resume")
    data.verify(appliance.connect, stored[1::2])


def test_a_grown_device_is_used(boot):
    appliance = boot("--size", "64M")
    data = DataSet(4096, 64 * KIB)
    stored = fill(appliance, data)
    appliance.stop()
    appliance = boot("--size", "128M")
    stored += fill(appliance, data, first=1024)
    assert len(stored) * data.value_bytes > 64 * MIB
    assert appliance.connect().info("pavo")["volume_size_bytes"] == 128 * MIB
    appliance.kill()
    data.verify(boot().connect, stored)
