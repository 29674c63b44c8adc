"""Damage gives an error, never a wrong answer, and `pavo check` finds it."""

import os
import pty
import random
import re
import struct
import subprocess

import pytest

from harness import PAVO
from harness.appliance import pavo
from harness.blocks import (
    BLOCK_BYTES,
    LEAF_CLASSES,
    PAYLOAD_BYTES,
    block_with,
    class_of,
    fingerprint,
    overwrite,
    written_blocks,
)
from harness.client import Error
from harness.data import DataSet, batches, shuffled
from harness.waiting import wait_until

WITNESS_BLOCKS = (4, 5)


def check(volume):
    """`pavo check`, which must leave the volume as it was."""
    before = fingerprint(volume), volume.stat().st_mtime_ns
    result = pavo("check", volume)
    assert (fingerprint(volume), volume.stat().st_mtime_ns) == before
    return result


def is_ioerr(reply):
    return isinstance(reply, Error) and reply.code == "IOERR"


def test_a_hundred_overwritten_blocks_give_errors_and_no_wrong_reply(boot, volume):
    # Each key is written once and there is one spill, so every block that holds a key or a value is live.
    data = DataSet(20_000)
    appliance = boot("--size", "128M")
    data.write(appliance.connect, shuffled(data.numbers))
    appliance.stop()
    assert check(volume).returncode == 0

    values = [number for number, block in written_blocks(volume) if re.search(rb"<\d{9}\.\d{7}>", block)]
    leaves = [number for number, block in written_blocks(volume) if class_of(block) in LEAF_CLASSES]
    chance = random.Random(0)
    damaged = chance.sample(values, 90) + chance.sample(leaves, 10)
    overwrite(volume, damaged)

    result = check(volume)
    assert result.returncode == 1
    assert "is damaged" in result.stderr
    named = set(map(int, re.findall(r"block (\d+)", result.stdout)))
    assert named <= set(damaged) and len(named) > 80

    appliance = boot()
    client = appliance.connect()
    lost = []
    for numbers in batches(data.numbers, 100):
        for number, reply in zip(numbers, client.pipeline(("GET", data.key(n)) for n in numbers), strict=True):
            if reply != data.value(number):
                assert is_ioerr(reply), (number, reply)
                lost.append(number)
    assert 90 <= len(lost) < len(data.numbers) // 2

    for numbers in batches(data.numbers, 50):
        reply = client("MGET", *map(data.key, numbers))
        assert is_ioerr(reply) or all(
            is_ioerr(got) or got == data.value(n) for n, got in zip(numbers, reply, strict=True)
        )
        reply = client("PAVO.RANGE", b"[" + data.key(numbers[0]), "+", "LIMIT", len(numbers))
        assert is_ioerr(reply) or reply == list(map(data.key, numbers))
    assert any(map(is_ioerr, client("KEYS", "*")))
    assert client("DBSIZE") == len(data.numbers)

    # Writes go on, and a spill that meets the damage loses nothing more.
    fresh = DataSet(5000, prefix=b"new:")
    fresh.write(appliance.connect)
    appliance.stop()
    appliance = boot()
    fresh.verify(appliance.connect)
    data.verify(appliance.connect, sorted(set(data.numbers) - set(lost)))


def witness(volume):
    with volume.open("rb") as file:
        return [os.pread(file.fileno(), 8, number * BLOCK_BYTES + PAYLOAD_BYTES - 8) for number in WITNESS_BLOCKS]


@pytest.fixture
def logged(boot, volume):
    """A hundred writes, each flushed by itself, that are only in the log."""
    data = DataSet(100)
    appliance = boot("--size", "64M")
    with appliance.connect() as client:
        for number in data.numbers:
            client.send(data.next_set(number))
            assert client.reply() == "OK"
    wait_until(lambda: struct.pack("<Q", 100) in witness(volume), "the witness to be written")
    appliance.kill()
    return data


def test_damage_in_the_middle_of_the_log_is_not_taken_for_its_end(launch, boot, volume, logged):
    assert check(volume).returncode == 0
    number = block_with(volume, logged.label(50))
    overwrite(volume, [number])
    result = check(volume)
    assert result.returncode == 1
    assert "log" in result.stdout + result.stderr and f"block {number}" in result.stdout + result.stderr

    before = fingerprint(volume)
    refused = launch()
    assert refused.wait() == 1
    assert "log-damage=truncate" in refused.log
    assert fingerprint(volume) == before

    appliance = boot("--set", "log-damage=truncate")
    assert appliance.connect()("DBSIZE") == 50
    logged.verify(appliance.connect, range(50))
    appliance.kill()
    assert check(volume).returncode == 0
    assert boot().connect()("DBSIZE") == 50


def test_a_last_write_that_was_acknowledged_is_missed_and_one_that_was_not_is_the_end(launch, boot, volume, logged):
    number = block_with(volume, logged.label(99))
    overwrite(volume, [number])
    refused = launch()
    assert refused.wait() == 1 and f"the log is damaged at block {number}" in refused.log

    # Had the power gone while it was being written, no witness would have said that it is durable.
    overwrite(volume, WITNESS_BLOCKS)
    appliance = boot()
    assert appliance.connect()("DBSIZE") == 99
    logged.verify(appliance.connect, range(99))


def test_check_refuses_what_it_cannot_check(boot, volume, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("not a volume\n" * 100_000)
    boot("--size", "64M")
    causes = {"missing": "No such file", ".": "directory", "empty": "", "text": "", volume.name: "using it"}
    for name, cause in causes.items():
        result = pavo("check", tmp_path / name)
        [line] = result.stderr.splitlines()
        assert (result.returncode, result.stdout) == (1, "")
        assert line.startswith("pavo: error: ") and cause in line


def test_a_volume_that_was_cut_short_is_refused(launch, boot, volume):
    appliance = boot("--size", "128M")
    DataSet(70, 1 << 20).write(appliance.connect)
    appliance.stop()
    os.truncate(volume, 64 << 20)
    assert check(volume).returncode == 1
    assert launch().wait() == 1


def test_check_draws_a_progress_bar_only_on_a_terminal(volume, logged):
    assert check(volume).stderr == ""
    terminal, its_end = pty.openpty()
    subprocess.run([PAVO, "check", volume], stderr=its_end, env={"TERM": "xterm"}, check=True)
    os.set_blocking(terminal, False)
    assert re.search(rb"checking .*\d+%", os.read(terminal, 1 << 16))
    os.close(terminal)
    os.close(its_end)
