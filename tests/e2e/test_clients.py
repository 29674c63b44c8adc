"""Ordinary tools and crowds of clients, through the port that `pavo run` opens."""

import csv
import json
import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest

from harness import MIB
from harness.client import encode
from harness.waiting import wait_until


def test_redis_benchmark(boot, soak):
    appliance = boot()
    requests = 100_000 if soak else 5000
    command = ["redis-benchmark", "-p", str(appliance.address[1]), "-t", "ping,set,get,incr,mset", "--csv"]
    result = subprocess.run([*command, "-n", str(requests)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    finished = [row["test"].split()[0] for row in csv.DictReader(result.stdout.splitlines())]
    assert finished == ["PING_INLINE", "PING_MBULK", "SET", "GET", "INCR", "MSET"]
    assert appliance.connect()("GET", "counter:__rand_int__") == b"%d" % requests


@pytest.mark.skipif(not shutil.which("memtier_benchmark"), reason="memtier_benchmark is not installed")
def test_memtier_benchmark(boot, soak, tmp_path):
    appliance = boot()
    report = tmp_path / "report.json"
    command = ["memtier_benchmark", "-s", "127.0.0.1", "-p", str(appliance.address[1]), "--json-out-file", report]
    result = subprocess.run([*command, *(() if soak else ("-n", "200"))], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "error" not in result.stderr.lower()
    assert json.loads(report.read_text())["ALL STATS"]["Totals"]["Count"] == 200 * (10_000 if soak else 200)


def test_a_thousand_connections_opened_at_once_are_all_answered(boot):
    # A login shell's usual limit, which is too low unless `pavo` raises it.
    appliance = boot(launcher=("prlimit", "--nofile=1024:"))
    with ExitStack() as stack:
        clients = [stack.enter_context(appliance.connect()) for _ in range(1000)]
        for number, client in enumerate(clients):
            client.send(encode("SET", number, number) + encode("INCR", number))
        for number, client in enumerate(clients):
            assert (client.reply(), client.reply()) == ("OK", number + 1)
        assert clients[0].info("clients")["connected_clients"] == 1000
    watcher = appliance.connect()
    wait_until(lambda: watcher.info("clients")["connected_clients"] == 1, "the connections to close")


def test_short_connections_do_not_use_anything_up(boot):
    appliance = boot("--memory", "64M")
    for number in range(1, 1501):
        with appliance.connect() as client:
            assert client("INCR", "visits") == number


def test_a_client_that_stops_sending_gets_every_reply(boot):
    client = boot().connect()
    value = b"v" * MIB
    client.send(encode("SET", "k", value) + encode("GET", "k") * 8)
    client.socket.shutdown(socket.SHUT_WR)
    assert [client.reply() for _ in range(9)] == ["OK", *[value] * 8]
    with pytest.raises(ConnectionError):
        client.reply()
