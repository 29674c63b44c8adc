"""A user's rights mean what they mean in Redis 8, and cover Pavo's own commands."""

from differential.grammar import Generator
from harness.client import Client, Error
from harness.console import Console

# Pavo has no state in which it serves only some commands, and no cluster.
UNREPORTED_FLAGS = {
    "loading",
    "stale",
    "no_async_loading",
    "asking",
    "skip_monitor",
    "skip_slowlog",
    "no_mandatory_keys",
}

CLUSTER_CHANGES = """
    addslots addslotsrange bumpepoch delslots delslotsrange failover flushslots forget meet replicate reset saveconfig
    set-config-epoch setslot
"""

# Each of these says what Pavo does.
OTHER_FLAGS = {
    **{name: {"denyoom"} for name in ("lmove", "blmove", "rpoplpush", "brpoplpush")},
    **{name: {"denyoom"} for name in ("subscribe", "psubscribe")},
    **{name: {"no_multi"} for name in ("monitor", "client|unblock")},
    "ssubscribe": {"denyoom", "no_multi"},
    **{f"cluster|{name}": {"no_multi"} for name in CLUSTER_CHANGES.split()},
    "migrate": {"noscript"},
    **{name: {"blocking"} for name in ("wait", "waitaof")},
}

# Pavo asks for more than Redis does: a command that writes needs `%W`, and one that tells of elements `%R`.
STRICTER = {
    "reader": {b"SORT", b"GEORADIUS", b"GEORADIUSBYMEMBER", b"XREADGROUP", b"BITFIELD"},
    "writer": {b"XCLAIM", b"XAUTOCLAIM", b"HEXISTS", b"HSTRLEN", b"SISMEMBER"},
}

OWN = {
    "pavo.range": "keyspace read slow",
    "pavo.snapshot|read": "slow dangerous",
    "pavo.snapshot|live": "fast",
    "pavo.snapshot|rollback": "keyspace write admin slow dangerous",
    **dict.fromkeys(("pavo.snapshot|create", "pavo.snapshot|list", "pavo.snapshot|drop"), "admin slow dangerous"),
    **dict.fromkeys(("pavo.priority|set", "pavo.priority|del", "pavo.priority|list"), "admin slow dangerous"),
    **dict.fromkeys(("pavo.snapshot", "pavo.snapshot|help", "pavo.priority", "pavo.priority|help"), "slow"),
    **dict.fromkeys(("pavo.repair", "pavo.scrub|start", "pavo.scrub|report"), "admin slow dangerous"),
    **dict.fromkeys(("pavo.scrub", "pavo.scrub|help"), "slow"),
    **dict.fromkeys(("pavo.tls|cert", "pavo.tls|client-cert", "pavo.tls|ca"), "admin slow dangerous"),
    **dict.fromkeys(("pavo.tls", "pavo.tls|help"), "slow"),
    # Valkey's.
    "delifeq": "write string fast",
    "client|capa": "connection slow",
    "script|show": "scripting slow",
    **dict.fromkeys(("commandlog", "commandlog|help"), "slow"),
    **dict.fromkeys(("commandlog|get", "commandlog|len", "commandlog|reset"), "admin slow dangerous"),
}

USERS = {"reader": "%R~*", "writer": "%W~*", "tenant": "~[hsz]*", "keyless": "resetkeys"}


def rows(client):
    """Each command's flags and categories."""
    found = (row for top in client("COMMAND") for row in (top, *top[9]))
    return {row[0].decode(): (set(row[2]) - UNREPORTED_FLAGS, {name[1:] for name in row[6]}) for row in found}


