"""Random faults with eviction, driven from inside the guest: beside Linux's `mmap`, and on two cores beside one."""

import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import linux, volumes
from bench.group import Group, Options, Outcome, qemu_conditions, show
from bench.load import Figures
from bench.result import Result
from harness import BUILD, MIB
from harness.appliance import Appliance

LINUX_THREADS = (1, 8, 64)
# Each instruction then takes one nanosecond of the guest's time, so busy time is a count of instructions. By that
# clock the guest also chooses the crc32 instruction for checksums, as it does on a real processor.
COUNT_INSTRUCTIONS = ("-icount", "shift=0")
# That clock runs far slower than the real one while the guest is busy.
COUNTED_MS = 100
RATE, COST = "faults_per_second", "busy_ns_per_fault"


@dataclass(frozen=True)
class Machine:
    is_linux: bool = False
    is_counted: bool = False
    device: str = "nvme"
    cpus: int = 1


@dataclass(frozen=True)
class Row:
    title: str
    unit: str
    section: str
    ours: Machine
    theirs: Machine


ROWS = {
    "fault-rate": Row("Random faults with eviction", "/s", "peers", Machine(), Machine(is_linux=True)),
    "fault-instructions": Row(
        "Instructions for each of those faults",
        "",
        "peers",
        Machine(is_counted=True),
        Machine(is_linux=True, is_counted=True),
    ),
    "fault-cores": Row(
        "Random faults on an NVDIMM, 2 vCPUs",
        "/s",
        "growth",
        Machine(device="nvdimm", cpus=2),
        Machine(device="nvdimm"),
    ),
}


def _reports(log: str) -> list[Figures]:
    lines = re.findall(r"fault-rate passed: (.*)", log)
    return [{name: float(value) for name, value in re.findall(r"(\w+)=(\d+)", line)} for line in lines]


def _probe(volume: Path, flags: Sequence[str], qemu: Sequence[str], milliseconds: int) -> list[Figures]:
    settings = ("--set", "probe=fault-rate", "--set", f"probe-ms={milliseconds}")
    with Appliance(volume, *flags, *settings, qemu=qemu) as appliance:
        assert appliance.wait() == 0, appliance.log
    [figures] = _reports(appliance.log)
    assert figures["evicted"] > 0.9 * figures["faults"], f"faults went without eviction: {figures}"
    return [figures]


def _volume(memory_bytes: int) -> Path:
    """The probe fills it, and both sides then read the same blocks."""

    def make(path: Path) -> None:
        # `pavo run` removes a volume that it made and never served from.
        path.touch()
        _probe(path, ["--memory", str(memory_bytes), "--size", str(4 * memory_bytes)], [], 100)

    return volumes.kept(f"faults-{memory_bytes // MIB}M", b"", make)


def _run(machine: Machine, options: Options) -> list[Figures]:
    """Linux gives one report for each number of threads."""
    volume = _volume(options.memory_bytes)
    # This leaves it in the host's page cache, whichever side goes first.
    subprocess.run(["cat", volume], stdout=subprocess.DEVNULL, check=True)
    flags = ["--memory", str(options.memory_bytes), "--device", machine.device, "--cpus", str(machine.cpus)]
    qemu, milliseconds = [], 1000 * options.seconds
    if machine.is_counted:
        flags, qemu, milliseconds = [*flags, "--accel", "tcg"], [*COUNT_INSTRUCTIONS], COUNTED_MS
    if not machine.is_linux:
        return _probe(volume, flags, qemu, milliseconds)
    with tempfile.TemporaryDirectory(dir=BUILD / "bench") as scratch:
        program = f"{scratch}/faults"
        source = Path(__file__).with_name("faults.c")
        subprocess.run(["cc", "-O2", "-Wall", "-Wextra", "-pthread", "-o", program, source], check=True)
        words = [str(number) for number in (milliseconds, *LINUX_THREADS)]
        qemu += linux.qemu_arguments(Path(scratch), "faults", options.memory_bytes, program=program, words=words)
        with Appliance(volume, *flags, qemu=qemu) as appliance:
            appliance.wait_for("faults ended")
            appliance.kill()
    return _reports(appliance.log)


def _result(name: str, reports: dict[Machine, list[list[Figures]]]) -> Result:
    """In each round, Linux has the number of threads that did best."""
    row = ROWS[name]
    figure, best = (COST, min) if row.ours.is_counted else (RATE, max)
    ours, theirs = ([best(it[figure] for it in run) for run in reports[side]] for side in (row.ours, row.theirs))
    peer = "Linux `mmap`" if row.theirs.is_linux else "1 vCPU"
    return Result(name, row.title, row.unit, row.section, ours, peer, theirs, row.ours.is_counted)


def _measure(options: Options, names: list[str]) -> Outcome:
    plan = [(name, machine) for name in names for machine in (ROWS[name].ours, ROWS[name].theirs)]
    reports = defaultdict(list)
    for number in range(1, options.rounds + 1):
        for name, machine in plan:
            reports[machine].append(_run(machine, options))
            for figures in reports[machine][-1]:
                show(number, name, "Linux" if machine.is_linux else "Pavo", figures)
        plan.reverse()
    software = ["`probe=fault-rate`", *([linux.name()] if any(machine.is_linux for machine in reports) else [])]
    return Outcome([_result(name, reports) for name in names], qemu_conditions(options, software))


def groups(options: Options) -> list[Group]:
    def prepare(_: list[str]) -> None:
        _volume(options.memory_bytes)

    members = {"faults": ["fault-rate", "fault-instructions"], "cores": ["fault-cores"]}
    return [Group(name, rows, partial(_measure, options), prepare) for name, rows in members.items()]
