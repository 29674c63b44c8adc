"""Two tables of the fourteen commands: natively for each second of CPU, and in QEMU for each second."""

import os
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean, median

from bench import comparison
from bench.comparison import Figure, Row
from bench.group import Group, Options, Outcome, host, rounds_text, show
from bench.guest import Guest
from bench.load import Figures, answers, quiesce
from bench.result import Result
from bench.shapes import SHAPES, VALUE_BYTES, Shape
from bench.systems import HOSTED, NEWER_PEERS, PAVO_SYSTEM, PORT, REDIS, Setup, System, redis_configuration
from harness import BUILD
from harness.client import Client
from harness.waiting import wait_until

ADDRESS = ("127.0.0.1", PORT)
NATIVE_COMMANDS = 1_000_000
NATIVE_COMMANDS_SHORT = 200_000
TRIAL_COMMANDS = 5000


def _cpu_seconds(pid: int) -> float:
    """User and system time, of all its threads and of the children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def _serving(system: System, memory_bytes: int) -> Iterator[int]:
    """Gives the id of a new server's process. The temporary directory is not used, as it may be in memory."""
    with tempfile.TemporaryDirectory(dir=BUILD) as directory:
        if system == HOSTED:
            flags = [f"--port={PORT}", f"--memory={memory_bytes}", "--set=appendfsync=everysec"]
        else:
            Path(directory, "server.conf").write_text(redis_configuration(directory, "everysec"))
            flags = ["server.conf", "--bind", ADDRESS[0]]
        quiet = subprocess.DEVNULL
        with subprocess.Popen([system.program, *flags], cwd=directory, stdout=quiet, stderr=quiet) as server:
            try:
                wait_until(lambda: server.poll() is not None or answers(ADDRESS, 1), f"{system.name} to start")
                assert server.poll() is None, f"{system.name} ended with status {server.returncode}"
                yield server.pid
            finally:
                server.kill()


def _for_each_cpu_second(system: System, shape: Shape, count: int, memory_bytes: int) -> float:
    with _serving(system, memory_bytes) as pid, Client(ADDRESS) as client:

        def settled_cpu_seconds() -> float:
            if system == HOSTED:
                quiesce(client)
            else:
                assert client("WAITAOF", 1, 0, 0) == [1, 0]
            return _cpu_seconds(pid)

        shape.fill(client, count)
        before = settled_cpu_seconds()
        shape.send(ADDRESS, count)
        spent = settled_cpu_seconds() - before
        shape.check(client)
    return count / spent


def _native(options: Options) -> Group:
    shapes = {f"command-native-{shape.name}": shape for shape in SHAPES}
    count = NATIVE_COMMANDS_SHORT if options.short else NATIVE_COMMANDS

    def measure(names: list[str]) -> Outcome:
        peers = [peer for peer in NEWER_PEERS if peer.path] or [REDIS]
        systems = [HOSTED, *peers]
        rates = defaultdict(list)
        for number in range(1, options.rounds + 1):
            for name in names:
                for system in systems:
                    rates[name, system].append(_for_each_cpu_second(system, shapes[name], count, options.memory_bytes))
                    show(number, name, system.name, {"rate": rates[name, system][-1]})
            systems.reverse()

        def result(name: str) -> Result:
            peer = max(peers, key=lambda peer: median(rates[name, peer]))
            sides = (rates[name, HOSTED], peer.name, rates[name, peer])
            return Result(name, shapes[name].title, "/CPU s", "commands-native", *sides)

        conditions = (
            f"Measured natively, on {host()}. {rounds_text(options.rounds)} of {count:,} commands, with"
            f" redis-benchmark, {', '.join(f'{peer.name} {peer.version}' for peer in peers)}."
        )
        return Outcome(list(map(result, names)), conditions)

    return Group("commands-native", list(shapes), measure)


@dataclass(frozen=True)
class _InGuest:
    """A trial warms up, and tells how many commands fill the time."""

    shape: Shape

    def __call__(self, guest: Guest, seconds: int) -> Figures:
        with guest.connect() as client:
            self.shape.fill(client, TRIAL_COMMANDS)
            count = int(self.shape.send(guest.address, TRIAL_COMMANDS) * seconds)
            self.shape.fill(client, count)
            rate = self.shape.send(guest.address, count)
            self.shape.check(client)
        return {"rate": rate}


def _in_qemu(options: Options) -> Group:
    def row(shape: Shape) -> Row:
        ours, theirs = (Figure(Setup(system, 0, VALUE_BYTES), _InGuest(shape)) for system in (PAVO_SYSTEM, REDIS))
        return Row(f"command-qemu-{shape.name}", shape.title, "/s", "commands-qemu", ours, (theirs,))

    halved = replace(options, seconds=max(1, options.seconds // 2))
    return comparison.group("commands-qemu", list(map(row, SHAPES)), halved, tool="redis-benchmark")


def _with_mean(group: Group, name: str) -> Group:
    """Adds a row for the geometric mean of all the others, round by round."""

    def measure(names: list[str]) -> Outcome:
        if name not in names:
            return group.measure(names)
        outcome = group.measure(group.row_names)
        results = outcome.results
        mean = replace(
            results[0],
            name=name,
            title="Geometric mean",
            ours=list(map(geometric_mean, zip(*(it.ours for it in results), strict=True))),
            peer=" or ".join(sorted({it.peer for it in results})),
            theirs=list(map(geometric_mean, zip(*(it.theirs for it in results), strict=True))),
        )
        return replace(outcome, results=[mean, *results])

    return replace(group, row_names=[*group.row_names, name], measure=measure)


def groups(options: Options) -> list[Group]:
    return [_with_mean(_native(options), "command-native-all"), _with_mean(_in_qemu(options), "command-qemu-all")]
