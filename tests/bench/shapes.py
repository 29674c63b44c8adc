"""Fourteen common commands, and the data that each needs to do real work. redis-benchmark sends them."""

import csv
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from random import Random
from typing import Any

from harness.client import Client, Error, Word
from harness.data import batches, shuffled
from harness.waiting import PATIENCE_SECONDS

KEYS = 100_000
VALUE_BYTES = 100
CONNECTIONS = 50
PIPELINE = 16
# redis-benchmark replaces each of these with twelve digits, drawn anew from below `KEYS`.
DRAW = "__rand_int__"
SAMPLES = 200
FILL_ELEMENTS = 500
VALUE = Random(0).randbytes(VALUE_BYTES // 2).hex()
RATE_LIMITER = (
    "local n = redis.call('INCR', KEYS[1]) if n == 1 then redis.call('EXPIRE', KEYS[1], 60) end"
    " if n > 100 then return 0 end return 1"
)


def _add(client: Client, opening: tuple[Word, ...], elements: Iterable[tuple[Word, ...]]) -> None:
    for batch in batches(elements, FILL_ELEMENTS):
        reply = client(*opening, *(word for element in batch for word in element))
        assert not isinstance(reply, Error), reply


def _strings(client: Client, _: int) -> None:
    if client("EXISTS", "filled") == 0:
        _add(client, ("MSET",), ((f"key:{number:012}", VALUE) for number in shuffled(range(KEYS))))
        client("SET", "filled", 1)


def _fields(client: Client, _: int) -> None:
    if client("HLEN", "hash") < KEYS:
        _add(client, ("HSET", "hash"), ((f"field:{number:012}", VALUE) for number in shuffled(range(KEYS))))


def _elements(client: Client, key: str, length: int) -> None:
    _add(client, ("LPUSH", key), [(VALUE,)] * (length - client("LLEN", key)))


def _list(client: Client, _: int) -> None:
    _elements(client, "list", KEYS)


def _queue(client: Client, count: int) -> None:
    _elements(client, "queue", KEYS + count)


def _scores(client: Client, _: int) -> None:
    """Ten members lie at or above any score that is drawn."""
    if client("EXISTS", "ranking") == 0:
        names = shuffled(range(KEYS + 10))
        _add(client, ("ZADD", "ranking"), ((score, f"member:{name:012}") for score, name in enumerate(names)))


@dataclass(frozen=True)
class Shape:
    """`fill` is told how many commands will follow, and adds only what is missing."""

    name: str
    title: str
    words: tuple[str, ...]
    is_right: Callable[[Any], bool]
    fill: Callable[[Client, int], None] = lambda _client, _count: None

    def command_line(self, address: tuple[str, int], count: int, *extra: str) -> list[str]:
        flags = {"h": address[0], "p": address[1], "c": CONNECTIONS, "P": PIPELINE, "r": KEYS, "n": count}
        options = (word for flag, value in flags.items() for word in (f"-{flag}", str(value)))
        return ["redis-benchmark", "--csv", *options, *extra, *self.words]

    def send(self, address: tuple[str, int], count: int, *extra: str) -> float:
        """Returns the commands for each second. An error reply ends redis-benchmark."""
        patience = PATIENCE_SECONDS + count / 1000
        result = subprocess.run(
            self.command_line(address, count, *extra), capture_output=True, text=True, timeout=patience
        )
        assert result.returncode == 0 and "Error" not in result.stderr, result.stderr[-2000:]
        [row] = csv.DictReader(result.stdout.splitlines())
        return float(row["rps"])

    def check(self, client: Client) -> None:
        """redis-benchmark takes a nil or a short list for an answer, so some replies are looked at after a load."""
        random = Random(0)

        def drawn(word: str) -> str:
            first, *others = word.split(DRAW)
            return first + "".join(f"{random.randrange(KEYS):012}{other}" for other in others)

        for reply in client.pipeline(map(drawn, self.words) for _ in range(SAMPLES)):
            assert self.is_right(reply), f"{self.title} gave {reply!r}"


def _is(*wanted: object) -> Callable[[Any], bool]:
    return lambda reply: reply in wanted


def _is_count(reply: Any) -> bool:
    return isinstance(reply, int) and reply > 0


_STORED = VALUE.encode()
_NEW_MEMBER = f"m:{DRAW}{DRAW}"

SHAPES = (
    Shape("set", "`SET`", ("SET", f"key:{DRAW}", VALUE), _is("OK"), _strings),
    Shape("get", "`GET`", ("GET", f"key:{DRAW}"), _is(_STORED), _strings),
    Shape("setex", "`SET EX`", ("SET", f"key:{DRAW}", VALUE, "EX", "3600"), _is("OK"), _strings),
    Shape("incr", "`INCR`", ("INCR", f"counter:{DRAW}"), _is_count),
    Shape("hset", "`HSET`", ("HSET", "hash", f"field:{DRAW}", VALUE), _is(0), _fields),
    Shape("hget", "`HGET`", ("HGET", "hash", f"field:{DRAW}"), _is(_STORED), _fields),
    Shape("lpush", "`LPUSH`", ("LPUSH", "list", VALUE), _is_count, _list),
    Shape("lrange", "`LRANGE`, 20", ("LRANGE", "list", "0", "19"), _is([_STORED] * 20), _list),
    Shape("rpop", "`RPOP`", ("RPOP", "queue"), _is(_STORED), _queue),
    Shape("sadd", "`SADD`", ("SADD", "set", _NEW_MEMBER), _is(0, 1)),
    Shape("zadd", "`ZADD`", ("ZADD", "zset", DRAW, _NEW_MEMBER), _is(0, 1)),
    Shape(
        "zrange",
        "`ZRANGE BYSCORE LIMIT 10`",
        ("ZRANGE", "ranking", DRAW, "+inf", "BYSCORE", "LIMIT", "0", "10"),
        lambda reply: isinstance(reply, list) and len(reply) == 10,
        _scores,
    ),
    Shape("xadd", "`XADD`", ("XADD", "stream", "*", "field", VALUE), lambda reply: isinstance(reply, bytes)),
    Shape("eval", "`EVAL`, a rate limiter", ("EVAL", RATE_LIMITER, "1", f"limit:{DRAW}"), _is(0, 1)),
)
