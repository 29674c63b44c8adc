"""Data far beyond the guest's memory."""

import pytest

from harness import GIB, KIB, MIB
from harness.appliance import BLOCKS_4096
from harness.data import DataSet, shuffled


def test_small_values_beyond_memory(boot, soak):
    memory_bytes, data_bytes = (128 * MIB, GIB) if soak else (64 * MIB, 128 * MIB)
    data = DataSet(data_bytes // KIB)
    order = shuffled(data.numbers)
    appliance = boot("--memory", str(memory_bytes))
    data.write(appliance.connect, order)
    data.verify(appliance.connect, order)
    info = appliance.connect().info("pavo")
    assert info["cache_size_bytes"] < memory_bytes
    assert info["page_faults_major"] > 0
    assert info["device_read_bytes"] > data_bytes - memory_bytes
    appliance.stop()

    appliance = boot("--memory", str(memory_bytes))
    assert appliance.connect()("DBSIZE") == len(data.numbers)
    data.verify(appliance.connect)


@pytest.mark.parametrize(
    ("flags", "qemu"),
    [
        pytest.param(("--memory", "64M"), BLOCKS_4096, id="4096-byte-blocks"),
        pytest.param(("--memory", "64M"), ("-cpu", "qemu64"), id="oldest-cpu"),
        pytest.param(("--memory", "64M", "--size", "1T"), (), id="sparse-tebibyte"),
    ],
)
def test_more_data_than_memory_survives_a_kill(boot, flags, qemu):
    data = DataSet(4500, value_bytes=16 * KIB)
    appliance = boot(*flags, qemu=qemu)
    data.write(appliance.connect, shuffled(data.numbers))
    appliance.kill()
    appliance = boot(*flags, qemu=qemu)
    data.verify(appliance.connect, shuffled(data.numbers, seed=1))
    assert appliance.connect().info("pavo")["volume_size_bytes"] == appliance.volume.stat().st_size


def test_a_volume_moves_between_block_sizes(boot):
    data = DataSet(2000)
    for written_with, read_with in (((), BLOCKS_4096), (BLOCKS_4096, ())):
        appliance = boot(qemu=written_with)
        data.write(appliance.connect)
        appliance.stop()
        appliance = boot(qemu=read_with)
        data.verify(appliance.connect)
        appliance.stop()
