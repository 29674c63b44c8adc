"""A Linux guest that runs one program: Debian's cloud kernel, a tiny initramfs, and the NVMe volume."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness import BUILD, MIB
from harness.namespace import GUEST_ADDRESS, PREFIX

DIRECTORY = BUILD / "bench" / "linux"
# In the order of their dependencies.
MODULES = (
    *("virtio_ring", "virtio", "virtio_pci_modern_dev", "virtio_pci_legacy_dev", "virtio_pci"),
    *("failover", "net_failover", "virtio_net"),
)


def download_kernel() -> None:
    """Unpacks the package without installing it. Needs the machine's network."""
    if DIRECTORY.exists():
        return
    depends = subprocess.check_output(["apt-cache", "depends", "linux-image-cloud-amd64"], text=True)
    package = re.findall(r"Depends: (linux-image-\S+)", depends)[0]
    DIRECTORY.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DIRECTORY.parent) as scratch:
        subprocess.run(["apt-get", "download", "-qq", package], cwd=scratch, check=True)
        subprocess.run(["dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), f"{scratch}/root"], check=True)
        Path(scratch, "root").rename(DIRECTORY)


def kernel() -> Path:
    return next(DIRECTORY.glob("boot/vmlinuz-*"))


def name() -> str:
    return f"Linux {kernel().name.removeprefix('vmlinuz-')}"


def _make_initramfs(archive: Path, program: str | None, configuration: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for directory in ("bin", "dev", "modules", "proc", "sys", "volume"):
            (root / directory).mkdir()
        shutil.copy(shutil.which("busybox") or "busybox", root / "bin")
        shutil.copy(Path(__file__).with_name("init.sh"), root / "init")
        (root / "server.conf").write_text(configuration)
        if program:
            install(program, root)
        for order, stem in enumerate(MODULES):
            for module in DIRECTORY.rglob(f"{stem}.ko*"):
                shutil.copy(module, root / "modules" / f"{order}-{module.name}")
        names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
        archive.write_bytes(subprocess.check_output(["cpio", "--quiet", "-oH", "newc"], input=names.encode(), cwd=root))


def qemu_arguments(
    directory: Path,
    role: str,
    memory_bytes: int,
    *,
    program: str | None = None,
    configuration: str = "",
    words: Sequence[str] = (),
) -> list[str]:
    """Given to `pavo run`, these replace its kernel and leave the rest of the machine as it is.

    `role` and `words` are for init.sh. A `program` that uses the bare device goes in the initramfs, in `directory`.
    """
    _make_initramfs(directory / "initramfs", program, configuration)
    # Pavo pays for no mitigations, so neither does Linux.
    command_line = (
        f"console=ttyS0 quiet panic=-1 mitigations=off address={GUEST_ADDRESS}/{PREFIX} role={role}"
        f" memory_mib={memory_bytes // MIB} -- {' '.join(words)}"
    )
    return ["-kernel", str(kernel()), "-initrd", str(directory / "initramfs"), "-append", command_line]


def install(program: str, root: Path) -> None:
    """Puts a program and its libraries where init.sh expects them."""
    for directory in ("data", "dev", "proc", "sys", "tmp", "lib64", "usr/lib"):
        (root / directory).mkdir(parents=True, exist_ok=True)
    subprocess.run(["strip", "-o", root / Path(program).name, program], check=True)
    for library in map(Path, re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", program], text=True))):
        shutil.copy(library, root / ("lib64" if library.name.startswith("ld-") else "usr/lib"))


def make_volume(root: Path, volume: Path, size_bytes: int) -> None:
    """Everything is initialised now, so that the guest does none of it during a measurement."""
    with volume.open("wb") as file:
        file.truncate(size_bytes)
    eager = "lazy_itable_init=0,lazy_journal_init=0"
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-N", "8192", "-E", eager, "-d", root, volume], check=True)
