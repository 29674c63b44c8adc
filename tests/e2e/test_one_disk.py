"""The image as a machine's only disk, as in most virtual machines."""

import itertools
import json
import os
import subprocess

import pytest

from harness import BUILD, KIB, MIB
from harness.appliance import pavo
from harness.blocks import fingerprint
from harness.data import DataSet
from harness.machine import CONTROLLERS, attach, image_disk, write_settings

CARDS = {"virtio": "virtio-net-pci", "e1000e": "e1000e", "igb": "igb"}
QUICK = [("bios", "virtio-blk", "virtio"), ("uefi", "virtio-scsi", "igb")]
MACHINES = [
    pytest.param(*case, marks=[] if case in QUICK else [pytest.mark.soak])
    for case in itertools.product(("bios", "uefi"), CONTROLLERS, CARDS)
]


def partitions(disk):
    """In MiB, as sfdisk reads them."""
    listed = json.loads(subprocess.check_output(["sfdisk", "--json", disk]))["partitiontable"]["partitions"]
    return [(it["start"] // 2048, (it["start"] + it["size"]) // 2048, it["type"]) for it in listed]


def write_at(disk, offset, data):
    with disk.open("r+b") as file:
        os.pwrite(file.fileno(), data, offset)


@pytest.mark.parametrize(("firmware", "controller", "card"), MACHINES)
def test_the_image_alone_keeps_data_over_a_power_cut(request, machine, tmp_path, firmware, controller, card):
    disk, data = image_disk(tmp_path / "disk.img", 300 * MIB), DataSet(1000, 4 * KIB)
    qemu = request.getfixturevalue("newer_qemu") if card == "igb" else ""
    options = {"firmware": firmware, "nic": CARDS[card], "qemu": qemu}
    first = machine(*attach(disk, controller, boots=True), **options).ready()
    assert "made a partition of 236 MiB for the volume, in the free space of the boot disk" in first.log
    data.write(first.connect)
    first.close()
    assert partitions(disk) == [(1, 32, "e"), (64, 300, "da")]
    assert pavo("check", disk).returncode == 0
    second = machine(*attach(disk, controller, boots=True), **options).ready()
    assert "made a partition" not in second.log
    data.verify(second.connect)


def test_an_old_machine_grows_and_is_upgraded(machine, tmp_path):
    """Its devices are legacy ones, and its disk has been in use before."""
    disk, data = image_disk(tmp_path / "disk.img", 200 * MIB), DataSet(1000, 4 * KIB)
    for offset in (64 * MIB, 200 * MIB - 512):
        write_at(disk, offset, b"left over")
    arguments = ("-global", "virtio-pci.disable-modern=on", *attach(disk, "virtio-blk", boots=True))
    first = machine(*arguments, board="pc").ready()
    data.write(first.connect)
    first.monitor.execute("block_resize", {"device": "disk", "size": 400 * MIB})
    first.wait_for("the volume has grown to 336 MiB")
    first.close()
    assert partitions(disk)[1] == (64, 400, "da")

    write_at(disk, 0, (BUILD / "pavo.img").read_bytes())
    write_settings(disk)
    second = machine(*arguments, board="pc").ready()
    assert "for the volume that was there" in second.log
    data.verify(second.connect)


def test_a_foreign_partition_and_a_foreign_disk_are_never_written(machine, tmp_path):
    disk, other = image_disk(tmp_path / "disk.img", 400 * MIB), tmp_path / "other.img"
    subprocess.run(["sfdisk", "-q", "--append", disk], input="start=200MiB,type=83", text=True, check=True)
    theirs = os.urandom(MIB) * 200
    write_at(disk, 200 * MIB, theirs)
    other.write_bytes(bytes(200 * MIB))
    subprocess.run(["sfdisk", "-q", other], input="start=1MiB,size=31MiB,type=e", text=True, check=True)
    before = fingerprint(other)
    running = machine(*attach(other, "virtio-scsi"), *attach(disk, "virtio-blk", boots=True)).ready()
    client = running.connect()
    assert next(it for n in itertools.count() if (it := client("SET", n, os.urandom(MIB))) != "OK").code == "OOM"
    running.close()
    assert partitions(disk)[2] == (64, 200, "da")
    assert disk.read_bytes()[200 * MIB :] == theirs
    assert fingerprint(other) == before


def test_a_blank_disk_comes_before_the_free_space(machine, tmp_path):
    disk, blank = image_disk(tmp_path / "disk.img", 300 * MIB), tmp_path / "blank.img"
    blank.write_bytes(bytes(100 * MIB))
    before = fingerprint(disk)
    assert "device blank, 100 MiB" in machine(*attach(disk, "virtio-blk", True), *attach(blank, "nvme")).ready().log
    assert fingerprint(disk) == before


def test_an_image_that_was_not_booted_is_not_partitioned(launch, volume):
    before = fingerprint(image_disk(volume, 300 * MIB))
    assert launch("--device", "virtio-blk").wait() == 1
    assert fingerprint(volume) == before


def test_an_image_that_has_not_been_grown_says_so(machine, tmp_path):
    running = machine(*attach(image_disk(tmp_path / "disk.img", 32 * MIB), "virtio-blk", boots=True))
    running.wait_for("pavo: error: no usable disk")
    assert "needs a disk of 128 MiB or more" in running.log


def test_the_qcow2_serves_as_it_comes(machine, tmp_path):
    subprocess.run([BUILD.parent / "ci/qcow2.sh", tmp_path], check=True)
    running = machine(*attach(tmp_path / "pavo.qcow2", "virtio-scsi", boots=True)).ready()
    client = running.connect()
    assert client("AUTH", running.wait_for(r"password.*?(\w{16,})")[1]) == "OK"
    assert client("SET", "k", "v") == "OK"
