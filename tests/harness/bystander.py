"""A client that keeps writing while a test misbehaves, and must never be kept waiting."""

import multiprocessing
import time
from multiprocessing.connection import Connection
from typing import Protocol, Self

from harness.client import Client

ANSWER_MAX_SECONDS = 2.0
PAUSE_SECONDS = 0.05


class Reachable(Protocol):
    address: tuple[str, int]


def _write_until_told(address: tuple[str, int], key: str, test: Connection) -> None:
    with Client(address) as client:
        client("PING")
        test.send("connected")
        longest, replies = 0.0, set()
        while True:
            start = time.monotonic()
            reply = client("SET", key, "v")
            longest = max(longest, time.monotonic() - start)
            replies.add(reply if isinstance(reply, str) else reply.code)
            if test.poll(PAUSE_SECONDS):
                test.send((longest, replies))
                return


class Bystander:
    """Sends `SET key` over and over inside a `with` block. Each must be answered in time, with one of `replies`.

    It has a process of its own, so that the test's threads do not delay it.
    """

    def __init__(
        self,
        appliance: Reachable,
        key: str = "bystander",
        replies: tuple[str, ...] = ("OK",),
        seconds: float = ANSWER_MAX_SECONDS,
    ) -> None:
        self._seconds = seconds
        self.longest_seconds = 0.0
        self._replies = set(replies)
        context = multiprocessing.get_context("spawn")
        self._pipe, self._far_end = context.Pipe()
        self._process = context.Process(target=_write_until_told, args=(appliance.address, key, self._far_end))

    def __enter__(self) -> Self:
        self._process.start()
        self._far_end.close()
        self._pipe.recv()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._pipe.send("stop")
                self.longest_seconds, replies = self._pipe.recv()
                print(f"the bystander's longest wait: {self.longest_seconds:.2f} s")
                assert replies <= self._replies, f"the bystander was answered {replies}"
                assert self.longest_seconds < self._seconds, f"a bystander waited {self.longest_seconds:.1f} s"
        finally:
            self._process.kill()
            self._process.join()
            self._pipe.close()
