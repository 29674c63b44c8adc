"""Kinds of heavy client for the storm. Each does one round of its work on keys of its own, and checks the outcome."""

import random
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any

from harness import KIB, MIB
from harness.appliance import Appliance
from harness.client import Client, Error, Word, encode

REFUSALS = ("needs more memory", "EXECABORT", "batch is larger", "not enough memory", "no memory for another client")


class Refused(Exception):
    """The server turned a request away in one of the ways that overload allows."""


def accepted(reply: Any) -> Any:
    if isinstance(reply, Error):
        assert any(cause in reply.text for cause in REFUSALS), reply
        raise Refused(reply.text)
    return reply


def run_transaction(client: Client, commands: Iterable[Iterable[Word]]) -> Any:
    assert accepted(client("MULTI")) == "OK"
    return accepted(client.pipeline([*commands, ("EXEC",)])[-1])


def transactions(client: Client, name: str, rng: random.Random) -> None:
    """All the keys of a transaction have the same value afterwards, whether or not it was refused."""
    keys = [f"{name}:t{number}" for number in range(rng.choice([4, 40, 120]))]
    accepted(client("DEL", *keys))
    value = rng.randbytes(rng.choice([100, 10 * KIB, 60 * KIB]))
    commands: list[tuple[Word, ...]] = [("SET", key, value) for key in keys]
    commands += [("EXPIRE", keys[0], 10_000 + turn) for turn in range(rng.randrange(450))]
    try:
        run_transaction(client, commands)
    except Refused:
        assert accepted(client("EXISTS", *keys)) == 0
        raise
    assert accepted(client("MGET", *keys)) == [value] * len(keys)


def scripts(client: Client, name: str, rng: random.Random) -> None:
    source = """
        local kept = {}
        for index = 1, tonumber(ARGV[1]) do kept[index] = string.rep('x', ARGV[2]) .. index end
        redis.call('del', KEYS[1])
        for index = 1, #kept do redis.call('rpush', KEYS[1], kept[index]) end
        return redis.call('llen', KEYS[1])
    """
    count = rng.choice([10, 300, 2000])
    assert accepted(client("EVAL", source, 1, f"{name}:s", count, rng.choice([10, 1000, 5000]))) == count


def removals(client: Client, name: str, rng: random.Random) -> None:
    key, count = f"{name}:r", rng.choice([3000, 30_000])
    kept = count // 6
    fill, remove, size = rng.choice(
        [
            (("ZADD", key), ("ZREMRANGEBYSCORE", key, kept, "inf"), "ZCARD"),
            (("SADD", key), ("SPOP", key, count - kept), "SCARD"),
            (("RPUSH", key), ("LTRIM", key, 0, kept - 1), "LLEN"),
        ]
    )
    accepted(client("DEL", key))
    for start in range(0, count, 3000):
        words = [(number, f"member:{number}")[size != "ZCARD" :] for number in range(start, start + 3000)]
        accepted(client(*fill, *(word for each in words for word in each)))
    accepted(client(*remove))
    assert accepted(client(size, key)) == kept


def large_values(client: Client, name: str, rng: random.Random) -> None:
    key, value = f"{name}:v", rng.randbytes(rng.choice([300 * KIB, 4 * MIB, 20 * MIB]))
    accepted(client("DEL", key))
    accepted(client(rng.choice(["SET", "APPEND"]), key, value))
    assert accepted(client("GET", key)) == value
    assert len(accepted(client("DUMP", key))) > len(value)


def listings(client: Client, name: str, rng: random.Random) -> None:
    keys = [f"{name}:k{number:05}".encode() for number in range(rng.choice([100, 20_000]))]
    accepted(client("MSET", *(word for key in keys for word in (key, 1))))
    assert accepted(client("KEYS", f"{name}:k*"))[: len(keys)] == keys
    assert accepted(client("DEL", *keys)) == len(keys)
    assert accepted(client("CLIENT", "LIST")).startswith(b"id=")


def crowd(appliance: Appliance, name: str, rng: random.Random) -> None:
    """Very many connections write at once. Some stop half way through a request, and some never read."""
    value = rng.randbytes(rng.choice([100, 4000, 40_000]))
    with ExitStack() as stack:
        writers = []
        for number in range(rng.choice([500, 2000])):
            client, request = stack.enter_context(appliance.connect()), encode("SET", f"{name}:{number}", value)
            with suppress(ConnectionError):
                match rng.randrange(50):
                    case 0:
                        client.send(request[: len(request) // 2])
                    case 1:
                        client.send(request + encode("GET", f"{name}:{number}") * 20)
                    case _:
                        client.send(request)
                        writers.append(client)
        for client in writers:
            with suppress(ConnectionError):
                reply = client.reply()
                assert reply == "OK" or "client" in reply.text, reply


KINDS: list[Callable[[Client, str, random.Random], None]] = [transactions, scripts, removals, large_values, listings]
