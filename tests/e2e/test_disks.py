"""Virtio's disks, and NVMe controllers at their limits."""

import os
import re

import pytest

from harness import KIB, MIB
from harness.appliance import pavo, wrapped_qemu
from harness.blocks import allocated_bytes, fingerprint
from harness.client import encode
from harness.data import DataSet
from harness.disk import Disk
from harness.monitor import Monitor
from harness.waiting import wait_until

VIRTIO = ["virtio-blk", "virtio-scsi"]
soak = pytest.mark.soak


def changed(device, *properties):
    """Those of the disk itself, and those of its PCI function, which differ for SCSI."""
    disk, function = ("blk", "blk") if device == "virtio-blk" else ("hd", "scsi")
    owner = lambda it: disk if "block_size" in it or "write-cache" in it else function  # noqa: E731
    return [word for it in properties for word in ("-set", f"device.{owner(it)}.{it}")]


LEGACY = ("disable-modern=on", "disable-legacy=off")
LARGE_BLOCKS = ("logical_block_size=4096", "physical_block_size=4096")


def test_a_volume_moves_between_all_kinds_over_power_cuts(boot, volume):
    data = DataSet(600, 20 * KIB)
    kinds = [("nvme", ()), *((device, form) for device in VIRTIO for form in (LEGACY, LARGE_BLOCKS)), ("nvdimm", ())]
    for number, (device, form) in enumerate(kinds):
        appliance = boot("--size", "256M", "--device", device, qemu=changed(device, *form))
        assert device == "nvme" or f"{device} driver" in appliance.log
        if number:
            data.verify(appliance.connect)
        data.write(appliance.connect, data.numbers[number:])
        appliance.kill()
    assert pavo("check", volume).returncode == 0


@pytest.mark.parametrize("device", VIRTIO)
@pytest.mark.parametrize(
    ("flags", "form"),
    [
        (("--cpus", "2"), ()),
        pytest.param(("--cpus", "4"), ("vectors=2",), marks=soak),
        pytest.param((), ("indirect_desc=off", "event_idx=off"), marks=soak),
        pytest.param((), ("write-cache=off",), marks=soak),
        pytest.param(("--set", "lose=virtio-disk,interrupts"), (), marks=soak),
    ],
    ids=["two-queues", "few-vectors", "direct", "no-cache", "lossy"],
)
def test_blocks_come_back_through_a_deep_queue(launch, device, flags, form):
    appliance = launch(
        "--size", "256M", "--device", device, "--set", "probe=faults", *flags, qemu=changed(device, *form)
    )
    assert appliance.wait() == 0, appliance.log


@pytest.mark.parametrize("device", VIRTIO)
def test_a_virtio_disk_flushes_fails_discards_and_grows(boot, cold_data, volume, device):
    disk, data = Disk(), cold_data
    appliance = boot("--device", device, qemu=disk.arguments)
    client = appliance.connect()

    with disk.failing("read"):
        assert client("GET", data.key(10_000)).code == "IOERR"
    with disk.failing("read", 2):
        assert client("GET", data.key(15_000)) == data.value(15_000)
    with disk.throttled(iops_rd=20):
        crowd = [appliance.connect() for _ in range(40)]
        for index, other in enumerate(crowd):
            other.send(encode("GET", data.key(index * 499)))
        wait_until(lambda: client.info("pavo")["device_queue_depth_peak"] >= 20, "a deep queue")
    assert [other.reply() for other in crowd] == [data.value(index * 499) for index in range(40)]

    held = allocated_bytes(volume)
    assert client("FLUSHALL") == "OK"
    wait_until(lambda: allocated_bytes(volume) < held - 10 * MIB, "the space to be given back")

    os.truncate(volume, 5000 * MIB)
    appliance.wait_for("the volume has grown to 5000 MiB")

    # Only a flush that reaches the file can fail there. It is not tried again.
    with disk.failing("flush", 1):
        assert client("SET", "doubtful", "v").code == "MISCONF"


def test_a_file_that_grows_under_nvme_is_mentioned(boot, volume):
    appliance = boot("--size", "64M")
    os.truncate(volume, 128 * MIB)
    appliance.wait_for("has grown to 128M, but QEMU cannot resize this device")


def test_other_scsi_units_are_left_alone(boot, tmp_path):
    """A cloud's configuration comes as a CD-ROM or a read-only disk, which is blank enough to be taken."""
    qemu = ["-set", "device.hd.scsi-id=7", "-set", "device.hd.lun=300"]
    for name, device in (("cd", "scsi-cd"), ("fixed", "scsi-hd"), ("foreign", "scsi-hd")):
        (tmp_path / name).write_bytes((b"theirs" if name == "foreign" else bytes(6)).ljust(64 * MIB, b"\0"))
        readonly = "off" if name == "foreign" else "on"
        qemu += ["-drive", f"id={name},if=none,format=raw,readonly={readonly},file={tmp_path / name}"]
        qemu += ["-device", f"{device},drive={name}"]
    before = fingerprint(tmp_path / "foreign")
    appliance = boot("--device", "virtio-scsi", qemu=qemu)
    assert appliance.connect()("SET", "k", "v") == "OK"
    assert re.search(r"device scsi-\S+ is not usable: the device is read-only", appliance.log)
    assert "device pavo, " in appliance.log
    assert fingerprint(tmp_path / "foreign") == before


def test_a_device_with_no_driver_is_named(boot):
    qemu = ("-device", "lsi53c895a", "-netdev", "hubport,id=none,hubid=0", "-device", "rtl8139,netdev=none,romfile=")
    missed = re.findall(r"no driver for \S+ (.*) \[", boot(qemu=qemu).log)
    assert missed == ["1000:0012 storage controller", "10ec:8139 network controller"]


def test_an_nvme_controller_with_short_queues(boot, newer_qemu, tmp_path):
    trace, data = tmp_path / "trace", DataSet(3000)
    qemu = ("-set", "device.nvme.mqes=3", "-trace", "pci_nvme_mmio_aqattr", "-D", trace)
    appliance = boot("--set", "nvme-driver=builtin", qemu=qemu, env={"PAVO_QEMU": newer_qemu})
    data.write(appliance.connect)
    appliance.kill()
    # The firmware comes first.
    assert re.findall(r"attributes=(\w+)", trace.read_text())[-1] == "0x30003"
    data.verify(boot(qemu=qemu, env={"PAVO_QEMU": newer_qemu}).connect)


def test_the_bridges_above_a_disk_become_bus_masters(boot, tmp_path):
    monitor, bus_master = Monitor(), 4
    env = wrapped_qemu(tmp_path, 'set -- -device pcie-root-port,id=bridge,chassis=1,addr=9.0 "$@"')
    boot(qemu=(*monitor.arguments, "-set", "device.nvme.bus=bridge"), env=env)
    command = monitor.human(f"xp /1hx {0xB0000000 + (9 << 15) + 4}")
    assert int(command.split()[-1], 16) & bus_master
