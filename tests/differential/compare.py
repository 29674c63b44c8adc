"""Sending the same commands to two servers, and what may differ in their replies."""

import re
import socket
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from differential.grammar import ALL_KEYS, Command, Generator
from harness.client import encode
from harness.waiting import PATIENCE_SECONDS

# A reply's type byte, and its text or its elements. RESP2's two nulls keep their different type bytes.
Reply = tuple[bytes, Any]

PIPELINE_COMMANDS = 40
UNORDERED = {b"SMEMBERS", b"SUNION", b"SINTER", b"SDIFF", b"KEYS", b"HKEYS", b"HVALS", b"HGETALL", b"SPOP"}
RANDOM = {b"SRANDMEMBER", b"HRANDFIELD", b"ZRANDMEMBER"}
# Redis's order for these is defined while the value has this encoding.
ORDERED_IF_COMPACT = {b"SMEMBERS": b"intset", **dict.fromkeys((b"HKEYS", b"HVALS", b"HGETALL"), b"listpack")}
UNCOMPARED_FIELDS = {b"radix-tree-keys", b"radix-tree-nodes", b"seen-time", b"idle", b"inactive"}
# Pavo gives these only once they have been used.
OPTIONAL_FIELDS = {
    b"idmp-duration",
    b"idmp-maxsize",
    b"pids-tracked",
    b"iids-tracked",
    b"iids-added",
    b"iids-duplicates",
    b"nacked-count",
}

CONTENTS = {
    b"string": "GET _",
    b"list": "LRANGE _ 0 -1",
    b"hash": "HGETALL _",
    b"set": "SMEMBERS _",
    b"zset": "ZRANGE _ 0 -1 WITHSCORES",
    b"stream": "XINFO STREAM _ FULL COUNT 0",
    b"none": "EXISTS _",
}


