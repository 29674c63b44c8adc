"""The Debian package's service, and the container that is made of it."""

import json
import re
import shutil
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from harness import BUILD
from harness.appliance import Appliance, Logged
from harness.namespace import HOST_ADDRESS
from harness.waiting import PATIENCE_SECONDS
from service.host import Host

UNITS = "usr/lib/systemd/system"


def test_systemd_finds_no_fault_in_the_unit(package: Path, tmp_path: Path) -> None:
    subprocess.run(["dpkg-deb", "--extract", package, tmp_path], check=True)
    for target in Path("/lib/systemd/system").glob("*.target"):
        shutil.copy(target, tmp_path / UNITS)
    verify = ["systemd-analyze", "verify", f"--root={tmp_path}", tmp_path / UNITS / "pavo.service"]
    result = subprocess.run(verify, capture_output=True, text=True)
    # A line that it does not understand is only a warning.
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_service_serves_a_key_stops_cleanly_and_outlives_a_purge(host: Host) -> None:
    assert host.run("stat --format='%U:%G %a' /etc/pavo/pavo.conf /var/lib/pavo") == "root:pavo 640\npavo:pavo 700\n"
    assert not host.network.run("ss -Hltn")
    host.run("echo appendfsync=no >>/etc/pavo/pavo.conf; systemctl start pavo")
    assert host.connect().pipeline([("CONFIG", "GET", "appendfsync"), ("SET", "k", "v")]) == [
        [b"appendfsync", b"no"],
        "OK",
    ]
    assert set(host.run("ps -o user= -C pavo,qemu-system-x86").split()) == {"pavo"}
    host.run("systemctl restart pavo")
    assert "pavo: stopped" in host.log and host.run("redis-cli GET k") == "v\n"
    host.run("systemctl stop pavo; dpkg --purge pavo")
    assert host.path("/var/lib/pavo/pavo.vol").exists() and not host.path("/etc/pavo").exists()


@pytest.mark.parametrize("start", ["", "@"], ids=["path", "abstract"])
def test_a_service_manager_hears_of_readiness_and_of_the_stop(
    launch: Callable[..., Appliance], tmp_path: Path, start: str
) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        name = f"{start}{tmp_path}/notify"
        manager.bind(name.replace("@", "\0"))
        manager.settimeout(PATIENCE_SECONDS)
        appliance = launch(env={"NOTIFY_SOCKET": name})
        assert manager.recv(100) == b"READY=1"
        appliance.stop()
        assert manager.recv(100) == b"STOPPING=1"
    assert appliance.log.index("listening on") < appliance.log.index("shutting down")


def test_a_start_that_fails_is_never_ready(launch: Callable[..., Appliance], tmp_path: Path) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as manager:
        manager.bind(f"{tmp_path}/notify")
        assert launch("--set", "appendfsync=never", env={"NOTIFY_SOCKET": f"{tmp_path}/notify"}).wait() == 1
        with pytest.raises(BlockingIOError):
            manager.recv(100)


def test_the_containers_command_serves_others_behind_a_password(host: Host) -> None:
    recipe = dict(re.findall(r"^(USER|ENTRYPOINT) (.*)", (BUILD.parent / "packaging/Containerfile").read_text(), re.M))
    with Logged([*host.enter, "runuser", "-u", recipe["USER"], "--", *json.loads(recipe["ENTRYPOINT"])]) as container:
        try:
            container.wait_for("the console is at")
            password = host.path("/var/lib/pavo/pavo.vol.password").read_text().strip()
            client = host.network.connect(HOST_ADDRESS)
            assert client("PING").code == "NOAUTH"
            assert client.pipeline([("AUTH", password), ("SET", "k", "v")]) == ["OK", "OK"]
        finally:
            host.close()
    assert password not in container.log
