"""A device that fails, or stops answering."""

import pytest

from harness.appliance import pavo
from harness.client import encode
from harness.disk import Disk
from harness.waiting import wait_until

RETRIES_MAX = 4


def test_transient_errors_are_retried_and_cost_nothing(boot, cold_data):
    disk, data = Disk(), cold_data
    appliance = boot(qemu=disk.arguments)
    client = appliance.connect()
    with disk.failing("read", RETRIES_MAX):
        assert client("GET", data.key(10_000)) == data.value(10_000)
    for operation in ("write", "flush"):
        with disk.failing(operation, RETRIES_MAX):
            assert client("SET", operation, "kept") == "OK"
    assert client.info("pavo")["read_only"] == 0
    wait_until(lambda: appliance.log.count("aio failed") == 3 * RETRIES_MAX, "QEMU to report each error")
    appliance.kill()
    assert boot().connect()("MGET", "write", "flush") == [b"kept"] * 2


def test_a_failed_read_costs_one_command_and_is_tried_again(boot, cold_data):
    disk, data = Disk(), cold_data
    appliance = boot(qemu=disk.arguments)
    client = appliance.connect()
    assert client("GET", data.key(0)) == data.value(0)
    with disk.failing("read"):
        replies = client.pipeline([("GET", data.key(10_000)), ("GET", data.key(0)), ("APPEND", data.key(15_000), "x")])
        assert (replies[0].code, replies[1], replies[2].code) == ("IOERR", data.value(0), "IOERR")

        crowd = [appliance.connect() for _ in range(20)]
        for index, other in enumerate(crowd):
            other.send(encode("GET", data.key(5000 + index % 4 * 1000)) + encode("GET", data.key(0)))
        for other in crowd:
            assert (other.reply().code, other.reply()) == ("IOERR", data.value(0))
    data.verify(appliance.connect)
    assert client("SET", "k", "v") == "OK"
    assert client.info("pavo")["read_only"] == 0


@pytest.mark.parametrize(("operation", "times"), [("write", None), ("flush", 1 + RETRIES_MAX)])
def test_a_failed_write_makes_the_store_read_only(boot, cold_data, volume, operation, times):
    disk, data = Disk(), cold_data
    appliance = boot(qemu=disk.arguments)
    client = appliance.connect()
    assert client("SET", "acknowledged", "kept") == "OK"
    with disk.failing(operation, times):
        assert client("SET", "doubtful", "v").code == "MISCONF"
    assert client.info("pavo")["read_only"] == 1
    for command in (("SET", "refused", "v"), ("DEL", "acknowledged")):
        assert "read-only" in client(*command).text
    for command in (("PING",), ("CONFIG", "SET", "requirepass", "unstored")):
        assert client(*command).code == "MISCONF"
    assert client("GET", "acknowledged") == b"kept"
    assert client("GET", "doubtful") != b"v"
    data.verify(appliance.connect)
    appliance.process.terminate()
    assert appliance.wait() == 1

    assert pavo("check", volume).returncode == 0
    client = boot().connect()
    assert client("MGET", "acknowledged", "refused") == [b"kept", None]
    assert client("SET", "k", "v") == "OK"


def test_a_device_that_cannot_be_read_at_boot_is_not_formatted(launch, boot, cold_data, volume, tmp_path):
    rules = tmp_path / "rules"
    rules.write_text('[inject-error]\nevent = "read_aio"\niotype = "read"\nerrno = "5"\n')
    appliance = launch(qemu=("-set", f"drive.volume.file=blkdebug:{rules}:{volume}"))
    assert appliance.wait() == 1
    assert "pavo: error: " in appliance.log
    cold_data.verify(boot().connect)


def test_a_timeout_resets_the_controller(boot, cold_data, tmp_path):
    disk, data, trace = Disk(), cold_data, tmp_path / "trace"
    tracing = ("-D", trace, "-trace", "pci_nvme_mmio_stopped")
    # The admin commands that end the reset must also survive the loss of their doorbells.
    appliance = boot("--set", "nvme-timeout-ms=1000", "--set", "lose=nvme-admin", qemu=(*disk.arguments, *tracing))
    client = appliance.connect()
    assert client("SET", "before", "kept") == "OK"
    resets = trace.read_text().count("pci_nvme_mmio_stopped")

    # The throttle lets one read pass, and makes the next wait for over an hour. A reset releases it.
    with disk.throttled(bps_rd=1):
        client.send(encode("GET", data.key(10_000)) + encode("GET", data.key(15_000)))
        wait_until(lambda: trace.read_text().count("pci_nvme_mmio_stopped") > resets, "a reset")
    for number in (10_000, 15_000):
        reply = client.reply()
        assert reply == data.value(number) or reply.code == "IOERR"

    data.verify(appliance.connect)
    assert client("SET", "after", "kept") == "OK"
    appliance.kill()
    assert boot().connect()("MGET", "before", "after") == [b"kept"] * 2
