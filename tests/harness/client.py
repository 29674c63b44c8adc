"""A RESP2 client that hides nothing: it never reconnects or retries, and an error reply is a value."""

import select
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from harness import MIB
from harness.waiting import PATIENCE_SECONDS

Word = bytes | str | int


@dataclass(frozen=True)
class Error:
    text: str

    @property
    def code(self) -> str:
        return self.text.partition(" ")[0]


def bulk(value: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(value), value)


def encode(*words: Word) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(bulk(w if isinstance(w, bytes) else str(w).encode()) for w in words)


class Client:
    """Status replies come back as `str`, bulk strings as `bytes`, and a closed connection raises ConnectionError."""

    def __init__(self, address: tuple[str, int] | socket.socket, connect_seconds: float = PATIENCE_SECONDS) -> None:
        self.socket = (
            socket.create_connection(address, timeout=connect_seconds) if isinstance(address, tuple) else address
        )
        self.socket.settimeout(PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self.socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._replies.close()
        self.socket.close()

    def __call__(self, *words: Word) -> Any:
        self.send(encode(*words))
        return self.reply()

    def send(self, data: bytes) -> None:
        # The socket's timeout covers a whole `sendall`, so a long request goes in parts.
        for start in range(0, len(data), MIB):
            self.socket.sendall(memoryview(data)[start : start + MIB])

    def pipeline(self, commands: Iterable[Iterable[Word]]) -> list[Any]:
        requests = [encode(*command) for command in commands]
        self.send(b"".join(requests))
        return [self.reply() for _ in requests]

    def reply(self) -> Any:
        line = self._replies.readline()
        if not line.endswith(b"\r\n"):
            raise ConnectionError(f"the server closed the connection after {line!r}")
        kind, text = line[:1], line[1:-2]
        match kind:
            case b"+":
                return text.decode()
            case b"-":
                return Error(text.decode(errors="backslashreplace"))
            case b":":
                return int(text)
            case b"$" | b"*" if text == b"-1":
                return None
            case b"$":
                value = self._replies.read(int(text))
                if self._replies.read(2) != b"\r\n":
                    raise ConnectionError(f"a bulk reply ended after {len(value)} of {int(text)} bytes")
                return value
            case b"*":
                return [self.reply() for _ in range(int(text))]
        raise AssertionError(f"not a RESP2 reply: {line[:200]!r}")

    def expect(self, wanted: bytes) -> None:
        """Reads replies that must be exactly these bytes. It parses nothing, so it costs little."""
        start = 0
        while start < len(wanted):
            got = self._replies.read1(len(wanted) - start)
            if not got:
                raise ConnectionError("the server closed the connection")
            if not wanted.startswith(got, start):
                at = next(i for i, byte in enumerate(got) if byte != wanted[start + i])
                raise AssertionError(f"wanted {wanted[start + at :][:120]!r}, got {got[at:][:120]!r}")
            start += len(got)

    def has_data(self) -> bool:
        """Whether anything has arrived. Only for a connection whose earlier replies were each read as they came."""
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return bool(poll.poll(0))

    def info(self, section: str = "everything") -> dict[str, Any]:
        fields = (line.partition(":") for line in self("INFO", section).decode().splitlines())
        return {name: int(value) if value.isdigit() else value for name, colon, value in fields if colon}
