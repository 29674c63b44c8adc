"""What each command costs on a collection of 1,000,000 elements, against one of 100,000.

PYTHONPATH=tests python3 -m bench.scaling VOLUME [fill] [commands] [queue] [delete]

With no phase named it runs them all. A volume that has been filled serves until `delete`.
"""

import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from harness.appliance import Appliance
from harness.client import Client, Error, Word, encode
from harness.data import batches
from harness.waiting import wait_until

SIZES = (100_000, 1_000_000)
KINDS = ("hash", "list", "set", "zset", "stream")
ROUNDS = 7
ROUND_COMMANDS = 1000
PIPELINE = 100
QUEUE_POPS = 1_000_000

# Each gives a command from a collection's size and a random number below that.
COMMANDS: dict[str, Callable[[int, int], list[Word]]] = {
    "HGET": lambda size, n: ["HGET", f"hash{size}", name(n)],
    "LPUSH": lambda size, n: ["LPUSH", f"list{size}", name(n)],
    "LPOP": lambda size, n: ["LPOP", f"list{size}"],
    "LINDEX": lambda size, n: ["LINDEX", f"list{size}", n],
    "SPOP": lambda size, n: ["SPOP", f"set{size}"],
    "ZRANK": lambda size, n: ["ZRANK", f"zset{size}", name(n)],
    "ZADD": lambda size, n: ["ZADD", f"zset{size}", n, f"new:{random.getrandbits(32):08x}"],
    "ZPOPMIN": lambda size, n: ["ZPOPMIN", f"zset{size}"],
    "XADD": lambda size, n: ["XADD", f"stream{size}", "*", "field", name(n)],
}


def name(number: int) -> str:
    return f"name:{number:07}"


def seconds_for(client: Client, commands: list[list[Word]]) -> float:
    requests = [(b"".join(encode(*command) for command in batch), len(batch)) for batch in batches(commands, PIPELINE)]
    start = time.perf_counter()
    for request, count in requests:
        client.send(request)
        for _ in range(count):
            assert not isinstance(reply := client.reply(), Error), reply
    return time.perf_counter() - start


def quiesce(client: Client) -> None:
    wait_until(lambda: client.info()["background_busy"] == 0, "background work to end", 3600)


def fill(client: Client) -> None:
    for size in SIZES:
        for numbers in batches(range(size), 1000):
            names = [name(n) for n in numbers]
            commands: list[list[Word]] = [
                ["HSET", f"hash{size}", *(word for field in names for word in (field, field))],
                ["RPUSH", f"list{size}", *names],
                ["SADD", f"set{size}", *names],
                ["ZADD", f"zset{size}", *(word for n in numbers for word in (str(n), name(n)))],
            ]
            seconds_for(client, commands + [["XADD", f"stream{size}", "*", "field", value] for value in names])


def report(label: str, small: list[float], large: list[float]) -> None:
    """Takes microseconds, in pairs that were measured one after the other."""
    ratios = sorted(after / before for before, after in zip(small, large, strict=True))
    times = f"{statistics.median(small):.0f} µs | {statistics.median(large):.0f} µs"
    print(f"| {label} | {times} | {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}) |", flush=True)


def compare(client: Client, label: str, make: Callable[[int], list[list[Word]]]) -> None:
    """The first round only warms the cache."""
    rounds = [[seconds_for(client, make(size)) * 1e6 / ROUND_COMMANDS for size in SIZES] for _ in range(ROUNDS + 1)]
    report(label, [small for small, _ in rounds[1:]], [large for _, large in rounds[1:]])


def commands(client: Client) -> None:
    for size in SIZES:
        # These read each collection whole, which brings it into the cache.
        client.pipeline([["MEMORY", "USAGE", f"{kind}{size}"] for kind in KINDS])
        client.pipeline([["LPOS", f"list{size}", "absent"], ["ZINTERCARD", 1, f"zset{size}"]])
    for label, command in COMMANDS.items():

        def make(size: int, command: Callable[[int, int], list[Word]] = command) -> list[list[Word]]:
            return [command(size, random.randrange(size)) for _ in range(ROUND_COMMANDS)]

        compare(client, label, make)

    def renames(size: int) -> list[list[Word]]:
        there_and_back: list[list[Word]] = [["RENAME", f"zset{size}", "away"], ["RENAME", "away", f"zset{size}"]]
        return there_and_back * (ROUND_COMMANDS // 2)

    compare(client, "RENAME", renames)


def queue(client: Client) -> None:
    """A queue that has popped a million elements, against a new one. Both hold 100,000."""
    names = [name(n) for n in range(1000)]
    client("DEL", *(f"queue{size}" for size in SIZES))
    seconds_for(client, [["LPUSH", f"queue{size}", *names] for size in SIZES for _ in range(100)])
    for _ in range(QUEUE_POPS // len(names)):
        seconds_for(client, [["LPUSH", f"queue{SIZES[1]}", *names], ["RPOP", f"queue{SIZES[1]}", len(names)]])

    def turns(size: int) -> list[list[Word]]:
        turn: list[list[Word]] = [["LPUSH", f"queue{size}", names[0]], ["RPOP", f"queue{size}"]]
        return turn * (ROUND_COMMANDS // 2)

    compare(client, "LPUSH and RPOP, new and after a million pops", turns)


def delete(client: Client) -> None:
    """One command is too quick to time from outside, so this is the server's figure. Sweeping comes later."""

    def microseconds(key: str) -> float:
        replies = client.pipeline([["TYPE", key], ["CONFIG", "RESETSTAT"], ["DEL", key], ["INFO", "commandstats"]])
        assert replies[2] == 1, f"{key} is missing"
        return float(replies[3].partition(b"cmdstat_del:calls=1,usec=")[2].partition(b",")[0])

    # The emulator translates the code on its first use.
    client("SADD", "warm", *map(name, range(1000)))
    microseconds("warm")
    pairs = [[microseconds(f"{kind}{size}") for size in SIZES] for kind in KINDS]
    report("DEL", [small for small, _ in pairs], [large for _, large in pairs])


def main(volume: str, *names: str) -> None:
    phases = {phase.__name__: phase for phase in (fill, commands, queue, delete)}
    with Appliance(Path(volume)) as appliance, appliance.ready().connect() as client:
        print("| Command | 100,000 | 1,000,000 | Ratio (range) |\n|---|---|---|---|")
        for phase in names or phases:
            quiesce(client)
            phases[phase](client)
        appliance.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
