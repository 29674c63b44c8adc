"""What is compared. A row divides one figure of Pavo's by the best of some others."""

import http.client
import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from bench.load import MEMTIER, Figures, Load
from bench.systems import KVROCKS, PAVO_SYSTEM, REDIS, VALKEY, Guest, Setup, System
from harness import KIB

CACHED_KEYS = 100_000
# So many that a random load almost never writes one twice.
NEW_KEYS = 2 * 10**9
RANGE_KEYS = 200_000
# Of a range that has been thinned, one key in this many is left.
RANGE_THINNING = 100
WRITES_BEFORE_A_KILL = 20_000
CONSOLE_PORT = 8080

# It is given a running guest and the seconds to measure for.
Work = Callable[[Guest, int], Figures]


@dataclass(frozen=True)
class Figure:
    """One number from one piece of work. Figures that differ only in `name` or `label` share a run."""

    setup: Setup
    work: Work
    name: str = "rate"
    label: str = ""


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    unit: str
    ours: Figure
    others: tuple[Figure, ...]
    target: float
    lower_is_better: bool = False


@dataclass(frozen=True)
class Steady:
    """A load, measured after a third as long to warm up."""

    load: Load

    def __call__(self, guest: Guest, seconds: int) -> Figures:
        shape = (guest.address, guest.setup.keys, guest.setup.value_bytes)
        self.load.run(*shape, seconds=max(1, seconds // 3))
        return self.load.run(*shape, seconds=seconds)


def watched_reads(guest: Guest, seconds: int) -> Figures:
    """Makes the requests of an open overview meanwhile. A browser would take the load generator's core instead."""
    done = threading.Event()

    def watch() -> None:
        with closing(http.client.HTTPConnection(guest.address[0], CONSOLE_PORT, timeout=60)) as console:
            after = 0
            while not done.wait(1):
                for path in ("/api/stats", f"/api/history?after={after}"):
                    console.request("GET", path)
                    answer = json.load(console.getresponse())
                after = max([after, *answer["time"]])

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            return Steady(Load("get", 1))(guest, seconds)
        finally:
            done.set()
            watcher.result()


def first_pong(guest: Guest, _: int) -> Figures:
    guest.kill()
    return {"ms": 1000 * guest.start()}


def restart_after_a_kill(guest: Guest, seconds: int) -> Figures:
    Load("set", 16).run(guest.address, guest.setup.keys, guest.setup.value_bytes, count=WRITES_BEFORE_A_KILL)
    return first_pong(guest, seconds)


def random_load(guest: Guest, _: int) -> Figures:
    before = guest.drain()
    count = Load("set", 16).run(guest.address, NEW_KEYS, KIB, count=4 * guest.memory_bytes // KIB)["count"]
    return {"device": (guest.drain() - before) / 1e6, "user": count * (len(guest.data.key(NEW_KEYS // 2)) + KIB) / 1e6}


def ranges(guest: Guest, seconds: int) -> Figures:
    guest.drain()
    starts = sorted(map(guest.data.key, guest.data.numbers))[: guest.setup.keys // 2]
    with guest.connect() as client:
        count, began = 0, time.monotonic()
        while time.monotonic() < began + seconds:
            start = starts[count * 7919 % len(starts)]
            assert len(client("PAVO.RANGE", b"[" + start, "+", "LIMIT", 100)) == 100
            count += 1
        return {"rate": count / (time.monotonic() - began)}


def thinned_ranges(guest: Guest, seconds: int) -> Figures:
    guest.data.delete(guest.connect, [number for number in guest.data.numbers if number % RANGE_THINNING])
    return ranges(guest, seconds)


def _against(
    name: str, title: str, load: Load, setup: Callable[[System], Setup], peers: tuple[System, ...], target: float
) -> Row:
    ours, *others = (Figure(setup(system), Steady(load)) for system in (PAVO_SYSTEM, *peers))
    return Row(f"{name}-p{load.pipeline}", f"{title}, pipeline {load.pipeline}", "/s", ours, tuple(others), target)


def all_rows(memory_bytes: int) -> list[Row]:
    """In the order in which they run, so a setup's reads come before its writes."""

    def small(system: System) -> Setup:
        return Setup(system, CACHED_KEYS, 100)

    def medium(system: System) -> Setup:
        return Setup(system, min(CACHED_KEYS, memory_bytes // 5 // KIB), KIB)

    def large(system: System) -> Setup:
        return Setup(system, 4 * memory_bytes // KIB, KIB, lasting=True)

    comparisons: list[tuple[str, str, Load, Callable[[System], Setup], tuple[System, ...], float]] = []
    for pipeline in (1, 16):
        comparisons += [
            ("get", "Cached GET, 100 B", Load("get", pipeline), small, (REDIS, VALKEY), 3),
            ("get1k", "Cached GET, 1 KiB", Load("get", pipeline), medium, (REDIS, VALKEY), 3),
            ("large-get", "Uniform GET, data 4× RAM", Load("get", pipeline), large, (KVROCKS,), 8),
        ]
    for pipeline in (1, 16):
        comparisons += [
            ("set", "Durable SET, 100 B", Load("set", pipeline), small, (REDIS, VALKEY), 3),
            ("large-set", "Durable SET, data 4× RAM", Load("set", pipeline), large, (KVROCKS,), 10),
        ]
        if MEMTIER:
            comparisons.append(
                ("large-zipf", "Zipfian 50/50, data 4× RAM", Load("zipf", pipeline), large, (KVROCKS,), 8)
            )

    big, reads = large(PAVO_SYSTEM), Steady(Load("get", 1))
    tenth = Setup(PAVO_SYSTEM, big.keys // 10, KIB, lasting=True)
    empty = Setup(PAVO_SYSTEM, 0, KIB)
    rows = [
        Row(
            "one-connection",
            "Uniform GET, data 4× RAM, one connection, pipeline 64",
            "/s",
            Figure(big, Steady(Load("get", 64, connections=1))),
            tuple(Figure(big, Steady(Load("get", pipeline)), label="50 connections") for pipeline in (1, 16)),
            0.7,
        ),
        Row(
            "large-get-p99",
            "Uniform GET, data 4× RAM, pipeline 1, 99th percentile",
            " ms",
            Figure(big, reads, "p99"),
            (Figure(large(KVROCKS), reads, "p99"),),
            0.2,
            lower_is_better=True,
        ),
        Row(
            "forwarded",
            "Cached GET, 100 B, pipeline 1, through the port of `pavo run`",
            "/s",
            Figure(Setup(PAVO_SYSTEM, CACHED_KEYS, 100, forwarded=True), reads),
            (Figure(small(PAVO_SYSTEM), reads, label="on a tap"),),
            0.5,
        ),
        Row(
            "console",
            "Cached GET, 100 B, pipeline 1, with the console open",
            "/s",
            Figure(small(PAVO_SYSTEM), watched_reads),
            (Figure(small(PAVO_SYSTEM), reads, label="closed"),),
            0.97,
        ),
        *(_against(*comparison) for comparison in comparisons),
        Row(
            "start",
            "Start to first PONG",
            " ms",
            Figure(empty, first_pong, "ms"),
            (Figure(Setup(REDIS, 0, KIB), first_pong, "ms"),),
            0.2,
            lower_is_better=True,
        ),
        Row(
            "restart",
            "Restart after a kill, data 4× RAM",
            " ms",
            Figure(big, restart_after_a_kill, "ms"),
            (Figure(tenth, restart_after_a_kill, "ms", "a tenth of the data"),),
            1.5,
            lower_is_better=True,
        ),
        Row(
            "amplification",
            "Written to the device by a random load of 1 KiB values, 4× RAM",
            " MB",
            Figure(empty, random_load, "device"),
            (Figure(empty, random_load, "user", "keys and values"),),
            1.4,
            lower_is_better=True,
        ),
        Row(
            "range",
            "`PAVO.RANGE` of 100 keys, where 99% were deleted",
            "/s",
            Figure(Setup(PAVO_SYSTEM, RANGE_KEYS, 100), thinned_ranges),
            (Figure(Setup(PAVO_SYSTEM, RANGE_KEYS // RANGE_THINNING, 100), ranges, label="none deleted"),),
            0.9,
        ),
    ]
    if MEMTIER:
        mixed = Steady(Load("zipf", 1))
        tail, median = Figure(big, mixed, "p99.9"), Figure(big, mixed, "p50", "our median")
        title = "Zipfian 50/50, data 4× RAM, pipeline 1, 99.9th percentile"
        rows.append(Row("large-zipf-tail", title, " ms", tail, (median,), 5, lower_is_better=True))
    return rows
