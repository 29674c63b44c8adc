"""Keys of every type, all over the slots."""

from cluster.nodes import Node, routed
from harness.client import Error, Word

Command = list[Word]
# `MIGRATE` sends the time that is left, so a deadline moves by as long as the key is on its way.
DRIFT_MAX_MS = 100_000


def _commands(number: int) -> tuple[Command, Command]:
    """One that makes a key, and one that reads all of it."""
    key, items = f"key:{number}", [f"item {number} {it}" for it in range(number % 7 + (300 if number % 101 < 6 else 1))]
    kinds: list[tuple[Command, Command]] = [
        (["SET", key, " ".join(items), "PXAT", 4_000_000_000_000 + number * DRIFT_MAX_MS], ["GET", key]),
        (["RPUSH", key, *items], ["LRANGE", key, 0, -1]),
        (["SADD", key, *items], ["SORT_RO", key, "ALPHA"]),
        (["HSET", key, *(word for it in items for word in (it, number))], ["HMGET", key, *items]),
        (["ZADD", key, *(word for it in items for word in (len(it), it))], ["ZRANGE", key, 0, -1, "WITHSCORES"]),
        (["XADD", key, f"{number}-1", "field", items[0]], ["XRANGE", key, "-", "+"]),
    ]
    return kinds[number % len(kinds)]


def write(node: Node, numbers: range) -> None:
    replies = routed(node, [_commands(number)[0] for number in numbers])
    assert [reply for reply in replies if isinstance(reply, Error)] == []


def read(node: Node, numbers: range) -> list[object]:
    """Each key's value, and then each one's deadline."""
    deadlines: list[Command] = [["PEXPIRETIME", f"key:{number}"] for number in numbers]
    replies = routed(node, [_commands(number)[1] for number in numbers] + deadlines)
    assert [reply for reply in replies if isinstance(reply, Error) or reply == -2] == []
    return [round(reply / DRIFT_MAX_MS) if isinstance(reply, int) else reply for reply in replies]
