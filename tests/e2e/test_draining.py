"""A full volume takes every command that Redis allows at `maxmemory`, and a queue's workers can empty it."""

import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import KIB, MIB
from harness.appliance import pavo
from harness.bystander import Bystander
from harness.client import Client, Error
from harness.data import batches, shuffled
from harness.waiting import wait_until

SMALL = ("--memory", "128M", "--set", "compression=no")
# Redis refuses these, though a worker needs them to take a job.
MOVES = {"rpoplpush", "brpoplpush", "lmove", "blmove"}

SETUP = """
    MSET a 1 b 2 c 3 d 4 e 5
    RPUSH list a b c d e f g h i j k l m n o p
    HSET hash a 1 b 2
    SADD set a b c d
    ZADD zset 0 a 0 b 0 c 0 d 0 e 0 f 0 g 0 h 0 i 0 j 0 k 0 l
    XADD stream 1-0 f v
    XADD stream 2-0 f v
    XADD stream 3-0 f v
    XGROUP CREATE stream g 0
"""
# Each changes something.
ALLOWED = """
    EXPIRE a 1000
    PEXPIRE a 2000000
    EXPIREAT a 9000000000
    PEXPIREAT a 9000000001000
    PERSIST a
    GETEX a EX 1000
    RENAME a longer
    RENAMENX longer longest
    MOVE longest 9
    GETDEL b
    DEL c
    UNLINK d
    LPOP list
    RPOP list 2
    LMPOP 1 list LEFT
    BLPOP list 1
    BRPOP list 1
    BLMPOP 1 1 list LEFT
    RPOPLPUSH list taken
    BRPOPLPUSH list taken 1
    LMOVE list taken LEFT LEFT
    BLMOVE list taken LEFT LEFT 1
    LREM list 1 h
    LTRIM list 1 -1
    HDEL hash a
    SMOVE set moved a
    SREM set b
    SPOP set
    ZREM zset a
    ZREMRANGEBYLEX zset - [b
    ZREMRANGEBYRANK zset 0 0
    ZPOPMIN zset
    ZPOPMAX zset
    BZPOPMIN zset 1
    BZPOPMAX zset 1
    ZMPOP 1 zset MIN
    BZMPOP 1 1 zset MIN
    ZREMRANGEBYSCORE zset 0 0
    XREADGROUP GROUP g ann STREAMS stream >
    XCLAIM stream g bob 0 1-0
    XAUTOCLAIM stream g cyd 0 0
    XACK stream g 1-0
    XDEL stream 1-0
    XTRIM stream MAXLEN 1
    XGROUP SETID stream g 0
    XGROUP DELCONSUMER stream g cyd
    XGROUP DESTROY stream g
    SWAPDB 9 10
"""
ALLOWED_LAST = """
    FUNCTION DELETE library
    FUNCTION FLUSH
    FLUSHDB
    FLUSHALL
"""


def commands(text):
    return [line.split() for line in text.strip().splitlines()]


def succeed(client, requests):
    replies = []
    for some in batches(requests, 64):
        replies += client.pipeline(some)
    assert not [reply for reply in replies if isinstance(reply, Error)][:3]
    return replies


def fill(client, request):
    """Sends `request(0)`, `request(1)` and so on until the volume is full. Returns the numbers that were taken."""
    taken: list[int] = []
    for numbers in batches(range(1 << 30), 64):
        replies = client.pipeline(map(request, numbers))
        taken += [number for number, reply in zip(numbers, replies, strict=True) if not isinstance(reply, Error)]
        refusals = [reply for reply in replies if isinstance(reply, Error)]
        assert all(reply.code == "OOM" for reply in refusals), refusals
        if len(refusals) == len(replies):
            return taken
    raise AssertionError("the volume never filled")


def top_up(client):
    """Fills whatever room there is."""
    start = client("DBSIZE")
    fill(client, lambda number: ["SET", f"ballast:{start}:{number}", b"b" * 16 * KIB])
    fill(client, lambda number: ["SET", f"crumb:{start}:{number}", b"c" * KIB])


def wait_until_empty(client):
    wait_until(lambda: client.info()["live_bytes"] < MIB, "the space to come back")
    assert client("SET", "again", b"v" * MIB) == "OK"


