"""The store in one process beside RocksDB and LMDB, by tests/ycsb. docs/ycsb.md has the method."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from bench.group import host
from bench.result import Result
from harness import BUILD, MIB

WORKLOADS = {
    "a": "50% updates",
    "b": "5% updates",
    "c": "only reads",
    "f": "50% read-modify-writes",
    "d": "reads of the latest",
    "e": "short scans",
}
KEY_BYTES = 23
OPERATIONS = 200_000
MEMORY_MIB = 2048
GROUP_OPERATIONS = 1000
SHORT_DIVISOR = 10
JEMALLOC = "libjemalloc.so.2"


@dataclass(frozen=True)
class Engine:
    argument: str
    title: str
    libraries: Path = Path("/usr/lib/x86_64-linux-gnu")


PAVO = Engine("pavo", "Pavo")
# conda-forge's release build. Debian's has assertions, which slow it.
ROCKSDB = Engine("rocksdb", "RocksDB", BUILD / "peers" / "rocksdb" / "lib")
BLOBS = Engine("rocksdb-blob", "RocksDB with blob files", ROCKSDB.libraries)
LMDB = Engine("lmdb", "LMDB")


@dataclass(frozen=True)
class Size:
    name: str
    title: str
    value_bytes: int
    records_in_memory: int
    small_cache_mib: int


KIB, SMALL = SIZES = (Size("1k", "1 KiB", 1024, 400_000, 128), Size("100", "100 B", 100, 1_000_000, 32))


@dataclass(frozen=True)
class Run:
    """One process: a load and every workload in memory, or else a load of 7× the cache."""

    engine: Engine
    size: Size
    is_in_memory: bool
    # If given, it is only a load, from a client on each core.
    cores: int = 0

    def arguments(self, short: bool) -> list[str]:
        size, divisor = self.size, SHORT_DIVISOR if short else 1
        memory_mib = MEMORY_MIB if self.is_in_memory else size.small_cache_mib
        beyond_memory = 7 * memory_mib * MIB // (KEY_BYTES + size.value_bytes)
        return [
            self.engine.argument,
            f"--value-bytes={size.value_bytes}",
            f"--records={(size.records_in_memory if self.is_in_memory else beyond_memory) // divisor}",
            f"--operations={OPERATIONS // divisor}",
            f"--memory-mib={memory_mib}",
            f"--group={GROUP_OPERATIONS}",
            f"--workloads={','.join(WORKLOADS)}" if self.is_in_memory and not self.cores else "--workloads",
            # Not the temporary directory, which may be in memory. But a device's flushes would hide what cores do.
            *([f"--cores={self.cores}", "--directory=/dev/shm"] if self.cores else [f"--directory={BUILD}"]),
        ]


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    unit: str
    phase: str
    peer: Run

    @property
    def ours(self) -> Run:
        return Run(PAVO, self.peer.size, self.peer.is_in_memory, 2 * self.peer.cores)

    def figure(self, phase: dict[str, float]) -> float:
        return {
            "/s": phase["operations"] / phase["seconds"],
            " µs": phase["cpu_seconds"] / phase["operations"] * 1e6,
            " MB": phase["written_bytes"] / 1e6,
        }[self.unit]


def _rows(size: Size) -> list[Row]:
    rocksdb, lmdb = Run(ROCKSDB, size, True), Run(LMDB, size, True)
    rows = []
    for phase, what in (("load", "load"), ("c", "YCSB C")):
        name, title = f"native-cpu-{phase}-{size.name}", f"CPU time per operation, {what}, {size.title}"
        rows.append(Row(name, title, " µs", phase, rocksdb))
    for phase, what in WORKLOADS.items():
        name, title = f"native-{phase}-{size.name}", f"YCSB {phase.upper()}, {what}, {size.title}"
        rows += [Row(name, title, "/s", phase, rocksdb), Row(f"{name}-lmdb", title, "/s", phase, lmdb)]
    name, title = f"native-written-{size.name}", f"Written to the device by a load of 7× the cache, {size.title}"
    rows.append(Row(name, title, " MB", "load", Run(ROCKSDB, size, False)))
    if size == SMALL:
        one_core = Run(replace(PAVO, title="one core"), size, True, cores=1)
        rows.append(Row("native-cores", f"Load from two cores, {size.title}, with no device", "/s", "load", one_core))
    if size == KIB:
        rows.append(Row(f"{name}-blob", title, " MB", "load", Run(BLOBS, size, False)))
    return rows


ROWS = {row.name: row for size in SIZES for row in _rows(size)}
ROW_NAMES = tuple(ROWS)


def _build() -> Path:
    command = ["cargo", "build", "--locked", "--profile=native", "--package=pavo-ycsb"]
    subprocess.run(command, cwd=BUILD.parent, check=True)
    return BUILD.parent / os.environ.get("CARGO_TARGET_DIR", "target") / "native" / "pavo-ycsb"


def _run(program: Path, run: Run, seed: int, short: bool) -> dict[str, dict[str, float]]:
    print(f"YCSB: {run.engine.title}, {run.size.title}{'' if run.is_in_memory else ', 7× the cache'}", file=sys.stderr)
    BUILD.mkdir(exist_ok=True)
    command = [str(program), f"--seed={seed}", *run.arguments(short)]
    settings = {"LD_LIBRARY_PATH": str(run.engine.libraries), "LD_PRELOAD": JEMALLOC, "MALLOC_CONF": "thp:always"}
    output = subprocess.check_output(command, env=os.environ | settings, text=True)
    return {phase.pop("phase"): phase for phase in map(json.loads, output.splitlines())}


def measure(names: list[str], rounds: int, short: bool) -> list[Result]:
    """Each round runs the engines in the opposite order to the round before, all on the same operations."""
    rows = [ROWS[name] for name in names if ROWS[name].peer.engine.libraries.exists()]
    if len(rows) < len(names):
        print("Skipping the rows of RocksDB: its release build comes from conda-forge, and needs micromamba")
    if not rows:
        return []
    program = _build()
    runs = list(dict.fromkeys(run for row in rows for run in (row.ours, row.peer)))
    samples = defaultdict(list)
    for seed in range(rounds):
        for run in runs:
            samples[run].append(_run(program, run, seed, short))
        runs.reverse()
    return [
        Result(
            name=row.name,
            title=row.title,
            unit=row.unit,
            section="native",
            ours=[row.figure(phases[row.phase]) for phases in samples[row.ours]],
            peer=row.peer.engine.title,
            theirs=[row.figure(phases[row.phase]) for phases in samples[row.peer]],
            lower_is_better=row.unit != "/s",
        )
        for row in rows
    ]


def _version(engine: Engine) -> str:
    description = engine.libraries / "pkgconfig" / f"{engine.argument}.pc"
    found = re.search(r"^Version: (.*)", description.read_text(), re.MULTILINE) if description.exists() else None
    return found[1] if found else "(not installed)"


def conditions() -> str:
    records = " or ".join(f"{size.records_in_memory:,} records of {size.title}" for size in SIZES)
    caches = " and ".join(f"{size.small_cache_mib} MiB for {size.title}" for size in SIZES)
    return (
        f"Measured natively, on {host()}, beside conda-forge's release build of RocksDB {_version(ROCKSDB)} and"
        f" Debian's LMDB {_version(LMDB)}.\n"
        f"One client thread, and a flush for each {GROUP_OPERATIONS:,} operations. In memory: {records},"
        f" in {MEMORY_MIB:,} MiB.\n"
        f"The cache that a load exceeds is {caches}. [ycsb.md](ycsb.md) has the method.\n"
    )
