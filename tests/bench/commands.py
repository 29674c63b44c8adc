"""Two tables of the fourteen commands: natively for each second of CPU, and in QEMU for each second."""

from collections import defaultdict
from dataclasses import dataclass, replace
from statistics import geometric_mean, median

from bench import comparison
from bench.comparison import Figure, Row
from bench.group import Group, Options, Outcome, host, rounds_text, show
from bench.guest import Guest
from bench.load import Figures, quiesce
from bench.process import ADDRESS, cpu_seconds, serving
from bench.result import Result
from bench.shapes import SHAPES, VALUE_BYTES, Shape
from bench.systems import HOSTED, NEWER_PEERS, PAVO_SYSTEM, REDIS, Setup, System
from harness.client import Client

NATIVE_COMMANDS = 1_000_000
NATIVE_COMMANDS_SHORT = 200_000
TRIAL_COMMANDS = 5000


def _for_each_cpu_second(system: System, shape: Shape, count: int, memory_bytes: int) -> float:
    with serving(system, memory_bytes) as pid, Client(ADDRESS) as client:

        def settled_cpu_seconds() -> float:
            if system == HOSTED:
                quiesce(client)
            else:
                assert client("WAITAOF", 1, 0, 0) == [1, 0]
            return cpu_seconds(pid)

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
