"""Porcupine judges what clients were told while primaries failed."""

import itertools
import os
import signal
import time
from contextlib import closing

import pytest

from cluster.history import KEYS, History
from cluster.nodes import form, name, promoted, settle
from harness.waiting import wait_until
from replication.peers import ask, catch_up, info

FAULTS = ("power cut", "lost for good", "pause")


@pytest.mark.soak
@pytest.mark.parametrize(("acks", "rounds", "verdict"), [(1, 12, "Ok"), (0, 3, "Illegal")])
def test_histories_through_failovers(pavo_node, go_programs, acks, rounds, verdict):
    def boot(port):
        return pavo_node(port, f"replica-acks={acks}", "replica-acks-timeout=2000", "cluster-replica-validity-factor=0")

    def go_on():
        before = dict(history.answered)
        wait_until(lambda: all(history.answered[key] > before[key] + 20 for key in KEYS), "writes to every key")

    nodes = {port: boot(port) for port in range(7001, 7007)}
    form(list(nodes.values())[:3], list(nodes.values())[3:])
    with closing(History(list(nodes), 2 * len(KEYS))) as history:
        for round, fault in zip(range(rounds), itertools.cycle(FAULTS)):
            go_on()
            pair = [7001 + round // 3 % 3, 7004 + round // 3 % 3]
            old, new = sorted(pair, key=lambda port: info(nodes[port], "role"))
            old_name = name(nodes[old])
            if fault == "pause":
                # A primary that is cut off answers reads from what it has, until it learns of the failover.
                history.reads = False
                go_on()
                os.kill(nodes[old].qemu_pid, signal.SIGSTOP)
                promoted(nodes[new])
                os.kill(nodes[old].qemu_pid, signal.SIGCONT)
            else:
                # The primary runs on for a moment without its replica, which never reads what was sent meanwhile.
                os.kill(nodes[new].qemu_pid, signal.SIGSTOP)
                time.sleep(1)
                nodes[old].kill()
                nodes[new].kill()
                nodes[new] = boot(new)
                promoted(nodes[new])
                if fault == "lost for good":
                    nodes[old].volume.unlink()
                    for node in (node for port, node in nodes.items() if port != old):
                        ask(node, "CLUSTER", "FORGET", old_name)
                nodes[old] = boot(old)
            if fault == "lost for good":
                assert ask(nodes[old], "CLUSTER", "MEET", *nodes[new].address) == "OK"
                settle(list(nodes.values()))
                assert ask(nodes[old], "CLUSTER", "REPLICATE", name(nodes[new])) == "OK"
            settle(list(nodes.values()))
            wait_until(lambda old=old: info(nodes[old], "master_link_status") == "up", "the old primary to follow")
            history.reads = True
        go_on()
    catch_up(nodes[old], nodes[new])
    print(sum(map(len, history.operations.values())), "operations")
    assert history.verdicts(go_programs / "linearizable") - {"Ok"} == {verdict} - {"Ok"}