def compare_rows(pavo, redis):
    ours, theirs = rows(pavo), rows(redis)
    wanted = {name: row[1] for name, row in theirs.items()} | {name: set(text.split()) for name, text in OWN.items()}
    assert {name: (row[1], wanted.get(name)) for name, row in ours.items() if row[1] != wanted.get(name)} == {}
    assert pavo("ACL", "CAT") == [name for name in redis("ACL", "CAT") if name != b"array"]
    for category in map(bytes.decode, pavo("ACL", "CAT")):
        members = {name.decode() for name in pavo("ACL", "CAT", category)}
        assert members == {name for name in ours if category in wanted[name]}
    flags = {name: ours[name][0] ^ theirs[name][0] for name in ours.keys() & theirs.keys()}
    assert {name: differing for name, differing in flags.items() if differing} == OTHER_FLAGS


def compare_key_patterns(pavo, redis):
    generator = Generator(seed=1, universe=4)
    # Redis's `*` does not match the empty key. Pavo judges the `GET` of a `SET` when it runs.
    drawn = (generator.command() for _ in range(1500))
    commands = [words for words in drawn if len(words) < 12 and b"" not in words and words[0] != b"SET"]
    for row in (row for top in pavo("COMMAND") for row in top[9] or [top]):
        name = row[0].upper().split(b"|")
        commands.append([*name, *[b"1"] * (abs(row[1]) - len(name))])
    # Redis checks no key of a `PFMERGE` that has no source.
    commands[commands.index([b"PFMERGE", b"1"])].append(b"1")
    differing = {}
    for user, keys in USERS.items():
        verdicts = []
        for client in (pavo, redis):
            assert client("ACL", "SETUSER", user, "on", "nopass", "+@all", keys) == "OK"
            verdicts.append(client.pipeline(["ACL", "DRYRUN", user, *command] for command in commands))
        for command, ours, theirs in zip(commands, *verdicts, strict=True):
            is_excused = isinstance(theirs, Error) or (ours != "OK" and command[0] in STRICTER.get(user, ()))
            if (ours == "OK") != (theirs == "OK") and not is_excused:
                differing[user, command[0]] = ours, command
    assert not differing, "\n".join(map(str, differing.items()))


def try_own_commands(appliance):
    admin, client = appliance.connect(), appliance.connect()
    assert admin("MSET", "hers", 1, "his", 2, "mine", 3, "secret", 4, "zone", 5) == "OK"
    assert admin("PAVO.SNAPSHOT", "CREATE", "before") == "OK"

    def as_user(*rules):
        assert admin("ACL", "SETUSER", "app", "reset", "on", ">word", "+@all", *rules) == "OK"
        assert client("AUTH", "app", "word") == "OK"
        return client

    for denied in ("-@keyspace", "-@read"):
        assert as_user("~*", denied)("PAVO.RANGE", "-", "+").code == "NOPERM"
    assert as_user("%W~*")("PAVO.RANGE", "-", "+") == []
    assert as_user("~m*", "%R~z*")("PAVO.RANGE", "-", "+", "LIMIT", 2) == [b"mine", b"zone"]
    basic = {"Authorization": "Basic YXBwOndvcmQ="}
    assert [key["key"] for key in Console(appliance)("GET", "/api/keys", headers=basic)["keys"]] == ["mine", "zone"]
    assert client.pipeline([("PAVO.SNAPSHOT", "READ", "before"), ("PAVO.RANGE", "-", "(n")]) == ["OK", [b"mine"]]
    assert client("GET", "secret").code == "NOPERM"
    assert client("PAVO.SNAPSHOT", "LIVE") == "OK"
    for rules in (["~m*"], ["%R~*"], ["~*", "-@write"], ["~*", "-@keyspace"], ["~*", "-@admin"]):
        assert as_user(*rules)("PAVO.SNAPSHOT", "ROLLBACK", "before").code == "NOPERM"
    assert as_user("~*")("PAVO.SNAPSHOT", "ROLLBACK", "before") == "OK"


def test_rights_are_as_in_redis(boot, peer):
    appliance = boot("--size", "64M")
    try_own_commands(appliance)
    with appliance.connect() as ours, Client(peer("redis-8")) as theirs:
        compare_key_patterns(ours, theirs)
        compare_rows(ours, theirs)
