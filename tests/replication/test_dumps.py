"""`pavo import`, `pavo export`, and `redis-cli --rdb`."""

import hashlib
import random
import subprocess

import pytest

from harness.appliance import pavo
from harness.console import Console
from harness.waiting import wait_until
from replication.contents import Writer, assert_equal, contents, fill
from replication.peers import ask, catch_up, info, program

SOURCE, PAVO, READER = 7001, 7002, 7003


def saved(server):
    assert ask(server, "SAVE") == "OK"
    return server.directory / "dump.rdb"


def succeed(*arguments):
    result = pavo(*arguments)
    assert result.returncode == 0, result.stderr


def load_into_redis(redis_at, dump, server="redis-server"):
    subprocess.run(["redis-check-rdb", dump], check=True, capture_output=True)
    reader = redis_at(READER, "--dir", str(dump.parent), "--dbfilename", dump.name, program=server)
    wait_until(lambda: info(reader, "loading") == 0, "the dump to load")
    return reader


def fingerprint(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha1").digest()


@pytest.mark.parametrize("peer", ["redis-7", "redis-8", "valkey-9"])
def test_a_dump_goes_in_and_comes_out(peer, redis_at, pavo_at, tmp_path):
    source, volume = redis_at(SOURCE, program=program(peer)), tmp_path / f"{PAVO}.vol"
    fill(source, 4)
    succeed("import", saved(source), volume, "--size", "128M")
    appliance = pavo_at(PAVO)
    assert_equal(appliance, source)
    assert ask(appliance, "FCALL", "answer", 0) == 42
    assert "is using it" in pavo("export", volume, tmp_path / "out.rdb").stderr
    appliance.kill()

    before = fingerprint(volume)
    succeed("export", volume, tmp_path / "out.rdb")
    assert fingerprint(volume) == before
    assert_equal(load_into_redis(redis_at, tmp_path / "out.rdb", program(peer)), source)
    succeed("check", volume)


def test_an_import_adds_to_what_is_there(redis_at, pavo_at, tmp_path):
    source, volume = redis_at(SOURCE), tmp_path / f"{PAVO}.vol"
    ask(source, "MSET", "kept", 1, "long", "replaced")
    succeed("import", saved(source), volume, "--size", "128M")
    ask(source, "DEL", "kept")
    fill(source, 1)
    succeed("import", saved(source), volume)
    ask(source, "SET", "kept", 1)
    appliance = pavo_at(PAVO)
    assert_equal(appliance, source)
    assert ask(appliance, "DBSIZE") == ask(source, "DBSIZE")


def test_a_bad_dump_changes_nothing(redis_at, tmp_path):
    source, volume, bad = redis_at(SOURCE), tmp_path / "old.vol", tmp_path / "bad.rdb"
    fill(source, 1)
    whole, rng = saved(source).read_bytes(), random.Random(2)
    succeed("import", saved(source), volume, "--size", "64M")
    before = fingerprint(volume)
    flips = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in rng.sample(range(9, len(whole)), 10)]
    cases = [(whole[: rng.randrange(len(whole))], "cut short") for _ in range(5)] + [(flip, "") for flip in flips]
    for data, cause in [
        *cases,
        (b"", "it is empty"),
        (b"not a dump at all", "not a Redis dump"),
        (b"REDIS0099", "newer"),
    ]:
        bad.write_bytes(data)
        result = pavo("import", bad, volume)
        assert result.returncode == 1 and cause in result.stderr and result.stderr.count("\n") == 1, result.stderr
    assert fingerprint(volume) == before
    assert pavo("import", bad, tmp_path / "new.vol").returncode == 1 and not (tmp_path / "new.vol").exists()
    bad.write_bytes(whole)
    assert "not a Pavo volume" in pavo("import", saved(source), bad).stderr


def test_a_dump_that_does_not_fit_leaves_the_old_keys(redis_at, pavo_at, tmp_path):
    source, volume = redis_at(SOURCE), tmp_path / f"{PAVO}.vol"
    ask(source, "SET", "old", 1)
    succeed("import", saved(source), volume, "--size", "64M")
    before = contents(source)
    fill(source, 60)
    assert "the volume is full" in pavo("import", saved(source), volume).stderr
    appliance = pavo_at(PAVO)
    assert contents(appliance) == before
    wait_until(lambda: ask(appliance, "SET", "new", bytes(8 << 20)) == "OK", "the space to come back")


def test_redis_cli_takes_a_backup_under_load(redis_at, pavo_at, tmp_path):
    appliance, dump = pavo_at(PAVO), tmp_path / "backup.rdb"
    fill(appliance, 4)
    before = contents(appliance)
    with Writer(appliance):
        subprocess.run(["redis-cli", "-p", str(PAVO), "--rdb", dump], check=True, capture_output=True, timeout=300)
    found = contents(load_into_redis(redis_at, dump))
    assert all(found[key] == value for key, value in before.items() if key[1] != b"counted")
    wait_until(lambda: ask(appliance, "PAVO.SNAPSHOT", "LIST") == [], "the snapshot to be dropped")


def test_the_console_shows_the_copies_and_gives_a_backup(redis_at, pavo_at, tmp_path):
    primary, replica = pavo_at(SOURCE), pavo_at(PAVO, f"replicaof=127.0.0.1 {SOURCE}")
    fill(primary, 1)
    catch_up(replica, primary)
    console = Console(primary)
    wait_until(lambda: console("GET", "/api/replication")["replicas"][0]["lag_bytes"] == 0, "an acknowledgement")
    assert console("GET", "/api/replication")["replicas"][0]["address"] == f"127.0.0.1:{PAVO}"
    shown = Console(replica)("GET", "/api/replication")
    assert (shown["role"], shown["primary"]["link"]) == ("replica", "up")

    (tmp_path / "backup.rdb").write_bytes(console.request("GET", "/api/backup").body)
    assert_equal(load_into_redis(redis_at, tmp_path / "backup.rdb"), primary)
    ask(primary, "ACL", "SETUSER", "default", "-sync")
    assert console.request("GET", "/api/backup").status == 403
