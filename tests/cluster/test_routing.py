"""Two appliances and a replica answer as three nodes of Redis do."""

import re
import shlex

from cluster.nodes import form, name, settle
from harness.client import Error
from harness.waiting import wait_until
from replication.peers import catch_up

# `{b}` is in slot 3300, which node A has. `{a}` is in 15495, which B has. R is A's replica. A letter in lower case is a
# second connection, `<` reads a reply that was pushed or awaited, and `>` does not wait for one.
STEPS = """
A SET {b}1 one | A SET {a}1 one | B SET {a}1 one | A MGET {b}1 {b}2 | A MGET {b}1 {a}1 | A MSET b 1 c 2 | A DEL b a
A CLUSTER KEYSLOT {b}1 | A CLUSTER KEYSLOT {}b | A CLUSTER COUNTKEYSINSLOT 3300 | A CLUSTER GETKEYSINSLOT 3300 5
A CLUSTER COUNTKEYSINSLOT 16384 | A CLUSTER GETKEYSINSLOT 1 -1 | A CLUSTER ADDSLOTS 3300 | A CLUSTER ADDSLOTS 99999
A CLUSTER DELSLOTSRANGE 9 1 | A CLUSTER FORGET $A | R CLUSTER FORGET $A | A CLUSTER REPLICATE $B | A CLUSTER FAILOVER
A CLUSTER REPLICATE $R | A CLUSTER REPLICAS $R | A CLUSTER SET-CONFIG-EPOCH 9 | A CLUSTER RESET | A CLUSTER MEET x 1
A CLUSTER FLUSHSLOTS | A CLUSTER COUNT-FAILURE-REPORTS $B | R CLUSTER SETSLOT 1 STABLE | A CLUSTER SETSLOT 1 WHAT
A SELECT 0 | A SELECT 1 | A MOVE b 1 | A SWAPDB 0 1 | A REPLICAOF 127.0.0.1 1 | A FAILOVER
A RPUSH {b}l 2 1 | A SORT {b}l | A SORT {b}l BY w* | A SORT {b}l GET w* | A SORT {b}l GET {b}* | A SORT {b}l STORE a
A MULTI | A GET {b}1 | A GET {a}1 | A EXEC | A MULTI | A GET {b}1 | A GET c | A EXEC | A WATCH {a}1 | A WATCH b c
A EVAL "return redis.call('GET', KEYS[1])" 1 {b}1 | A EVAL "return 1" 1 {a}1 | A EVAL "return 1" 2 b c
A EVAL "return redis.pcall('GET', 'a').err" 0 | A EVAL "return redis.call('GET', 'c')" 1 b
A EVAL "#!lua\\nreturn redis.pcall('GET', 'c').err" 1 b | A EVAL "#!lua flags=no-cluster\\nreturn 1" 0
A EVAL "#!lua flags=allow-cross-slot-keys\\nreturn redis.call('GET', 'c')" 1 b
A WAIT 1 0 | R GET {b}1 | R READONLY | R GET {b}1 | R SET {b}1 x | R GET {a}1 | R EVAL_RO "return 1" 1 b | R DBSIZE
R MULTI | R GET {b}1 | R EXEC | R MULTI | R SET {b}1 x | R EXEC | R FLUSHALL | R READWRITE | R GET {b}1

a SSUBSCRIBE {a}c | a SSUBSCRIBE b c | a SSUBSCRIBE {b}c | r SSUBSCRIBE {b}c | b SUBSCRIBE news | B SPUBLISH {b}c x
A SPUBLISH {b}c hello | a < | r < | A PUBSUB SHARDCHANNELS | A PUBLISH news all | b < | a SUNSUBSCRIBE {b}c

A SET {b}2 two | B CLUSTER SETSLOT 3300 MIGRATING $A | A CLUSTER SETSLOT 3300 IMPORTING $B
A CLUSTER SETSLOT 3300 MIGRATING $R | B CLUSTER SETSLOT 3300 IMPORTING $A | A CLUSTER SETSLOT 3300 MIGRATING $B
A MIGRATE 127.0.0.1 @B {b}2 0 9000 | A GET {b}1 | A GET {b}2 | A SET {b}new x | A MGET {b}1 {b}2 | A MGET {b}2 {b}3
B GET {b}2 | B ASKING | B GET {b}2 | B GET {b}2 | B ASKING | B MGET {b}1 {b}2 | B ASKING | B MGET {b}2 {b}2
B ASKING | B MULTI | B GET {b}2 | B SET {b}2 three | B EXEC | B GET {b}2 | A SPUBLISH {b}c still | r <
A CLUSTER SETSLOT 3300 NODE $B | A MIGRATE 127.0.0.1 @B "" 0 9000 KEYS {b}1 {b}l | A CLUSTER COUNTKEYSINSLOT 3300
A CLUSTER SETSLOT 3300 STABLE | a > BLPOP {b}q 0 | A blocked | A CLUSTER SETSLOT 3300 MIGRATING $B
B CLUSTER SETSLOT 3300 NODE $B | a < | r < | A GET {b}1 | B MGET {b}1 {b}2 | B LRANGE {b}l 0 -1

B CLUSTER DELSLOTS 15495 | B down | B GET {a}1 | B GET {b}1 | B PING | B DBSIZE | B SPUBLISH {b}c x
B CONFIG SET cluster-allow-reads-when-down yes | B GET {b}1 | B SET {b}1 x
"""


