"""The commands that are tried.

In a template, `[a b]` is there half the time, `{a b}` comes one or more times, `(a|b c)` is a choice, and a lower-case
word is drawn by the method of that name. Anything else stands for itself.
"""

import random
import re
from collections.abc import Callable, Iterator

Command = list[bytes]

TEMPLATES = {
    "string": """
        SET key value [(NX|XX)] [GET] [(KEEPTTL|PXAT deadline)]; GET key; GETDEL key; GETSET key value; SETNX key value
        APPEND key value; STRLEN key; GETRANGE key index index; SETRANGE key small value; INCR key; DECRBY key integer
        INCRBYFLOAT key score; MSET {key value}; MSETNX {key value}; MGET {key}; GETEX key [(PERSIST|PXAT deadline)]
        SETBIT key small (0|1); GETBIT key small; BITCOUNT key [index index [(BIT|BYTE)]]; BITPOS key (0|1) [index]
        BITOP (AND|OR|XOR) key {key}; BITFIELD key [OVERFLOW (WRAP|SAT|FAIL)] {(SET|INCRBY) (u3|i8|i64) small integer}
        BITOP (DIFF|DIFF1|ANDOR|ONE) key {key}; DIGEST key; DELEX key [condition]
        SET key value condition [GET] [(KEEPTTL|PXAT deadline)]; SET key (1|2|2.5); MSET {key small}
        MSETEX (1 key value|2 key value key small) [(NX|XX)] [(KEEPTTL|PXAT deadline)]
        INCREX key [BYINT integer] [LBOUND integer] [UBOUND integer] [SATURATE] [(PERSIST|PXAT deadline [ENX])]
        INCREX key BYFLOAT score [LBOUND score] [UBOUND score] [SATURATE] [PXAT deadline]
        MSET W_1 integer W_2 score W_a integer W_3 member
    """,
    "any": """
        TYPE key; EXISTS {key}; RENAME key key; RENAMENX key key; COPY key key [REPLACE]; DEL key; DBSIZE; KEYS *
        PEXPIREAT key deadline [(NX|XX|GT|LT)]; PEXPIRETIME key; PERSIST key; DUMP key; DUMP key; DUMP key; DUMP key
    """,
    "list": """
        (LPUSH|RPUSH) key {value}; (LPUSH|RPUSH) key {value}; (LPUSHX|RPUSHX) key {value}; (LPOP|RPOP) key [small]
        LLEN key; LINDEX key index; LRANGE key index index; LSET key (small|-1|-7|length) value
        LINSERT key (BEFORE|AFTER) value value
        LREM key index value; LTRIM key small (-1|-2|-20|index)
        LPOS key value [RANK (1|2|-1|-2|0)] [COUNT small] [MAXLEN index]
        LMOVE key key (LEFT|RIGHT) (LEFT|RIGHT); RPOPLPUSH key key; LMPOP keys (LEFT|RIGHT) [COUNT small]
        (BLPOP|BRPOP) {key} timeout; BLMOVE key key (LEFT|RIGHT) (LEFT|RIGHT) timeout; BRPOPLPUSH key key timeout
        BLMPOP timeout keys (LEFT|RIGHT) [COUNT small]
        (SORT|SORT_RO) key [(ALPHA|BY W_*|BY H_*->1)] [DESC] [LIMIT index index] [GET (#|W_*|H_*->a)] [STORE key]
        RPUSH NUMBERS {small}; LTRIM NUMBERS -20 -1
        SORT NUMBERS [(BY NOSORT|BY W_*)] [DESC] [LIMIT index index] {GET W_*}
    """,
    "hash": """
        (HSET|HMSET) key {member value}; HSET key {member value}; HSETNX key member value; HDEL key {member}
        HGET key member; HMGET key {member}; (HEXISTS|HSTRLEN) key member; HLEN key; (HGETALL|HKEYS|HVALS) key
        HINCRBY key member integer; HINCRBYFLOAT key member score; HRANDFIELD key [index [WITHVALUES]]
        HPEXPIREAT key due [(NX|XX|GT|LT)] fields; HPEXPIREAT key due fields; HEXPIREAT key 5000000000 [(GT|LT)] fields
        HPERSIST key fields; (HPEXPIRETIME|HEXPIRETIME) key fields; HPEXPIRETIME key fields; HGETDEL key fields
        HGETEX key [(PERSIST|PXAT due)] fields; HSETEX key [(FNX|FXX)] [(KEEPTTL|PXAT due)] pairs
        HSETEX key PXAT due pairs; (HEXPIRE|HPEXPIRE) key (0|-1) fields
        HSCAN key 0 COUNT 100000 [MATCH pattern] [NOVALUES]; HSET (H_1|H_2|H_a) (1|a) small
    """,
    "set": """
        SADD key {member}; SADD key {member}; SADD key {integer}; SREM key {member}; SMOVE key key member; SCARD key
        SISMEMBER key member; SMISMEMBER key {member}; SMEMBERS key; SPOP key [small]; SRANDMEMBER key [index]
        (SUNION|SINTER|SDIFF) {key}; (SUNIONSTORE|SINTERSTORE|SDIFFSTORE) key {key}; SINTERCARD keys [LIMIT small]
        SSCAN key 0 COUNT 100000 [MATCH pattern]; SORT key [ALPHA] [DESC] [LIMIT index index]
    """,
    "zset": """
        ZADD key {score member}; ZADD key {score member}; ZADD key [(NX|XX)] [(GT|LT)] [CH] {score member}
        ZADD key [(NX|XX|GT|LT)] INCR score member; ZINCRBY key score member; ZREM key {member}; ZCARD key
        ZSCORE key member; (ZRANK|ZREVRANK) key member [WITHSCORE]
        ZMSCORE key {member}; ZCOUNT key bound bound
        (ZRANGE|ZREVRANGE) key index index [WITHSCORES]; ZRANGE key index index [REV] [LIMIT index index]
        ZRANGE key bound bound BYSCORE [REV] [LIMIT index index] [WITHSCORES]
        (ZRANGEBYSCORE|ZREVRANGEBYSCORE) key bound bound [WITHSCORES] [LIMIT index index]
        ZRANGESTORE key key (index index|bound bound BYSCORE [LIMIT small index]) [REV]
        ZREMRANGEBYRANK key index index; ZREMRANGEBYSCORE key bound bound; (ZPOPMIN|ZPOPMAX) key [small]
        ZMPOP keys (MIN|MAX) [COUNT small]; (BZPOPMIN|BZPOPMAX) {key} timeout
        BZMPOP timeout keys (MIN|MAX) [COUNT small]
        ZRANDMEMBER key [index [WITHSCORES]]; ZSCAN key 0 COUNT 100000 [MATCH pattern]; ZINTERCARD keys [LIMIT small]
        (ZUNION|ZINTER) 2 key key [WEIGHTS score score] [AGGREGATE (SUM|MIN|MAX|COUNT)] [WITHSCORES]
        ZDIFF keys [WITHSCORES]
        (ZUNIONSTORE|ZINTERSTORE) key 2 key key [WEIGHTS score score] [AGGREGATE (SUM|MIN|MAX|COUNT)]
        ZDIFFSTORE key keys
        SORT key ALPHA [DESC] [LIMIT index index]
        ZADD LEX {7 member}; (ZLEXCOUNT|ZREMRANGEBYLEX) LEX name name; ZRANGE LEX name name BYLEX [REV]
        (ZRANGEBYLEX|ZREVRANGEBYLEX) LEX name name [LIMIT index index]
    """,
    "geo": """
        GEOADD key [(NX|XX)] [CH] {place member}; GEOADD key {place member}; (GEOPOS|GEOHASH) key {member}
        GEODIST key member member [unit]; GEORADIUS key place distance unit [(STORE|STOREDIST) SCRATCH]
        (GEORADIUS_RO key place|GEORADIUSBYMEMBER key member) distance unit [WITHDIST] [WITHCOORD] [WITHHASH] [ASC]
        GEOSEARCH key (FROMMEMBER member|FROMLONLAT place) (BYRADIUS|BYBOX distance) distance unit [WITHDIST] [DESC]
        GEOSEARCH key FROMLONLAT place BYRADIUS distance unit COUNT small [ANY] [DESC] [WITHHASH]
        GEOSEARCHSTORE key key FROMLONLAT place BYBOX distance distance unit [COUNT small]
    """,
    "stream": """
        XADD key fresh {member value}; XADD key fresh F value; XADD key fresh F value; XADD key fresh F value
        XADD key [NOMKSTREAM] [(MAXLEN|MINID) [=] length] (fresh|id) F value; XDEL key {id}; XLEN key
        XADD CAPPED fresh {member value}; XADD CAPPED MAXLEN ~ length [LIMIT length] fresh F value; XLEN CAPPED
        XTRIM CAPPED (MAXLEN [~] length|MINID ~ id) [LIMIT length]
        XTRIM key (MAXLEN [=] length|MINID [=] id)
        (XRANGE|XREVRANGE) key edge edge [COUNT index]
        XREAD [COUNT small] [BLOCK 1] STREAMS (key (id|$|+)|key key id id)
        XSETID key fresh [ENTRIESADDED 5000] [MAXDELETEDID id]
        XGROUP CREATE key group (0|$|id) [MKSTREAM] [ENTRIESREAD small]
        XGROUP SETID key group (0|$|id) [ENTRIESREAD small]
        XGROUP (CREATE key group 0|CREATE key group 0|DESTROY key group)
        XGROUP (CREATECONSUMER|DELCONSUMER) key group consumer
        XREADGROUP GROUP group consumer [COUNT small] [NOACK] STREAMS (key >|key id|key key > >)
        XREADGROUP GROUP group consumer [COUNT length] [BLOCK 1] STREAMS key >; XACK key group {id}; XPENDING key group
        XPENDING key group [IDLE (0|99999999)] edge edge length [consumer]
        XCLAIM key group consumer (0|99999999) {id} [RETRYCOUNT small] [FORCE] [JUSTID] [LASTID id]
        XAUTOCLAIM key group consumer (0|0|99999999) edge [COUNT small] [JUSTID]
        XADD key references MAXLEN length fresh F value; XTRIM key (MAXLEN length|MINID id) references
        XDELEX key [references] ids; XACKDEL key group [references] ids
        XNACK key group (SILENT|FAIL|FATAL) ids [RETRYCOUNT small] [FORCE]
        XCFGSET key [IDMP-DURATION 9000] [IDMP-MAXSIZE small]; XIDMPRECORD key (P|Q) small id
        XREADGROUP GROUP group consumer [COUNT small] CLAIM 99999999 STREAMS key >
        XINFO STREAM key [FULL [COUNT small]]; XINFO GROUPS key; XINFO CONSUMERS key group
    """,
}

