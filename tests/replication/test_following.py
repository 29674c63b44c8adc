"""Pavo as a replica and as a primary, with Redis and with itself."""

import socket
import time

import pytest

from harness.client import Error, encode
from harness.waiting import wait_until
from replication.contents import Writer, assert_equal, fill, run
from replication.peers import ask, catch_up, info, program

PRIMARY, REPLICA, THIRD = 7001, 7002, 7003
FOLLOW = f"replicaof=127.0.0.1 {PRIMARY}"


def settle(replica, primary):
    """The writer's brief keys last up to 0.6 s, and a guest's clock may be a little behind."""
    time.sleep(1.5)
    catch_up(replica, primary)
    assert_equal(replica, primary)


def keep_writing(writer, rounds):
    target = writer.rounds + rounds
    wait_until(lambda: writer.rounds >= target, "more writes")


@pytest.mark.parametrize("peer", ["redis-7", "redis-8", pytest.param("valkey-9", marks=pytest.mark.soak)])
def test_pavo_follows_a_busy_redis(peer, redis_at, pavo_at, soak):
    primary = redis_at(PRIMARY, "--repl-diskless-sync", "no" if peer == "redis-8" else "yes", program=program(peer))
    fill(primary, 500 if soak and peer == "redis-7" else 8)
    replica = pavo_at(REPLICA)
    ask(replica, "SET", "old", "data")
    with Writer(primary) as writer:
        assert ask(replica, "REPLICAOF", "127.0.0.1", PRIMARY) == "OK"
        wait_until(lambda: info(replica, "master_link_status") == "up", "the full sync", 600)
        keep_writing(writer, 1000)
    settle(replica, primary)
    assert info(primary, "sync_full") == 1
    assert ask(replica, "SET", "a", "b").code == "READONLY"
    assert ask(replica, "ROLE")[:4] == [b"slave", b"127.0.0.1", PRIMARY, b"connected"]
    assert ask(primary, "ROLE")[2][0][:2] == [b"127.0.0.1", b"%d" % REPLICA]


@pytest.mark.parametrize("peer", ["redis-7", pytest.param("valkey-9", marks=pytest.mark.soak)])
def test_redis_follows_a_busy_pavo(peer, redis_at, pavo_at, soak):
    server = program(peer)
    primary = pavo_at(PRIMARY, "repl-backlog-size=64kb")
    fill(primary, 500 if soak and peer == "redis-7" else 4)
    with Writer(primary) as writer:
        replica = redis_at(REPLICA, "--replicaof", "127.0.0.1", str(PRIMARY), program=server)
        wait_until(lambda: info(replica, "master_link_status") == "up", "the full sync", 600)
        keep_writing(writer, 1000)
    settle(replica, primary)
    assert "CRITICAL" not in replica.log
    assert info(primary, "sync_full") == 1 and ask(primary, "PAVO.SNAPSHOT", "LIST") == []

    with primary.connect() as client, primary.connect() as waiting:
        assert client.pipeline([["SET", "a", 1], ["WAIT", 1, 0], ["WAIT", 2, 50]]) == ["OK", 1, 1]
        waiting.send(encode("BLPOP", "later", 0))
        wait_until(lambda: info(primary, "blocked_clients") == 1, "the client to block")
        assert client("RPUSH", "later", 1, 2) == 2 and waiting.reply() == [b"later", b"1"]
        assert client("CLIENT", "KILL", "TYPE", "replica") == 1
        client("SET", "during", "the break")
    settle(replica, primary)
    assert (info(primary, "sync_full"), info(primary, "sync_partial_ok")) == (1, 1)


def test_a_replica_keeps_its_old_data_until_a_sync_is_whole(redis_at, pavo_at):
    primary = redis_at(PRIMARY, "--rdb-key-save-delay", "8000")
    fill(primary, 8)
    replica = pavo_at(REPLICA)
    ask(replica, "SET", "old", "data")
    ask(replica, "REPLICAOF", "localhost", PRIMARY)

    def is_halfway():
        assert (ask(replica, "GET", "old"), ask(replica, "DBSIZE")) == (b"data", 1)
        return (info(replica, "master_sync_read_bytes") or 0) > 1 << 20

    wait_until(is_halfway, "the sync to be under way")
    replica.kill()
    replica = pavo_at(REPLICA)
    wait_until(is_halfway, "the sync to start over")
    ask(primary, "CONFIG", "SET", "rdb-key-save-delay", 0)
    ask(primary, "CLIENT", "KILL", "TYPE", "replica")
    wait_until(lambda: info(replica, "master_link_error"), "the cut to be noticed")
    settle(replica, primary)
    assert ask(replica, "GET", "old") is None


