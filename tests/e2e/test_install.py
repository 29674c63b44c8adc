"""What `make install` and `make dist` give runs by itself, as an ordinary user."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import BUILD
from harness.appliance import Appliance

AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups") if os.geteuid() == 0 else ()


def make_install(directory):
    subprocess.run(["make", "-sC", BUILD.parent, "--assume-old=all", "install", f"PREFIX={directory}/usr"], check=True)


def unpack_package(directory):
    subprocess.run([BUILD.parent / "ci/package.sh", directory], check=True)
    [package] = directory.glob("pavo_*_amd64.deb")
    assert "qemu-system-x86" in subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    subprocess.run(["dpkg-deb", "--extract", package, directory], check=True)


@pytest.mark.parametrize("install", [make_install, pytest.param(unpack_package, marks=pytest.mark.soak)])
def test_an_installed_pavo_serves(install):
    with tempfile.TemporaryDirectory(prefix="pavo install ") as name:
        directory = Path(name)
        install(directory)
        directory.chmod(0o777)
        assert (directory / "usr/share/pavo/pavo.img").read_bytes() == (BUILD / "pavo.img").read_bytes()
        assert (directory / "usr/share/doc/pavo/NOTICES.txt").read_bytes() == (BUILD / "NOTICES.txt").read_bytes()
        program, volume = directory / "usr/bin/pavo", directory / "pavo.vol"
        with Appliance(volume, program=program, launcher=("env", "--chdir=/", *AS_NOBODY)) as appliance:
            assert appliance.ready().connect()("SET", "k", "v") == "OK"
            appliance.stop()
        subprocess.run([*AS_NOBODY, program, "check", volume], check=True)
