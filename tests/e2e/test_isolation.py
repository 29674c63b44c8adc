"""Commands stay whole, and scans stay narrow, when nearly every access is a fault."""

import random
from concurrent.futures import ThreadPoolExecutor

from harness import KIB
from harness.client import Error
from harness.data import DataSet

ACCOUNTS = 2000
TOKENS = 600
TRANSFER = "redis.call('HINCRBY', KEYS[1], 'sum', -ARGV[1]) return redis.call('HINCRBY', KEYS[2], 'sum', ARGV[1])"
TINY = ("--set", "cache-size=256kb", "--set", "l0-size=64kb")


def test_concurrent_transfers_keep_their_totals(boot):
    appliance = boot(*TINY)
    client = appliance.connect()
    tokens = sorted(b"%d" % number + bytes(KIB) for number in range(TOKENS))
    client.pipeline(["HSET", f"account{number}", "sum", 100, "padding", bytes(KIB)] for number in range(ACCOUNTS))
    client.pipeline(["RPUSH", f"queue{number % 2}", token] for number, token in enumerate(tokens))
    client("SAVE")
    faults = client.info()["page_faults_major"]

    def work(seed):
        rng = random.Random(seed)
        with appliance.connect() as own:
            for _ in range(100):
                # One account of each pair is among the few that everybody wants.
                one, other, queue = f"account{rng.randrange(3)}", f"account{rng.randrange(ACCOUNTS)}", rng.randrange(2)
                commands = [
                    ["INCR", "count"],
                    ["LMOVE", f"queue{queue}", f"queue{1 - queue}", "LEFT", "RIGHT"],
                    *(["MULTI"], ["HINCRBY", other, "sum", -7], ["HINCRBY", one, "sum", 7], ["EXEC"]),
                    ["EVAL", TRANSFER, 2, one, f"account{rng.randrange(ACCOUNTS)}", 5],
                ]
                assert not any(isinstance(reply, Error) for reply in own.pipeline(commands))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert client.info()["page_faults_major"] > faults + 100
    assert client("GET", "count") == b"800"
    sums = client.pipeline(["HGET", f"account{number}", "sum"] for number in range(ACCOUNTS))
    assert sum(map(int, sums)) == 100 * ACCOUNTS
    assert sorted(client("LRANGE", "queue0", 0, -1) + client("LRANGE", "queue1", 0, -1)) == tokens


def test_a_scan_by_prefix_reads_only_that_prefix(boot):
    appliance = boot(*TINY)
    wanted = DataSet(300, 100, b"m:")
    for data in (DataSet(6000, 100, b"a:"), wanted, DataSet(6000, 100, b"z:")):
        data.write(appliance.connect)
    appliance.stop()
    client = boot(*TINY).connect()
    before, cursor, found = client.info()["device_read_bytes"], b"0", []
    while True:
        cursor, keys = client("SCAN", int(cursor), "MATCH", "m:*", "COUNT", 50)
        found += keys
        if cursor == b"0":
            break
    assert sorted(found) == sorted(map(wanted.key, wanted.numbers))
    # All the keys take about 1.4 MiB.
    assert client.info()["device_read_bytes"] - before < 400 * KIB