@pytest.fixture
def allowed_by_redis(tmp_path):
    """The writes that a running Redis does not flag `denyoom`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    flags = ["--bind", address[0], "--port", str(address[1]), "--save", "", "--dir", tmp_path]
    with subprocess.Popen(["redis-server", *flags], stdout=subprocess.PIPE, text=True) as redis:
        try:
            assert redis.stdout
            assert any("Ready to accept" in line for line in redis.stdout)
            with Client(address) as client:
                rows = [row for top in client("COMMAND") for row in (top, *top[9])]
        finally:
            redis.kill()
    return {row[0].decode() for row in rows if "write" in row[2] and "denyoom" not in row[2]}


def test_a_full_volume_takes_what_redis_allows(boot, allowed_by_redis):
    appliance = boot("--size", "64M", *SMALL)
    client = appliance.connect()
    allowed = commands(ALLOWED)
    tried = {name.lower() for words in allowed + commands(ALLOWED_LAST) for name in (words[0], "|".join(words[:2]))}
    known = {name for name in allowed_by_redis if client("COMMAND", "INFO", name) != [None]}
    assert known | MOVES <= tried | {"migrate"}
    for db in (3, 2, 1):
        succeed(client, [["SELECT", db], *commands(SETUP)])
    client("FUNCTION", "LOAD", "#!lua name=library\nredis.register_function('f', function() end)")
    top_up(client)

    with Bystander(appliance, replies=("OK", "OOM")):
        alone = succeed(client, allowed)
        assert not [words for words, reply in zip(allowed, alone, strict=True) if reply in (0, None, [])]
        succeed(client, [["SELECT", 2], ["MULTI"], *allowed])
        assert [type(reply) for reply in client("EXEC")] == [type(reply) for reply in alone]
        client("SELECT", 3)
        scripted = [words for words in allowed if not words[0].startswith("B")]
        succeed(client, [["EVAL", "return redis.call(unpack(ARGV))", 0, *words] for words in scripted])

    # A script that has begun by taking a job may note that it has.
    top_up(client)
    take, note = "redis.call('RPOPLPUSH', 'list', 'taken')", "redis.call('SET', 'note', string.rep('n', 60000))"
    assert client("EVAL", f"{note} {take}", 0).code == "OOM"
    assert client.pipeline([["MULTI"], ["LPOP", "list"], ["SET", "note", b"n" * 60000], ["EXEC"]])[-1].code == "OOM"
    assert client("EVAL", f"{take} {note} return 1", 0) == 1

    # However much of the reserve these take, removals have their own.
    fill(client, lambda number: ["EVAL", f"{take} redis.call('SET', ARGV[1], string.rep('n', 60000))", 0, number])
    assert client("LPOP", "taken")
    succeed(client, commands(ALLOWED_LAST))
    wait_until_empty(client)


def drain_stream(client, _):
    taken = 0
    while reply := client("XREADGROUP", "GROUP", "g", "worker", "COUNT", 100, "STREAMS", "queue", ">"):
        assert not isinstance(reply, Error), reply
        ids = [entry_id for entry_id, _ in reply[0][1]]
        assert client.pipeline([["XACK", "queue", "g", *ids], ["XDEL", "queue", *ids]]) == [len(ids)] * 2
        taken += len(ids)
    return taken


def drain_list(client, _):
    taken = 0
    while jobs := [job for job in succeed(client, [["RPOPLPUSH", "queue", "active"]] * 32) if job]:
        assert succeed(client, (["LREM", "active", 1, job] for job in jobs)) == [1] * len(jobs)
        taken += len(jobs)
    return taken


def drain_keys(client, numbers):
    # No key goes until all have a deadline, and the garbage falls on every segment.
    assert all(succeed(client, (["EXPIRE", number, 10_000] for number in shuffled(numbers))))
    return sum(succeed(client, (["PEXPIRE", number, 1] for number in numbers)))


@pytest.mark.parametrize("value_bytes", [4 * KIB, pytest.param(KIB, marks=pytest.mark.soak)])
def test_workers_empty_a_full_volume(boot, soak, value_bytes):
    appliance = boot("--size", "256M" if soak else "64M", *SMALL)
    client = appliance.connect()
    for add, drain in [
        (lambda number: ["XADD", "queue", "*", "job", b"%0*d" % (value_bytes, number)], drain_stream),
        (lambda number: ["LPUSH", "queue", b"%0*d" % (value_bytes, number)], drain_list),
        (lambda number: ["SET", number, b"%0*d" % (value_bytes, number)], drain_keys),
    ]:
        if drain is drain_stream:
            client("XGROUP", "CREATE", "queue", "g", 0, "MKSTREAM")
        numbers = fill(client, add)
        with Bystander(appliance, replies=("OK", "OOM")), appliance.connect() as other, ThreadPoolExecutor() as pool:
            assert sum(pool.map(drain, [client, other], [numbers[::2], numbers[1::2]])) == len(numbers)
        wait_until_empty(client)
        client("DEL", "queue", "again")
    appliance.kill()
    assert pavo("check", appliance.volume).returncode == 0


def contents(client, key):
    match client("TYPE", key):
        case "zset":
            return client("ZRANGE", key, 0, -1, "WITHSCORES")
        case "stream":
            return client("XRANGE", key, "-", "+")
        case "list":
            return client("LRANGE", key, 0, -1)
    return sorted(client("SMEMBERS", key))


def test_a_full_volume_takes_removals_of_any_size(boot, soak):
    count = 400_000 if soak else 30_000
    most, names = count * 9 // 10, [b"%024d" % number for number in range(count)]
    appliance = boot("--size", "512M" if soak else "64M", *SMALL)
    client = appliance.connect()
    entries = "for id = ARGV[1], ARGV[2] do redis.call('XADD', KEYS[1], id, 'f', 'v') end"
    for first in range(0, count, 1000):
        some = names[first : first + 1000]
        additions = [
            ["SADD", "set", *some],
            ["HSET", "hash", *(word for name in some for word in (name, 1))],
            ["ZADD", "zset", *(word for name in some for word in (0, name))],
            ["RPUSH", "list", *(word for name in some for word in (name, b"x" * 24))],
            ["EVAL", entries, 1, "stream", first + 1, first + 1000],
        ]
        succeed(client, additions)
    client("XGROUP", "CREATE", "stream", "g", 0)

    def run(*removal):
        top_up(client)
        with Bystander(appliance, replies=("OK", "OOM")):
            return succeed(client, removal)

    [popped] = run(["SPOP", "set", most])
    assert sorted(popped + client("SMEMBERS", "set")) == names
    assert run(["MULTI"], ["XTRIM", "stream", "MAXLEN", 1], ["XLEN", "stream"], ["EXEC"])[-1] == [count - 1, 1]
    assert client("XRANGE", "stream", "-", "+") == [[b"%d-0" % count, [b"f", b"v"]]]
    assert run(["ZREMRANGEBYRANK", "zset", 1, count // 2]) == [count // 2]
    top_up(client)
    assert client("EVAL", "return redis.call('ZREMRANGEBYRANK', KEYS[1], 1, -2)", 1, "zset") == count // 2 - 2
    assert client("ZRANGE", "zset", 0, -1) == [names[0], names[-1]]
    assert run(["LREM", "list", 0, b"x" * 24], ["HDEL", "hash", *names[:30_000:2]]) == [count, 15_000]
    assert client("LRANGE", "list", 0, -1) == names
    assert client("HKEYS", "hash") == names[1:30_000:2] + names[30_000:]
    appliance.kill()
    assert pavo("check", appliance.volume).returncode == 0


@pytest.mark.soak
def test_the_space_of_a_large_trim_or_pop_comes_back_though_the_power_fails(boot):
    def element(number):
        return b"%01000d" % number

    appliance = boot("--size", "64M", *SMALL)
    for add, removal, length in [
        (lambda number: ["ZADD", "k", number, element(number)], ["ZREMRANGEBYRANK", "k", 0, -11], "ZCARD"),
        (lambda number: ["XADD", "k", "*", "f", element(number)], ["XTRIM", "k", "MAXLEN", 10], "XLEN"),
        (lambda number: ["RPUSH", "k", element(number)], ["LTRIM", "k", -10, -1], "LLEN"),
        (lambda number: ["SADD", "k", element(number)], None, "SCARD"),
    ]:
        client = appliance.connect()
        count = len(fill(client, add))
        replies = succeed(client, [["MULTI"], removal or ["SPOP", "k", count - 10], ["DUMP", "k"], ["EXEC"]])
        appliance.kill()
        appliance = boot(*SMALL)
        client = appliance.connect()
        assert client(length, "k") == 10
        wait_until_empty(client)
        assert client("RESTORE", "then", 0, replies[-1][1]) == "OK"
        assert contents(client, "k") == contents(client, "then")
        client("DEL", "k", "then", "again")
    appliance.kill()
    assert pavo("check", appliance.volume).returncode == 0


def test_many_clients_remove_most_of_their_members_in_little_memory(boot):
    appliance = boot(*SMALL)
    clients = [appliance.connect() for _ in range(24)]
    for numbers in batches(range(30_000), 1000):
        clients[0]("ZADD", 0, *(word for number in numbers for word in (number, f"member:{number}")))
    assert all(clients[0]("COPY", 0, key) == 1 for key in range(1, len(clients)))
    with Bystander(appliance), ThreadPoolExecutor(len(clients)) as pool:
        replies = pool.map(lambda key: clients[key]("ZREMRANGEBYSCORE", key, 0, 24_999), range(len(clients)))
        assert list(replies) == [25_000] * len(clients)
    for key, client in enumerate(clients):
        with client:
            ends = client.pipeline([["ZCARD", key], ["ZRANGE", key, 0, 0], ["ZSCORE", key, "member:24999"]])
            assert ends == [5000, [b"member:25000"], None]


def test_a_refused_or_abandoned_value_gives_its_space_back(boot):
    appliance = boot("--size", "64M", *SMALL)
    client = appliance.connect()
    assert client("SET", "large", b"v" * 14 * MIB) == "OK"
    before = client.info()["live_bytes"]
    assert client("COPY", "large", "copy").code == "OOM"
    assert client("SET", "refused", b"v" * 30 * MIB).code == "OOM"
    wait_until(lambda: client.info()["live_bytes"] < before + MIB, "the refused values to be swept")
    with appliance.connect() as leaver:
        leaver.send(b"*3\r\n$3\r\nSET\r\n$4\r\nhalf\r\n$%d\r\n" % (8 * MIB) + b"v" * 4 * MIB)
        wait_until(lambda: client.info()["live_bytes"] > before + 3 * MIB, "the half to be stored")
    wait_until(lambda: client.info()["live_bytes"] < before + MIB, "the abandoned value to be swept")
    assert client("DBSIZE") == 1
