"""Thousands of clients at once. As a program it takes a host and a count, so that it can run in a network namespace."""

import sys
from contextlib import ExitStack

from harness.bystander import Bystander, Reachable
from harness.client import Client, encode


def crowd(stack: ExitStack, server: Reachable, count: int) -> list[Client]:
    clients = [stack.enter_context(Client(server.address)) for _ in range(count)]
    for client in clients:
        client.send(encode("PING"))
    assert [client.reply() for client in clients] == ["PONG"] * count
    return clients


def check_crowd_of_writers(server: Reachable, count: int) -> None:
    value = b"v" * 40_000
    with Bystander(server), ExitStack() as stack:
        clients = crowd(stack, server, count)
        for key, client in enumerate(clients):
            client.send(encode("SET", key, value))
        assert [client.reply() for client in clients] == ["OK"] * count
        for key, client in enumerate(clients):
            client.send(encode("GET", key))
        assert all(client.reply() == value for client in clients)


class Guest:
    def __init__(self, host: str) -> None:
        self.address = (host, 6379)


if __name__ == "__main__":
    check_crowd_of_writers(Guest(sys.argv[1]), int(sys.argv[2]))
