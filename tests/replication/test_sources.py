"""Each kind of source that `pavo import` takes, its flags, and `pavo export` into a pipe."""

import gzip
import random
import shutil
import subprocess

import pytest

from harness import PAVO as COMMAND
from harness.appliance import pavo
from harness.waiting import wait_until
from replication.contents import assert_equal, contents, fill, recent_writes, run
from replication.peers import NEWER, ask, info, program
from replication.test_dumps import fingerprint, saved, succeed

SOURCE, PAVO, READER = 7001, 7002, 7003
LOGGED = ("--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0")


def write_recent(server, rounds):
    rng = random.Random(rounds)
    with server.connect() as client:
        for _ in range(rounds):
            client.pipeline(recent_writes(rng))
        second = int(client("TIME")[0]) + 2
        wait_until(lambda: int(client("TIME")[0]) >= second, "the brief keys to expire")


def rewrite(server):
    ask(server, "BGREWRITEAOF")
    fields = ("aof_rewrite_in_progress", "aof_rewrite_scheduled")
    wait_until(lambda: not any(info(server, field) for field in fields), "the log to be rewritten")


def piped(data, *arguments):
    return subprocess.run([COMMAND, *arguments], input=data, capture_output=True, timeout=600)


@pytest.mark.parametrize(
    ("peer", "preamble"),
    [("redis-8", "yes"), ("valkey-9", "no"), pytest.param("redis-6", "yes", marks=pytest.mark.soak)],
)
def test_an_append_only_log_goes_in(peer, preamble, redis_at, pavo_at, tmp_path):
    source = redis_at(SOURCE, *LOGGED, "--aof-use-rdb-preamble", preamble, program=program(peer))
    fill(source, 1)
    write_recent(source, 200)
    rewrite(source)
    write_recent(source, 300)
    log = source.directory / ("appendonly.aof" if peer == "redis-6" else "appendonlydir")
    succeed("import", log, tmp_path / f"{PAVO}.vol", "--size", "128M")
    # A log of commands cannot say that a deleted entry is pending, so the model is what its own server makes of it.
    source.kill()
    source = redis_at(SOURCE, *LOGGED, program=program(peer))
    wait_until(lambda: info(source, "loading") == 0, "the log to load")
    assert_equal(pavo_at(PAVO), source)


def test_a_damaged_log_names_the_place_and_changes_nothing(redis_at, tmp_path):
    source, volume, copy = redis_at(SOURCE, *LOGGED), tmp_path / "old.vol", tmp_path / "copy"
    with source.connect() as client:
        run(client, [["SET", "a", 1], ["MULTI"], ["SET", "b", 2], ["SET", "c", 3], ["EXEC"]])
    shutil.copytree(source.directory / "appendonlydir", copy)
    [increment], [manifest], [base] = (list(copy.glob(f"*.{end}")) for end in ("incr.aof", "manifest", "rdb"))
    whole, listing = increment.read_bytes(), manifest.read_text()
    manifest.write_bytes(b"\xef\xbb\xbf# copied by hand\r\n" + listing.replace("\n", " \r\n").encode() + b"\r\n")
    succeed("import", copy, volume, "--size", "64M")
    before, multi, value = fingerprint(volume), whole.index(b"*1\r\n$5\r\nMULTI"), whole.index(b"$1\r\n1")
    for data, cause in [
        (whole[:-3], "cut short"),
        (whole[: whole.rindex(b"*1")], f"the transaction that starts at byte {multi}"),
        (whole[:multi] + b"?" + whole[multi + 1 :], f"damaged at byte {multi}"),
        (whole[:value] + b"$99999999999999" + whole[value + 2 :], "byte"),
    ]:
        increment.write_bytes(data)
        result = pavo("import", copy, volume)
        assert result.returncode == 1 and cause in result.stderr and increment.name in result.stderr, result.stderr
    assert "import the folder" in pavo("import", base, volume).stderr
    increment.unlink()
    assert increment.name in pavo("import", copy, volume).stderr
    assert fingerprint(volume) == before


@pytest.mark.parametrize("peer", NEWER)
def test_a_gzipped_dump_goes_through_pipes(peer, redis_at, pavo_at, tmp_path):
    source, volume = redis_at(SOURCE, program=program(peer)), tmp_path / f"{PAVO}.vol"
    ask(source, "SET", "replaced", 1)
    ask(source, "FUNCTION", "LOAD", "#!lua name=replaced\nredis.register_function('gone', function() end)")
    (tmp_path / "dump.gz").write_bytes(gzip.compress(saved(source).read_bytes()))
    succeed("import", tmp_path / "dump.gz", volume, "--size", "128M")
    old = piped(b"", "export", volume, "-").stdout
    assert old.startswith(b"REDIS0010")

    with source.connect() as client:
        run(client, [["FLUSHALL"], ["FUNCTION", "FLUSH"]])
    fill(source, 1)
    write_recent(source, 300)
    packed = gzip.compress(saved(source).read_bytes(), 1)
    cut = piped(packed[: len(packed) // 2], "import", "-", volume, "--replace")
    assert cut.returncode == 1 and b"cut short" in cut.stderr and b"byte" in cut.stderr, cut.stderr
    assert b"replaced" in piped(b"", "export", volume, "-").stdout
    assert piped(packed, "import", "-", volume, "--replace").returncode == 0

    (tmp_path / str(READER)).mkdir()
    exported = piped(b"", "export", volume, "-", "--dialect", peer.partition("-")[0])
    (tmp_path / str(READER) / "dump.rdb").write_bytes(exported.stdout)
    reader = redis_at(READER, "--sanitize-dump-payload", "yes", program=program(peer))
    wait_until(lambda: info(reader, "loading") == 0, "the dump to load")
    assert contents(reader) == contents(pavo_at(PAVO)) == contents(source)


@pytest.mark.parametrize("name", ["dump.rdb", "appendonlydir"])
def test_what_is_unsupported_is_listed_and_left_out_only_when_asked(name, redis_at, pavo_at, tmp_path):
    source = redis_at(SOURCE, *LOGGED, "--databases", "32", program=program("redis-8"))
    path, volume = source.directory / name, tmp_path / f"{PAVO}.vol"
    with source.connect() as client:
        run(client, [["SET", "first", 1], ["ARSET", "one", 0, "a"], ["ARSET", "two", 5, "b"], ["SET", "last", 2]])
        run(client, [["SET", "k" * 70_000, 1], ["SELECT", 20], ["SET", "far", 1], ["SAVE"]])
    checked = pavo("import", path, volume, "--check")
    lines = checked.stdout.splitlines()
    assert (checked.returncode, len(lines)) == (1, 3), checked
    for parts in (("2 x", "array", 'key "'), ("1 x", "64 KiB", "kkk"), ("1 x", "above 15", '"far" of database 20')):
        assert any(all(part in line for part in parts) for line in lines), (parts, lines)
    assert pavo("import", path, "--check", "--skip-unsupported").returncode == 0
    assert "--skip-unsupported" in pavo("import", path, volume).stderr and not volume.exists()
    assert pavo("import", path, volume, "--size", "64M", "--skip-unsupported").stderr.count("left out") == 3
    assert sorted(ask(pavo_at(PAVO), "KEYS", "*")) == [b"first", b"last"]