# What Valkey has and Redis lacks, and the commands for fields' deadlines in the forms on which the two agree.
VALKEY_TEMPLATES = {
    "string": "SET key (1|2|value) [IFEQ (1|2)] [GET]; DELIFEQ key (1|2); GET key; MSETEX 1 key (1|2) [(NX|XX)]",
    "hash": """
        HSET key {member value}; HDEL key member; HPEXPIREAT key due [(NX|XX|GT|LT)] fields; HPERSIST key fields
        HPEXPIRETIME key fields; HGETDEL key fields; HGETEX key [(PERSIST|PXAT due)] fields; HGETALL key; HLEN key
        HSETEX key [(KEEPTTL|PXAT due)] pairs; HINCRBY key member small; DUMP key
    """,
    "zset": "ZADD key {small member}; ZREM key member; ZSCAN key 0 COUNT 100000 [MATCH pattern] NOSCORES",
    "geo": "GEOADD key {place member}; GEOSEARCH key BYPOLYGON polygon ASC [COUNT small] [WITHDIST] [WITHHASH]",
}

TOKEN = re.compile(r"[\[\]{}()|]|[^\s\[\]{}()|]+")
CLOSERS = {"[": "]", "{": "}", "(": ")"}

# A word, or a bracket with its alternatives.
Node = str | tuple[str, list[list["Node"]]]