class Connection:
    def __init__(self, address: tuple[str, int], protocol: int) -> None:
        self.socket = socket.create_connection(address, timeout=PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.replies = self.socket.makefile("rb")
        self(b"HELLO", b"%d" % protocol)

    def close(self) -> None:
        self.replies.close()
        self.socket.close()

    def __call__(self, *words: bytes) -> Reply:
        self.send([list(words)])
        return self.reply()

    def send(self, commands: Sequence[Command]) -> None:
        self.socket.sendall(b"".join(encode(*command) for command in commands))

    def reply(self) -> Reply:
        line = self.replies.readline()
        if not line:
            raise ConnectionError("the server closed the connection")
        kind, text = line[:1], line[1:-2]
        if kind in b"$=" and text != b"-1":
            return kind, self.replies.read(int(text) + 2)[:-2]
        if kind in b"*~>%" and text != b"-1":
            return kind, [self.reply() for _ in range(int(text) * (2 if kind == b"%" else 1))]
        return kind, None if kind in b"$*_" else text


def shape(reply: Reply) -> Reply:
    kind, value = reply
    if isinstance(value, list):
        return kind, [shape(element) for element in value]
    return reply if kind == b"-" or value is None else (kind, b"")


def in_order(reply: Reply, width: int) -> Reply:
    kind, value = reply
    if not isinstance(value, list):
        return reply
    return kind, sorted(value[start : start + width] for start in range(0, len(value), width))


def without_accidents(reply: Reply, in_stream: bool, is_restored: bool) -> Reply:
    """Drops times, the sizes of Redis's own structures, and the sign of zero, which depends on its encoding."""
    kind, value = reply
    if kind == b"-":
        # Each quotes binary names in its own way.
        return kind, re.sub(rb"'.*'", b"", value) if re.search(
            rb"NOGROUP|Unrecognized|subcommand", value
        ) else value.split(b"\0")[0].rstrip()
    if not isinstance(value, list):
        is_time = in_stream and kind == b":" and int(value) > 10**12
        return kind, b"0" if value == b"-0" or is_time else value
    elements = [without_accidents(element, in_stream, is_restored) for element in value]
    for index in reversed(range(len(elements) - 1 if in_stream else 0)):
        if isinstance(name := elements[index][1], bytes) and name in OPTIONAL_FIELDS:
            del elements[index : index + 2]
    for index in range(1, len(elements) if in_stream else 0):
        if isinstance(name := elements[index - 1][1], bytes) and name in UNCOMPARED_FIELDS:
            elements[index] = shape(elements[index])
        elif is_restored and name == b"active-time":
            # A payload that Redis 7.0 can read does not have it.
            elements[index] = shape(elements[index])
    return kind, elements


def comparable(command: Command, reply: Reply, is_compact: bool) -> Reply:
    name = command[0]
    kind, value = reply = without_accidents(reply, name == b"XINFO", b"COPY" in command[1:3])
    if name in RANDOM:
        return shape(reply)
    if not isinstance(value, list):
        return reply
    if name in UNORDERED and not (is_compact and name in ORDERED_IF_COMPACT):
        return in_order(reply, 2 if name == b"HGETALL" else 1)
    if name == b"ZSCAN" and command[-1] != b"NOSCORES":
        # Redis gives 17 digits here if the set is large.
        value[1][1][1::2] = [float(score) for _, score in value[1][1][1::2]]
    if name.endswith(b"SCAN"):
        return kind, [
            value[0],
            in_order(value[1], 1 if name == b"SSCAN" or command[-1] in (b"NOVALUES", b"NOSCORES") else 2),
        ]
    if name == b"XPENDING" and len(command) > 3:
        return kind, [(entry[0], entry[1][:2] + entry[1][3:]) for entry in value]
    return reply


def first_difference(one: Any, other: Any) -> str:
    if isinstance(one, list | tuple) and isinstance(other, list | tuple) and len(repr(one)) > 300:
        for index, pair in enumerate(zip(one, other, strict=False)):
            if pair[0] != pair[1]:
                return f"[{index} of {len(one)} and {len(other)}]{first_difference(*pair)}"
    return f"\n  pavo:  {one!r:.600}\n  redis: {other!r:.600}"


class Pair:
    def __init__(self, pavo: tuple[str, int], redis: tuple[str, int], protocol: int) -> None:
        self.pavo, self.redis = Connection(pavo, protocol), Connection(redis, protocol)

    def close(self) -> None:
        self.pavo.close()
        self.redis.close()

    def require_same(self, command: Command, ours: Reply, theirs: Reply, is_compact: bool = False) -> None:
        ours, theirs = comparable(command, ours, is_compact), comparable(command, theirs, is_compact)
        if ours != theirs:
            raise AssertionError(f"{[word[-40:] for word in command[:20]]} {first_difference(ours, theirs)}")

    def both(self, commands: Sequence[Command]) -> list[Reply]:
        self.pavo.send(commands)
        self.redis.send(commands)
        replies, is_compact = [], False
        for command, after in pairwise([*commands, []]):
            ours, theirs = self.pavo.reply(), self.redis.reply()
            if command[0] == b"OBJECT":
                is_compact = ours == theirs and ours[1] == ORDERED_IF_COMPACT[after[0]]
            else:
                self.require_same(command, ours, theirs, is_compact)
                is_compact = False
            replies.append(ours)
        return replies

    def compare_value(self, key: bytes) -> None:
        kind, _ = self.both([[b"TYPE", key], [b"PEXPIRETIME", key]])
        [(_, value)] = self.both([[key if word == "_" else word.encode() for word in CONTENTS[kind[1]].split()]])
        if kind[1] == b"hash":
            self.both([[b"HPEXPIRETIME", key, b"FIELDS", b"%d" % (len(value) // 2), *(name for _, name in value[::2])]])

    def compare_everything(self) -> None:
        for key in ALL_KEYS:
            self.compare_value(key)

    def pop_at_random(self, command: Command) -> None:
        """Redis tries the pop on a copy, and then loses the members that Pavo chose."""
        ours = self.pavo(*command)
        self.redis(b"COPY", command[1], b"COPY")
        assert shape(ours) == shape(self.redis(b"SPOP", b"COPY", *command[2:])), command
        self.redis(b"DEL", b"COPY")
        popped = [member for _, member in ours[1]] if isinstance(ours[1], list) else [ours[1]]
        if ours[0] != b"-" and popped and popped != [None]:
            assert self.redis(b"SREM", command[1], *popped) == (b":", b"%d" % len(popped)), command

    def swap_payloads(self, command: Command) -> None:
        """Each server restores what the other dumps."""
        ours, theirs = self.pavo(*command), self.redis(*command)
        assert shape(ours) == shape(theirs), command
        if ours[1] is not None:
            for server, (_, payload) in [(self.pavo, theirs), (self.redis, ours)]:
                assert server(b"RESTORE", b"COPY", b"0", payload) == (b"+", b"OK"), command
            self.compare_value(b"COPY")
            self.both([[b"DEL", b"COPY"]])

    def run(self, generator: Generator, count: int) -> None:
        pipeline: list[Command] = []
        for _ in range(count):
            command = generator.command()
            alone = {b"SPOP": self.pop_at_random, b"DUMP": self.swap_payloads}.get(command[0])
            if alone or len(pipeline) >= PIPELINE_COMMANDS:
                self.both(pipeline)
                pipeline = []
            if alone:
                alone(command)
            elif command[0] in ORDERED_IF_COMPACT and len(command) > 1:
                pipeline += [[b"OBJECT", b"ENCODING", command[1]], command]
            elif generator.random.random() < 0.05:
                # The second command reads what the first has not committed yet.
                probe = [b"EXISTS", *ALL_KEYS]
                is_plain = command[0] not in UNORDERED | RANDOM and not command[0].endswith(
                    (b"SCAN", b"INFO", b"PENDING")
                )
                pipeline += [[b"MULTI"], command, probe, [b"EXEC"]] if is_plain else [command]
            else:
                pipeline.append(command)
        self.both(pipeline)
        self.compare_everything()
