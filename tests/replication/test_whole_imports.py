"""`pavo import` gives the whole data, or leaves the old data and names the cause."""

import fcntl
import os
import re
import shutil
import subprocess
import termios
from pathlib import Path

import pytest

from harness import PAVO as PAVO_COMMAND
from harness.appliance import pavo
from harness.waiting import wait_until
from replication.contents import contents, run
from replication.peers import ask, info, program
from replication.test_dumps import PAVO, SOURCE, load_into_redis, saved, succeed


@pytest.mark.parametrize("peer", ["redis-7", "redis-8", "valkey-9"])
def test_no_part_of_an_append_only_log_passes_for_the_whole(peer, redis_at, tmp_path):
    source, volume = redis_at(SOURCE, program=program(peer)), tmp_path / "new.vol"
    ask(source, "SET", "in", "the base")
    dump = saved(source).read_bytes()
    ask(source, "CONFIG", "SET", "appendonly", "yes", "appendfsync", "always")
    wait_until(lambda: info(source, "aof_rewrite_in_progress") == info(source, "aof_rewrite_scheduled") == 0, "a base")
    ask(source, "SET", "only in", "the log")
    folder = source.directory / "appendonlydir"
    [base], [commands] = (list(folder.glob(f"*.{end}")) for end in ("base.rdb", "incr.aof"))

    def assert_refused(path):
        result = pavo("import", path, volume)
        assert result.returncode == 1 and "append-only" in result.stderr and not volume.exists(), result.stderr

    (tmp_path / "copy.rdb").write_bytes(base.read_bytes())
    for path in (base, commands, tmp_path / "copy.rdb"):
        assert_refused(path)
    piped = subprocess.run(
        [PAVO_COMMAND, "import", "/dev/stdin", volume, "--size", "64M"], input=base.read_bytes(), capture_output=True
    )
    assert piped.returncode == 1 and b"append-only" in piped.stderr and not volume.exists()
    base.write_bytes(dump)
    assert_refused(base)


def kill_import_near_its_end(dump, volume):
    """It reads a pipe to its end before it changes a key that was there. Says whether the kill came in time."""
    importer = subprocess.Popen([PAVO_COMMAND, "import", "/dev/stdin", volume], stdin=subprocess.PIPE)
    facts = Path(f"/proc/{importer.pid}")

    def written():
        return int(re.search(r"wchar: (\d+)", (facts / "io").read_text())[1])

    with importer.stdin as pipe:
        pipe.write(dump.read_bytes())
        pipe.flush()
        wait_until(lambda: fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)) == bytes(4), "the dump to be read")
        wait_until(lambda: "(sleeping)" in (facts / "status").read_text(), "the importer to wait for more")
        before = written()
    while importer.poll() is None and written() < before + 300_000:
        pass
    importer.kill()
    importer.wait()
    return "was interrupted" in pavo("check", volume).stderr


def test_an_interrupted_import_is_undone_by_whoever_comes_next(redis_at, pavo_at, tmp_path):
    source, volume, old_dump = redis_at(SOURCE), tmp_path / f"{PAVO}.vol", tmp_path / "old.rdb"

    def make(version, count):
        library = f"#!lua name=both\nredis.register_function('version', function() return '{version}' end)"
        with source.connect() as client:
            run(client, [["FUNCTION", "LOAD", "REPLACE", library]])
            run(
                client,
                (["MSET", *(w for n in range(at, at + 500) for w in (n, version))] for at in range(0, count, 500)),
            )
        return saved(source)

    shutil.copy(make("old", 500), old_dump)
    old, dump = contents(source), make("new", 30_000)

    def interrupt():
        volume.unlink(missing_ok=True)
        succeed("import", old_dump, volume, "--size", "128M")
        return kill_import_near_its_end(dump, volume)

    # On a busy host the import may end first.
    assert any(interrupt() for _ in range(10))

    def mentions(*arguments):
        result = pavo(*arguments)
        assert result.returncode == 0, result.stderr
        return "was interrupted" in result.stderr

    assert mentions("check", volume) and mentions("export", volume, tmp_path / "out.rdb")
    reader = load_into_redis(redis_at, tmp_path / "out.rdb")
    assert contents(reader) == old and ask(reader, "FCALL", "version", 0) == b"old"
    subprocess.run(["cp", "--sparse=always", volume, tmp_path / "copy.vol"], check=True)
    assert mentions("import", old_dump, tmp_path / "copy.vol") and not mentions("check", tmp_path / "copy.vol")
    succeed("export", tmp_path / "copy.vol", tmp_path / "again.rdb")
    assert (tmp_path / "again.rdb").stat().st_size == (tmp_path / "out.rdb").stat().st_size

    appliance = pavo_at(PAVO)
    assert "was interrupted" in appliance.log
    assert contents(appliance) == old and ask(appliance, "FCALL", "version", 0) == b"old"
    assert ask(appliance, "PAVO.SNAPSHOT", "LIST") == []


def test_the_space_of_replaced_values_serves_the_next_import(redis_at, tmp_path):
    source = redis_at(SOURCE)
    with source.connect() as client:
        run(client, (["HSET", number % 10, number, os.urandom(3000)] for number in range(10_000)))
    dump = saved(source)
    for _ in range(3):
        succeed("import", dump, tmp_path / "small.vol", "--size", "128M")


def test_minus_zero_keeps_its_sign(redis_at, pavo_at, tmp_path):
    source, volume = redis_at(SOURCE), tmp_path / f"{PAVO}.vol"
    zeros = [word for number in range(300) for word in ("-0", number)]
    commands = [
        ["ZADD", "small", "-0", "a", 0, "b"],
        ["ZADD", "large", *zeros],
        ["ZADD", "long", 1, "m" * 100, "-0", "a", "-0", "b"],
        ["ZADD", "shrunk", 1, "m" * 100, "-0", "a"],
        ["ZREM", "shrunk", "m" * 100],
        ["ZADD", "plus", *(word for number in range(300) for word in (0, number))],
        ["ZINTERSTORE", "large product", 1, "plus", "WEIGHTS", -1],
        ["ZUNIONSTORE", "small product", 1, "small", "WEIGHTS", -1],
        ["ZRANGESTORE", "part", "long", 0, 1],
    ]

    def scores(server):
        with server.connect() as client:
            return {key: client("ZRANGE", key, 0, -1, "WITHSCORES") for key in client("KEYS", "*")}

    with source.connect() as client:
        run(client, commands)
    wanted = scores(source)
    assert wanted[b"shrunk"][1] == wanted[b"large product"][1] == b"-0" and wanted[b"small"][1] == b"0"
    succeed("import", saved(source), volume, "--size", "64M")
    appliance = pavo_at(PAVO)
    assert scores(appliance) == wanted
    with appliance.connect() as client:
        run(client, [["RESTORE", key, 0, client("DUMP", key), "REPLACE"] for key in wanted])
        assert scores(appliance) == wanted
        run(client, [["FLUSHALL"], *commands])
    assert scores(appliance) == wanted
