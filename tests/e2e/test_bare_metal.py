"""The disk image, and what real machines bring, as far as QEMU can imitate them."""

import codecs
import shutil
import subprocess

import pytest

from harness import BUILD, GIB, KIB, MIB
from harness.appliance import pavo, wrapped_qemu
from harness.blocks import fingerprint
from harness.data import DataSet
from harness.monitor import Monitor
from harness.waiting import wait_until


def test_the_kernel_is_under_four_mebibytes():
    assert (BUILD / "pavo.elf").stat().st_size < 4 * MIB


@pytest.mark.parametrize("firmware", ["bios", "uefi"])
def test_the_disk_image_keeps_data_across_a_reboot(boot, firmware, tmp_path):
    monitor = Monitor()
    qemu = (*monitor.arguments, "-set", "device.nvme.bus=bridge")
    flags = ("--boot", firmware, "--nic", "e1000e", "--set", "appendfsync=no")
    # A bridge must come before the device behind it on QEMU's command line.
    env = wrapped_qemu(tmp_path, 'set -- -device pcie-root-port,id=bridge,chassis=1 "$@"')
    data = DataSet(2000)
    appliance = boot(*flags, qemu=qemu, env=env)
    data.write(appliance.connect)
    assert appliance.connect()("CONFIG", "GET", "appendfsync")[1] == b"no"
    monitor.execute("screendump", {"filename": str(tmp_path / "screen.ppm")})
    pixels = (tmp_path / "screen.ppm").read_bytes()
    assert 0.9 < pixels.count(0) / len(pixels) < 0.999, "the screen is not a few lines of text on black"
    monitor.execute("system_powerdown")
    assert appliance.wait() == 0
    data.verify(boot(*flags, qemu=qemu, env=env).connect)


@pytest.fixture
def stick(tmp_path):
    """Makes a USB stick from the image with this pavo.txt, and gives the arguments that boot from it."""

    def stick(settings):
        image = shutil.copy(BUILD / "pavo.img", tmp_path)
        if settings is not None:
            (tmp_path / "PAVO.TXT").write_bytes(settings)
            subprocess.run(["mcopy", "-o", "-i", f"{image}@@1M", tmp_path / "PAVO.TXT", "::"], check=True)
        usb = ("-device", "qemu-xhci", "-device", "usb-storage,drive=stick,bootindex=0")
        return ("-drive", f"id=stick,if=none,format=raw,file={image}", *usb, "-set", "device.disk.bootindex=1")

    return stick


def screen_text(monitor, tmp_path):
    monitor.execute("pmemsave", {"val": 0xB8000, "size": 80 * 25 * 2, "filename": str(tmp_path / "screen")})
    return (tmp_path / "screen").read_bytes()[::2].replace(b"\0", b" ").decode("cp437")


def test_an_unedited_stick_shows_its_address_and_password(boot, stick, tmp_path):
    monitor = Monitor()
    appliance = boot("--boot", "bios", qemu=(*stick(None), *monitor.arguments))
    client = appliance.connect()
    assert client("PING").code == "NOAUTH"
    password = appliance.wait_for(r"password.*?(\w{16,})")[1]
    assert client("AUTH", password) == "OK"
    wait_until(lambda: "10.0.2.15" in screen_text(monitor, tmp_path), "the address to be shown")
    assert password in screen_text(monitor, tmp_path)


@pytest.mark.parametrize("firmware", ["bios", "uefi"])
def test_settings_edited_on_windows(boot, stick, firmware):
    text = "requirepass = pä ss \r\n\r\n  # a comment\r\n\tAppendFsync=everysec"
    client = boot("--boot", firmware, qemu=stick(codecs.BOM_UTF8 + text.encode())).connect()
    assert client("AUTH", "pä ss") == "OK"
    assert client("CONFIG", "GET", "appendfsync")[1] == b"everysec"


@pytest.mark.parametrize("line", [b"appendfsync everysec", b"appendfsync=sometimes", b"no-such=1", b"ip=10.0.2.15"])
def test_a_bad_line_is_named_on_the_screen(launch, stick, volume, tmp_path, line):
    monitor = Monitor()
    # As on a real machine, nothing ends QEMU: the kernel halts with its message up.
    halting = ("-set", "device.exit.iobase=0xf8")
    launch("--boot", "bios", qemu=(*stick(b"# first\r\n\r\n" + line), *monitor.arguments, *halting))
    wait_until(monitor.is_up, "QEMU to start")
    wait_until(lambda: "pavo.txt line 3" in screen_text(monitor, tmp_path), "the line to be named")
    assert volume.stat().st_blocks == 0


def test_memory_above_four_gibibytes(boot):
    appliance = boot("--boot", "bios", "--memory", "6G")
    data = DataSet(2000, 16 * KIB)
    data.write(appliance.connect)
    assert appliance.connect().info("pavo")["cache_size_bytes"] > 5 * GIB
    appliance.kill()
    data.verify(boot("--memory", "6G").connect)


def test_an_nvdimm_holds_the_same_volume(boot, volume):
    data = DataSet(4500, 16 * KIB)
    flags = ("--memory", "64M", "--size", "256M")
    appliance = boot(*flags, "--device", "nvdimm")
    data.write(appliance.connect)
    appliance.kill()
    assert pavo("check", volume).returncode == 0
    for device in ("nvme", "nvdimm"):
        appliance = boot(*flags, "--device", device)
        data.verify(appliance.connect)
        data.write(appliance.connect, range(100))
        appliance.stop()


@pytest.mark.parametrize("address", ["1.0", "1e.0"], ids=["first", "last"])
def test_a_foreign_device_beside_the_volume_is_never_written(boot, launch, tmp_path, address):
    foreign = tmp_path / "foreign"
    subprocess.run(["mke2fs", "-q", "-t", "ext4", foreign, "64M"], check=True, stdout=subprocess.DEVNULL)
    before = fingerprint(foreign), foreign.stat().st_mtime_ns
    qemu = (
        *("-drive", f"id=other,if=none,format=raw,discard=unmap,file={foreign}"),
        *("-device", f"nvme,serial=theirs,drive=other,addr={address}"),
        *("-set", "device.nvme.addr=8.0", "-set", "device.nic.addr=9.0"),
    )
    data = DataSet(2000)
    appliance = boot(qemu=qemu)
    data.write(appliance.connect)
    appliance.stop()
    appliance = boot(qemu=qemu)
    data.verify(appliance.connect)
    appliance.stop()

    refused = launch("--set", "volume=theirs", qemu=qemu)
    assert refused.wait() == 1
    assert "format=theirs" in refused.log
    assert (fingerprint(foreign), foreign.stat().st_mtime_ns) == before
