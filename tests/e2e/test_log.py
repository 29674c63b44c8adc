"""Each line of the log ends with its time."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness import MIB, PAVO
from harness.appliance import Appliance, refusal
from harness.machine import Machine, attach, image_disk

DATED = re.compile(r"(pavo: .*[^]]) \[(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z)]")


def dated(line: str) -> tuple[str, datetime]:
    match = DATED.fullmatch(line)
    assert match, line
    return match[1], datetime.fromisoformat(match[2])


def test_pavo_run_dates_its_own_lines_and_the_guests(boot: Callable[..., Appliance], volume: Path) -> None:
    began = datetime.now(UTC) - timedelta(milliseconds=1)
    appliance = boot(env={"TZ": "XYZ-9"})
    appliance.stop()
    lines = [*appliance.log.splitlines(), refusal(volume, "--set", "appendfsync=never")]
    texts, dates = zip(*map(dated, lines), strict=True)
    assert texts[-2] == "pavo: stopped" and texts[-1].endswith("no")
    assert [began, *dates] == sorted([began, *dates]) and dates[-1] <= datetime.now(UTC)


def test_the_journal_gets_no_second_time(volume: Path) -> None:
    with tempfile.TemporaryFile("w+") as journal:
        identity = Path(f"/proc/self/fd/{journal.fileno()}").stat()
        env = {"JOURNAL_STREAM": f"{identity.st_dev}:{identity.st_ino}"}
        subprocess.run([PAVO, "run", "--memory", "32M"], stderr=journal, env=env)
        journal.seek(0)
        assert journal.read().endswith("or more\n")
    assert dated(refusal(volume, "--memory", "32M", env=env))


def test_the_serial_port_has_the_machines_date(machine: Callable[..., Machine], tmp_path: Path) -> None:
    disk = image_disk(tmp_path / "disk.img", 256 * MIB)
    running = machine(*attach(disk, "virtio-blk", boots=True), "-rtc", "base=2032-02-29T03:00:00").ready()
    assert f"{dated(running.wait_for('pavo: ready.*')[0])[1]:%F %H}" == "2032-02-29 03"
