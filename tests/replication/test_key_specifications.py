"""Cluster clients find a command's keys by what `COMMAND` says, so that must be what Redis 8 says."""

from replication.peers import program

PAVO, REDIS = 7001, 7002
VALKEYS = ("delifeq", "commandlog", "client|capa", "script|show")


def pairs(items):
    return dict(zip(items[::2], items[1::2], strict=True))


def describe(client):
    """Each command's first version, its first key, last key and step, and its key specifications. Not the helps."""
    docs = {name: pairs(fields) for name, fields in pairs(client("COMMAND", "DOCS")).items()}
    for fields in list(docs.values()):
        docs |= {name: pairs(each) for name, each in pairs(fields.get(b"subcommands", [])).items()}
    return {
        row[0].decode(): (docs[row[0]].get(b"since"), row[3:6], [without_notes(pairs(spec)) for spec in row[8]])
        for top in client("COMMAND")
        for row in (top, *top[9])
        if not row[0].endswith(b"|help")
    }


def without_notes(spec):
    return sorted(spec[b"flags"]), spec[b"begin_search"], spec[b"find_keys"]


def test_key_specifications_and_versions_are_those_of_redis_8(pavo_at, redis_at):
    with redis_at(REDIS, program=program("redis-8")).connect() as redis:
        ours, theirs = describe(pavo_at(PAVO).connect()), describe(redis)
    assert [name for name in ours if name not in theirs and not name.startswith(("pavo.", *VALKEYS))] == []
    assert {name: (row, theirs[name]) for name, row in ours.items() if row != theirs.get(name, row)} == {}
