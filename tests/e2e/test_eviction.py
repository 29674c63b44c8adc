"""Pavo as a cache: `maxmemory` and its policies."""

import pytest

from harness import KIB, MIB
from harness.client import Error
from harness.data import DataSet, batches, shuffled
from harness.waiting import wait_until

LIMIT = 4 * MIB
FAR = 5_000_000_000


def present(client, data, numbers):
    return sum(client("EXISTS", *map(data.key, some)) for some in batches(numbers, 1000))


def write_while_reading(client, data, hot):
    """Every write must succeed."""
    for numbers in batches(shuffled(data.numbers), 250):
        client.send(b"".join(map(data.next_set, numbers)))
        client.expect(b"+OK\r\n" * len(numbers))
        client("TOUCH", *map(hot.key, hot.numbers))


def test_a_cache_takes_several_times_its_volume_and_keeps_what_is_used(boot, soak):
    size, count, value_bytes = (256 * MIB, 1_000_000, KIB) if soak else (64 * MIB, 30_000, 4 * KIB)
    flags = ("--size", str(size), "--memory", "128M", "--set", "maxmemory-policy=allkeys-lru")
    appliance = boot(*flags)
    client, data, hot = appliance.connect(), DataSet(count, value_bytes), DataSet(100, prefix=b"hot:")
    hot.write(appliance.connect)
    write_while_reading(client, data, hot)
    kept, kept_hot = present(client, data, data.numbers), present(client, hot, hot.numbers)
    print(f"{kept_hot} hot keys stayed, and values are {kept * value_bytes / size:.1%} of the volume")
    assert kept_hot >= 95
    assert kept * value_bytes >= size // (2 if soak else 6)
    wait_until(lambda: client.info()["evicted_keys"] + client("DBSIZE") == count + 100, "the counts to add up")


def test_each_policy_takes_only_what_it_may(boot):
    appliance = boot("--memory", "128M", "--set", f"maxmemory={LIMIT}")
    client = appliance.connect()
    policies = [f"{among}-{order}" for among in ("allkeys", "volatile") for order in ("lru", "lfu", "random")]
    for policy in [*policies, "volatile-ttl"]:
        client.pipeline([["FLUSHALL"], ["CONFIG", "SET", "maxmemory-policy", policy]])
        wait_until(lambda: client.info()["used_memory_dataset"] < LIMIT // 8, "the space to come back")
        data, lasting = DataSet(3 * LIMIT // (4 * KIB), 4 * KIB), DataSet(100, 4 * KIB, prefix=b"lasting:")
        lasting.write(appliance.connect)
        hot = data.numbers[:20]
        for numbers in batches(data.numbers, 50):
            writes = (["SET", data.key(n), data.value(n), "EXAT", FAR + n] for n in numbers)
            assert client.pipeline(writes) == ["OK"] * len(numbers), policy
            client.pipeline([["TOUCH", *map(data.key, hot)]] * 5)
        assert LIMIT // 2 < client("DBSIZE") * 4 * KIB < LIMIT * 11 // 10, policy
        assert (present(client, lasting, lasting.numbers) == 100) == policy.startswith("volatile"), policy
        assert (present(client, data, hot) >= 19) == policy.endswith(("lru", "lfu")), policy
        if policy == "volatile-ttl":
            assert present(client, data, data.numbers[: len(data.numbers) // 2]) == 0
            assert present(client, data, data.numbers[-500:]) == 500


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru"])
def test_with_nothing_to_evict_writes_are_refused_at_maxmemory(boot, policy):
    appliance = boot("--memory", "128M", "--set", f"maxmemory={LIMIT}", "--set", f"maxmemory-policy={policy}")
    client, data = appliance.connect(), DataSet(2 * LIMIT // (64 * KIB), 64 * KIB)
    replies = [client("SET", data.key(n), data.value(n)) for n in data.numbers]
    stored = replies.count("OK")
    assert 0.9 * LIMIT < stored * 64 * KIB < 1.1 * LIMIT
    assert all(reply.code == "OOM" and "maxmemory" in reply.text for reply in replies[stored:])
    assert client("DBSIZE") == stored and client("GET", data.key(0)) == data.value(0)
    data.delete(appliance.connect, data.numbers[:8])
    wait_until(lambda: not isinstance(client("SET", "k", "v"), Error), "writes to resume")


def test_subscribers_hear_of_each_evicted_key(boot):
    appliance = boot("--memory", "128M", "--set", "notify-keyspace-events=Ee")
    client, listener, data = appliance.connect(), appliance.connect(), DataSet(200, 16 * KIB)
    listener("SUBSCRIBE", "__keyevent@0__:evicted")
    data.write(appliance.connect)
    assert client("CONFIG", "SET", "maxmemory", MIB, "maxmemory-policy", "allkeys-random") == "OK"
    wait_until(lambda: client.info()["used_memory_dataset"] <= MIB, "the data to fit its new limit")
    client("CONFIG", "SET", "maxmemory", 0)
    gone = {data.key(n) for n in data.numbers if not client("EXISTS", data.key(n))}
    assert 130 < len(gone) < 170
    assert {listener.reply()[2] for _ in gone} == gone
