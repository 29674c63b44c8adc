"""Several cores. Every other suite runs on them too, with `--cpus`."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import KIB
from harness.data import DataSet, shuffled

COUNTS = [2, 4]


@pytest.mark.parametrize("cpus", COUNTS)
@pytest.mark.parametrize("flags", [(), ("--device", "nvdimm"), ("--boot", "bios"), ("--boot", "uefi")], ids=" ".join)
def test_every_core_starts_and_has_a_queue(boot, cpus, flags):
    appliance = boot("--cpus", str(cpus), "--size", "128M", *flags)
    info = appliance.connect().info("pavo")
    assert (info["cores"], info["device_queues"]) == (cpus, cpus)
    appliance.stop()


def test_cores_share_the_queues_of_a_device_that_has_too_few(boot):
    appliance = boot("--cpus", "4", "--set", "cache-size=1mb", qemu=["-set", "device.nvme.max_ioqpairs=2"])
    data = DataSet(8000)
    data.write(appliance.connect)
    data.verify(appliance.connect, shuffled(data.numbers))
    assert appliance.connect().info("pavo")["device_queues"] == 2


def test_a_small_machine_says_that_it_leaves_cores_out(boot):
    appliance = boot("--cpus", "6", "--memory", "64M")
    assert appliance.connect().info("pavo")["cores"] == 4
    assert "using 4 of 6 cores" in appliance.log


@pytest.mark.parametrize("cpus", COUNTS)
def test_no_core_reads_a_page_that_another_has_evicted(boot, cpus):
    """A stale translation would show a frame's next contents, which belong to another key."""
    data = DataSet(3000)
    appliance = boot("--cpus", str(cpus), "--set", "cache-size=1mb")
    data.write(appliance.connect)

    def read(seed):
        rng = random.Random(seed)
        with appliance.connect() as client:
            for _ in range(40):
                numbers = [rng.randrange(len(data.numbers)) for _ in range(64)]
                assert client.pipeline(["GET", data.key(n)] for n in numbers) == [data.value(n) for n in numbers]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read, range(8)))
    assert appliance.connect().info("pavo")["pages_evicted"] > 5000


@pytest.mark.parametrize("cpus", COUNTS)
def test_commands_over_several_keys_stay_whole_beside_each_other(boot, cpus):
    appliance = boot("--cpus", str(cpus), "--set", "appendfsync=no", "--set", "l0-size=64kb")
    keys = [f"key{number}" for number in range(8)]

    def work(seed):
        with appliance.connect() as client:
            for turn in range(30):
                value = (b"%d %d" % (seed, turn)).ljust(KIB)
                write = ["MSET", *(word for key in keys for word in (key, value))]
                replies = client.pipeline([write, ["INCR", "count"], ["MGET", *keys]] * 8)
                assert all(len(set(values)) == 1 for values in replies[2::3])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert appliance.connect()("GET", "count") == b"%d" % (8 * 30 * 8)


@pytest.mark.parametrize("cpus", COUNTS)
@pytest.mark.parametrize(("probe", "size"), [("faults", "1T"), ("memory", "256M")])
def test_the_self_tests_pass(launch, cpus, probe, size):
    appliance = launch("--cpus", str(cpus), "--memory", "128M", "--size", size, "--set", f"probe={probe}")
    appliance.wait_for(f"^pavo: probe {probe} passed")
    assert appliance.wait() == 0
