"""What `replica-acks` costs a primary: durable `SET`s from 50 connections for each second of its CPU."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

from bench.group import Group, Options, Outcome, host, qemu_conditions, rounds_text, show
from bench.process import ADDRESS, cpu_seconds, serving
from bench.result import Result
from bench.rows import PIPELINES
from bench.shapes import SHAPES
from bench.systems import HOSTED, PORT
from harness import BUILD
from harness.appliance import Appliance
from harness.client import Client
from harness.waiting import wait_until

[SET] = (shape for shape in SHAPES if shape.name == "set")
TRIAL_COMMANDS = 20_000

# From memory, port and settings to the process that does the work.
Start = Callable[[int, int, Mapping[str, object]], AbstractContextManager[int]]


@contextmanager
def _booted(memory_bytes: int, port: int, settings: Mapping[str, object]) -> Iterator[int]:
    flags = [
        "--memory",
        str(memory_bytes),
        "--port",
        str(port),
        *(f"--set={it}={value}" for it, value in settings.items()),
    ]
    with (
        tempfile.TemporaryDirectory(dir=BUILD) as directory,
        Appliance(Path(directory, "pavo.vol"), *flags, isolated=False) as appliance,
    ):
        yield appliance.ready().qemu_pid


def _rates(start: Start, acks: int, options: Options) -> dict[int, float]:
    """By pipeline. With no acks there is no replica either."""
    settings, rates = {"appendfsync": "always", "replica-acks": acks}, {}
    with ExitStack() as stack:
        pid = stack.enter_context(start(options.memory_bytes, PORT, settings))
        client = stack.enter_context(Client(ADDRESS))
        if acks:
            stack.enter_context(start(options.memory_bytes, PORT + 1, {**settings, "replicaof": f"127.0.0.1 {PORT}"}))
            wait_until(lambda: client("SET", "k", "v") == "OK", "the replica")
        for depth in PIPELINES:
            count = int(SET.send(ADDRESS, TRIAL_COMMANDS, "-P", str(depth)) * options.seconds)
            before = cpu_seconds(pid)
            SET.send(ADDRESS, count, "-P", str(depth))
            rates[depth] = count / (cpu_seconds(pid) - before)
    return rates


def _group(name: str, start: Start, conditions: Callable[[], str], options: Options) -> Group:
    def measure(_: list[str]) -> Outcome:
        samples = defaultdict(list)
        for number in range(1, options.rounds + 1):
            for acks in (number % 2, 1 - number % 2):
                for depth, rate in _rates(start, acks, options).items():
                    show(number, f"{name}-p{depth}", f"replica-acks {acks}", {"rate": rate})
                    samples[acks, depth].append(rate)

        def result(depth: int) -> Result:
            title, sides = f"Durable SET with `replica-acks 1`, pipeline {depth}", (samples[1, depth], "no replica")
            return Result(f"{name}-p{depth}", title, "/CPU s", "costs", *sides, samples[0, depth])

        return Outcome(list(map(result, PIPELINES)), conditions())

    return Group(name, [f"{name}-p{depth}" for depth in PIPELINES], measure)


def groups(options: Options) -> list[Group]:
    def natively() -> str:
        return f"Measured natively, on {host()}. {rounds_text(options.rounds)} with redis-benchmark."

    def in_qemu() -> str:
        return f"{qemu_conditions(options, ['redis-benchmark'])} The CPU time is that of the primary's QEMU."

    return [
        _group("acks-native", partial(serving, HOSTED), natively, options),
        _group("acks-qemu", _booted, in_qemu, options),
    ]
