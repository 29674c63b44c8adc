"""Transactions and commands that are larger than a replica's memory, and data that fills most of its volume."""

import random
import socket
from contextlib import contextmanager, suppress

import pytest

from harness import MIB
from harness.appliance import pavo
from harness.client import Error
from harness.waiting import wait_until
from replication.contents import assert_equal, run
from replication.peers import ask, catch_up, info, keep_up

PRIMARY, REPLICA, LAST, NOBODY = 7001, 7002, 7003, 7009
FOLLOW = f"replicaof=127.0.0.1 {PRIMARY}"
BACKLOG = ("--repl-backlog-size", "400mb")
VALUE_BYTES = 50_000


def transaction(mebibytes, name):
    rng = random.Random(name)
    yield ["MULTI"]
    for number in range(mebibytes * MIB // VALUE_BYTES):
        yield from (["SET", f"{name}{number}", rng.randbytes(VALUE_BYTES)], ["INCR", "count"])
    yield from (["SELECT", 3], ["SET", name, rng.randbytes(300_000)], ["SELECT", 0], ["EXEC"])


def calls(replica, command):
    with replica.connect() as client:
        return int(client.info("commandstats").get(f"cmdstat_{command}", "calls=0").split(",")[0].split("=")[1])


def test_a_large_transaction_is_all_or_nothing(redis_at, pavo_at, soak):
    primary, replica = redis_at(PRIMARY, *BACKLOG), pavo_at(REPLICA, FOLLOW)
    ask(primary, "SET", "count", 0)
    keep_up(replica, primary)
    offset = info(replica, "master_repl_offset")
    with primary.connect() as client:
        run(client, transaction(200 if soak else 40, "cut"))
    wait_until(lambda: calls(replica, "incr") > 100, "a part to be applied")
    replica.kill()

    replica = pavo_at(REPLICA, f"replicaof=127.0.0.1 {NOBODY}")
    assert "has been undone" in replica.log
    assert (ask(replica, "GET", "count"), ask(replica, "DBSIZE")) == (b"0", 1)
    assert offset <= info(replica, "master_repl_offset") < offset + 100
    ask(replica, "REPLICAOF", "127.0.0.1", PRIMARY)
    whole = ask(primary, "GET", "count")
    with replica.connect() as reader:
        wait_until(lambda: [b"0", whole].index(reader("GET", "count")), "the whole transaction")
    keep_up(replica, primary)
    assert_equal(replica, primary)
    assert (info(primary, "sync_full"), ask(replica, "PAVO.SNAPSHOT", "LIST")) == (1, [])

    with primary.connect() as client:
        *most, last = transaction(6, "bad")
        run(client, [*most, ["SET", "k" * 70_000, 1], last])
    wait_until(lambda: "the limit is 65536" in (info(replica, "master_link_error") or ""), "the link to stop")
    assert ask(replica, "MGET", "count", "bad0") == [whole, None]


def large_commands(mebibytes, client):
    rng = random.Random(1)
    values = [rng.randbytes(5000) for _ in range(int(mebibytes * MIB) // 5000)]
    pairs = [word for number, value in enumerate(values) for word in (f"k{number}", value)]
    yield ["RPUSH", "list", *values]
    yield ["RESTORE", "restored", 9_000_000, client("DUMP", "list")]
    yield ["LPOP", "list", len(values) - 3]
    yield ["MSETNX", "first", rng.randbytes(300_000), *pairs, "last", rng.randbytes(300_000)]
    yield ["HSET", "hash", *pairs]
    yield ["ZADD", "zset", "GT", "CH", *(word for pair in enumerate(values) for word in pair)]
    yield ["APPEND", "k0", b"".join(values)]
    yield ["SETRANGE", "k1", 77, b"".join(values)]
    yield ["RESTORE", "string", 0, client("DUMP", "k1")]
    yield ["DEL", *range(700_000 if mebibytes > 10 else 35_000), "k2"]


def test_large_commands_pass_along_a_chain(redis_at, pavo_at, soak):
    """On 64M, a command of over 2 MiB is taken in pieces."""
    primary, replica = redis_at(PRIMARY, *BACKLOG), pavo_at(REPLICA, FOLLOW, memory="128M" if soak else "64M")
    keep_up(replica, primary)
    last = redis_at(LAST, "--replicaof", "127.0.0.1", str(REPLICA))
    keep_up(last, replica)
    with primary.connect() as client:
        for length in (256 * 1024, 256 * 1024 + 1, 150 * MIB if soak else MIB):
            client("SET", f"set{length}", random.Random(length).randbytes(length))
        for command in large_commands(40 if soak else 2.2, client):
            assert not isinstance(client(*command), Error)
        # Each bit rewrites 16 KiB, so this short transaction outgrows its batch after the value has been used.
        bits = [["SETBIT", "bits", (number << 17) - 1, 1] for number in range(1, 600 if soak else 300)]
        run(client, [["MULTI"], ["SET", "used", b"u" * 300_000], *bits, ["EXEC"]])
    keep_up(replica, primary)
    keep_up(last, replica)
    assert_equal(replica, primary)
    assert_equal(last, primary)
    assert (info(primary, "sync_full"), info(replica, "sync_full"), info(replica, "sync_partial_ok")) == (1, 1, 0)


def fill(server, name, mebibytes, value_bytes):
    rng = random.Random(name)
    with server.connect() as client:
        client("FLUSHALL")
        for number in range(mebibytes * MIB // value_bytes):
            assert client("SET", f"{name}{number}", rng.randbytes(value_bytes)) == "OK"


@contextmanager
def most_of_a_dump(source, replica):
    """Plays a primary that falls silent just before the end of its dump."""
    ask(source, "SAVE")
    dump = (source.directory / "dump.rdb").read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ask(replica, "REPLICAOF", *listener.getsockname())
        with listener.accept()[0] as link:
            while b"PSYNC" not in link.recv(1000):
                link.sendall(b"+OK\r\n")
            with suppress(ConnectionError):
                link.sendall(b"+FULLRESYNC %b 0\r\n$%d\r\n%b" % (b"a" * 40, len(dump), dump[:-100]))
            yield


@pytest.mark.parametrize(
    ("size", "mebibytes", "value_bytes"),
    [
        ("80M", 28, 100_000),
        pytest.param("512M", 380, 4000, marks=pytest.mark.soak),
        pytest.param("256M", 180, 60 * MIB, marks=pytest.mark.soak),
    ],
)
def test_old_data_makes_way_for_a_full_sync(redis_at, boot, tmp_path, size, mebibytes, value_bytes):
    def start(port):
        flags = ("--port", str(REPLICA), "--memory", "128M", "--size", size, "--set", f"replicaof=127.0.0.1 {port}")
        return boot(*flags, isolated=False)

    first, second = redis_at(PRIMARY), redis_at(LAST)
    fill(first, "old", mebibytes, value_bytes)
    fill(second, "new", mebibytes, value_bytes)
    replica = start(PRIMARY)
    keep_up(replica, first)
    with most_of_a_dump(second, replica):
        replica.wait_for(f"its {ask(first, 'DBSIZE')} keys are given up")
        replica.kill()

    assert "no whole data" in pavo("export", replica.volume, tmp_path / "out.rdb").stderr
    replica = start(NOBODY)
    assert {ask(replica, *words).code for words in (["GET", "new0"], ["DBSIZE"], ["SCAN", 0])} == {"LOADING"}
    assert (info(replica, "loading"), info(replica, "slave_priority")) == (1, 0)
    ask(replica, "REPLICAOF", "127.0.0.1", LAST)
    catch_up(replica, second)
    assert_equal(replica, second)

    ask(replica, "REPLICAOF", "127.0.0.1", PRIMARY)
    catch_up(replica, first)
    assert_equal(replica, first)
    assert info(first, "sync_full") == 2 or value_bytes > MIB


@pytest.mark.soak
def test_one_collection_may_fill_most_of_the_volume(redis_at, boot):
    """Its small fields are written many times over on their way down the levels."""
    primary, rng = redis_at(PRIMARY), random.Random(1)
    with primary.connect() as client:
        for _ in range(300):
            client("HSET", "all", *(rng.randbytes(length) for _ in range(1000) for length in (20, 100)))
    replica = boot("--port", str(REPLICA), "--memory", "128M", "--size", "128M", "--set", FOLLOW, isolated=False)
    keep_up(replica, primary)
    assert_equal(replica, primary)
