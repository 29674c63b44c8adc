"""Turns measurements into rows of the table in docs/performance.md."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median

from bench import linux
from bench.load import TOOL
from bench.rows import Figure, Row
from bench.systems import PAVO_SYSTEM, System
from harness import BUILD, MIB

PAGE = BUILD.parent / "docs" / "performance.md"
BEGIN, END = "<!-- `make bench` writes from here -->\n", "<!-- to here -->\n"
HEADER = "| Row | Work | Pavo | Beside | Ratio (lowest to highest) | Target |\n|---|---|--:|---|--:|---|\n"


def _amount(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"


def line(row: Row, samples: Callable[[Figure], list[float]]) -> str:
    """Each round gives a ratio of its own, so a machine that slows down for a while moves both sides of it."""
    best = min if row.lower_is_better else max
    other = best(row.others, key=lambda figure: median(samples(figure)))
    ratios = [ours / theirs for ours, theirs in zip(samples(row.ours), samples(other), strict=True)]
    is_met = best(median(ratios), row.target) == median(ratios)
    cells = (
        f"`{row.name}`",
        row.title,
        _amount(median(samples(row.ours))) + row.unit,
        f"{other.label or other.setup.system.name}: {_amount(median(samples(other)))}{row.unit}",
        f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{'≤' if row.lower_is_better else '≥'} {row.target:g}, {'met' if is_met else 'missed'}",
    )
    return f"| {' | '.join(cells)} |\n"


def conditions(systems: Iterable[System], memory_bytes: int, rounds: int, seconds: int) -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    cpu = re.findall(r"model name\s*: (.*)", cpuinfo)[0]
    has_kvm = {"vmx", "svm"} & set(cpuinfo.split()) and os.access("/dev/kvm", os.R_OK | os.W_OK)
    qemu = subprocess.check_output([os.environ.get("PAVO_QEMU", "qemu-system-x86_64"), "--version"], text=True)
    peers = [f"{system.name} {system.version}" for system in systems if system != PAVO_SYSTEM and system.path]
    return (
        f"Measured {'with KVM' if has_kvm else '**under emulation**'} in QEMU {qemu.split()[3]}, on a host with"
        f" {os.cpu_count()} cores ({cpu}).\n"
        f"Guests have 1 vCPU and {memory_bytes // MIB} MiB. Load from {TOOL}: {rounds} rounds of {seconds} s.\n"
        f"Peers: {', '.join(peers)}, on Linux {linux.kernel().name.removeprefix('vmlinuz-')}.\n"
    )


def publish(lines: list[str], conditions: str) -> None:
    """Rows that were not run keep their figures, if those were measured under the same conditions."""
    before, rest = PAGE.read_text().split(BEGIN)
    old, after = rest.split(END)
    kept = re.findall(r"^\| `.*\n", old, re.MULTILINE) if conditions in old else []
    table = {text.split("`")[1]: text for text in (*kept, *lines)}
    body = "".join(table[name] for name in sorted(table))
    PAGE.write_text(f"{before}{BEGIN}\n{conditions}\n{HEADER}{body}\n{END}{after}")
