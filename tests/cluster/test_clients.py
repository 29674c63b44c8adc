"""redis-cli manages a cluster of appliances, while the usual clients work on it."""

import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from cluster.nodes import form, manage, name, promoted, reshard, settle, view, where
from harness.waiting import PATIENCE_SECONDS, wait_until
from replication.peers import ask, catch_up, info

HERE = Path(__file__).parent
PYTHON = (sys.executable, HERE / "client.py")
NODE = ("node", HERE.parent / "compat/node/cluster.js")


class Clients(ExitStack):
    def __init__(self, directory, port, *commands):
        super().__init__()
        self.running = {}
        for number, command in enumerate(commands):
            with open(path := directory / f"client-{number}", "w") as log:
                self.running[path] = subprocess.Popen(
                    [*command, str(port)], stdin=subprocess.PIPE, stdout=log, stderr=log
                )
            self.enter_context(self.running[path])
            self.callback(self.running[path].kill)

    def rounds(self, path):
        assert self.running[path].poll() is None, path.read_text()[-2000:]
        return path.read_text().count("round ")

    def go_on(self):
        """Each makes a whole round, and so checks all that it wrote before."""
        for path, before in [(path, self.rounds(path)) for path in self.running]:
            wait_until(lambda path=path, before=before: self.rounds(path) > before + 1, self.running[path].args[-2])

    def finish(self):
        self.go_on()
        for client in self.running.values():
            client.stdin.close()
            assert client.wait(PATIENCE_SECONDS) == 0


def test_clients_follow_a_resharding_and_a_failover(pavo_node, tmp_path):
    first, second, replica = (pavo_node(port) for port in (7001, 7002, 7003))
    form([first, second], [replica])
    with Clients(tmp_path, 7001, PYTHON, NODE) as clients:
        clients.go_on()
        reshard(first, second, 200)
        clients.go_on()
        catch_up(replica, first)
        assert ask(replica, "CLUSTER", "FAILOVER") == "OK"
        promoted(replica)
        clients.finish()
    assert ask(replica, "DBSIZE") + ask(second, "DBSIZE") == 200


@pytest.mark.soak
def test_redis_cli_creates_grows_and_shrinks_a_cluster_that_loses_a_node(pavo_node, go_programs, tmp_path):
    nodes = {port: pavo_node(port) for port in range(7001, 7007)}
    manage("create", *map(where, nodes.values()), "--cluster-replicas", 1)
    settle(list(nodes.values()))
    with Clients(tmp_path, 7002, PYTHON, NODE, [go_programs / "client"]) as clients:
        clients.go_on()
        extra = pavo_node(7007)
        manage("add-node", where(extra), where(nodes[7001]))
        settle([*nodes.values(), extra])
        weight = ("--cluster-use-empty-masters", "--cluster-weight")
        manage("rebalance", where(extra), *weight, f"{name(extra)}=0.2")
        assert ask(extra, "DBSIZE") > 5
        clients.go_on()
        settle([*nodes.values(), extra])
        manage("rebalance", where(nodes[7001]), *weight, f"{name(extra)}=0")
        settle([*nodes.values(), extra])
        manage("del-node", where(nodes[7001]), name(extra))
        assert len(view(extra)) == 1 and all(len(view(node)) == 6 for node in nodes.values())
        clients.go_on()

        for node in nodes.values():
            assert ask(node, "CONFIG", "SET", "replica-acks", 1) == "OK"
        clients.go_on()
        [heir] = [node for node in nodes.values() if info(node, "master_port") == 7001]
        nodes[7001].kill()
        promoted(heir)
        nodes[7001] = pavo_node(7001)
        catch_up(nodes[7001], heir)
        clients.finish()
    settle(list(nodes.values()))
    assert "300 keys in 3 masters" in manage("check", where(heir))


@pytest.mark.soak
@pytest.mark.skipif(not shutil.which("memtier_benchmark"), reason="memtier_benchmark is not installed")
def test_memtier_benchmark_follows_a_resharding_and_a_failover(pavo_node):
    first, second, replica = (pavo_node(port) for port in (7001, 7002, 7003))
    form([first, second], [replica])
    load = (
        "--threads=1",
        "--clients=4",
        "--ratio=1:1",
        "--key-maximum=20000",
        "--rate-limiting=100",
        "--test-time=3600",
    )
    command = ["memtier_benchmark", "-s", "127.0.0.1", "-p", "7002", "--cluster-mode", "--hide-histogram", *load]

    def serves(node):
        before = info(node, "keyspace_hits")
        wait_until(lambda: info(node, "keyspace_hits") > before + 100 or memtier.poll() is not None, "its reads")

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as memtier:
        try:
            serves(first)
            reshard(first, second, 500)
            assert ask(replica, "CLUSTER", "FAILOVER") == "OK"
            promoted(replica)
            serves(replica)
            serves(second)
            assert memtier.poll() is None
        finally:
            memtier.send_signal(signal.SIGINT)
        report = memtier.communicate(timeout=PATIENCE_SECONDS)[0]
    assert "MOVED/sec" in report and re.search(r"^Totals +[1-9]", report, re.MULTILINE), report
