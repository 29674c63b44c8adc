"""A replica applies whatever its primary applied, and reads whatever its primary wrote."""

import itertools

from harness.client import Error, encode
from harness.waiting import wait_until
from replication.contents import run
from replication.facts import assert_same
from replication.peers import ask, info, keep_up, program

PAVO, REDIS_7, REDIS_8, VALKEY = 7001, 7002, 7003, 7004
PORTS = {"redis-7": REDIS_7, "redis-8": REDIS_8, "valkey-9": VALKEY}
UNCOUNTED = ("entries-read", "lag")
PACKING = ("--hash-max-listpack-value", "3000000", "--zset-max-listpack-value", "3000000")
# One of its pending entries has been deleted.
GROUP = [
    ["XADD", "stream16378", "2-1", "f", "v"],
    ["XGROUP", "CREATE", "stream16378", "g", 0],
    ["XREADGROUP", "GROUP", "g", "c", "STREAMS", "stream16378", ">"],
    ["XDEL", "stream16378", "2-1"],
]


def follow(replica, primary):
    assert ask(replica, "REPLICAOF", *primary.address) == "OK"
    keep_up(replica, primary)


def packed_writes(lengths):
    """In each, a short item follows one that ends in a length of two forms."""
    for length in lengths:
        value = b"x" * length
        yield ["XADD", f"stream{length}", "1-1", "f", value, "g", "y"]
        yield ["XADD", f"names{length}", "1-1", value, "v", "g", "y"]
        yield ["RPUSH", f"list{length}", "a", value, "y"]
        yield ["HSET", f"hash{length}", "f", value, "g", "y"]
        if length < 1 << 20:
            yield ["ZADD", f"zset{length}", 1, value, 2, "y"]
            yield ["SADD", f"set{length}", value, "y"]


def test_both_forms_of_listpack_are_read_and_written(redis_at, pavo_at, soak):
    pavo, servers = pavo_at(PAVO), []
    longest = list(packed_writes([2097146]))
    writes = [*packed_writes((125, 126, 16377, 16378, 16379)), *(longest if soak else longest[:1])]
    for peer, port in PORTS.items():
        sets = ("--set-max-listpack-value", "3000000") if peer != "redis-7" else ()
        options = (*PACKING, *sets, "--list-max-listpack-size", "-5", "--sanitize-dump-payload", "yes")
        options += ("--enable-debug-command", "yes")
        server = redis_at(port, *options, program=program(peer))
        servers.append(server)
        with server.connect() as theirs, pavo.connect() as ours:
            run(theirs, [*writes, *GROUP])
            assert theirs("OBJECT", "ENCODING", "hash16378") == b"listpack"
            follow(pavo, server)
            assert_same(pavo, server)

            run(ours, [["REPLICAOF", "NO", "ONE"], ["FLUSHALL"]])
            run(ours, [["RESTORE", key, 0, theirs("DUMP", key)] for _, key, *_ in writes])
            assert_same(pavo, server)

            # A new history makes the sync a full one. The payloads after it have each form that has come so far.
            theirs("DEBUG", "CHANGE-REPL-ID")
            follow(server, pavo)
            assert_same(server, pavo)
            for other in servers:
                run(ours, [["RESTORE", key, 0, ask(other, "DUMP", key), "REPLACE"] for _, key, *_ in writes])
                keep_up(server, pavo)
                assert_same(server, pavo)

            ours("CONFIG", "SET", "dump-listpack-form", "old" if peer == "redis-7" else "new")
            run(theirs, [["REPLICAOF", "NO", "ONE"], ["FLUSHALL"]])
            run(theirs, [["RESTORE", key, 0, ours("DUMP", key)] for _, key, *_ in writes])
            assert_same(server, pavo)
            ours("CONFIG", "SET", "dump-listpack-form", "auto")


def edges_of_bit_fields():
    for (sign, width), overflow in itertools.product(
        [("i", 1), ("i", 2), ("i", 8), ("i", 63), ("i", 64), ("u", 1), ("u", 8), ("u", 63)], ["WRAP", "SAT", "FAIL"]
    ):
        half, kind = 1 << (width - 1), f"{sign}{width}"
        near = (0, half, -half, 2 * half, -2 * half, 2**63, -(2**63), half - 2**63, 2**63 - half)
        values = sorted({edge + step for edge in near for step in (-1, 0, 1) if -(2**63) <= edge + step < 2**63})
        for start, action in itertools.product((0, -1, half - 1, -half), ("SET", "INCRBY")):
            words = ["BITFIELD", f"bits {kind} {overflow} {start} {action}"]
            for at, value in enumerate(values):
                words += ["OVERFLOW", "WRAP", "SET", kind, f"#{at}", start]
                words += ["OVERFLOW", overflow, action, kind, f"#{at}", value]
            yield words


