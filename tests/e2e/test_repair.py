"""Damage costs only what was damaged: before a repair, in an export that skips it, and after a repair."""

import re
import shutil

from harness import KIB
from harness.appliance import pavo
from harness.blocks import (
    INDEX_CLASSES,
    LEAF_CLASSES,
    block_with,
    class_of,
    overwrite,
    written_blocks,
    zero_segment,
)
from harness.client import Error
from harness.console import Console
from harness.data import DataSet, batches
from harness.waiting import wait_until


def unreadable(client, data):
    """The keys that give an error. All others must have their values."""
    lost = []
    for numbers in batches(data.numbers, 200):
        for number, reply in zip(numbers, client.pipeline(("GET", data.key(n)) for n in numbers), strict=True):
            if reply != data.value(number):
                assert isinstance(reply, Error) and reply.code == "IOERR", (number, reply)
                lost.append(number)
    return lost


def scan(client):
    cursor, found = 0, []
    while cursor != b"0":
        cursor, page = client("SCAN", cursor, "COUNT", 500)
        found += page
    return found


def blocks_of(volume, classes):
    return [number for number, block in written_blocks(volume) if class_of(block) in classes]


def test_one_damaged_leaf_costs_its_own_keys(boot, volume, tmp_path):
    data = DataSet(6000, 40)
    appliance = boot("--size", "128M")
    data.write(appliance.connect)
    appliance.stop()
    leaves = blocks_of(volume, LEAF_CLASSES)
    leaf = leaves[len(leaves) // 2]
    overwrite(volume, [leaf])

    failed = pavo("export", volume, tmp_path / "all.rdb")
    assert failed.returncode == 1 and "--skip-damaged" in failed.stderr and not (tmp_path / "all.rdb").exists()
    skipped = pavo("export", "--skip-damaged", volume, tmp_path / "rest.rdb")
    assert skipped.returncode == 0 and f"block {leaf}" in skipped.stderr

    appliance = boot("--set", "l0-size=64kb")
    client, console = appliance.connect(), Console(appliance)
    assert client("PAVO.SCRUB", "START") == "OK"
    wait_until(lambda: client.info("pavo")["scrubs_completed"] == 1, "the scrub")
    assert client.info("pavo")["damaged_blocks"] == 1 and b"block %d " % leaf in client("PAVO.SCRUB", "REPORT")[0]
    assert b"\npavo_damaged_blocks 1\n" in console.request("GET", "/metrics").body
    assert "damage" in [warning["id"] for warning in console("GET", "/api/stats")["warnings"]]

    lost = unreadable(client, data)
    whole = [number for number in data.numbers if number not in lost]
    assert 0 < len(lost) < 100 and f"exported {len(whole)} keys" in skipped.stderr
    for listed in (client("KEYS", "*"), scan(client)):
        assert [key for key in listed if not isinstance(key, Error)] == list(map(data.key, whole))
        assert [key.code for key in listed if isinstance(key, Error)] == ["IOERR"]

    # Many merges pass over the leaf's keys, and one of those is restored.
    for _ in range(3):
        data.write(appliance.connect, [*whole, lost[0]])
    assert client("DEL", data.key(lost[1])) == 1 and client("GET", data.key(lost[1])) is None
    assert client.info("pavo")["drains"] > 0
    assert client("SET", data.key(lost[1]), data.value(lost[1])) == "OK"
    appliance.kill()
    shutil.copy(volume, tmp_path / "flushed.vol")
    appliance = boot()
    client = appliance.connect()
    assert unreadable(client, data) == lost[2:]
    [report] = [line for line in client("PAVO.REPAIR") if b"block %d " % leaf in line]
    assert data.key(lost[0]) in report
    assert (client("DBSIZE"), client.info("pavo")["damaged_blocks"]) == (len(whole) + 2, 0)
    assert client("GET", data.key(lost[2])) is None
    data.verify(appliance.connect, [*whole, *lost[:2]])
    appliance.stop()
    assert pavo("check", volume).returncode == 0

    client = boot(volume=tmp_path / "flushed.vol").connect()
    assert client.pipeline([["FLUSHALL"], ["SET", "after", 1], ["KEYS", "*"]]) == ["OK", "OK", [b"after"]]


def test_a_lost_segment_of_index_nodes_costs_nothing(boot, volume):
    data = DataSet(6000, 40)
    appliance = boot("--size", "128M")
    data.write(appliance.connect)
    appliance.stop()
    zero_segment(volume, blocks_of(volume, INDEX_CLASSES)[0])
    assert pavo("check", volume).returncode == 1
    appliance = boot()
    data.verify(appliance.connect)
    appliance.stop()
    assert "no data was given up" in pavo("repair", volume).stdout
    assert pavo("check", volume).returncode == 0


def test_a_lost_segment_of_the_log_is_noticed_and_costs_its_own_keys(launch, boot, volume, tmp_path):
    data = DataSet(1000, 8000)
    appliance = boot("--size", "256M")
    data.write(appliance.connect)
    appliance.kill()
    zero_segment(volume, block_with(volume, data.key(400)))
    checked, refused = pavo("check", volume), launch()
    assert checked.returncode == 1 and "durable batches" in checked.stdout
    assert refused.wait() == 1 and "log-damage=repair" in refused.log

    exported = pavo("export", "--skip-damaged", volume, tmp_path / "rest.rdb")
    shutil.copy(volume, tmp_path / "copy.vol")
    repaired = pavo("repair", tmp_path / "copy.vol")
    [lost] = map(int, re.findall(r"(\d+) or more batches of writes are lost", repaired.stdout))
    assert lost < 262 and f"exported {1000 - lost} keys" in exported.stderr
    assert pavo("check", tmp_path / "copy.vol").returncode == 0

    appliance = boot("--set", "log-damage=repair")
    client = appliance.connect()
    kept = [number for number in data.numbers if client("EXISTS", data.key(number))]
    assert len(kept) == client("DBSIZE") == 1000 - lost and f"{lost} or more batches" in appliance.log
    data.verify(appliance.connect, kept)
    appliance.stop()
    assert pavo("check", volume).returncode == 0


def test_damaged_values_do_not_keep_a_volume_full(boot, volume):
    data = DataSet(1800, 16 * KIB)
    appliance = boot("--size", "96M")
    data.write(appliance.connect)
    appliance.stop()
    overwrite(volume, [n for n, block in written_blocks(volume) if re.search(rb"<\d{7}[05]0\.\d{7}>", block)])

    appliance = boot()
    client = appliance.connect()
    lost = unreadable(client, data)
    data.delete(appliance.connect, [number for number in data.numbers if number not in lost])
    more = DataSet(1800, 16 * KIB, prefix=b"more:")
    more.write(appliance.connect)
    assert all(client("GET", data.key(number)).code == "IOERR" for number in lost)
    appliance.stop()
    listed = re.findall(r'key "key:(\d+)": lost', pavo("repair", volume).stdout)
    assert list(map(int, listed)) == lost and len(lost) >= 36
    assert pavo("check", volume).returncode == 0
