"""Seeded random writes of every type, with values on both sides of each boundary of Redis's encodings and of Pavo's."""

import random
import re
from itertools import pairwise

from differential.grammar import TOKEN, Command, Generator, parse
from harness.client import Client
from replication.contents import DATABASES

# A listpack item of 127, 16,383 or 2,097,151 bytes has a string of 125, 16,378 or 2,097,146.
SHORT_LENGTHS = (0, 1, 11, 12, 20, 21, 44, 45, 48, 49, 63, 64, 65, 125, 126, 127, 128, 129, 253, 254, 512, 2048)
LONG_LENGTHS = (4095, 4096, 8192, 16377, 16378, 16378, 16378, 16379, 16383, 16384, 65536, 65537)
HUGE_LENGTHS = (262144, 262145, 2097145, 2097146, 2097146, 2097147)
INTEGERS = [sign * (1 << bits) + step for bits in (7, 12, 15, 23, 31, 63) for sign in (1, -1) for step in (-1, 0)]

# What a server lacks, it refuses.
TEMPLATES = {
    "string": """
        SET key value (EX|PX) lasting; (SETEX|PSETEX) key lasting value; GETEX key (EX|PX) lasting; INCRBY key limit
        SET key value (IFEQ|IFNE) value [GET] [(KEEPTTL|EX lasting)]; BITOP NOT key key
        BITOP (DIFF|DIFF1|ANDOR|ONE) key key {key}; DELIFEQ key (1|2); MSETEX 1 key value (EX|PX) lasting
        INCREX key BYINT small (EX|PX) lasting [ENX]
        BITFIELD key {OVERFLOW (WRAP|SAT|FAIL) (SET|INCRBY) (u1|u8|u63|i1|i2|i8|i33|i63|i64) small limit}
        BITFIELD key {OVERFLOW (WRAP|SAT|FAIL) (SET|INCRBY) (u1|u8|u63|i1|i2|i8|i33|i63|i64) small limit}
        PFADD sketch {member}; PFADD sketch many; PFCOUNT sketch; PFCOUNT sketch [sketch]; PFMERGE sketch [sketch]
    """,
    "any": """
        SELECT (0|0|0|database); MOVE key database; COPY key key DB database [REPLACE]; UNLINK key; PUBLISH NEWS value
        (EXPIRE|PEXPIRE) key (lasting|lasting|-1) [(NX|XX|GT|LT)]; EXPIREAT key 5000000000; DUMP key; DUMP key
        EVAL script 2 key key value; FUNCTION (LOAD [REPLACE] library|DELETE (A|B)); seldom
    """,
    "list": "RPUSH key many; (LPOP|RPOP) key length",
    "hash": """
        HINCRBYFLOAT key member score; HINCRBY key member limit; (HEXPIRE|HPEXPIRE) key lasting [(NX|XX|GT|LT)] fields
        HSETEX key [(NX|XX)] [(FNX|FXX)] (EX|PX) lasting pairs; HGETEX key (EX|PX) lasting fields
    """,
    "set": "SADD key many; SADD key {limit}; SPOP key length",
    "zset": "(ZUNIONSTORE|ZINTERSTORE) key 2 key key [WEIGHTS score score] AGGREGATE COUNT; ZADD key {limit member}",
    "stream": """
        XADD key (MAXLEN ~ length|MINID ~ id) [LIMIT length] fresh F value G value
        XTRIM key (MAXLEN ~ small|MINID ~ id) [LIMIT length]; XSETID key id; XDEL key id id id
        XADD key (KEEPREF|DELREF|ACKED) MAXLEN [~] small fresh F value
        XTRIM key (MAXLEN small|MINID id) (KEEPREF|DELREF|ACKED)
        XADD AUTOMATIC [(IDMPAUTO P|IDMP P small)] [MAXLEN [~] length] * F (small|value)
        XGROUP CREATE key group 0 MKSTREAM; XREADGROUP GROUP group consumer [CLAIM 0] COUNT 2 STREAMS key >
    """,
}
FIELD_EXPIRY = {b"HEXPIRE", b"HPEXPIRE", b"HEXPIREAT", b"HPEXPIREAT", b"HGETEX", b"HSETEX"}
EXTRA = [
    (kind, parse(iter(TOKEN.findall(line)))[0])
    for kind, text in TEMPLATES.items()
    for line in re.split(r"[;\n]", text)
    if line.strip()
]
SCRIPT = """
    redis.pcall('APPEND', KEYS[1], ARGV[1]) redis.pcall('SPOP', KEYS[2]) redis.pcall('RPUSH', KEYS[2], ARGV[1])
    return redis.call('SET', 'time', redis.call('TIME')[2])
"""