def test_ordinary_traffic_is_applied(redis_at, pavo_at):
    """The replica's own limits and users are for its clients."""
    replica = pavo_at(PAVO, "proto-max-bulk-len=1mb")
    primary = redis_at(REDIS_7)
    with replica.connect() as ours, primary.connect() as theirs:
        fields = list(edges_of_bit_fields())
        assert ours.pipeline(fields) == theirs.pipeline(fields)
        theirs("FLUSHALL")
    follow(replica, primary)
    ask(replica, "ACL", "SETUSER", "default", "resetkeys", "~nothing")
    with primary.connect() as client:
        run(client, [["PFADD", "seen", "a", "b"], ["PFCOUNT", "seen"], ["PFADD", "seen", "c"], ["PFCOUNT", "seen"]])
        run(client, (["XADD", "s", "MAXLEN", "~", 150, "LIMIT", 200, f"{n}-1", "f", n] for n in range(1, 400)))
        run(client, [["XTRIM", "s", "MINID", "~", 350, "LIMIT", 500], ["XDEL", "s", "399-1"], ["XSETID", "s", "398-1"]])
        run(client, [["XGROUP", "CREATE", "s", "g", 0], ["XREADGROUP", "GROUP", "g", "c", "STREAMS", "s", ">"]])
        run(client, [["XADD", "t", f"{n}-1", "f", n] for n in range(1, 9)] + [["XGROUP", "CREATE", "t", "g", 0]])
        run(client, [["XREADGROUP", "GROUP", "g", "c", "COUNT", 3, "STREAMS", "t", ">"]])
        run(client, [["SETBIT", "far", 20_000_000, 1], ["SETRANGE", "far", 3 << 20, "x"], ["APPEND", "far", "y"]])
        run(client, [["RPUSH", "l", "seen", "far"], ["SORT", "l", "BY", "no*", "GET", "*", "STORE", "sorted"], *fields])
    keep_up(replica, primary)
    ask(replica, "ACL", "SETUSER", "default", "allkeys")
    assert_same(replica, primary, but_for=UNCOUNTED)
    assert ask(replica, "XINFO", "GROUPS", "t")[0][-4:] == [b"entries-read", 3, b"lag", 5]

    valkey = redis_at(VALKEY, program=program("valkey-9"))
    library = (
        "#!lua name={0}\nlocal found = {1}\nserver.register_function('{0}', function() return server.call('PING') end)"
    )
    ask(valkey, "FUNCTION", "LOAD", library.format("before", 1))
    follow(replica, valkey)
    with valkey.connect() as client:
        run(client, [["FUNCTION", "LOAD", library.format("after", 1)], ["SADD", "set", "a"]])
        run(client, [["RPUSH", "list", 1, 2], ["LSET", "list", 2**32 + 1, 3]])
        run(client, [["RESTORE", "copy", 9_000_000, client("DUMP", "set")]])
        run(client, [["FUNCTION", "RESTORE", client("FUNCTION", "DUMP"), "FLUSH"]])
        keep_up(replica, valkey)
        assert_same(replica, valkey)
        assert [ask(replica, "FCALL", name, 0) for name in ("before", "after")] == ["PONG", "PONG"]

        run(client, [["FUNCTION", "LOAD", library.format("foreign", "server.VALKEY_VERSION .. ''")], ["SET", "on", 1]])
        keep_up(replica, valkey)
        assert len(ask(replica, "FUNCTION", "LIST")) == 3
        replica.wait_for("library 'foreign' does not load")
    assert (info(primary, "sync_full"), info(valkey, "sync_full")) == (1, 1)


BLOCKING = [
    (["BLPOP", "k", 0], ["RPUSH", "k", 1]),
    (["BRPOP", "k", 0], ["RPUSH", "k", 1]),
    (["BLMOVE", "k", "to", "LEFT", "LEFT", 0], ["RPUSH", "k", 1]),
    (["BRPOPLPUSH", "k", "to", 0], ["RPUSH", "k", 1]),
    (["BLMPOP", 0, 1, "k", "LEFT"], ["RPUSH", "k", 1]),
    (["BZPOPMIN", "k", 0], ["ZADD", "k", 1, 1]),
    (["BZPOPMAX", "k", 0], ["ZADD", "k", 1, 1]),
    (["BZMPOP", 0, 1, "k", "MIN"], ["ZADD", "k", 1, 1]),
    (["XREADGROUP", "GROUP", "g", "c", "BLOCK", 0, "STREAMS", "s", ">"], ["XADD", "s", "*", "f", 1]),
]


def test_blocked_clients_count_for_wait_and_hear_of_a_new_role(pavo_at):
    primary = pavo_at(PAVO)
    with primary.connect() as client, primary.connect() as silent:
        client("XGROUP", "CREATE", "s", "g", 0, "MKSTREAM")
        # This replica acknowledges the start of the stream, and nothing after it.
        silent.send(encode("PSYNC", "?", -1))
        wait_until(lambda: "state=online" in (info(primary, "slave0") or ""), "the replica to be listed")
        for blocking, write in BLOCKING:
            with primary.connect() as waiter:
                waiter.send(encode(*blocking))
                wait_until(lambda: info(primary, "blocked_clients") == 1, "the client to block")
                client(*write)
                assert not isinstance(waiter.reply(), Error | None)
                assert waiter("WAIT", 1, 1) == 0, blocking
                silent.send(encode("REPLCONF", "ACK", info(primary, "master_repl_offset")))
                assert waiter("WAIT", 1, 0) == 1

        commands = [blocking for blocking, _ in BLOCKING] + [["XREAD", "BLOCK", 0, "STREAMS", "s", "$"], ["WAIT", 2, 0]]
        waiters = [primary.connect() for _ in commands]
        waits = client.info()["cmdstat_wait"]
        for waiter, command in zip(waiters, commands, strict=True):
            waiter.send(encode(*command))
        wait_until(lambda: info(primary, "blocked_clients") >= len(commands) - 1, "the clients to block")
        wait_until(lambda: client.info()["cmdstat_wait"] != waits, "WAIT to begin")
        assert client("REPLICAOF", "127.0.0.1", REDIS_7) == "OK"
        for waiter in waiters:
            with waiter:
                assert waiter.reply().code == "UNBLOCKED" and waiter.socket.recv(1) == b""
