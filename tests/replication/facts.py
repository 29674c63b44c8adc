"""All that can be asked of a small server's data, fact by fact, so that a difference names itself."""

from typing import Any

from harness.client import Client
from replication.contents import DATABASES, field_deadlines
from replication.peers import Server

Facts = dict[tuple[Any, ...], Any]

READS = {
    "string": "GET _",
    "list": "LRANGE _ 0 -1",
    "hash": "HGETALL _",
    "set": "SMEMBERS _",
    "zset": "ZRANGE _ 0 -1 WITHSCORES",
    "stream": "XINFO STREAM _ FULL COUNT 0",
}
STREAM_FIELDS = (b"length", b"last-generated-id", b"max-deleted-entry-id", b"entries-added", b"entries")


def _pairs(items: list[Any]) -> dict[Any, Any]:
    return dict(zip(items[::2], items[1::2], strict=True))


def _stream(about: dict[bytes, Any]) -> Facts:
    facts: Facts = {(name.decode(),): about[name] for name in STREAM_FIELDS}
    for group in map(_pairs, about[b"groups"]):
        name = group[b"name"]
        facts |= {(name, field): group[field.encode()] for field in ("last-delivered-id", "entries-read", "lag")}
        facts |= {(name, _pairs(consumer)[b"name"], "consumer"): True for consumer in group[b"consumers"]}
        for entry, owner, _, deliveries in group[b"pending"]:
            facts |= {(name, entry, "owner"): owner, (name, entry, "deliveries"): deliveries}
    return facts


def _value(kind: str, reply: Any) -> Facts:
    match kind:
        case "stream":
            return _stream(_pairs(reply))
        case "hash":
            return {(field, "field"): value for field, value in _pairs(reply).items()}
        case "set":
            return {(member, "member"): True for member in reply}
        case "zset":
            return {(member, "score"): float(score) for member, score in _pairs(reply).items()}
    return {("value",): reply}


def _database(client: Client, db: int) -> Facts:
    facts: Facts = {}
    keys = client.pipeline([["SELECT", db], ["KEYS", "*"]])[1]
    heads = client.pipeline([name, key] for key in keys for name in ("TYPE", "PEXPIRETIME"))
    kinds = heads[::2]
    reads = [
        [key if word == "_" else word for word in READS[kind].split()] for key, kind in zip(keys, kinds, strict=True)
    ]
    for key, kind, deadline, reply in zip(keys, kinds, heads[1::2], client.pipeline(reads), strict=True):
        facts |= {(db, key, "type"): kind, (db, key, "deadline"): deadline}
        if kind == "hash":
            facts |= {(db, key, field, "due"): due for field, due in field_deadlines(client, key, reply[::2]).items()}
        for name, value in _value(kind, reply).items():
            # This key has distances, whose last digit depends on the server's sines.
            facts[db, key, *name] = f"{value:.9g}" if key == b"SCRATCH" and name[-1] == "score" else value
    return facts


def facts_of(server: Server) -> Facts:
    """The last part of a fact's name is its kind."""
    with server.connect() as client:
        facts: Facts = {}
        for library in map(_pairs, client("FUNCTION", "LIST", "WITHCODE")):
            facts[library[b"library_name"], "library"] = library[b"library_code"], len(library[b"functions"])
        for db in DATABASES:
            facts |= _database(client, db)
        return facts


def assert_same(replica: Server, *models: Server, but_for: tuple[str, ...] = ()) -> None:
    """Each of the replica's facts must be that of one of the models."""
    ours, theirs = facts_of(replica), [facts_of(model) for model in models]
    differing = [
        f"{name!r:.200}: {ours.get(name)!r:.200} and not {theirs[0].get(name)!r:.200}"
        for name in ours | theirs[0]
        if name[-1] not in but_for and all(ours.get(name) != facts.get(name) for facts in theirs)
    ]
    assert not differing, "\n".join([f"{len(differing)} facts differ:", *differing[:12]])