def test_a_killed_replica_resumes_with_a_partial_sync(redis_at, pavo_at):
    primary = redis_at(PRIMARY, "--repl-backlog-size", "200mb")
    replica = pavo_at(REPLICA, FOLLOW)
    catch_up(replica, primary)
    assert ask(replica, "REPLICAOF", "127.0.0.1", PRIMARY).startswith("OK Already")
    with Writer(primary) as writer:
        for _ in range(3):
            wait_until(lambda replica=replica: info(replica, "master_link_status") == "up", "the link")
            keep_writing(writer, 200)
            replica.kill()
            replica = pavo_at(REPLICA, FOLLOW)
    settle(replica, primary)
    assert (info(primary, "sync_full"), info(primary, "sync_partial_ok")) == (1, 3)


def test_a_chain_survives_kills_of_its_primary(redis_at, pavo_at):
    primary = pavo_at(PRIMARY)
    fill(primary, 8)
    replica = pavo_at(REPLICA, FOLLOW)
    wait_until(lambda: info(primary, "sync_full") == 1, "the sync to begin")
    primary.kill()
    primary = pavo_at(PRIMARY)
    last = redis_at(THIRD, "--replicaof", "127.0.0.1", str(REPLICA))
    catch_up(replica, primary)
    with Writer(primary) as writer:
        keep_writing(writer, 300)
        primary.kill()
    primary = pavo_at(PRIMARY)
    with Writer(primary) as writer:
        keep_writing(writer, 100)
    settle(replica, primary)
    settle(last, replica)
    assert ask(primary, "PAVO.SNAPSHOT", "LIST") == []

    primary.stop()
    primary = pavo_at(PRIMARY)
    catch_up(replica, primary)
    assert (info(primary, "sync_full"), info(primary, "sync_partial_ok")) == (0, 1)


def test_a_replica_that_stops_reading_is_dropped_at_the_limit(pavo_at):
    primary = pavo_at(PRIMARY, "replica-max-lag=80mb")
    with socket.create_connection(primary.address) as stuck, primary.connect() as client:
        stuck.sendall(encode("PSYNC", "?", -1))
        wait_until(lambda: "state=online" in (info(primary, "slave0") or ""), "the replica to be listed")
        write = [["SET", f"key{number}", bytes(50_000)] for number in range(1000)]
        run(client, write)
        # That is more than the guest would have memory for.
        assert info(primary, "connected_slaves") == 1 and info(primary, "repl_backlog_histlen") > 30 << 20
        run(client, write)
        wait_until(lambda: info(primary, "connected_slaves") == 0, "the replica to be dropped")
    assert "bytes behind, and is dropped" in primary.log


def test_a_slow_replica_gets_what_was_kept_on_the_volume(redis_at, pavo_at):
    primary = pavo_at(PRIMARY, "repl-backlog-size=16kb")
    replica = redis_at(REPLICA, "--replicaof", "127.0.0.1", str(PRIMARY), "--enable-debug-command", "yes")
    catch_up(replica, primary)
    with replica.connect() as sleeper:
        sleeper.send(encode("DEBUG", "SLEEP", 5))
        fill(primary, 20)
    settle(replica, primary)
    assert info(primary, "sync_full") == 1


def test_what_cannot_be_followed_is_named(redis_at, pavo_at):
    primary = redis_at(PRIMARY, "--requirepass", "secret", "--databases", "32")
    replica = pavo_at(REPLICA, FOLLOW)
    assert "neither an IP address nor a host name" in ask(replica, "REPLICAOF", "10.0.0.256", 1).text
    assert ask(replica, "REPLICAOF", "127.0.0.1", 70000) == Error("ERR Invalid master port")

    def wait_for_error(text):
        wait_until(lambda: text in (info(replica, "master_link_error") or ""), text)

    wait_for_error("NOAUTH")
    ask(replica, "CONFIG", "SET", "masterauth", "secret")
    wait_until(lambda: info(replica, "master_link_status") == "up", "the link")
    with primary.connect() as client:
        run(client, [["AUTH", "secret"], ["SET", "near", 1], ["SELECT", 20], ["SET", "far", 1]])
    wait_for_error("Pavo has 16 databases")
    wait_until(lambda: ask(replica, "GET", "near") == b"1", "what came before to be applied")
    wait_until(lambda: info(replica, "master_link_status") == "down", "the link to count as down")
    assert ask(replica, "REPLICAOF", "NO", "ONE") == "OK" and ask(replica, "SET", "a", 1) == "OK"
