"""Sentinel and twemproxy, with the configurations in docs/examples."""

import itertools
import subprocess
import time
from contextlib import suppress

import pytest

from harness.client import Client
from harness.data import batches
from harness.waiting import PATIENCE_SECONDS, wait_until
from replication.contents import assert_equal
from replication.peers import EXAMPLES, ask, catch_up, info

PORTS = (7001, 7002, 7003)


@pytest.mark.soak
def test_sentinel_promotes_a_replica(pavo_at, start, tmp_path):
    first, second = PORTS[:2]
    old, new = pavo_at(first), pavo_at(second, f"replicaof=127.0.0.1 {first}")
    catch_up(new, old)
    sentinels = []
    for port in (26379, 26380, 26381):
        config = tmp_path / f"sentinel-{port}.conf"
        config.write_text((EXAMPLES / "sentinel.conf").read_text().replace("port 26379", f"port {port}"))
        sentinels.append(start(port, "redis-server", config, "--sentinel"))
    for sentinel in sentinels:
        wait_until(lambda s=sentinel: info(s, "master0").endswith("slaves=1,sentinels=3"), "Sentinel to find all")

    confirmed, numbers = [], itertools.count()

    def write(count):
        """As a client library does: it asks Sentinel where the primary is, and asks again when that fails."""
        target, deadline = len(confirmed) + count, time.monotonic() + 5 * PATIENCE_SECONDS
        while len(confirmed) < target:
            assert time.monotonic() < deadline
            port = int(ask(sentinels[0], "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "pavo")[1])
            with suppress(ConnectionError), Client(("127.0.0.1", port)) as client:
                number, replicas = next(numbers), int(port == first)
                if client.pipeline([["SET", number, number], ["WAIT", replicas, 1000]]) in (
                    ["OK", 1],
                    ["OK", replicas],
                ):
                    confirmed.append(number)
                    continue
            time.sleep(0.1)

    write(100)
    old.kill()
    write(100)
    assert info(new, "role") == "master"
    assert ask(new, "MGET", *confirmed) == [b"%d" % number for number in confirmed]

    old = pavo_at(first)
    catch_up(old, new)
    assert_equal(old, new)
    assert info(old, "master_port") == second


def test_nutcracker_spreads_keys_over_three_appliances(pavo_at, start):
    appliances = [pavo_at(port) for port in PORTS]
    proxy = start(22121, "nutcracker", "-c", EXAMPLES / "nutcracker.yml", "-a", "127.0.0.1")
    benchmark = [
        "redis-benchmark",
        "-p",
        "22121",
        "-t",
        "set,get,incr,lpush",
        "-n",
        "3000",
        "-r",
        "1000",
        "-P",
        "8",
        "-q",
    ]
    result = subprocess.run(benchmark, check=True, capture_output=True, text=True, timeout=5 * PATIENCE_SECONDS)
    assert result.stdout.count("requests per second") == 4
    with proxy.connect() as client:
        for numbers in batches(range(3000), 200):
            assert set(client.pipeline(["SET", f"key{number}", number] for number in numbers)) == {"OK"}
        for numbers in batches(range(3000), 200):
            assert client("MGET", *(f"key{number}" for number in numbers)) == [b"%d" % number for number in numbers]
        assert sum(map(int, filter(None, client("MGET", *(f"counter:{n:012}" for n in range(1000)))))) == 3000
    assert all(ask(appliance, "DBSIZE") > 500 for appliance in appliances)
