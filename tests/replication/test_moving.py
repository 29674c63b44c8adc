"""Moving between Pavo and today's Redis and Valkey: by `FAILOVER` under load, and key by key with `MIGRATE`."""

import random

import pytest

from harness.client import Error, encode
from harness.waiting import wait_until
from replication.contents import Writer, assert_equal, contents, field_deadlines, fill, recent_writes, run
from replication.peers import NEWER, ask, catch_up, info, keep_up, program

PEER, PAVO, OTHER = 7001, 7002, 7003


def let_brief_keys_go(*servers):
    """The writers' short lifetimes are all under a second, by each server's own clock."""
    for server in servers:
        second = int(ask(server, "TIME")[0]) + 2
        wait_until(lambda server=server, second=second: int(ask(server, "TIME")[0]) >= second, "two seconds")


def count_until_refused(client):
    count = None
    while not isinstance(reply := client("INCR", "acknowledged"), Error):
        count = reply
        yield count
    assert reply.code == "READONLY" and count, reply


@pytest.mark.parametrize("peer", ["redis-8", pytest.param("valkey-9", marks=pytest.mark.soak)])
def test_a_live_server_moves_to_pavo_and_back(peer, redis_at, pavo_at, soak):
    checked = ("--sanitize-dump-payload", "yes", "--propagation-error-behavior", "panic")
    source, appliance = redis_at(PEER, *checked, program=program(peer)), pavo_at(PAVO)
    rounds = 5000 if soak else 250
    fill(source, 20 if soak else 1)
    for old, new in ((source, appliance), (appliance, source)):
        with Writer(old, writes=recent_writes) as writer, old.connect() as counter:
            wait_until(lambda: writer.rounds > rounds, "the load")
            # On the way back too, all the data goes through a full sync.
            ask(new, "REPLICAOF", "NO", "ONE")
            ask(new, "FLUSHALL")
            ask(new, "REPLICAOF", *old.address)
            wait_until(lambda old=old: "state=online" in (info(old, "slave0") or ""), "the full sync")
            wait_until(lambda goal=writer.rounds + rounds: writer.rounds > goal, "more load")
            counts = count_until_refused(counter)
            acknowledged = next(counts)
            assert ask(old, "FAILOVER", "TO", *new.address) == "OK"
            acknowledged = max([acknowledged, *counts])
        assert (info(new, "role"), int(ask(new, "GET", "acknowledged"))) == ("master", acknowledged)
        let_brief_keys_go(old, new)
        keep_up(old, new)
        assert_equal(new, old)
        with new.connect() as client:
            assert len(field_deadlines(client, b"fields0", client("HKEYS", "fields0"))) > 0
            assert len(client("FUNCTION", "LIST")) > 1
        assert info(new, "sync_full") == (old is appliance)


def test_a_failover_that_cannot_end_is_called_off(pavo_at):
    primary = pavo_at(PAVO)
    with primary.connect() as client, primary.connect() as silent, primary.connect() as held:
        assert "requires connected replicas" in client("FAILOVER").text
        silent.send(encode("PSYNC", "?", -1))
        wait_until(lambda: "state=online" in (info(primary, "slave0") or ""), "the replica to be listed")
        for number, words in enumerate([[], ["TIMEOUT", 200]], 2):
            client("SET", "unacknowledged", 1)
            assert client("FAILOVER", *words) == "OK"
            held.send(encode("INCRBY", f"held{number}", number))
            if not words:
                wait_until(lambda: info(primary, "blocked_clients") == 1, "the write to wait")
                assert (info(primary, "master_failover_state"), client("GET", "held2")) == ("waiting-for-sync", None)
                assert client("FAILOVER", "ABORT") == "OK"
            assert held.reply() == number
            assert (info(primary, "master_failover_state"), info(primary, "role")) == ("no-failover", "master")


def test_waitaof_counts_the_copies_on_flash(redis_at, pavo_at):
    primary = pavo_at(PAVO, "appendfsync=no")
    logged = ("--appendonly", "yes", "--appendfsync", "always")
    replicas = [
        pavo_at(OTHER, f"replicaof=127.0.0.1 {PAVO}", "appendfsync=everysec"),
        redis_at(PEER, "--replicaof", "127.0.0.1", str(PAVO), *logged, program=program("redis-8")),
        redis_at(7004, "--replicaof", "127.0.0.1", str(PAVO), program=program("valkey-9")),
    ]
    for replica in replicas:
        catch_up(replica, primary)
    with primary.connect() as client:
        assert client.pipeline([["SET", "k", 1], ["WAITAOF", 1, 2, 0], ["WAIT", 3, 0]]) == ["OK", [1, 2], 3]
        assert client("WAITAOF", 1, 3, 50) == [1, 2]
    for appliance in (primary, replicas[0]):
        appliance.kill()
    assert [ask(pavo_at(port), "GET", "k") for port in (PAVO, OTHER)] == [b"1", b"1"]


def test_migrate_moves_keys_to_each_kind_of_server(redis_at, pavo_at):
    appliance = pavo_at(PAVO)
    fill(appliance, 1)
    with appliance.connect() as client:
        run(client, [["HSETEX", "session", "EX", 9000, "FIELDS", 1, "a", 1], ["HSET", "session", "b", 2]])
        run(client, [["PERSIST", "hash:of-5"], ["SET", "large", random.Random(1).randbytes(5 << 20)]])
        before, keys = contents(appliance), client("KEYS", "*")
        for port, peer in enumerate(NEWER, 7004):
            target = redis_at(port, program=program(peer))
            ask(target, "ACL", "SETUSER", "mover", "on", ">word", "~*", "+@all")
            assert "WRONGPASS" in client("MIGRATE", *target.address, "large", 0, 60_000, "AUTH2", "mover", "x").text
            assert client("MIGRATE", *target.address, "", 0, 60_000, "AUTH2", "mover", "word", "KEYS", *keys) == "OK"
            assert (client("DBSIZE"), client("MIGRATE", *target.address, "large", 0, 60_000)) == (0, "NOKEY")
            assert ask(target, "MIGRATE", *appliance.address, "", 0, 60_000, "COPY", "KEYS", *keys) == "OK"
            assert contents(appliance) == before
            assert "BUSYKEY" in client("MIGRATE", *target.address, "session", 0, 60_000).text
            target.kill()
            assert client("MIGRATE", *target.address, "session", 0, 1000, "REPLACE").code == "IOERR"
        assert contents(appliance) == before
