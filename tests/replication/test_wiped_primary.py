"""A primary that comes back without its data does not take its replica's copy with it."""

import os

import pytest

from harness.console import Console
from harness.waiting import wait_until
from replication.contents import assert_equal, contents, fill, run
from replication.peers import ask, catch_up, info

PRIMARY, REPLICA = 7001, 7002
FOLLOW = ("REPLICAOF", "127.0.0.1", PRIMARY)


def restarted(redis_at, primary, *commands):
    """From its last dump, if it has one. The commands run before a replica can sync."""
    primary.kill()
    primary = redis_at(PRIMARY, "--requirepass", "closed")
    with primary.connect() as client:
        assert client("AUTH", "closed") == "OK"
        wait_until(lambda: client("PING") == "PONG", "the dump to load")
        run(client, [*commands, ["CONFIG", "SET", "requirepass", ""]])
    return primary


def kept(replica):
    """Each snapshot's name, its keys, and those that the primary had."""
    lines = (info(replica, f"sync_snapshot{number}") for number in range(info(replica, "sync_snapshots")))
    rows = ([part.partition("=")[2] for part in line.split(",")] for line in lines)
    return [(name, int(ours), int(theirs)) for name, ours, theirs in rows]


def read_from(replica, snapshot, *words):
    with replica.connect() as client:
        return client.pipeline([("PAVO.SNAPSHOT", "READ", snapshot), words])[1]


def test_a_replica_keeps_what_its_primary_has_lost(redis_at, pavo_at):
    primary, replica = redis_at(PRIMARY, "--repl-backlog-size", "16kb"), pavo_at(REPLICA)
    fill(primary, 1)
    assert ask(replica, *FOLLOW) == "OK"
    catch_up(replica, primary)

    # A gap in the same stream loses nothing.
    with primary.connect() as client:
        run(
            client,
            [["MULTI"], ["CLIENT", "KILL", "TYPE", "replica"], ["DEL", "long"], ["EXEC"], ["SET", "gap", bytes(99999)]],
        )
    catch_up(replica, primary)
    assert info(primary, "sync_full") == 2 and ask(replica, "PAVO.SNAPSHOT", "LIST") == []
    valuable = contents(primary)

    primary = restarted(redis_at, primary)
    catch_up(replica, primary)
    [(name, keys, primary_keys)] = kept(replica)
    assert (keys, primary_keys, ask(replica, "DBSIZE")) == (len(valuable) - 1, 0, 0)
    assert f"the snapshot {name} keeps the old data" in replica.log
    assert any(name in warning["text"] for warning in Console(replica)("GET", "/api/stats")["warnings"])

    # With nothing to lose there is no snapshot. Later ones push out only each other.
    for number in range(6):
        primary = restarted(redis_at, primary, ["SET", f"since{number}", 1])
        catch_up(replica, primary)
    assert [row[1:] for row in kept(replica)] == [(keys, 0), (1, 1), (1, 1), (1, 1)]
    assert len(ask(replica, "PAVO.SNAPSHOT", "LIST")) == 4

    # Older data with the same keys, and a stream that has since passed the replica's.
    assert ask(primary, "SAVE") == "OK" and ask(primary, "SET", "since5", "newer") == "OK"
    catch_up(replica, primary)
    primary = restarted(redis_at, primary, ["SET", "more", bytes(999)])
    catch_up(replica, primary)
    assert (ask(replica, "GET", "since5"), read_from(replica, kept(replica)[-1][0], "GET", "since5")) == (
        b"1",
        b"newer",
    )

    replica.kill()
    replica = pavo_at(REPLICA)
    assert kept(replica)[0] == (name, keys, 0)
    assert ask(replica, "REPLICAOF", "NO", "ONE") == "OK" and ask(replica, "PAVO.SNAPSHOT", "ROLLBACK", name) == "OK"
    assert contents(replica) == valuable and ask(replica, "FCALL", "answer", 0) == 42
    assert ask(primary, "REPLICAOF", "127.0.0.1", REPLICA) == "OK"
    catch_up(primary, replica)
    assert_equal(primary, replica)
    for row in kept(replica):
        assert ask(replica, "PAVO.SNAPSHOT", "DROP", row[0]) == "OK"
    assert info(replica, "sync_snapshots") == 0


def test_where_there_is_no_room_only_a_primary_that_has_data_is_followed(redis_at, boot):
    primary = redis_at(PRIMARY)
    replica = boot("--port", str(REPLICA), "--memory", "128M", "--size", "64M", isolated=False)

    def values(prefix, count):
        return (["SET", f"{prefix}{number}", os.urandom(30_000)] for number in range(count))

    def wait_for_refusal(cause):
        wait_until(lambda: cause in (error := info(replica, "master_link_error") or "") and "seems to" in error, cause)

    with replica.connect() as client:
        count = next(number for number, command in enumerate(values("old", 2000)) if client(*command) != "OK")
    with primary.connect() as client:
        run(client, values("few", 60))
    assert ask(replica, *FOLLOW) == "OK"
    wait_for_refusal("the volume is full")
    assert ask(replica, "DBSIZE") == count and len(ask(replica, "GET", "old0")) == 30_000

    with primary.connect() as client:
        run(client, values("many", count // 2))
    catch_up(replica, primary)
    assert (info(replica, "sync_snapshots"), info(replica, "sync_unkept_keys")) == (0, count)
    assert "sync-unkept" in [warning["id"] for warning in Console(replica)("GET", "/api/stats")["warnings"]]

    with replica.connect() as client:
        run(client, [["PAVO.SNAPSHOT", "CREATE", f"before-sync-{number}"] for number in range(32)])
    primary = restarted(redis_at, primary)
    wait_for_refusal("32 snapshots")
    assert ask(replica, "PAVO.SNAPSHOT", "DROP", "before-sync-0") == "OK"
    catch_up(replica, primary)
    assert [row[1:] for row in kept(replica)] == [(60 + count // 2, 0)]


@pytest.mark.soak
def test_a_snapshot_from_a_sync_that_left_most_keys_gives_way_to_new_data(redis_at, boot):
    primary = redis_at(PRIMARY, "--repl-backlog-size", "64mb")
    replica = boot("--port", str(REPLICA), "--memory", "128M", "--size", "72M", isolated=False)

    def write(numbers):
        with primary.connect() as client:
            run(client, (["SET", number, os.urandom(30_000)] for number in numbers))
        catch_up(replica, primary)

    assert ask(replica, *FOLLOW) == "OK"
    write(range(250))
    assert ask(primary, "SAVE") == "OK"
    write([250])
    primary = restarted(redis_at, primary, ["CONFIG", "SET", "repl-backlog-size", "64mb"])
    catch_up(replica, primary)
    assert [row[1:] for row in kept(replica)] == [(251, 250)]
    while kept(replica):
        count = ask(primary, "DBSIZE")
        write(range(count, count + 50))
    assert "needs the room" in replica.log and ask(replica, "DBSIZE") == ask(primary, "DBSIZE") > 400
