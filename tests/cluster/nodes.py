"""Forming a cluster, and looking at it."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from harness.client import Client, Error, Word
from harness.waiting import PATIENCE_SECONDS, wait_until
from replication.peers import ask

SLOTS = 16384
# Long enough that guests which share two cores with other tests do not suspect each other.
NODE_TIMEOUT_MS = 3000


class Node(Protocol):
    address: tuple[str, int]

    def connect(self) -> Client: ...


@dataclass(frozen=True)
class Line:
    """What one node says of another."""

    port: int
    flags: frozenset[str]
    primary: str
    epoch: int
    slots: tuple[str, ...]


def name(node: Node) -> str:
    return str(ask(node, "CLUSTER", "MYID").decode())


def where(node: Node) -> str:
    return "{}:{}".format(*node.address)


def view(node: Node) -> dict[str, Line]:
    lines = {}
    for line in ask(node, "CLUSTER", "NODES").decode().splitlines():
        id, address, flags, primary, _, _, epoch, _, *slots = line.split()
        port = int(address.partition("@")[0].rpartition(":")[2])
        lines[id] = Line(port, frozenset(flags.split(",")) - {"myself"}, primary, int(epoch), tuple(slots))
    return lines


def state(node: Node) -> str:
    return str(ask(node, "CLUSTER", "INFO").decode().split()[0].removeprefix("cluster_state:"))


def settle(nodes: Sequence[Node], wanted: str = "ok") -> None:
    """Waits until these nodes know each other, say the same, and are in the wanted state."""
    names = {name(node) for node in nodes}

    def agree() -> bool:
        views = [view(node) for node in nodes]
        summaries = [{id: (it.primary, it.slots, it.flags) for id, it in each.items() if id in names} for each in views]
        is_whole = set(summaries[0]) == names and all(it[2] <= {"master", "slave"} for it in summaries[0].values())
        return is_whole and summaries == summaries[:1] * len(nodes) and {state(node) for node in nodes} == {wanted}

    try:
        wait_until(agree, "the nodes to agree")
    except TimeoutError as error:
        error.add_note("\n".join(ask(node, "CLUSTER", "NODES").decode() for node in nodes))
        raise


def manage(*arguments: str | int) -> str:
    """`redis-cli --cluster`, which must succeed."""
    command = ["redis-cli", "--cluster", *map(str, arguments), "--cluster-yes"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0 and "[ERR]" not in done.stdout, done.stdout[-3000:] + done.stderr
    return done.stdout


def form(primaries: Sequence[Node], replicas: Sequence[Node] = ()) -> None:
    """The primaries share the slots in order, and the replicas are dealt out to them."""
    for index, node in enumerate(primaries):
        first, end = (SLOTS * it // len(primaries) for it in (index, index + 1))
        assert ask(node, "CLUSTER", "SET-CONFIG-EPOCH", index + 1) == "OK"
        assert ask(node, "CLUSTER", "ADDSLOTSRANGE", first, end - 1) == "OK"
    nodes = [*primaries, *replicas]
    for index, node in enumerate(nodes):
        for other in nodes[:index]:
            assert ask(node, "CLUSTER", "MEET", *other.address) == "OK"
    settle(nodes)
    for index, node in enumerate(replicas):
        assert ask(node, "CLUSTER", "REPLICATE", name(primaries[index % len(primaries)])) == "OK"
    settle(nodes)


def promoted(node: Node) -> None:
    wait_until(lambda: ask(node, "ROLE")[0] == b"master", "a replica to take over", 2 * PATIENCE_SECONDS)


def reshard(source: Node, target: Node, slots: int) -> None:
    ends = ("--cluster-from", name(source), "--cluster-to", name(target))
    manage("reshard", where(source), *ends, "--cluster-slots", slots, "--cluster-pipeline", 100)


def routed(node: Node, commands: Sequence[Sequence[Word]]) -> list[Any]:
    """Each command's reply from the node that `node` sends it to."""
    with node.connect() as client:
        replies = client.pipeline(commands)
    elsewhere: dict[int, list[int]] = {}
    for index, reply in enumerate(replies):
        if isinstance(reply, Error) and reply.code == "MOVED":
            elsewhere.setdefault(int(reply.text.rpartition(":")[2]), []).append(index)
    for port, indices in elsewhere.items():
        with Client(("127.0.0.1", port)) as client:
            for index, reply in zip(indices, client.pipeline(commands[it] for it in indices), strict=True):
                replies[index] = reply
    return replies
