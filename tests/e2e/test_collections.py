"""Collections that outgrow memory, on the booted image."""

import random
from collections import Counter

import pytest

from harness import KIB, MIB
from harness.client import Error, encode
from harness.data import DataSet, batches
from harness.waiting import wait_until

ELEMENT_BYTES = 4 * KIB
SMALL = ("--memory", "128M")


def add(kind, numbers, data):
    match kind:
        case "hash":
            return [["HSET", "k", data.key(n), data.value(n)] for n in numbers]
        case "list":
            return [["RPUSH", "k", data.value(n)] for n in numbers]
        case "zset":
            return [["ZADD", "k", n, data.value(n)] for n in numbers]
    return [["XADD", "k", f"{n}-1", "f", data.value(n)] for n in numbers]


def read(client, kind, numbers, data):
    first, last = numbers[0], numbers[-1]
    match kind:
        case "hash":
            return client("HMGET", "k", *map(data.key, numbers))
        case "list":
            return client("LRANGE", "k", first, last)
        case "zset":
            assert client("ZRANK", "k", data.value(last)) == last
            return client("ZRANGE", "k", first, last)
    return [value for _, (_, value) in client("XRANGE", "k", first, last)]


@pytest.mark.parametrize("kind", ["hash", "list", "zset", "stream"])
def test_a_collection_outgrows_memory_and_gives_its_space_back(boot, soak, kind):
    data = DataSet((500 if soak else 8) * MIB // ELEMENT_BYTES, ELEMENT_BYTES)
    flags = (*SMALL, "--size", "4G", *(() if soak else ("--set", "cache-size=1mb")))
    appliance = boot(*flags)
    with appliance.connect() as client:
        for numbers in batches(data.numbers, 100):
            assert not any(isinstance(reply, Error) for reply in client.pipeline(add(kind, numbers, data)))
    appliance.kill()
    with boot(*flags).connect() as client:
        for numbers in batches(data.numbers, 200):
            assert read(client, kind, numbers, data) == [data.value(n) for n in numbers]
        if soak:
            whole = {
                "hash": ["HGETALL"],
                "list": ["LRANGE", 0, -1],
                "zset": ["ZRANGE", 0, -1],
                "stream": ["XRANGE", "-", "+"],
            }
            for command, *rest in (whole[kind], ["DUMP"]):
                assert "more memory than this client may use" in client(command, "k", *rest).text
        assert client("DEL", "k") == 1
        wait_until(lambda: client.info()["live_bytes"] < 2 * MIB, "the space to come back", 600)


def test_members_of_a_mebibyte_sort_by_their_last_byte(boot):
    members = [b"m" * (MIB - 1) + bytes([last]) for last in (0, 1, 7, 100, 200, 255)]
    mixed = random.Random(1).sample(members, len(members))
    appliance = boot(*SMALL)
    with appliance.connect() as client:
        for member in mixed:
            commands = [["ZADD", "z", 0, member], ["SADD", "s", member], ["HSET", "h", member, member[-1]]]
            assert client.pipeline(commands) == [1, 1, 1]
        assert "limit of 1 MiB" in client("SADD", "s", b"m" * (MIB + 1)).text
        assert client("SISMEMBER", "s", b"m" * 2 * MIB) == 0
    appliance.stop()
    with boot(*SMALL).connect() as client:
        assert client("ZRANGE", "z", 0, -1) == members == client("SORT", "s", "ALPHA")
        assert client("ZRANGEBYLEX", "z", b"(" + members[3], "+") == members[4:]
        assert [client("ZRANK", "z", members[2]), client("HGET", "h", members[2])] == [2, b"7"]
        assert client("ZINTERSTORE", "both", 2, "z", "s") == len(members)
        assert sorted(client("SPOP", "s", 5) + client("SMEMBERS", "s")) == members


def test_a_value_larger_than_a_batch_is_stored_and_an_endless_reply_is_refused(boot):
    value = random.Random(2).randbytes(10 * MIB)
    with boot(*SMALL).connect() as client:
        assert client("RPUSH", "list", "first") == 1
        assert client("RPUSH", "list", value) == 2
        assert client("HSET", "hash", "field", value) == 1
        assert client("LINDEX", "list", 1) == value == client("HGET", "hash", "field")
        assert "more memory than this client may use" in client("HRANDFIELD", "hash", -(2**61), "WITHVALUES").text
        assert client("LPOP", "list") == b"first"


@pytest.mark.parametrize(
    ("scan", "adds", "removes"), [("HSCAN", "HSET", "HDEL"), ("SSCAN", "SADD", "SREM"), ("ZSCAN", "ZADD", "ZREM")]
)
def test_a_scan_gives_what_stays_and_reads_only_its_prefix(boot, scan, adds, removes):
    def addition(names):
        return [
            adds,
            "k",
            *(word for name in names for word in {"HSET": (name, 1), "SADD": (name,), "ZADD": (1, name)}[adds]),
        ]

    step = 1 if scan == "SSCAN" else 2
    stable, passing = [b"%04d" % n for n in range(1500)], [b"%04dx" % n for n in range(1500)]
    with boot().connect() as client:
        client(*addition(stable + passing[::2]))
        seen, cursor, chance = Counter(), b"0", random.Random(3)
        while True:
            cursor, found = client(scan, "k", int(cursor), "COUNT", 50)
            seen.update(found[::step])
            client.pipeline([addition(chance.sample(passing, 20)), [removes, "k", *chance.sample(passing, 20)]])
            if cursor == b"0":
                break
        assert all(seen[name] == 1 for name in stable)
        # Twenty names at most have the prefix, so one step that may examine so many reaches the end.
        cursor, found = client(scan, "k", 0, "MATCH", "123*", "COUNT", 20)
        assert cursor == b"0"
        assert set(stable[1230:1240]) <= set(found[::step])


def test_waiting_clients_are_served_in_turn_and_changes_are_announced(boot):
    appliance = boot("--set", "notify-keyspace-events=EA")
    waits = [
        (["BLMOVE", "jobs", "active", "RIGHT", "LEFT", 0], b"one"),
        (["BLPOP", "other", "jobs", 0], [b"jobs", b"two"]),
        (["BZMPOP", 0, 1, "due", "MIN"], [b"due", [[b"soon", b"1"]]]),
        (["XREAD", "BLOCK", 0, "STREAMS", "feed", "$"], [[b"feed", [[b"1-1", [b"f", b"v"]]]]]),
        (
            ["XREADGROUP", "GROUP", "g", "ann", "BLOCK", 0, "STREAMS", "feed", ">"],
            [[b"feed", [[b"1-1", [b"f", b"v"]]]]],
        ),
        (
            ["XREADGROUP", "GROUP", "g", "bob", "BLOCK", 0, "STREAMS", "feed", ">"],
            Error("NOGROUP No such key 'feed' or consumer group 'g' in XREADGROUP with GROUP option"),
        ),
    ]
    with appliance.connect() as client, appliance.connect() as listener:
        client("XGROUP", "CREATE", "feed", "g", "$", "MKSTREAM")
        waiters = [appliance.connect() for _ in waits]
        for count, (waiter, (command, _)) in enumerate(zip(waiters, waits, strict=True), 1):
            waiter.send(encode(*command))
            wait_until(lambda count=count: client.info()["blocked_clients"] == count, "the client to block")
        listener("PSUBSCRIBE", "__keyevent@0__:*")
        client.pipeline(
            [
                ["LPUSH", "jobs", "one", "two"],
                ["ZADD", "due", 1, "soon"],
                ["XADD", "feed", "1-1", "f", "v"],
                ["DEL", "feed"],
            ]
        )
        for waiter, (_, reply) in zip(waiters, waits, strict=True):
            with waiter:
                assert waiter.reply() == reply
        events = b"lpush lpush rpop lpop del zadd zpopmin del xadd del"
        assert b" ".join(listener.reply()[2].partition(b":")[2] for _ in events.split()) == events
