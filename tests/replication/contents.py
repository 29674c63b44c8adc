"""Data of every type, writes of every kind, and a comparison of two servers."""

import hashlib
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Self

from harness.client import Client, Error, Word
from harness.data import batches
from replication.peers import Server

Command = list[Word]

DATABASES = (0, 3, 15)
LIBRARY = "#!lua name=kept\nredis.register_function('answer', function() return 42 end)"
SCRIPT = "redis.call('SET', KEYS[1], redis.call('TIME')[2]) return redis.call('SPOP', KEYS[2])"


def run(client: Client, commands: Iterator[Command] | list[Command]) -> None:
    for batch in batches(commands, 200):
        errors = [reply for reply in client.pipeline(batch) if isinstance(reply, Error)]
        assert not errors, errors[0]


def _collections(name: str, count: int, member_bytes: int, rng: random.Random) -> Iterator[Command]:
    for number in range(count):
        member = b"%d" % number + rng.randbytes(member_bytes)
        yield ["HSET", f"hash:{name}", f"f{number}", member]
        yield ["RPUSH", f"list:{name}", member]
        yield ["SADD", f"set:{name}", member]
        yield ["ZADD", f"zset:{name}", repr(rng.uniform(-1e9, 1e9)), member]
        yield ["XADD", f"stream:{name}", f"{number + 1}-1", "field", member]


def fill(server: Server, mebibytes: int) -> None:
    """Half is strings, one of them long and compressible. The rest is five large collections, and many small ones."""
    rng = random.Random(1)
    with server.connect() as client:
        run(client, [["FUNCTION", "LOAD", LIBRARY], ["SET", "long", rng.randbytes(3000) * (20 * mebibytes)]])
        run(client, (["SET", f"string:{number}", rng.randbytes(4096)] for number in range(112 * mebibytes)))
        run(client, _collections("large", 52 * mebibytes, 2048, rng))
        for db in DATABASES:
            run(
                client,
                [["SELECT", db], ["SET", b"\x00\xff\r\n", b""], ["SET", "", 12345], ["SET", "zeros", bytes(99999)]],
            )
            for count in (1, 5, 150):
                run(client, _collections(f"of-{count}", count, 0, rng))
            run(
                client,
                [
                    ["SADD", "numbers", 1, -70000, 2**40],
                    ["ZADD", "ends", "inf", "a", "-inf", "b", 0, "c"],
                    ["PFADD", "counted", *range(50)],
                    ["SETBIT", "bits", 300_000, 1],
                    ["GEOADD", "places", "13.36", "38.11", "Palermo"],
                    ["PEXPIREAT", "hash:of-5", 4_000_000_000_123],
                    ["XGROUP", "CREATE", "empty", "group", "$", "MKSTREAM"],
                    ["XGROUP", "CREATE", "stream:of-150", "group", 0],
                    ["XREADGROUP", "GROUP", "group", "reader", "COUNT", 7, "STREAMS", "stream:of-150", ">"],
                    ["XDEL", "stream:of-150", "3-1", "120-1"],
                ],
            )


