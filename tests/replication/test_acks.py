"""Writes that need replicas."""

import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from harness.client import Client, encode
from harness.waiting import PATIENCE_SECONDS, wait_until
from replication.peers import EXAMPLES, ask, catch_up, info


@contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_nothing_is_acknowledged_or_seen_before_a_replica_has_it(pavo_at):
    primary = pavo_at(7001, "replica-acks=1", "replica-acks-timeout=300")
    refusal = ask(primary, "SET", "k", "alone")
    assert refusal.code == "NOREPLICAS" and "Nothing was changed" in refusal.text
    assert ask(primary, "EVAL", "return redis.call('SET', 'k', 1)", 0).code == "NOREPLICAS"
    assert ask(primary, "DBSIZE") == 0

    replica = pavo_at(7002, "replica-acks=1", "appendfsync=no", "replicaof=127.0.0.1 7001")
    assert ask(primary, "CONFIG", "SET", "replica-acks-timeout", int(1000 * PATIENCE_SECONDS)) == "OK"
    assert ask(primary, "MSET", "k", "old", "other", "old") == "OK"
    popper = primary.connect()
    popper.send(encode("BLPOP", "queue", 0))
    wait_until(lambda: info(primary, "blocked_clients") == 1, "a client to wait")
    writer, readers = primary.connect(), [primary.connect() for _ in range(5)]
    with paused(replica.qemu_pid):
        offset = info(primary, "master_repl_offset")
        writer.send(encode("EVAL", "redis.call('SET', 'k', 'new') return redis.call('RPUSH', 'queue', 'job')", 0))
        wait_until(lambda: info(primary, "master_repl_offset") > offset + 50, "the write to run")
        reads = [
            ["GET", "k"],
            ["EVAL_RO", "return redis.call('GET', 'k')", 0],
            ["KEYS", "k"],
            ["STRLEN", "k"],
            ["DBSIZE"],
        ]
        for reader, read in zip(readers, reads, strict=True):
            reader.send(encode(*read))
        time.sleep(0.5)
        assert not any(client.has_data() for client in (writer, popper, *readers))
    assert (writer.reply(), popper.reply()) == (1, [b"queue", b"job"])
    assert [reader.reply() for reader in readers] == [b"new", b"new", [b"k"], 3, 2]

    # Though its own setting would leave them in memory, the replica has on flash what it has confirmed.
    assert writer.pipeline([["INCR", "count"]] * 200)[-1] == 200
    replica.kill()
    assert ask(primary, "CONFIG", "SET", "replica-acks-timeout", 300) == "OK"
    late = writer.pipeline([["INCR", "count"], ["PING"], ["GET", "count"]])
    assert late[0].code == "NOREPLICAS"
    assert late[2] == b"200" if "Nothing was changed" in late[0].text else late[2].code == "NOREPLICAS"
    primary.kill()
    assert ask(pavo_at(7002), "MGET", "k", "count") == [b"new", b"200"]


def test_a_write_whose_replica_falls_silent_fails_and_says_that_it_may_last(pavo_at):
    primary = pavo_at(7001, "replica-acks=1")
    replica = pavo_at(7002, "replica-acks=1", "replicaof=127.0.0.1 7001")
    catch_up(replica, primary)
    with primary.connect() as client:
        assert client.pipeline([["SET", "k", 1], ["CONFIG", "SET", "replica-acks-timeout", 1500]]) == ["OK"] * 2
        with paused(replica.qemu_pid):
            assert "may or may not survive" in client("SET", "k", 2).text
            assert client("GET", "k").code == "NOREPLICAS"
            assert "Nothing was changed" in client("SET", "k", 3).text
        wait_until(lambda: client("GET", "k") == b"2", "the replica to confirm")


def test_a_primary_with_no_replica_can_still_be_given_another_role(pavo_at):
    node = pavo_at(7001, "replica-acks=1")
    with node.connect() as client:
        assert [client("REPLICAOF", *primary) for primary in (("127.0.0.1", 7002), ("NO", "ONE"))] == ["OK"] * 2
        as_sentinel = [["MULTI"], ["SLAVEOF", "127.0.0.1", 7002], ["CONFIG", "REWRITE"], ["EXEC"]]
        assert client.pipeline(as_sentinel)[-1] == ["OK"] * 2


def test_min_replicas_counts_those_that_were_heard_lately(pavo_at, redis_at):
    primary = pavo_at(7001, "min-replicas-to-write=1", "min-replicas-max-lag=2")
    assert ask(primary, "SET", "k", 1).text == "NOREPLICAS Not enough good replicas to write."
    replica = redis_at(7002, "--replicaof", "127.0.0.1", "7001")
    wait_until(lambda: ask(primary, "SET", "k", 1) == "OK", "the replica to count")
    assert info(primary, "min_slaves_good_slaves") == 1
    with paused(replica.process.pid):
        wait_until(lambda: info(primary, "min_slaves_good_slaves") == 0, "the replica not to count")
        assert (ask(primary, "SET", "k", 2).code, ask(primary, "GET", "k")) == ("NOREPLICAS", b"1")


@pytest.mark.parametrize("rounds", [1, pytest.param(10, marks=pytest.mark.soak)])
def test_a_failover_by_sentinel_under_load_loses_no_write(pavo_at, start, tmp_path, rounds):
    nodes = {7001: pavo_at(7001, "replica-acks=1"), 7002: pavo_at(7002, "replica-acks=1", "replicaof=127.0.0.1 7001")}
    catch_up(nodes[7002], nodes[7001])
    sentinels = []
    for port in (26379, 26380, 26381):
        config = tmp_path / f"sentinel-{port}.conf"
        config.write_text((EXAMPLES / "sentinel.conf").read_text().replace("port 26379", f"port {port}"))
        sentinels.append(start(port, "redis-server", config, "--sentinel"))
    acknowledged, numbers = [], itertools.count()

    def primary_port():
        return int(ask(sentinels[0], "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "pavo")[1])

    def write(port):
        with suppress(ConnectionError), Client(("127.0.0.1", port)) as client:
            for number in numbers:
                assert client("SET", number, "") == "OK"
                acknowledged.append(number)

    for _ in range(rounds):
        for sentinel in sentinels:
            wait_until(lambda it=sentinel: info(it, "master0").endswith("slaves=1,sentinels=3"), "Sentinel to find all")
        old, enough = primary_port(), len(acknowledged) + 300
        [new] = set(nodes) - {old}
        with ThreadPoolExecutor(16) as pool:
            writers = [pool.submit(write, old) for _ in range(16)]
            wait_until(lambda enough=enough: len(acknowledged) > enough, "writes")
            # The primary runs on for a moment without its replica, which never reads what was sent meanwhile.
            os.kill(nodes[new].qemu_pid, signal.SIGSTOP)
            time.sleep(0.3)
            nodes[old].kill()
            nodes[new].kill()
        assert [writer.result() for writer in writers] == [None] * 16
        nodes[new] = pavo_at(new, "replica-acks=1")
        wait_until(lambda new=new: primary_port() == new, "the failover", 5 * PATIENCE_SECONDS)
        nodes[old] = pavo_at(old, "replica-acks=1")
        catch_up(nodes[old], nodes[new])
        assert ask(nodes[new], "EXISTS", *acknowledged) == len(acknowledged)
