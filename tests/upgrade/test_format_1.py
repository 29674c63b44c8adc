"""Volumes that the release of format 1 wrote open whole."""

from pathlib import Path

import pytest

from harness.appliance import pavo
from harness.blocks import class_of, fingerprint, overwrite, written_blocks
from replication.contents import assert_equal, contents, run
from upgrade.released import after_snapshot, before_snapshot, filler, unpack

FOLDER = Path(__file__).parent / "format-1"
FILLERS = int((FOLDER / "fillers.txt").read_text())


class InSnapshot:
    def __init__(self, appliance, name):
        self.appliance, self.name = appliance, name

    def connect(self):
        client = self.appliance.connect()
        assert client("PAVO.SNAPSHOT", "READ", self.name) == "OK"
        return client


def format_of(volume):
    with volume.open("rb") as file:
        return int.from_bytes(file.read(12)[8:], "little")


@pytest.mark.parametrize("name", ["stopped", "cut", "full"])
def test_it_opens_whole_and_becomes_format_2(boot, volume, redis_at, name):
    unpack(FOLDER, name, volume)
    before = fingerprint(volume)
    assert (pavo("check", volume).returncode, pavo("export", volume, "/dev/null").returncode) == (0, 0)
    assert (fingerprint(volume), format_of(volume)) == (before, 1)

    appliance, redis = boot(), redis_at(7000)
    client = appliance.connect()
    run(redis.connect(), before_snapshot())
    assert_equal(InSnapshot(appliance, "first"), redis)
    run(redis.connect(), [*after_snapshot(), *map(filler, range(FILLERS if name == "full" else 0))])
    assert_equal(appliance, redis)
    assert client("CONFIG", "GET", "maxclients")[1] == b"123"
    assert client("PAVO.PRIORITY", "LIST")[0][:2] == [b"hot:", 5]
    assert appliance.connect()("AUTH", "app", "secret") == "OK"

    changes = [*(["DEL", filler(number)[1]] for number in range(FILLERS)), ["SET", "new", "x" * 100_000]]
    run(client, changes)
    run(redis.connect(), changes)
    appliance.kill()
    assert (format_of(volume), pavo("check", volume).returncode) == (2, 0)
    appliance = boot()
    assert_equal(appliance, redis)
    wanted = contents(InSnapshot(appliance, "first"))
    assert appliance.connect()("PAVO.SNAPSHOT", "ROLLBACK", "first") == "OK"
    assert contents(appliance) == wanted


def test_a_repair_finds_the_databases_when_their_list_is_lost(launch, boot, volume):
    unpack(FOLDER, "stopped", volume)
    keyspaces = b"".join(number.to_bytes(4, "little") for number in (16, 1, 2, 15, 4, 5))
    overwrite(volume, [n for n, block in written_blocks(volume) if keyspaces in block and class_of(block) > 0x20])
    refused = launch()
    assert refused.wait() == 1 and "log-damage=repair" in refused.log

    appliance = boot("--set", "log-damage=repair")
    assert "the list of databases is lost" in appliance.log
    found = set(contents(appliance))
    assert {(0, b"string:late:7"), (3, b"in-3"), (15, b"string:small:1")} <= found and (0, b"flushed") not in found
    appliance.stop()
    assert pavo("check", volume).returncode == 0
