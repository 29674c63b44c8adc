"""The rows that compare servers. Within a group, a setup's reads come before its writes."""

from collections.abc import Callable
from dataclasses import replace
from random import Random

from bench import removal, wear, work
from bench.comparison import Figure, Row, group
from bench.group import Group, Options
from bench.load import MEMTIER, Load
from bench.systems import HOSTED, KVROCKS, KVROCKS_WORKERS, PAVO_SYSTEM, REDIS, VALKEY, Setup, System
from bench.work import Steady
from harness import KIB, MIB

PIPELINES = (1, 16)
CACHED_KEYS = 100_000
RANGE_KEYS = 200_000
IDLE_CONNECTIONS = 5000
# Pavo's default limit on clients follows its memory, so a small guest gets fewer.
IDLE_CONNECTION_BYTES = 100 * KIB
GROWN_KEYS = 10_000_000
GROWN_KEYS_SHORT = 1_000_000
WEAR_MEMORY_BYTES = 128 * MIB
EMPTY = Setup(PAVO_SYSTEM, 0, KIB)


def _against(name: str, title: str, load: Load, setup: Setup, peers: tuple[System, ...]) -> Row:
    others = tuple(
        Figure(replace(setup, system=peer, workers=workers), Steady(load))
        for peer in peers
        for workers in (KVROCKS_WORKERS if peer == KVROCKS else (0,))
    )
    name, title = f"{name}-p{load.pipeline}", f"{title}, pipeline {load.pipeline}"
    return Row(name, title, "/s", "peers", Figure(setup, Steady(load)), others)