def _writes(rng: random.Random) -> list[Command]:
    s, h, q, m, z, x = (f"{kind}{rng.randrange(8)}" for kind in "shqmzx")
    n, value, other = rng.randrange(1, 30), rng.randbytes(rng.choice((3, 200, 3000))), str(rng.randrange(8))
    choices: list[list[Command]] = [
        [["SET", s, value], ["SET", f"brief{n}", value, "PX", n], ["SETEX", f"lasting{n}", 5000 + n, value]],
        [["APPEND", f"brief{n}", "x"], ["INCR", f"count{n}"], ["PEXPIRE", f"count{n}", n * 3], ["SETNX", s, 1]],
        [["INCRBYFLOAT", "float", "0.1"], ["HINCRBYFLOAT", h, "float", "1.5e-3"], ["HSET", h, n, value]],
        [["GETEX", s, "EX", 9000], ["GETEX", f"s{other}", "PERSIST"], ["EXPIRE", f"h{other}", -1], ["GETDEL", s]],
        [["RPUSH", q, value, n, n], ["BLPOP", "none", q, "0.01"], ["BLMOVE", q, f"q{other}", "LEFT", "RIGHT", "0.01"]],
        [["LPUSH", q, 1, 2, 3], ["BLMPOP", "0.01", 1, q, "RIGHT", "COUNT", 2], ["LTRIM", q, 0, 40]],
        [["SADD", m, value, *range(n)], ["SPOP", m], ["SPOP", m, 3], ["PEXPIRE", f"m{other}", n * 20]],
        [["SUNIONSTORE", "union", m, f"m{other}"], ["EVAL", SCRIPT, 2, s, m], ["PFADD", "counted", value]],
        [
            ["ZADD", z, n, value, 1, n, 2, "a"],
            ["BZPOPMIN", z, "0.01"],
            ["BZMPOP", "0.01", 1, z, "MAX"],
            ["ZINCRBY", z, "0.1", "a"],
        ],
        [
            ["XADD", x, "MAXLEN", "~", 120, "*", "f", value],
            ["XGROUP", "CREATE", x, "g", 0],
            ["XTRIM", x, "MAXLEN", "~", 100],
        ],
        [["XREADGROUP", "GROUP", "g", f"c{other}", "COUNT", 2, "BLOCK", 1, "STREAMS", x, ">"]],
        [["XAUTOCLAIM", x, "g", f"c{other}", 50, 0, "COUNT", 3]],
        [
            ["MULTI"],
            ["SET", s, n],
            ["SELECT", 3],
            ["INCR", "total"],
            ["RENAME", s, f"s{other}"],
            ["SELECT", 0],
            ["EXEC"],
        ],
        [
            ["COPY", h, f"h{other}", "DB", 15, "REPLACE"],
            ["MOVE", q, 3],
            ["SETRANGE", s, n, "range"],
            ["PUBLISH", "news", n],
        ],
        [["SELECT", rng.choice(DATABASES)], ["MSET", s, 1, f"s{other}", value]],
    ]
    return [["SET", "huge", rng.randbytes(400_000), "EX", 7000]] if rng.randrange(300) == 0 else rng.choice(choices)


def recent_writes(rng: random.Random) -> list[Command]:
    """Half are with commands that came after Redis 7.0. A server refuses those that it lacks."""
    h, x, n = f"fields{rng.randrange(6)}", f"x{rng.randrange(8)}", rng.randrange(1, 30)
    a, b, value = rng.randrange(400), rng.randrange(400), rng.randbytes(rng.choice((3, 3, 3, 200)))
    lifetime, name = rng.choice((n, n, 9_000_000 + n)), f"library{n % 4}"
    library = (
        f"#!lua name={name}\nredis.register_function('{name}', function(k) return redis.call('INCRBY', k[1], {n}) end)"
    )
    choices: list[list[Command]] = [
        [["HSET", h, a, value, b, n], ["HPEXPIRE", h, lifetime, "FIELDS", 2, a, b], ["HINCRBY", h, b, 1]],
        [["HSETEX", h, "PX", lifetime, "FIELDS", 2, a, value, b, n], ["HINCRBYFLOAT", h, b, "0.5"]],
        [
            ["HGETEX", h, "PX", lifetime, "FIELDS", 1, a],
            ["HPERSIST", h, "FIELDS", 1, b],
            ["HGETDEL", h, "FIELDS", 1, n],
        ],
        [["HSETEX", h, "KEEPTTL", "FIELDS", 1, a, n], ["HSETNX", h, b, n], ["COPY", h, f"copy{n % 3}", "REPLACE"]],
        [["FUNCTION", "LOAD", "REPLACE", library], ["FCALL", name, 1, "called"]],
        [["MSETEX", 2, f"lock{n}", a, f"brief{n}", b, "PX", lifetime], ["SET", f"lock{n}", b, "IFEQ", a]],
        [
            ["DELEX", f"lock{n}", "IFNE", a],
            ["DELIFEQ", f"lock{n}", b],
            ["INCREX", "bounded", "UBOUND", 500, "EX", 9000],
        ],
        [["XADD", x, "DELREF", "MAXLEN", 90, "*", "f", value], ["XREADGROUP", "GROUP", "g", "c", "STREAMS", x, ">"]],
    ]
    return rng.choice(choices) if rng.randrange(2) else _writes(rng)


