"""`keyspace_hits` and `keyspace_misses` move as Redis's do: alone, in a transaction and in a script."""

from collections.abc import Callable, Sequence

from differential.grammar import Generator
from harness.appliance import Appliance
from harness.client import Client, Error, Word
from harness.data import batches

NOT_GENERATED = """
    SET s 1; WATCH s none; UNWATCH; TTL s; TOUCH s none; OBJECT ENCODING s; MEMORY USAGE s; RANDOMKEY; SCAN 0 TYPE list
    PFADD h a; PFCOUNT h none; PFMERGE merged h none; LCS s none; MOVE s 1; UNLINK h merged none
"""
CALL = "return redis.pcall(unpack(ARGV)) and 1"


def counted(client: Client, groups: Sequence[Sequence[Sequence[Word]]]) -> list[tuple[bytes, ...] | None]:
    """What each group of commands has added. A refused command may have looked up its keys or not."""
    line = [
        command for group in groups for command in (["CONFIG", "RESETSTAT"], *group, ["INFO", "stats", "errorstats"])
    ]
    replies, results = iter(client.pipeline(line)), []
    for group in groups:
        *_, last, info = (next(replies) for _ in range(len(group) + 2))
        is_refused = isinstance(last, Error) or b"errorstat_" in info
        results.append(None if is_refused else tuple(word for word in info.split() if word.startswith(b"keyspace_")))
    return results


def test_lookups_count_as_in_redis(
    boot: Callable[..., Appliance], peer: Callable[..., tuple[str, int]], soak: bool
) -> None:
    ours, theirs, generator = boot("--set", "appendfsync=no").connect(), Client(peer("redis-8")), Generator(1, 12)
    groups: list[Sequence[Sequence[Word]]] = [
        [line.split()] for line in NOT_GENERATED.strip().replace("\n", ";").split(";")
    ]
    for number in range(30_000 if soak else 1500):
        command = generator.command()
        # The first leaves the two with other data. The second is one read, which Redis counts from 0 to 2 times.
        if command[0] != b"SPOP" and not (command[0] == b"SET" and b" IF" in b" ".join(command)):
            groups.append([[command], [["MULTI"], command, ["EXEC"]], [["EVAL", CALL, 0, *command]]][number % 3])
    compared = 0
    for some in batches(groups, 50):
        for group, one, other in zip(some, counted(ours, some), counted(theirs, some), strict=True):
            assert one == other, group
            compared += one is not None
    assert compared > len(groups) / 2
