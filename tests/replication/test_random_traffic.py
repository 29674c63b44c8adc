"""Random writes before and after one full sync leave equal data, between Pavo and each peer, in both directions."""

import os

import pytest

from replication.facts import assert_same
from replication.peers import ask, info, keep_up, program
from replication.traffic import Traffic, reads_of

PAVO, PEER, TWIN = 7001, 7002, 7003
PEERS = ("redis-7", "redis-8", "valkey-9")
# A blocking command times out `hz` times a second. With the others, long values stay in listpacks.
BRISK = ("--hz", "500")
ROOMY = (
    *("--hash-max-listpack-value", "3000000", "--zset-max-listpack-value", "100000"),
    *("--list-max-listpack-size", "-5", "--stream-node-max-bytes", "100000"),
)
# Pavo counts what a group has read as Redis 8 does.
UNCOMPARED = {"redis-7": ("entries-read", "lag"), "redis-8": (), "valkey-9": ("entries-read", "lag")}
# From Redis 7.2 on, a claim that finds nothing starts its consumer, and replicas may or may not hear of that.
UNSENT = {"redis-7": (), "redis-8": ("consumer",), "valkey-9": ("consumer",)}


@pytest.fixture
def seeds(soak):
    first = int(os.environ.get("PAVO_SEED", "1"))
    return range(first, first + int(os.environ.get("PAVO_SEEDS", "100" if soak else "1")))


@pytest.fixture
def commands(soak):
    return 2000 if soak else 400


def options(peer, seed):
    sets = ("--set-max-listpack-value", "100000") if peer != "redis-7" else ()
    disk = ("--repl-diskless-sync", "no", "--rdbcompression", "no")
    return (*BRISK, *(ROOMY + sets if seed % 2 else ()), *(disk if seed % 4 == 2 else ()))


def test_pavo_ends_equal_to_each_primary(redis_at, pavo_at, seeds, commands):
    """Redis does not replicate everything, such as a second delivery. There Pavo must agree with its own replica."""
    replica = pavo_at(PAVO)
    for seed, peer in ((seed, peer) for seed in seeds for peer in PEERS):
        print(f"PAVO_SEED={seed} with {peer}")
        primary = redis_at(PEER, *options(peer, seed), program=program(peer))
        with primary.connect() as client:
            traffic = Traffic(seed, reads_of(client), peer)
            traffic.send(client, commands)
            twin = redis_at(TWIN, *BRISK, "--replicaof", "127.0.0.1", str(PEER), program=program(peer))
            ask(replica, "REPLICAOF", "127.0.0.1", PEER)
            for _ in range(2):
                keep_up(replica, primary)
                keep_up(twin, primary)
                assert_same(replica, primary, twin, but_for=UNCOMPARED[peer] + UNSENT[peer])
                traffic.send(client, commands)
        keep_up(replica, primary)
        keep_up(twin, primary)
        assert_same(replica, primary, twin, but_for=UNCOMPARED[peer] + UNSENT[peer])
        assert (info(primary, "sync_full"), info(primary, "sync_partial_ok")) == (2, 0)
        ask(replica, "REPLICAOF", "NO", "ONE")
        for server in (primary, twin):
            server.kill()
            (server.directory / "dump.rdb").unlink(missing_ok=True)


def test_each_replica_ends_equal_to_pavo(redis_at, pavo_at, seeds, commands):
    primary = pavo_at(PAVO)
    for syncs, (seed, peer) in enumerate(((seed, peer) for seed in seeds for peer in PEERS), 1):
        print(f"PAVO_SEED={seed} with {peer}")
        with primary.connect() as client:
            client.pipeline([["FLUSHALL"], ["FUNCTION", "FLUSH"]])
            traffic = Traffic(seed, reads_of(client), peer, is_for_peer=True)
            traffic.send(client, commands)
            checked = ("--sanitize-dump-payload", "yes", "--propagation-error-behavior", "panic")
            replica = redis_at(PEER, *options(peer, seed), *checked, program=program(peer))
            ask(replica, "REPLICAOF", "127.0.0.1", PAVO)
            keep_up(replica, primary)
            assert_same(replica, primary, but_for=UNCOMPARED[peer])
            with replica.connect() as dumper:
                traffic.send(client, commands, dumper)
            # It changes no record, and is rare in the traffic.
            client("SWAPDB", 0, 3)
        keep_up(replica, primary)
        assert_same(replica, primary, but_for=UNCOMPARED[peer])
        assert (info(primary, "sync_full"), info(primary, "sync_partial_ok")) == (syncs, 0)
        replica.kill()
        (replica.directory / "dump.rdb").unlink(missing_ok=True)
