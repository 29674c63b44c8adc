"""Ordinary benchmarks on a tap, for long enough to meet a rare stall.

`PAVO_SOAK_BOOTS` and `PAVO_SOAK_SECONDS` shorten them.
"""

import csv
import json
import os
import shutil
import subprocess

import pytest

from harness import KIB, MIB
from harness.namespace import GUEST_ADDRESS, PREFIX, TAP
from harness.waiting import PATIENCE_SECONDS

pytestmark = pytest.mark.soak

BOOTS = int(os.environ.get("PAVO_SOAK_BOOTS", "120"))
SECONDS = int(os.environ.get("PAVO_SOAK_SECONDS", "1200"))
REQUESTS = 100_000
MEMORY_BYTES = 128 * MIB
KEYS = 2 * MEMORY_BYTES // KIB
STALL_MS = 10_000

PASSWORD = "secret"
ON_TAP = ("--tap", TAP, "--set", f"ip={GUEST_ADDRESS}/{PREFIX}", "--set", f"requirepass={PASSWORD}")
# With this, `pavo run` leaves no empty socket, and QEMU 7.2's emulator drops the guest's memory barriers.
WITHOUT_BARRIERS = ("-smp", "1")


def run(namespace, command, seconds):
    """Both tools wait for ever on a guest that has stalled."""
    result = subprocess.run([*namespace.enter, *command], capture_output=True, text=True, timeout=seconds)
    assert result.returncode == 0 and "error" not in result.stderr.lower(), result.stderr[-2000:]
    return result.stdout


@pytest.mark.parametrize("number", range(BOOTS))
def test_a_fresh_boot_finishes_a_set_benchmark(boot, namespace, number):
    qemu = () if number % 4 == 1 else WITHOUT_BARRIERS
    nic = "e1000e" if number % 8 == 2 else "virtio"
    appliance = boot(*ON_TAP, "--cpus", "1", "--nic", nic, qemu=qemu, launcher=namespace.enter)
    server = ("-h", GUEST_ADDRESS, "-a", PASSWORD)
    load = ("-t", "set", "-c", "50", "-n", str(REQUESTS), "-r", str(REQUESTS), "-d", "100", "--csv")
    [row] = csv.DictReader(run(namespace, ["redis-benchmark", *server, *load], 3 * PATIENCE_SECONDS).splitlines())
    assert float(row["max_latency_ms"]) < STALL_MS
    # Random keys cover about 63% of their range.
    assert int(run(namespace, ["redis-cli", *server, "--no-auth-warning", "DBSIZE"], PATIENCE_SECONDS)) > REQUESTS / 2
    appliance.stop()
    assert "resetting" not in appliance.log


@pytest.mark.skipif(not shutil.which("memtier_benchmark"), reason="memtier_benchmark is not on PATH")
@pytest.mark.parametrize("cpus", [1, 2])
def test_memtier_benchmark_runs_over_data_larger_than_memory(boot, namespace, tmp_path, cpus):
    machine = ("--cpus", str(cpus), "--memory", f"{MEMORY_BYTES // MIB}M", "--size", "2G")
    appliance = boot(*ON_TAP, *machine, qemu=WITHOUT_BARRIERS if cpus == 1 else (), launcher=namespace.enter)

    def memtier(*flags, seconds):
        report = tmp_path / "report.json"
        command = [
            *("memtier_benchmark", f"--server={GUEST_ADDRESS}", f"--authenticate={PASSWORD}", "--threads=1"),
            *("--key-minimum=1", f"--key-maximum={KEYS}", f"--data-size={KIB}", "--random-data"),
            *("--hide-histogram", f"--json-out-file={report}", *flags),
        ]
        run(namespace, command, seconds)
        totals = json.loads(report.read_text())["ALL STATS"]["Totals"]
        print(f"{totals['Count']} requests, of which the slowest took {totals['Max Latency']} ms")
        assert totals["Max Latency"] < STALL_MS
        return totals

    load = ("--clients=4", "--pipeline=16", "--ratio=1:0", "--key-pattern=P:P", "--requests=allkeys")
    assert memtier(*load, seconds=10 * PATIENCE_SECONDS)["Count"] == KEYS
    mix = ("--clients=50", "--ratio=1:1", "--key-pattern=R:R", "--distinct-client-seed", f"--test-time={SECONDS}")
    totals = memtier(*mix, seconds=SECONDS + PATIENCE_SECONDS)
    assert totals["Count"] > 0 and totals["Misses/sec"] == 0
    appliance.stop()
    assert "resetting" not in appliance.log
