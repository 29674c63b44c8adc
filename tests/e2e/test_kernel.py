"""The kernel's own guarantees, through the image's self-tests."""

import os
import re
import signal
import time

import pytest

from harness import MIB
from harness.appliance import Appliance
from harness.data import DataSet


def test_faults_scattered_over_a_tebibyte(launch):
    appliance = launch("--memory", "96M", "--size", "1T", "--set", "probe=faults")
    report = appliance.wait_for(r"^pavo: probe faults passed: (.*) \[")[1]
    counts = {name: int(value) for name, value in (pair.split("=") for pair in report.split())}
    assert counts["volume_pages"] == 1 << 28
    assert counts["faults"] > counts["blocks"] / 2
    assert counts["queue_depth_peak"] >= 16
    assert appliance.wait() == 0


def test_running_out_of_memory_fails_or_delays_one_allocation(launch):
    appliance = launch("--memory", "128M", "--size", "256M", "--set", "probe=memory")
    appliance.wait_for(r"^pavo: probe memory passed")
    assert appliance.wait() == 0


@pytest.mark.parametrize(
    ("probe", "reason"),
    [
        ("read-null", "access to unmapped address 0x8"),
        ("write-code", "write to read-only address"),
        ("run-data", "which is not code"),
        ("overflow-stack", "stack overflow"),
        ("fault-under-lock", "a fault on the volume inside a no-yield section"),
    ],
)
def test_a_bug_stops_the_machine_with_its_reason(volume, probe, reason):
    with Appliance(volume, "--set", f"probe={probe}") as appliance:
        appliance.wait_for(f"panicked: .*{reason}")
        assert appliance.wait() == 1


def test_the_profiler_reports_when_asked(boot):
    appliance = boot("--set", "profile=yes")
    DataSet(500).write(appliance.connect)
    appliance.process.send_signal(signal.SIGUSR1)
    appliance.wait_for("profile: end")
    assert len(set(re.findall(r"profile: (0x\w+) [1-9]", appliance.log))) > 10
    assert appliance.connect()("DBSIZE") == 500


def test_a_probe_leaves_a_device_with_data_alone(launch, volume):
    contents = b"data".ljust(64 * MIB, b"\0")
    volume.write_bytes(contents)
    appliance = launch("--set", "probe=faults")
    appliance.wait_for(r"^pavo: error: .*needs a blank one")
    assert appliance.wait() == 1
    assert volume.read_bytes() == contents


def test_both_nvme_drivers_share_one_format(boot):
    appliance = boot()
    if appliance.connect().info("pavo")["nvme_driver"] != "spdk":
        pytest.skip("this image was built without SPDK")
    data = DataSet(4000)
    data.write(appliance.connect, range(2000))
    appliance.kill()
    appliance = boot("--set", "nvme-driver=builtin")
    assert appliance.connect().info("pavo")["nvme_driver"] == "builtin"
    data.write(appliance.connect, range(2000, 4000))
    data.verify(appliance.connect)
    appliance.stop()
    data.verify(boot().connect)


def test_namespaces_are_chosen_by_name(boot, launch, tmp_path):
    qemu = ["-device", "nvme,id=second,serial=two"]
    for namespace in (1, 7):
        path = tmp_path / f"namespace{namespace}"
        path.touch()
        os.truncate(path, 128 * MIB)
        qemu += ["-drive", f"id=n{namespace},if=none,format=raw,file={path}"]
        qemu += ["-device", f"nvme-ns,bus=second,drive=n{namespace},nsid={namespace}"]

    undecided = launch(qemu=qemu)
    assert undecided.wait() == 1
    assert re.findall(r"device (\S+), \d+ MiB: blank", undecided.log) == ["pavo", "two", "two/7"]
    misnamed = launch("--set", "volume=three", qemu=qemu)
    assert misnamed.wait() == 1
    assert "volume=three names no device; this machine has pavo, two, two/7" in misnamed.log

    appliance = boot("--set", "volume=two/7", qemu=qemu)
    assert appliance.connect()("SET", "where", "seven") == "OK"
    appliance.stop()
    assert boot(qemu=qemu).connect()("GET", "where") == b"seven"
    assert (tmp_path / "namespace1").stat().st_blocks == 0


def test_the_date_is_the_hosts(boot):
    client = boot().connect()
    before = time.time()
    seconds, micros = client("TIME")
    assert before - 2 < int(seconds) + int(micros) / 1e6 < time.time() + 2


def test_a_format_line_left_in_the_settings_file_erases_only_once(boot, volume):
    volume.write_bytes(b"data".ljust(128 * MIB, b"\0"))
    flags = ("--boot", "bios", "--set", "format=pavo")
    appliance = boot(*flags)
    assert appliance.connect()("SET", "k", "v") == "OK"
    appliance.stop()
    assert boot(*flags).connect()("GET", "k") == b"v"


EMULATED_CPU = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt"


@pytest.mark.parametrize(
    ("qemu", "decision"),
    [
        (("-cpu", f"{EMULATED_CPU},-hypervisor"), "on a bare processor; checksums by the crc32 instruction"),
        (("-cpu", f"{EMULATED_CPU},tcg-cpuid=off,+erms"), "under a hypervisor; checksums by the crc32 instruction"),
        (("-cpu", "qemu64,-hypervisor"), "on a bare processor; checksums by portable code"),
    ],
)
def test_tuning_follows_the_processor_and_the_volume_does_not(boot, qemu, decision):
    """The emulator hides itself here, so the kernel runs as it does on a real processor."""
    data = DataSet(2000)
    appliance = boot("--accel", "tcg", qemu=qemu)
    assert f"running {decision}" in appliance.log
    data.write(appliance.connect, range(1000))
    appliance.stop()
    appliance = boot("--accel", "tcg")
    assert "running under emulation" in appliance.log
    data.write(appliance.connect, range(1000, 2000))
    data.verify(appliance.connect)
    appliance.stop()
    data.verify(boot("--accel", "tcg", qemu=qemu).connect)


def test_a_cpu_too_old_for_spdk_gets_the_built_in_driver(boot):
    assert boot(qemu=("-cpu", "qemu64")).connect().info("pavo")["nvme_driver"] == "builtin"
