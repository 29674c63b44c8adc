"""The volumes that a release has written, and the commands that it was given.

`PYTHONPATH=tests python3 -m upgrade.released PAVO FOLDER` has the program PAVO write them. `format-1` is from commit
33bc107. The commands must not change while a folder that they made is kept.
"""

import lzma
import shutil
import sys
import tempfile
from collections.abc import Iterator
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from harness.appliance import Appliance
from harness.client import Client
from replication.contents import LIBRARY, run

Command = list[Any]


def _value(number: int, size: int) -> bytes:
    return (b"%d." % number * size)[:size]


def _of_each_type(name: str, elements: int, size: int) -> Iterator[Command]:
    for number in range(elements):
        value = _value(number, size)
        yield ["SET", f"string:{name}:{number}", value]
        yield ["HSET", f"hash:{name}", f"f{number}", value]
        yield ["RPUSH", f"list:{name}", value]
        yield ["SADD", f"set:{name}", value]
        yield ["ZADD", f"zset:{name}", number % 50, value]
        yield ["XADD", f"stream:{name}", f"{number + 1}-1", "field", value]


def before_snapshot() -> Iterator[Command]:
    yield ["SET", "flushed", 1]
    yield ["FLUSHALL"]
    yield ["FUNCTION", "LOAD", LIBRARY]
    yield ["SELECT", 3]
    yield from _of_each_type("small", 3, 10)
    yield ["SWAPDB", 3, 15]
    yield ["SET", "in-3", 1]
    yield ["SELECT", 0]
    yield from _of_each_type("large", 1500, 20)
    yield from _of_each_type("wide", 30, 3000)
    yield ["SET", "chunked", _value(1, 300_000)]
    yield ["SETBIT", "sparse", 3_000_000, 1]
    yield from (["SET", _value(number, 3000), "under a long key"] for number in range(5))
    yield ["PEXPIREAT", "hash:large", 4_000_000_000_123]
    yield ["XGROUP", "CREATE", "stream:large", "group", 0]
    yield ["XREADGROUP", "GROUP", "group", "reader", "COUNT", 300, "STREAMS", "stream:large", ">"]


def after_snapshot() -> Iterator[Command]:
    yield from (["DEL", f"string:large:{number}"] for number in range(0, 1500, 3))
    yield ["DEL", "list:wide"]
    yield ["LTRIM", "list:large", 100, 1200]
    yield ["APPEND", "chunked", "end"]
    yield from _of_each_type("late", 100, 300)


def filler(number: int) -> Command:
    return ["SET", f"filler:{number}", _value(number, 20_000)]


def _write_common(client: Client) -> None:
    run(client, before_snapshot())
    run(client, [["PAVO.SNAPSHOT", "CREATE", "first"], ["ACL", "SETUSER", "app", "on", ">secret", "~*", "+get"]])
    run(client, [["CONFIG", "SET", "maxclients", 123], ["CONFIG", "REWRITE"], ["PAVO.PRIORITY", "SET", "hot:", 5]])
    run(client, after_snapshot())


def write_volumes(program: Path, folder: Path) -> None:
    """`stopped` was shut down, `cut` lost its power with writes in the log, and `full` lost it when it took no more."""
    for name in ("stopped", "cut", "full"):
        with tempfile.TemporaryDirectory() as scratch:
            volume = Path(scratch, "volume")
            flags = ("--size", "64M", "--set", "l0-size=128kb")
            with Appliance(volume, *flags, program=program).ready() as appliance, appliance.connect() as client:
                _write_common(client)
                if name == "full":
                    stored = sum(1 for _ in takewhile(lambda number: client(*filler(number)) == "OK", count()))
                    (folder / "fillers.txt").write_text(f"{stored}\n")
                run(client, [["PAVO.SNAPSHOT", "CREATE", "second"]] if name == "stopped" else [])
                (appliance.stop if name == "stopped" else appliance.kill)()
            (folder / f"{name}.vol.xz").write_bytes(lzma.compress(volume.read_bytes()))


def unpack(folder: Path, name: str, volume: Path) -> None:
    with lzma.open(folder / f"{name}.vol.xz") as packed, volume.open("wb") as unpacked:
        shutil.copyfileobj(packed, unpacked)


if __name__ == "__main__":
    write_volumes(Path(sys.argv[1]), Path(sys.argv[2]))
