"""What is done to a running server. Each piece of work gives some figures."""

import http.client
import json
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass

from bench.guest import Guest
from bench.load import Figures, Keys, Load
from harness import KIB, MIB
from harness.data import shuffled
from harness.waiting import wait_until

# So many that a random load almost never writes one twice.
NEW_KEYS = 2 * 10**9
# Of a range that has been thinned, one key in this many is left.
RANGE_THINNING = 100
WRITES_BEFORE_A_KILL = 20_000
CONSOLE_PORT = 8080
# About how much log the store writes from one spill to the next.
SPILL_BYTES = 64 * MIB
# Too long for a leaf, so a GET needs the leaf and then the log.
GROWTH_VALUE_BYTES = 200

# It is given a running guest and the seconds to measure for.
Work = Callable[[Guest, int], Figures]


@dataclass(frozen=True)
class Steady:
    """A load, measured after a third as long to warm up."""

    load: Load

    def __call__(self, guest: Guest, seconds: int) -> Figures:
        shape = (guest.address, guest.setup.keys, guest.setup.value_bytes)
        self.load.run(*shape, seconds=max(1, seconds // 3))
        return self.load.run(*shape, seconds=seconds)


@dataclass(frozen=True)
class Churning:
    """A load on Pavo, measured for long enough that L0 is spilled and segments are collected meanwhile."""

    load: Load

    def __call__(self, guest: Guest, seconds: int) -> Figures:
        warm_up_seconds = max(2, seconds // 3)
        warm_up = self._run(guest, warm_up_seconds)
        log_rate = (warm_up["user_bytes"] + warm_up["moved_bytes"]) / warm_up_seconds
        seconds = max(seconds, min(10 * seconds, math.ceil(SPILL_BYTES / log_rate)))
        for attempt in range(4):
            figures = self._run(guest, seconds << attempt)
            if figures["spills"] and figures["collected_segments"]:
                return figures
        raise AssertionError(f"the load met no spill or no collection: {figures}")

    def _run(self, guest: Guest, seconds: int) -> Figures:
        before = guest.info()
        figures = self.load.run(guest.address, guest.setup.keys, guest.setup.value_bytes, seconds=seconds)
        after = guest.info()
        counters = ("spills", "collected_segments", "user_bytes", "moved_bytes")
        return figures | {"seconds": seconds} | {name: after[name] - before[name] for name in counters}


@dataclass(frozen=True)
class BesideIdle:
    """Cached reads, while other connections that have each made one request stay open."""

    connections: int

    def __call__(self, guest: Guest, seconds: int) -> Figures:
        with guest.connect() as watcher:
            with ExitStack() as idle:
                for _ in range(self.connections):
                    assert idle.enter_context(guest.connect())("PING") == "PONG"
                figures = Steady(Load("get", 1))(guest, seconds)
                assert watcher.info("clients")["connected_clients"] > self.connections
            wait_until(lambda: watcher.info("clients")["connected_clients"] == 1, "the idle connections to close")
        return figures


@dataclass(frozen=True)
class Growing:
    """Loads an empty store in random order, timing the first tenth and the whole, and then reads from all of it."""

    keys: int

    def __call__(self, guest: Guest, seconds: int) -> Figures:
        data = Keys(self.keys, GROWTH_VALUE_BYTES)
        order, tenth = shuffled(data.numbers), self.keys // 10
        times = []
        for part in (order[:tenth], order[tenth:]):
            began = time.monotonic()
            data.write(guest.connect, part)
            times.append(time.monotonic() - began)
        guest.quiesce()
        shape = (guest.address, self.keys, GROWTH_VALUE_BYTES)
        Load("get", 1).run(*shape, seconds=seconds)
        before = guest.info()
        Load("get", 1).run(*shape, seconds=seconds)
        after = guest.info()
        counts = {name: float(after[name] - before[name]) for name in ("device_reads", "cache_misses")}
        return {"tenth": tenth / times[0], "whole": self.keys / sum(times), **counts}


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
    before = guest.quiesce()
    count = Load("set", 16).run(guest.address, NEW_KEYS, KIB, count=4 * guest.memory_bytes // KIB)["count"]
    return {
        "device": (guest.quiesce() - before) / 1e6,
        "user": count * (len(guest.data.key(NEW_KEYS // 2)) + KIB) / 1e6,
    }


def ranges(guest: Guest, seconds: int) -> Figures:
    guest.quiesce()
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