DIGEST_OF_1 = "65cd25028f98f158"
ODD_NAMES = [b"", b"n\0l", b"a", b"a\r\nb", b"\xff", b"\xff\xff", b"007", b"-0", b"1.5", b" 1"]
ODD_INTEGERS = [
    "2147483648",
    "9223372036854775807",
    "-9223372036854775808",
    "9223372036854775808",
    "1.0",
    "+1",
    "",
    "x",
]
ODD_SCORES = ["inf", "-inf", "+inf", "nan", "1e308", "-1e308", "1e309", "5e-324", "-0", "0x10", ".5", "1e", " 1", ""]
ODD_IDS = ["0", "0-0", "-", "+", "5-", "-5", "1-x", "18446744073709551616", "7-18446744073709551615", ""]


def parse(tokens: Iterator[str]) -> list[list[Node]]:
    alternatives: list[list[Node]] = [[]]
    for token in tokens:
        if token in CLOSERS.values():
            break
        if token == "|":
            alternatives.append([])
        else:
            alternatives[-1].append((token, parse(tokens)) if token in CLOSERS else token)
    return alternatives


def compiled(templates: dict[str, str]) -> dict[str, list[list[Node]]]:
    return {
        kind: [parse(iter(TOKEN.findall(line)))[0] for line in re.split(r"[;\n]", text) if line.strip()]
        for kind, text in templates.items()
    }