class Writer:
    """Writes until it is left, or until the server is gone."""

    def __init__(
        self, server: Server, pause_seconds: float = 0.002, writes: Callable[[random.Random], list[Command]] = _writes
    ) -> None:
        self._writes = writes
        self._client, self._pause_seconds, self.rounds = server.connect(), pause_seconds, 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._write)

    def _write(self) -> None:
        rng = random.Random(self._client.socket.getsockname()[1])
        with self._client as client, suppress(ConnectionError):
            while not self._stop.wait(self._pause_seconds):
                client.pipeline(self._writes(rng))
                self.rounds += 1

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()


def _pages(client: Client, scan: Command, width: int) -> list[Any]:
    found: set[tuple[bytes, ...]] = set()
    cursor = b"0"
    while True:
        cursor, items = client(*scan, cursor, "COUNT", 1000)
        found.update(zip(*[iter(items)] * width, strict=True))
        if cursor == b"0":
            return sorted(found)


def _read_stream(client: Client, key: bytes) -> list[Any]:
    entries: list[Any] = []
    while page := client("XRANGE", key, b"(" + entries[-1][0] if entries else "-", "+", "COUNT", 1000):
        entries += page
    about = client("XINFO", "STREAM", key)
    groups = [(group[1], group[7]) for group in client("XINFO", "GROUPS", key)]
    pending = [client("XPENDING", key, name, "-", "+", 10**6) for name, _ in groups]
    owners = [(entry, consumer, deliveries) for rows in pending for entry, consumer, _, deliveries in rows]
    return [entries, about[about.index(b"last-generated-id") + 1], groups, owners]


def field_deadlines(client: Client, key: bytes, fields: list[bytes]) -> dict[bytes, int]:
    """Of the fields that have one. Redis 7 has no command to ask."""
    found: dict[bytes, int] = {}
    for some in batches(fields, 1000):
        reply = client("HPEXPIRETIME", key, "FIELDS", len(some), *some)
        if not (isinstance(reply, Error) and "unknown command" in reply.text):
            found |= {field: due for field, due in zip(some, reply, strict=True) if due > 0}
    return found


def _read(client: Client, key: bytes, kind: str) -> Any:
    if kind == "hash":
        pairs = _pages(client, ["HSCAN", key], 2)
        return pairs, field_deadlines(client, key, [field for field, _ in pairs])
    if kind == "set":
        return _pages(client, ["SSCAN", key], 1)
    if kind == "stream":
        return _read_stream(client, key)
    count = client("LLEN" if kind == "list" else "ZCARD", key)
    words: tuple[str, ...] = ("WITHSCORES",) if kind == "zset" else ()
    name = "LRANGE" if kind == "list" else "ZRANGE"
    items = [item for at in range(0, count, 1000) for item in client(name, key, at, at + 999, *words)]
    return items if kind == "list" else (items[::2], [float(score) for score in items[1::2]])


def _digest(value: Any) -> str:
    return hashlib.sha1(value if isinstance(value, bytes) else repr(value).encode()).hexdigest()


def contents(server: Server) -> dict[tuple[int, bytes], tuple[str, int, str]]:
    """Each key's type, deadline and a digest of its value."""
    found = {}
    with server.connect() as client:
        for db in DATABASES:
            client("SELECT", db)
            for keys in batches((key for (key,) in _pages(client, ["SCAN"], 1)), 200):
                replies = client.pipeline([name, key] for key in keys for name in ("TYPE", "PEXPIRETIME", "GET"))
                for key, kind, deadline, string in zip(keys, replies[::3], replies[1::3], replies[2::3], strict=True):
                    if kind != "none":
                        found[db, key] = (
                            kind,
                            deadline,
                            _digest(string if kind == "string" else _read(client, key, kind)),
                        )
        found[-1, b"libraries"] = "", 0, _digest(sorted(library[1] for library in client("FUNCTION", "LIST")))
    return found


def assert_equal(one: Server, other: Server) -> None:
    ours, theirs = contents(one), contents(other)
    differing = {key: (ours.get(key), theirs.get(key)) for key in ours | theirs if ours.get(key) != theirs.get(key)}
    assert not differing and len(ours) > 1, differing
