"""Large data sets that cost the host little: a value follows from its key and version, so none is stored."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from harness import KIB, MIB
from harness.client import Client

T = TypeVar("T")

_NOISE = random.Random(0).randbytes(8 * MIB)
_BATCH_BYTES = 128 * KIB
_CONNECTIONS = 4


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def shuffled(numbers: Iterable[int], seed: int = 0) -> list[int]:
    order = list(numbers)
    random.Random(seed).shuffle(order)
    return order


class DataSet:
    """Numbered keys with values of one size, from 32 bytes to 4 MiB. It remembers each key's latest version."""

    def __init__(self, count: int, value_bytes: int = KIB, prefix: bytes = b"key:") -> None:
        self.numbers = range(count)
        self.value_bytes = value_bytes
        self.prefix = prefix
        self._versions = [0] * count
        self._batch = max(1, min(512, _BATCH_BYTES // value_bytes))

    def key(self, number: int) -> bytes:
        return b"%b%09d" % (self.prefix, number)

    def label(self, number: int) -> bytes:
        """How the key's latest value starts. No other value has it, so it finds the value on a volume."""
        return b"<%09d.%07d>" % (number, self._versions[number])

    def value(self, number: int) -> bytes:
        label = self.label(number)
        start = (number * 4099 + self._versions[number] * 131_071) % (4 * MIB)
        return label + _NOISE[start : start + self.value_bytes - len(label)]

    def next_set(self, number: int) -> bytes:
        """The request that gives a key its next version."""
        self._versions[number] += 1
        key = self.key(number)
        return b"*3\r\n$3\r\nSET\r\n$%d\r\n%b\r\n$%d\r\n%b\r\n" % (len(key), key, self.value_bytes, self.value(number))

    def write(self, connect: Callable[[], Client], numbers: Sequence[int] | None = None) -> None:
        """Gives each key its next version, as often as it is named. Every write must succeed."""
        self._run(connect, numbers, lambda batch: (b"".join(map(self.next_set, batch)), b"+OK\r\n" * len(batch)))

    def verify(self, connect: Callable[[], Client], numbers: Sequence[int] | None = None) -> None:
        """Every key must have its latest value."""
        reply = b"$%d\r\n%%b\r\n" % self.value_bytes

        def exchange(batch: list[int]) -> tuple[bytes, bytes]:
            return self._requests(b"GET", batch), b"".join(reply % self.value(n) for n in batch)

        self._run(connect, numbers, exchange)

    def delete(self, connect: Callable[[], Client], numbers: Sequence[int] | None = None) -> None:
        """Every key must be there to delete."""
        self._run(connect, numbers, lambda batch: (self._requests(b"DEL", batch), b":1\r\n" * len(batch)))

    def _requests(self, command: bytes, numbers: list[int]) -> bytes:
        request = b"*2\r\n$%d\r\n%b\r\n$%%d\r\n%%b\r\n" % (len(command), command)
        return b"".join(request % (len(key), key) for key in map(self.key, numbers))

    def _run(
        self,
        connect: Callable[[], Client],
        numbers: Sequence[int] | None,
        exchange: Callable[[list[int]], tuple[bytes, bytes]],
    ) -> None:
        """A key always goes through the same connection, so its versions arrive in order."""

        def lane(index: int) -> None:
            mine = (n for n in (self.numbers if numbers is None else numbers) if n // 1024 % _CONNECTIONS == index)
            owed: deque[bytes] = deque()
            with connect() as client:
                for requests, replies in map(exchange, batches(mine, self._batch)):
                    client.send(requests)
                    owed.append(replies)
                    if len(owed) == 2:
                        client.expect(owed.popleft())
                client.expect(b"".join(owed))

        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            list(pool.map(lane, range(_CONNECTIONS)))