class Traffic(Generator):
    """A stream's ids and a set's pops are the only things in it that the server chooses."""

    def __init__(self, seed: int, reads: set[bytes], peer: str, is_for_peer: bool = False) -> None:
        """With `is_for_peer`, it leaves out what that peer cannot hold."""
        super().__init__(seed, universe=(12, 40, 200)[seed % 3])
        self.reads = reads - {b"PFCOUNT", b"DUMP"} | (FIELD_EXPIRY if is_for_peer and peer == "redis-7" else set())
        self.tables = ["redis", "server" if peer.startswith("valkey") else "redis"]

    def command(self) -> Command:
        while True:
            if self.random.random() < 0.35:
                self.kind, template = self.random.choice(EXTRA)
                words = list(self.expand(template))
            else:
                words = super().command()
            # Which of the members at one distance make the count is not defined.
            if words[0] == b"GEOSEARCHSTORE" and b"COUNT" in words:
                del words[words.index(b"COUNT") :]
            if words[0] not in self.reads:
                # Redis 7 and Valkey do not cut down a count of entries read that is more than there have been.
                return [b"0" if before == b"ENTRIESREAD" else word for before, word in pairwise([b"", *words])]

    def send(self, client: Client, count: int, dumper: Client | None = None) -> None:
        """Each `DUMP` is restored under another name. It comes from `dumper`, if that is a replica to ask."""
        pipeline: list[Command] = []
        for _ in range(count):
            command = self.command()
            # Valkey 9.1 can overlook what follows a blocking command in a pipeline.
            may_block = pipeline and re.match(rb"B[LRZ]|XREAD", pipeline[-1][0])
            if command[0] == b"DUMP" or may_block or len(pipeline) >= 50:
                client.pipeline(pipeline)
                pipeline = []
            if command[0] == b"DUMP":
                assert not dumper or client("WAIT", 1, 0) == 1
                payload, lifetime = (dumper or client)(*command), self.random.choice([b"0", b"9000000"])
                pipeline.append([b"RESTORE", self.key(), lifetime, payload or b"", b"REPLACE"])
            elif self.random.random() < 0.05:
                pipeline += [[b"MULTI"], command, *(self.command() for _ in range(3)), [b"EXEC"]]
            else:
                pipeline.append(command)
        client.pipeline(pipeline)

    def sized(self, lengths: tuple[int, ...]) -> bytes:
        """There are two of each length, so that they meet again. One can be compressed."""
        length = self.random.choice(lengths)
        return self.random.choice([b"c" * length, random.Random(length).randbytes(length)])

    def member(self) -> bytes:
        chance = self.random.random()
        if chance < 0.1:
            return b"%d" % self.limit()
        if chance < 0.3:
            return self.sized(LONG_LENGTHS if chance < (0.102 if self.is_long else 0.14) else SHORT_LENGTHS)
        return super().member()

    def value(self) -> bytes:
        return self.sized(HUGE_LENGTHS) if not self.is_long and self.random.random() < 0.002 else self.member()

    def limit(self) -> int:
        return self.random.choice(INTEGERS) + self.random.choice([0, 0, 0, 1, 127, 128])

    def many(self) -> list[int]:
        first = self.random.randrange(3000)
        return list(range(first, first + self.random.choice([127, 128, 129, 511, 512, 513])))

    def lasting(self) -> int:
        return 9_000_000 + self.random.randrange(3)

    def database(self) -> int:
        return self.random.choice(DATABASES)

    def sketch(self) -> str:
        return f"sketch{self.random.randrange(3)}"

    def script(self) -> str:
        return SCRIPT

    def library(self) -> str:
        name, table = self.random.choice("AB"), self.random.choice(self.tables)
        return f"#!lua name={name}\n{table}.register_function('{name}', function() return {self.small()!r} end)"

    def seldom(self) -> list[str | int]:
        choices: list[list[str | int]] = [
            ["SWAPDB", self.database(), self.database()],
            ["FLUSHDB"],
            ["FUNCTION", "FLUSH"],
        ]
        return self.random.choice(choices) if self.random.random() < 0.2 else ["PING"]


def reads_of(client: Client) -> set[bytes]:
    return {row[0].upper() for row in client("COMMAND") if "readonly" in row[2]} | {b"XINFO"}
