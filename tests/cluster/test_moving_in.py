"""Appliances join a live cluster of Redis's nodes, take it over, and give it back."""

import pytest

from cluster import keys
from cluster.nodes import form, manage, name, promoted, reshard, settle, where
from replication.peers import ask, catch_up


@pytest.mark.parametrize(
    "peer", ["redis-7", *(pytest.param(it, marks=pytest.mark.soak) for it in ("redis-8", "valkey-9"))]
)
def test_appliances_take_over_from_redis_and_reshard_with_it(pavo_node, redis_node, peer):
    old = [redis_node(port, peer=peer) for port in (7001, 7002, 7003)]
    new = [pavo_node(port) for port in (7004, 7005, 7006)]
    form(old)
    keys.write(old[0], range(2000))
    for primary, replica in zip(old, new, strict=True):
        assert ask(replica, "CLUSTER", "MEET", *primary.address) == "OK"
    settle(old + new)
    for primary, replica in zip(old, new, strict=True):
        assert ask(replica, "CLUSTER", "REPLICATE", name(primary)) == "OK"
    keys.write(old[0], range(2000, 3000))
    wanted, names = keys.read(old[0], range(3000)), [name(node) for node in old]
    for primary, replica in zip(old, new, strict=True):
        catch_up(replica, primary)
    settle(old + new)

    # The first is elected by Redis's nodes alone, and the last by appliances alone.
    for index in range(3):
        old[index].kill()
        promoted(new[index])
        settle(old[index + 1 :] + new)
    assert keys.read(new[0], range(3000)) == wanted
    for node in new:
        for gone in names:
            ask(node, "CLUSTER", "FORGET", gone)

    reshard(new[0], new[1], 100)
    back = redis_node(7007, peer=peer)
    manage("add-node", where(back), where(new[0]))
    settle([*new, back])
    reshard(new[2], back, 200)
    assert ask(back, "DBSIZE") > 20
    settle([*new, back])
    reshard(back, new[0], 100)
    settle([*new, back])
    assert "All 16384 slots covered" in manage("check", where(back))
    assert keys.read(back, range(3000)) == wanted
    assert sum(ask(node, "DBSIZE") for node in (*new, back)) == 3000


@pytest.mark.parametrize(
    "peer", ["redis-8", *(pytest.param(it, marks=pytest.mark.soak) for it in ("redis-7", "valkey-9"))]
)
def test_a_manual_failover_goes_both_ways_and_loses_no_write(pavo_node, redis_node, peer):
    redis, pavo = redis_node(7001, peer=peer), pavo_node(7002)
    form([redis], [pavo])
    for primary, replica in ((redis, pavo), (pavo, redis)):
        catch_up(replica, primary)
        with primary.connect() as client:
            count = client.pipeline([["INCR", "count"]] * 100)[-1]
            assert ask(replica, "CLUSTER", "FAILOVER") == "OK"
            while isinstance(reply := client("INCR", "count"), int):
                count = reply
        assert reply.code == "MOVED" and reply.text.endswith(where(replica))
        promoted(replica)
        settle([redis, pavo])
        assert ask(replica, "GET", "count") == b"%d" % count
