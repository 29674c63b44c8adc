"""Replication and `MIGRATE` over TLS, with real peers."""

import pytest

from harness.certificates import secure, self_signed, trusting
from harness.data import DataSet
from harness.waiting import wait_until
from replication.peers import ask, catch_up, info, program


@pytest.fixture
def authority(tmp_path):
    return self_signed(tmp_path, "authority")


@pytest.fixture
def settings(authority):
    # Of version 1 and with no address in it, as Redis's own script makes them.
    own = authority.issue("server", ("genrsa", "2048"), extensions="")
    files = {"tls-cert-file": own.chain, "tls-key-file": own.key, "tls-ca-cert-file": authority.chain}
    return {**files, "tls-replication": "yes", "tls-cluster": "yes"}


def for_pavo(settings, port):
    return [f"{name}={value}" for name, value in {**settings, "tls-port": port}.items()]


def for_redis(settings, port):
    return [word for name, value in {**settings, "tls-port": port}.items() for word in (f"--{name}", str(value))]


@pytest.mark.parametrize(("peer", "protocol"), [("redis-7", "TLSv1.2"), ("redis-8", "TLSv1.3")])
def test_data_goes_from_redis_through_pavo_to_redis(pavo_at, redis_at, settings, peer, protocol):
    flags = ("--tls-protocols", protocol, "--repl-backlog-size", "8mb")
    first = redis_at(7000, *for_redis(settings, 7100), *flags, program=program(peer))
    last = redis_at(7002, *for_redis(settings, 7102), *flags, program=program(peer))
    dumped, streamed = DataSet(3000), DataSet(30, 100_000, prefix=b"later:")
    dumped.write(first.connect)
    pavo = pavo_at(7001, *for_pavo(settings, 7101), "replicaof=localhost 7100")
    catch_up(pavo, first)
    assert "port=7101" in info(first, "slave0")
    ask(last, "REPLICAOF", "127.0.0.1", 7101)
    catch_up(last, pavo)
    streamed.write(first.connect)
    assert ask(first, "CLIENT", "KILL", "TYPE", "replica") == 1
    ask(first, "SET", "last", "word")
    catch_up(pavo, first)
    catch_up(last, first)
    for data in (dumped, streamed):
        data.verify(last.connect)
    assert info(first, "sync_partial_ok") == 1

    ask(pavo, "REPLICAOF", "NO", "ONE")
    ask(pavo, "SET", "moved", "over TLS")
    assert ask(pavo, "MIGRATE", "127.0.0.1", 7100, "moved", 0, 60_000) == "OK"
    assert ask(first, "GET", "moved") == b"over TLS"


def test_a_replica_says_why_it_does_not_follow(pavo_at, redis_at, settings, authority, tmp_path):
    stranger = self_signed(tmp_path, "stranger")
    untrusted = {**settings, "tls-cert-file": stranger.chain, "tls-key-file": stranger.key}
    redis_at(7002, *for_redis(untrusted, 7102))
    redis_at(7003, *for_redis({**settings, "tls-ca-cert-file": stranger.chain}, 7103))
    pavo = pavo_at(7001, *for_pavo(settings, 7101))
    for port, cause in [
        (7102, "not from an authority"),
        (7103, "does not trust"),
        (7002, "did not finish the handshake"),
    ]:
        ask(pavo, "REPLICAOF", "127.0.0.1", port)
        wait_until(lambda cause=cause: cause in str(info(pavo, "master_link_error")), cause)
        assert info(pavo, "master_link_status") == "down"

    # With a certificate of its own for that, it follows the one that trusts only the stranger.
    context = trusting(authority, authority)
    context.check_hostname = False
    assert secure(("127.0.0.1", 7101), context)("PAVO.TLS", "CLIENT-CERT", stranger.pem) == "OK"
    ask(pavo, "REPLICAOF", "127.0.0.1", 7103)
    wait_until(lambda: info(pavo, "master_link_status") == "up", "the link")
