"""Large removals from one collection. Each is timed together with the next read of its key."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from bench.guest import Guest
from bench.load import Figures
from bench.systems import PAVO_SYSTEM
from harness.client import Client, Error, Word, bulk, encode
from harness.data import batches, shuffled
from harness.waiting import wait_until

KEY = "collection"
GROUP = 1000


def _member(number: int) -> bytes:
    return b"member:%09d" % number


def _receive(client: Client, length: int) -> bytes:
    """Parsing a long reply would take as long as the server does, so that is left until after the timing."""
    parts = []
    while length:
        parts.append(client.socket.recv(length))
        assert parts[-1], "the server closed the connection"
        length -= len(parts[-1])
    return b"".join(parts)


@dataclass(frozen=True)
class Removal:
    """Of `removed` elements among `length`."""

    length: int
    removed: int

    def additions(self) -> Iterator[list[list[Word]]]:
        """The pipelines that fill the collection."""
        raise NotImplementedError

    def first(self, client: Client) -> object:
        """Reads an element, which is the first if they have an order."""
        raise NotImplementedError

    def remove(self, client: Client) -> bytes:
        """Returns the part of the reply that has yet to be checked."""
        raise NotImplementedError

    def check(self, client: Client, reply: bytes, first: object) -> None:
        raise NotImplementedError

    def __call__(self, guest: Guest, _: int) -> Figures:
        is_pavo = guest.setup.system == PAVO_SYSTEM
        with guest.connect() as client:
            for commands in self.additions():
                replies = client.pipeline(commands)
                assert not any(isinstance(reply, Error) for reply in replies), replies
            if is_pavo:
                guest.quiesce()
            began = time.monotonic()
            reply = self.remove(client)
            replied = time.monotonic()
            first = self.first(client)
            ended = time.monotonic()
            self.check(client, reply, first)
            figures = {"ms": ended - began, "read_after_ms": ended - replied}
            if is_pavo:
                wait_until(lambda: not client.info("pavo")["sweeping"], "the removed elements to be reclaimed")
                figures["reclaimed_ms"] = time.monotonic() - began
        return {name: 1000 * seconds for name, seconds in figures.items()}


class ScoreRange(Removal):
    def additions(self) -> Iterator[list[list[Word]]]:
        """The order of the names is not that of the scores."""
        for pairs in batches(enumerate(shuffled(range(self.length))), GROUP):
            yield [["ZADD", KEY, *(word for score, number in pairs for word in (score, _member(number)))]]

    def first(self, client: Client) -> object:
        return client("ZRANGE", KEY, 0, 0, "WITHSCORES")[1]

    def remove(self, client: Client) -> bytes:
        assert client("ZREMRANGEBYSCORE", KEY, 0, self.removed - 1) == self.removed
        return b""

    def check(self, client: Client, reply: bytes, first: object) -> None:
        assert (first, client("ZCARD", KEY)) == (b"%d" % self.removed, self.length - self.removed)


class Trim(Removal):
    def additions(self) -> Iterator[list[list[Word]]]:
        for numbers in batches(range(1, self.length + 1), GROUP):
            yield [["XADD", KEY, f"{number}-0", "field", _member(number)] for number in numbers]

    def first(self, client: Client) -> object:
        return client("XRANGE", KEY, "-", "+", "COUNT", 1)[0][0]

    def remove(self, client: Client) -> bytes:
        assert client("XTRIM", KEY, "MAXLEN", self.length - self.removed) == self.removed
        return b""

    def check(self, client: Client, reply: bytes, first: object) -> None:
        assert (first, client("XLEN", KEY)) == (b"%d-0" % (self.removed + 1), self.length - self.removed)


class Pop(Removal):
    def additions(self) -> Iterator[list[list[Word]]]:
        for numbers in batches(shuffled(range(self.length)), GROUP):
            yield [["SADD", KEY, *map(_member, numbers)]]

    def first(self, client: Client) -> object:
        return client("SRANDMEMBER", KEY)

    def remove(self, client: Client) -> bytes:
        client.send(encode("SPOP", KEY, self.removed))
        return _receive(client, len(b"*%d\r\n" % self.removed) + self.removed * len(bulk(_member(0))))

    def check(self, client: Client, reply: bytes, first: object) -> None:
        popped, left = reply.split(b"\r\n")[2::2], client("SMEMBERS", KEY)
        assert first in left
        assert sorted(popped + left) == list(map(_member, range(self.length)))
