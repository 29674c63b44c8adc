"""Only a primary evicts, and its replicas follow."""

from harness import KIB, MIB
from harness.waiting import wait_until
from replication.contents import run
from replication.facts import assert_same
from replication.peers import ask, keep_up

PRIMARY, REPLICA, REDIS = 7001, 7002, 7003


def test_replicas_lose_the_evicted_keys_and_no_others(pavo_at, redis_at):
    primary, replicas = pavo_at(PRIMARY), [pavo_at(REPLICA), redis_at(REDIS)]
    for replica in replicas:
        assert ask(replica, "REPLICAOF", *primary.address) == "OK"
        keep_up(replica, primary)
    assert ask(replicas[0], "CONFIG", "SET", "maxmemory", MIB // 4, "maxmemory-policy", "allkeys-lru") == "OK"
    with primary.connect() as client:
        run(client, [["CONFIG", "SET", "maxmemory", MIB, "maxmemory-policy", "allkeys-lru", "compression", "no"]])
        run(client, [["HSET", f"hash:{n}", "field", b"v" * 4 * KIB] for n in range(200)])
        run(client, [["SET", f"string:{n}", b"v" * 4 * KIB] for n in range(400)])
        run(client, [["CONFIG", "SET", "maxmemory", 0]])
        wait_until(lambda: client.info()["evicted_keys"] + client("DBSIZE") == 600, "the counts to add up")
        assert 100 < client("DBSIZE") < 300
    for replica in replicas:
        keep_up(replica, primary)
        assert_same(replica, primary)
        with replica.connect() as client:
            assert client.info()["evicted_keys"] == 0
