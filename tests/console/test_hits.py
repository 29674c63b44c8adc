"""Every read counts as a hit or a miss of the cache, under the rule of its own key."""

from collections.abc import Callable, Sequence

from harness import KIB
from harness.appliance import Appliance
from harness.client import Client, Error, Word
from harness.data import DataSet

Commands = Sequence[Sequence[Word]]
READ_ALL = (
    "for _, key in ipairs(ARGV) do redis.call('GET', key) end for _, key in ipairs(KEYS) do redis.call('GET', key) end"
)

# Ways to read these keys, and how many commands on data that takes.
WAYS: dict[str, tuple[Callable[[list[bytes]], Commands], int]] = {
    "GET": (lambda keys: [["GET", key] for key in keys], 4),
    "MGET": (lambda keys: [["PING"], ["MGET", *keys]], 1),
    "MULTI": (lambda keys: [["MULTI"], *(["GET", key] for key in keys), ["EXEC"]], 4),
    "MGET in MULTI": (lambda keys: [["MULTI"], ["MGET", *keys], ["EXEC"]], 1),
    "a script's keys": (lambda keys: [["PING"], ["EVAL", READ_ALL, len(keys), *keys]], 4),
    "undeclared keys": (lambda keys: [["EVAL", READ_ALL, 0, *keys]], 4),
    "MGET in a script": (lambda keys: [["EVAL", "redis.call('MGET', unpack(KEYS))", len(keys), *keys]], 1),
    "a script that starts over": (lambda keys: [["EVAL", f"{READ_ALL} redis.call('DBSIZE')", 0, *keys]], 5),
}


def counts(client: Client) -> dict[str, tuple[int, int]]:
    info = client.info("everything")
    by_rule = {prefix.decode(): (hits, misses) for prefix, _, hits, misses in client("PAVO.PRIORITY", "LIST")}
    return {**by_rule, **{kind: (info[f"{kind}_hits"], info[f"{kind}_misses"]) for kind in ("cache", "keyspace")}}


def gains(client: Client, commands: Commands, is_pipelined: bool) -> dict[str, tuple[int, int]]:
    before = counts(client)
    replies = client.pipeline(commands) if is_pipelined else [client(*command) for command in commands]
    assert not any(isinstance(reply, Error) for reply in replies), replies
    return {name: (hits - before[name][0], misses - before[name][1]) for name, (hits, misses) in counts(client).items()}


def test_each_way_to_read_credits_each_key_to_its_own_rule(boot: Callable[..., Appliance]) -> None:
    # Values so far apart share no page, and no read-ahead reaches the next.
    cold, spacing = DataSet(4 * len(WAYS) * 16, value_bytes=16 * KIB, prefix=b"cold:"), 16
    first = boot()
    cold.write(first.connect)
    first.stop()
    client = boot("--set", "scrub-rate=0").connect()
    for prefix in ("cold:", "warm:", "idle:"):
        assert client("PAVO.PRIORITY", "SET", prefix, 50) == "OK"
    assert client("MSET", "warm:1", 1, "warm:2", 2, "other", 3) == "OK"
    assert gains(client, [["MSET", "idle:1", 1, "warm:1", 1, "other", 3]], False)["idle:"] in [(1, 0), (0, 1)]
    unread = iter(cold.numbers[::spacing])
    for way, (commands, on_data) in WAYS.items():
        for is_pipelined in (False, True):
            for keys in (
                [cold.key(next(unread)), b"warm:1", b"warm:2", b"other"],
                [b"other", b"warm:1", b"warm:2", cold.key(next(unread))],
            ):
                for misses in (1, 0):
                    assert gains(client, commands(keys), is_pipelined) == {
                        "cold:": (1 - misses, misses),
                        "warm:": (2, 0),
                        "idle:": (0, 0),
                        "cache": (on_data - misses, misses),
                        "keyspace": (4, 0),
                    }, (way, is_pipelined, keys)
