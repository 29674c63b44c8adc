"""A group is the rows that share their guests. Its results are saved as soon as it ends."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from bench.result import Result
from harness import MIB


@dataclass(frozen=True)
class Options:
    memory_bytes: int
    rounds: int
    # 0 where the work is of a fixed size, and needs no load generator.
    seconds: int
    short: bool


@dataclass(frozen=True)
class Outcome:
    results: list[Result]
    conditions: str


@dataclass(frozen=True)
class Group:
    """`measure` and `prepare` are given the names of the rows that were chosen."""

    name: str
    row_names: list[str]
    measure: Callable[[list[str]], Outcome]
    prepare: Callable[[list[str]], None] = lambda _: None


def host() -> str:
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"a host with {os.cpu_count()} cores ({cpu})"


def rounds_text(rounds: int) -> str:
    return "One round" if rounds == 1 else f"{rounds} rounds"


def qemu_conditions(options: Options, software: Iterable[str]) -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    has_kvm = {"vmx", "svm"} & set(cpuinfo.split()) and os.access("/dev/kvm", os.R_OK | os.W_OK)
    qemu = subprocess.check_output([os.environ.get("PAVO_QEMU", "qemu-system-x86_64"), "--version"], text=True)
    rounds = rounds_text(options.rounds) + (f" of {options.seconds} s" if options.seconds else "")
    return (
        f"{'With KVM' if has_kvm else '**Under emulation**'} in QEMU {qemu.split()[3]}, on {host()}."
        f" Guests have {options.memory_bytes // MIB} MiB."
        f" {', with '.join(filter(None, [rounds, ', '.join(software)]))}."
    )


def show(number: int, row: str, system: str, figures: dict[str, float]) -> None:
    shown = ", ".join(f"{key} {value:,.1f}" for key, value in figures.items())
    print(f"round {number}, {row}, {system}: {shown}", flush=True)
