"""The disk image in a QEMU that `pavo run` has no part in, as a hypervisor would start it."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from harness import BUILD
from harness.appliance import Argument, Logged
from harness.client import Client
from harness.monitor import Monitor

OVMF = "/usr/share/ovmf/OVMF.fd"
CONTROLLERS = {
    "nvme": ("nvme,serial={name},drive={name}",),
    "virtio-blk": ("virtio-blk-pci,drive={name}",),
    "virtio-scsi": ("virtio-scsi-pci,id=bus-{name}", "scsi-hd,bus=bus-{name}.0,drive={name}"),
}


def write_settings(disk: Path, *settings: str) -> None:
    text = "\n".join(("protected-mode=no", *settings))
    subprocess.run(["mcopy", "-o", "-i", f"{disk}@@1M", "-", "::pavo.txt"], input=text, text=True, check=True)


def image_disk(path: Path, size_bytes: int, *settings: str) -> Path:
    """The image, grown as `truncate` does it."""
    shutil.copy(BUILD / "pavo.img", path)
    os.truncate(path, size_bytes)
    write_settings(path, *settings)
    return path


def attach(disk: Path, controller: str, boots: bool = False) -> list[str]:
    """The drive's id is the file's stem."""
    devices = [device.format(name=disk.stem) for device in CONTROLLERS[controller]]
    devices[-1] += ",bootindex=0" if boots else ""
    drive = f"id={disk.stem},if=none,format={'qcow2' if disk.suffix == '.qcow2' else 'raw'},discard=unmap,file={disk}"
    return ["-drive", drive, *(word for device in devices for word in ("-device", device))]


class Machine(Logged):
    """It has no route out. Unlike under `pavo run`, it reboots."""

    def __init__(
        self,
        *arguments: Argument,
        firmware: str = "bios",
        board: str = "q35",
        nic: str = "virtio-net-pci",
        qemu: str = "",
    ) -> None:
        self.monitor = Monitor()
        uefi: Sequence[str] = ("-bios", OVMF) if firmware == "uefi" else ()
        super().__init__(
            [
                qemu or os.environ.get("PAVO_QEMU", "qemu-system-x86_64"),
                *("-M", board, "-accel", "tcg", "-m", "256M", "-smp", "1,maxcpus=2", "-nodefaults", *uefi),
                *("-display", "none", "-device", "VGA", "-serial", "stdio", *self.monitor.arguments),
                *("-netdev", "user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:0-:6379"),
                *("-device", f"{nic},netdev=net,romfile=", *arguments),
            ]
        )

    def ready(self) -> Self:
        assert self.wait_for(r"pavo: (ready|error|panic)")[1] == "ready", self.log
        forward = re.search(r"HOST_FORWARD\]\s+\d+\s+127.0.0.1\s+(\d+)", self.monitor.human("info usernet"))
        assert forward
        self.address = ("127.0.0.1", int(forward[1]))
        return self

    def connect(self) -> Client:
        return Client(self.address)