def keys_of(kind: str) -> list[bytes]:
    return [kind.encode(), kind.encode() + b"\r\n\0", b"" if kind == "hash" else b"\xff" + kind.encode()]


TYPED = [kind for kind in TEMPLATES if kind != "any"]
ALL_KEYS = [key for kind in TYPED for key in keys_of(kind)]


class Generator:
    """`universe` is about how many elements a collection comes to have."""

    def __init__(self, seed: int, universe: int, templates: dict[str, str] = TEMPLATES) -> None:
        self.grammar = compiled(templates)
        self.random = random.Random(seed)
        self.universe = universe
        self.kind = "any"
        self.clock = 1
        self.is_long = False

    def command(self) -> Command:
        self.kind = self.random.choices(list(self.grammar), [len(templates) for templates in self.grammar.values()])[0]
        words = list(self.expand(self.random.choice(self.grammar[self.kind])))
        # Without some of its words a command could wait for ever, or would give what chance decides.
        may_mangle = not re.match(rb"B[LRZ]|XREAD|.SCAN|SORT|DUMP|SPOP|P?EXPIRE|.*LEX|SET|GETEX|.*EXPIRE$", words[0])
        if may_mangle and len(words) > 1 and self.rarely():
            place = self.random.randrange(1, len(words))
            words[place : place + 1] = self.random.choice([[], [words[place]] * 2, [b"junk"]])
        return words

    def expand(self, nodes: list[Node]) -> Iterator[bytes]:
        for node in nodes:
            if isinstance(node, str):
                drawn = getattr(self, node)() if len(node) > 1 and node.isalpha() and node.islower() else node
                for word in drawn if isinstance(drawn, list) else [drawn]:
                    yield word if isinstance(word, bytes) else str(word).encode()
                continue
            bracket, alternatives = node
            most = 3 if "key" in alternatives[0] or self.random.random() < 0.7 else self.universe // 4 + 1
            times = {"(": 1, "[": self.random.randint(0, 1), "{": self.random.randint(1, most)}[bracket]
            # One bad number refuses the whole command, so a long one has none.
            outer, self.is_long = self.is_long, self.is_long or times > 3
            for _ in range(times):
                yield from self.expand(self.random.choice(alternatives))
            self.is_long = outer

    def rarely(self) -> bool:
        return not self.is_long and self.random.random() < 0.04

    def key(self) -> bytes:
        return self.random.choice(ALL_KEYS if self.kind == "any" or self.rarely() else keys_of(self.kind))

    def keys(self) -> list[bytes | int]:
        count = self.random.randint(1, 3)
        return [count, *(self.key() for _ in range(count))]

    def member(self) -> bytes:
        number = self.random.randrange(self.universe)
        if self.rarely():
            return self.random.choice(ODD_NAMES)
        # Long members agree for longer than any index keeps.
        padding = 70_000 if number == 299 else 200 if number % 7 == 6 and number > 30 else number % 3 * 5
        return b"m" * padding + b"%d" % number

    value = member

    def integer(self) -> int | str:
        return self.random.choice(ODD_INTEGERS) if self.rarely() else self.random.randint(-self.universe, self.universe)

    def small(self) -> int | str:
        return self.random.choice(["-1", "x", "300"]) if self.rarely() else self.random.randrange(6)

    def index(self) -> int | str:
        if self.rarely():
            return self.random.choice(["x", "9223372036854775807", "-9223372036854775808", "4294967296"])
        return self.random.randint(-1, 1) * self.random.randrange(self.random.choice([4, self.universe]))

    def length(self) -> int | str:
        return self.small() if self.rarely() else self.random.randrange(self.universe)

    def score(self) -> float | str:
        if self.rarely():
            return self.random.choice(ODD_SCORES)
        return self.random.choice([self.random.randint(-3, 3), round(self.random.uniform(-50, 50), 2)])

    def bound(self) -> str:
        return self.random.choice(["", "("]) + str(self.random.choice([self.score(), self.score(), "-inf", "+inf"]))

    def name(self) -> bytes:
        return self.random.choice([b"-", b"+", b"[" + self.member(), b"(" + self.member(), b"[" + self.member(), b"m"])

    def pattern(self) -> str:
        return self.random.choice(["*", "1*", "mmmmm*", "*2", "m?*[0-4]", "\\a*", "1"])

    def deadline(self) -> int:
        return self.random.choice([1, *range(5_000_000_000_000, 5_000_000_000_009)])

    def due(self) -> int:
        return 1 if self.rarely() else 5_000_000_000_000 + self.random.randrange(9)

    def counted(self, word: str, *parts: Callable[[], bytes | str]) -> list[bytes | str | int]:
        count = self.random.randint(1, self.random.choice([3, 3, self.universe // 4 + 1]))
        outer, self.is_long = self.is_long, count > 3
        words: list[bytes | str | int] = [word, count, *(part() for _ in range(count) for part in parts)]
        self.is_long = outer
        return words

    def fields(self) -> list[bytes | str | int]:
        return self.counted("FIELDS", self.member)

    def pairs(self) -> list[bytes | str | int]:
        return self.counted("FIELDS", self.member, self.value)

    def ids(self) -> list[bytes | str | int]:
        return self.counted("IDS", self.id)

    def references(self) -> str:
        return self.random.choice(["KEEPREF", "DELREF", "ACKED"])

    def condition(self) -> list[str]:
        name = self.random.choice(["IFEQ", "IFNE", "IFDEQ", "IFDNE"])
        return [name, self.random.choice([DIGEST_OF_1, "0" * 16] if "D" in name else ["1", "2"])]

    def polygon(self) -> list[float]:
        corners = self.random.randint(3, 6)
        return [corners, *(middle + self.random.uniform(-1, 1) for _ in range(corners) for middle in (13, 38))]

    def timeout(self) -> str:
        return self.random.choice(["-1", "x"]) if self.rarely() else "0.001"

    def place(self) -> list[float | str]:
        if self.rarely():
            return [self.random.choice(["180", "-180", "181", "x"]), self.random.choice([85.05112878, -85.05, 86])]
        longitude, latitude = self.random.choice([(13, 38), (13, 38), (179, -83), (-179, -83), (0, 0)])
        return [longitude + self.random.uniform(-1, 1), latitude + self.random.uniform(-1, 1)]

    def distance(self) -> float:
        return -1 if self.rarely() else self.random.choice([0, 30, 100.5, 5000, 50_000, 30_000_000])

    def unit(self) -> str:
        return "yards" if self.rarely() else self.random.choice(["m", "KM", "km", "ft", "mi"])

    def fresh(self) -> str:
        self.clock += self.random.randint(0, 1)
        return f"{self.clock}-{self.random.choice(['*', '*', '*', self.random.randrange(3)])}"

    def id(self) -> str:
        if self.rarely():
            return self.random.choice(ODD_IDS)
        back = self.random.randrange(self.random.choice([5, self.universe]))
        return f"{max(self.clock - back, 0)}{self.random.choice(['', '-0', '-0', '-1'])}"

    def edge(self) -> str:
        return self.random.choice(["-", "-", "+", "+", self.id(), "(" + self.id()])

    def group(self) -> bytes:
        return self.random.choice([b"workers", b"workers", b""])

    def consumer(self) -> bytes:
        return self.random.choice([b"ann", b"bob", b"", b"\xff"])


class ValkeyGenerator(Generator):
    """It makes no mistakes, since Pavo words its errors as Redis does."""

    def __init__(self, seed: int, universe: int) -> None:
        super().__init__(seed, universe, VALKEY_TEMPLATES)

    def rarely(self) -> bool:
        return False
