"""`pavo run` as a process: its errors, its signals, and what it leaves behind."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import GIB, MIB
from harness.appliance import has_ended, refusal, wrapped_qemu
from harness.client import encode


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--memory", "32M"), "too little memory"),
        (("--memory", "512"), "512 bytes is too little memory"),
        (("--size", "1M"), "too small"),
        (("--size", "100000001"), "not a multiple"),
        (("--set", "no-such-setting=1"), "no-such-setting"),
        (("--set", "port=1", "--set", "two\nlines=1"), "--set number 2"),
        (("--set", "appendfsync=sometimes"), "appendfsync"),
        (("--set", "appendfsync"), "NAME=VALUE"),
        (("--set", "ip=10.0.2.15"), "ADDRESS/PREFIX"),
        (("--set", "ip=192.168.1.2/24"), "--tap"),
        (("--tap", "no-such-tap"), "no-such-tap"),
        (("--", "-device", "no-such-device"), "no-such-device"),
    ],
)
def test_a_bad_flag_is_one_line_and_leaves_nothing(volume, flags, cause):
    assert cause in refusal(volume, *flags)
    assert not list(volume.parent.iterdir())


def test_port_in_use(volume):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert f"port {port} is in use" in refusal(volume, "--port", str(port))
    assert not volume.exists()


def test_missing_qemu(volume):
    assert "QEMU is missing" in refusal(volume, env={"PATH": str(volume.parent), "PAVO_QEMU": "qemu-system-x86_64"})
    assert not volume.exists()


def test_a_volume_that_cannot_be_a_file(tmp_path):
    assert "Is a directory" in refusal(tmp_path)
    assert "No such file or directory" in refusal(tmp_path / "missing" / "pavo.vol")


def test_volume_in_use(boot, volume):
    first = boot("--size", "64M")
    assert "in use" in refusal(volume, "--size", "128M")
    assert volume.stat().st_size == 64 * MIB
    assert first.connect()("SET", "still", "served") == "OK"


def test_a_new_volume_is_sparse_and_private(boot, volume):
    boot().stop()
    assert volume.stat().st_size == 4 * GIB
    assert volume.stat().st_blocks * 512 < 16 * MIB
    assert volume.stat().st_mode & 0o077 == 0
    assert list(volume.parent.iterdir()) == [volume]


def test_a_volume_may_have_any_name(boot, tmp_path):
    odd = tmp_path / "nbd:a,readonly=on é.vol"
    assert boot(volume=odd).connect()("SET", "k", "v") == "OK"
    assert list(tmp_path.iterdir()) == [odd]


def test_settings_reach_the_guest_byte_for_byte(boot):
    password = "two words, 100% é=\n"
    client = boot("--set", f"requirepass={password}", "--set", "appendfsync=everysec").connect()
    assert client("PING").code == "NOAUTH"
    assert client("AUTH", password) == "OK"
    assert client("CONFIG", "GET", "appendfsync") == [b"appendfsync", b"everysec"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_shuts_down_cleanly(boot, number):
    appliance = boot("--set", "appendfsync=no", "--set", "requirepass=secret")
    assert appliance.connect().pipeline([("AUTH", "secret"), ("SET", "unsynced", "kept")]) == ["OK", "OK"]
    # As a service manager does, to every process. QEMU comes first, and has time to act on it.
    os.kill(appliance.qemu_pid, number)
    assert appliance.connect()("PING").code == "NOAUTH"
    # As a terminal does, to the whole foreground group.
    os.killpg(appliance.process.pid, number)
    assert appliance.wait() == 0
    assert "pavo: stopped" in appliance.log
    assert boot().connect()("GET", "unsynced") == b"kept"


def test_a_signal_during_boot_is_not_lost(launch, tmp_path):
    assert launch(env=wrapped_qemu(tmp_path, "kill -TERM $PPID")).wait() == 0


def test_the_shutdown_command_ends_pavo(boot):
    appliance = boot()
    appliance.connect().send(encode("SHUTDOWN"))
    assert appliance.wait() == 0


def test_qemu_dies_with_pavo(boot):
    appliance = boot()
    qemu = os.pidfd_open(appliance.qemu_pid)
    appliance.process.kill()
    assert has_ended(qemu)
    os.close(qemu)
    assert boot("--port", str(appliance.address[1])).connect()("PING") == "PONG"


def test_it_listens_on_loopback_only_and_the_guest_has_no_route_out(boot):
    appliance = boot()
    pids = (f"pid={appliance.process.pid},", f"pid={appliance.qemu_pid},")
    sockets = subprocess.check_output(["ss", "-Hlntup"], text=True).splitlines()
    addresses = [line.split()[4] for line in sockets if any(pid in line for pid in pids)]
    assert [address.rpartition(":")[0] for address in addresses] == ["127.0.0.1"] * 4
    assert b",restrict=on," in Path(f"/proc/{appliance.qemu_pid}/cmdline").read_bytes()


def test_it_falls_back_to_threads_where_io_uring_is_refused(boot, tmp_path):
    refuse = "echo 'qemu-system-x86_64: -drive id=volume: Unable to use io_uring: Operation not permitted' >&2; exit 1"
    appliance = boot(env=wrapped_qemu(tmp_path, f'case "$*" in *aio=io_uring*) {refuse};; esac'))
    assert appliance.connect()("SET", "k", "v") == "OK"
    assert b"aio=threads" in Path(f"/proc/{appliance.qemu_pid}/cmdline").read_bytes()


def test_auto_avoids_a_kvm_that_cannot_run_a_guest(boot, volume):
    if {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split()):
        pytest.skip("this CPU has hardware virtualization")
    assert "--accel tcg" in refusal(volume, "--accel", "kvm")
    appliance = boot("--accel", "auto")
    assert appliance.connect()("PING") == "PONG"
    assert b"kvm" not in Path(f"/proc/{appliance.qemu_pid}/cmdline").read_bytes().split(b"\0")