def replies(first, second, replica):
    form([first, second], [replica])
    catch_up(replica, first)
    nodes = {"A": first, "B": second, "R": replica}
    clients = {letter: nodes[letter.upper()].connect() for letter in "ABRabr"}
    names = {f"${letter}": name(node) for letter, node in nodes.items()}
    names |= {f"@{letter}": str(node.address[1]) for letter, node in nodes.items()}
    for step in filter(None, map(str.strip, re.split(r"[|\n]", STEPS))):
        letter, *words = (names.get(word, word).replace("\\n", "\n") for word in shlex.split(step))
        client, reply = clients[letter], None
        match words:
            case ["<"]:
                reply = client.reply()
            case [">", *words]:
                client.send(" ".join(words).encode() + b"\r\n")
            case ["blocked"]:
                wait_until(lambda client=client: client.info("clients")["blocked_clients"], "a client to wait")
            case ["down"]:
                wait_until(lambda client=client: b"state:fail" in client("CLUSTER", "INFO"), "the cluster to be down")
            case _:
                reply = client(*words)
        if isinstance(reply, Error):
            reply = reply.text
            for placeholder, text in names.items():
                reply = re.sub(rf"\b{text}\b", placeholder, reply)
        yield step, reply


def test_redirections_and_refusals_are_those_of_redis(pavo_node, redis_node):
    wanted = list(replies(*(redis_node(port, peer="redis-8") for port in (7001, 7002, 7003))))
    got = list(replies(*(pavo_node(port) for port in (7004, 7005, 7006))))
    assert [(step, ours, theirs) for (step, ours), (_, theirs) in zip(got, wanted, strict=True) if ours != theirs] == []
    codes = {reply.split()[0] for _, reply in got if isinstance(reply, str)}
    assert {"MOVED", "ASK", "TRYAGAIN", "CROSSSLOT", "CLUSTERDOWN"} <= codes


def test_both_kinds_of_node_describe_a_cluster_alike(pavo_node, redis_node):
    redis = redis_node(7001, "--cluster-announce-hostname", "redis.test", peer="redis-8")
    pavo = pavo_node(7002, "cluster-announce-hostname=pavo.test")
    form([redis, pavo])
    clients = [node.connect() for node in (redis, pavo)]
    for preference in ("ip", "unknown-endpoint", "hostname"):
        for client in clients:
            assert client("CONFIG", "SET", "cluster-preferred-endpoint-type", preference) == "OK"
        assert clients[0]("CLUSTER", "SLOTS") == clients[1]("CLUSTER", "SLOTS")
        assert sorted(clients[0]("CLUSTER", "SHARDS")) == sorted(clients[1]("CLUSTER", "SHARDS"))
    assert clients[0]("GET", "a").text == "MOVED 15495 pavo.test:7002"
    assert clients[1]("GET", "b").text == "MOVED 3300 redis.test:7001"
    settle([redis, pavo])