def _four_times(memory_bytes: int) -> Setup:
    return Setup(PAVO_SYSTEM, 4 * memory_bytes // KIB, KIB, prepared=True)


def _cached(memory_bytes: int) -> list[Row]:
    small = Setup(PAVO_SYSTEM, CACHED_KEYS, 100)
    medium = Setup(PAVO_SYSTEM, min(CACHED_KEYS, memory_bytes // 5 // KIB), KIB)
    peers, reads = (REDIS, VALKEY), Steady(Load("get", 1))
    idle = min(IDLE_CONNECTIONS, memory_bytes // IDLE_CONNECTION_BYTES)
    return [
        Row(
            "console",
            "Cached GET, 100 B, pipeline 1, with the console open",
            "/s",
            "itself",
            Figure(small, work.watched_reads),
            (Figure(small, reads, label="closed"),),
        ),
        Row(
            "idle",
            f"Cached GET, 100 B, pipeline 1, beside {idle:,} idle connections",
            "/s",
            "growth",
            Figure(small, work.BesideIdle(idle)),
            (Figure(small, reads, label="none"),),
        ),
        Row(
            "forwarded",
            "Cached GET, 100 B, pipeline 1, through the port of `pavo run`",
            "/s",
            "itself",
            Figure(replace(small, forwarded=True), reads),
            (Figure(small, reads, label="on a tap"),),
        ),
        *(_against("get", "Cached GET, 100 B", Load("get", depth), small, peers) for depth in PIPELINES),
        *(_against("get1k", "Cached GET, 1 KiB", Load("get", depth), medium, peers) for depth in PIPELINES),
        *(_against("set", "Durable SET, 100 B", Load("set", depth), small, peers) for depth in PIPELINES),
    ]


def _large(memory_bytes: int) -> list[Row]:
    big, rows = _four_times(memory_bytes), []
    for depth in PIPELINES:
        title, load = "Uniform GET, data 4× RAM", Load("get", depth)
        rate = _against("large-get", title, load, big, (KVROCKS,))
        ours, *theirs = (replace(figure, name="p99") for figure in (rate.ours, *rate.others))
        tail = Row(f"large-get-tail-p{depth}", f"{rate.title}, p99", " ms", "peers", ours, tuple(theirs), True)
        rows += [rate, tail, _against("mmap-get", title, load, big, (HOSTED,))]
    rows.append(
        Row(
            "one-connection",
            "Uniform GET, data 4× RAM, one connection, pipeline 64",
            "/s",
            "itself",
            Figure(big, Steady(Load("get", 64, connections=1))),
            tuple(Figure(big, Steady(Load("get", depth)), label="50 connections") for depth in PIPELINES),
        )
    )
    reads = Steady(Load("get", 16))
    for device in ("virtio-blk", "virtio-scsi"):
        ours, nvme = Figure(replace(big, device=device), reads), Figure(big, reads, label="NVMe")
        rows.append(Row(device, f"Uniform GET, data 4× RAM, pipeline 16, on {device}", "/s", "itself", ours, (nvme,)))
    for depth in PIPELINES if MEMTIER else ():
        load = Load("zipf", depth)
        ours = Figure(replace(big, crowded=True), work.Churning(load))
        rate = replace(_against("large-zipf", "Zipfian 50/50, data 4× RAM", load, big, (KVROCKS,)), ours=ours)
        slowest, typical = replace(ours, name="p99.9"), replace(ours, name="p50", label="our median")
        tail = Row(f"large-zipf-tail-p{depth}", f"{rate.title}, p99.9", " ms", "itself", slowest, (typical,), True)
        rows += [rate, tail]
    title = "Durable SET, data 4× RAM"
    return rows + [_against("large-set", title, Load("set", depth), big, (KVROCKS,)) for depth in PIPELINES]


def _starts(memory_bytes: int) -> list[Row]:
    big = _four_times(memory_bytes)
    return [
        Row(
            "start",
            "Start to first PONG",
            " ms",
            "peers",
            Figure(EMPTY, work.first_pong, "ms"),
            (Figure(replace(EMPTY, system=REDIS), work.first_pong, "ms"),),
            lower_is_better=True,
        ),
        Row(
            "restart",
            "Restart after a kill, data 4× RAM",
            " ms",
            "growth",
            Figure(big, work.restart_after_a_kill, "ms"),
            (Figure(replace(big, keys=big.keys // 10), work.restart_after_a_kill, "ms", "a tenth of the data"),),
            lower_is_better=True,
        ),
    ]


def _growth(keys: int) -> list[Row]:
    def figure(name: str, label: str = "") -> Figure:
        return Figure(EMPTY, work.Growing(keys), name, label)

    return [
        Row(
            "keys-load",
            f"Load of {keys:,} keys",
            "/s",
            "growth",
            figure("whole"),
            (figure("tenth", f"the first {keys // 10:,}"),),
        ),
        Row(
            "keys-reads",
            f"Device reads by uncached GETs, {keys:,} keys",
            "",
            "growth",
            figure("device_reads"),
            (figure("cache_misses", "those GETs"),),
            lower_is_better=True,
        ),
    ]


AMPLIFICATION = Row(
    "amplification",
    "Written to the device by a random load of 1 KiB values, 4× RAM",
    " MB",
    "itself",
    Figure(EMPTY, work.random_load, "device"),
    (Figure(EMPTY, work.random_load, "user", "keys and values"),),
    lower_is_better=True,
)

RANGE = Row(
    "range",
    "`PAVO.RANGE` of 100 keys, where 99% were deleted",
    "/s",
    "itself",
    Figure(Setup(PAVO_SYSTEM, RANGE_KEYS, 100), work.thinned_ranges),
    (Figure(Setup(PAVO_SYSTEM, RANGE_KEYS // work.RANGE_THINNING, 100), work.ranges, label="none deleted"),),
)


def _wear(short: bool) -> list[Row]:
    """Setups that differ in the size of their values each get a new volume."""

    def row(name: str, title: str, make: Callable[[Random], wear.Write], size: int, count: int) -> Row:
        setup, writes = replace(EMPTY, value_bytes=size), wear.Writes(make, count // 10 if short else count)
        ours, stored = Figure(setup, writes, "device"), Figure(setup, writes, "user", "keys and values")
        title = f"Written to the device by {writes.count:,} {title}"
        return Row(f"wear-{name}", title, " MB", "itself", ours, (stored,), lower_is_better=True)

    return [
        row("small", "random keys with values of 100 B", wear.small_value, 100, 2_000_000),
        row("json", "JSON values of about 1 KB", wear.document, KIB, 200_000),
        row("zadd", "`ZADD`s with random scores into one set", wear.member, 32, 200_000),
    ]


def _removals(short: bool) -> list[Row]:
    """Setups that differ in the size of their values each get a new volume."""

    def row(name: str, title: str, kind: type[removal.Removal], size: int, length: int, removed: int) -> Row:
        setup, work = replace(EMPTY, value_bytes=size), kind(length // scale, removed // scale)
        ours, theirs = Figure(setup, work, "ms"), Figure(replace(setup, system=REDIS), work, "ms")
        title = f"{title} of {work.removed:,} among {work.length:,}, and the next read"
        return Row(f"removal-{name}", title, " ms", "peers", ours, (theirs,), lower_is_better=True)

    scale = 10 if short else 1
    return [
        row("zset", "`ZREMRANGEBYSCORE`", removal.ScoreRange, 1, 400_000, 390_000),
        row("stream", "`XTRIM`", removal.Trim, 2, 400_000, 300_000),
        row("set", "`SPOP`", removal.Pop, 3, 200_000, 100_000),
    ]


def groups(options: Options) -> list[Group]:
    # These loads take minutes, and average over that time.
    once = replace(options, rounds=1)
    return [
        group("cached", _cached(options.memory_bytes), options),
        group("large", _large(options.memory_bytes), options),
        group("starts", _starts(options.memory_bytes), options),
        group("range", [RANGE], options),
        group("removal", _removals(options.short), replace(options, seconds=0)),
        group("keys", _growth(GROWN_KEYS_SHORT if options.short else GROWN_KEYS), once),
        group("amplification", [AMPLIFICATION], once),
        group("wear", _wear(options.short), replace(once, memory_bytes=WEAR_MEMORY_BYTES, seconds=0)),
    ]
