"""The share of its plain rate of pipelined `GET`s that a server keeps over TLS. Each chooses its own cipher."""

import tempfile
from collections import defaultdict
from pathlib import Path

from bench import comparison
from bench.commands import NATIVE_COMMANDS, NATIVE_COMMANDS_SHORT, TRIAL_COMMANDS
from bench.comparison import Figure, Row
from bench.group import Group, Options, Outcome, host, rounds_text, show
from bench.guest import Guest
from bench.load import Figures
from bench.process import ADDRESS, cpu_seconds, serving
from bench.result import Result
from bench.shapes import SHAPES, VALUE_BYTES
from bench.systems import HOSTED, NEWER_PEERS, PAVO_SYSTEM, PORT, REDIS, TLS_PORT, Setup, System, tls_settings
from harness.certificates import self_signed
from harness.client import Client

[GET] = (shape for shape in SHAPES if shape.name == "get")
WAYS = {"plain": (PORT, ()), "tls": (TLS_PORT, ("--tls", "--insecure"))}
TITLE = "Share of the plain rate that `GET` keeps over TLS, pipeline 16"


def _with_share(rates: Figures) -> Figures:
    return {**rates, "share": 100 * rates["tls"] / rates["plain"]}


def _natively(system: System, count: int, memory_bytes: int) -> Figures:
    with tempfile.TemporaryDirectory() as directory:
        settings, rates = tls_settings(self_signed(Path(directory), "server")), {}
        with serving(system, memory_bytes, settings=settings) as pid, Client(ADDRESS) as client:
            GET.fill(client, count)
            for way, (port, flags) in WAYS.items():
                GET.send((ADDRESS[0], port), count // 4, *flags)
                before = cpu_seconds(pid)
                GET.send((ADDRESS[0], port), count, *flags)
                rates[way] = count / (cpu_seconds(pid) - before)
    return _with_share(rates)


def _in_guest(guest: Guest, seconds: int) -> Figures:
    rates = {}
    with guest.connect() as client:
        GET.fill(client, 0)
    for way, (port, flags) in WAYS.items():
        trial = GET.send((guest.address[0], port), 10 * TRIAL_COMMANDS, *flags)
        rates[way] = GET.send((guest.address[0], port), int(trial * seconds), *flags)
    return _with_share(rates)


def groups(options: Options) -> list[Group]:
    def natively(_: list[str]) -> Outcome:
        count = 3 * (NATIVE_COMMANDS_SHORT if options.short else NATIVE_COMMANDS)
        peer = NEWER_PEERS[0] if NEWER_PEERS[0].path else REDIS
        systems, shares = [HOSTED, peer], defaultdict(list)
        for number in range(1, options.rounds + 1):
            for system in systems:
                figures = _natively(system, count, options.memory_bytes)
                show(number, "tls-native", system.name, figures)
                shares[system].append(figures["share"])
            systems.reverse()
        result = Result(
            "tls-native", f"{TITLE}, for each second of CPU", "%", "costs", shares[HOSTED], peer.name, shares[peer]
        )
        rounds = rounds_text(options.rounds)
        return Outcome(
            [result], f"Measured natively, on {host()}. {rounds} with redis-benchmark, Redis {peer.version}."
        )

    ours, theirs = (Figure(Setup(it, 0, VALUE_BYTES, has_tls=True), _in_guest, "share") for it in (PAVO_SYSTEM, REDIS))
    row = Row("tls-qemu", TITLE, "%", "costs", ours, (theirs,))
    return [
        Group("tls-native", ["tls-native"], natively),
        comparison.group("tls-qemu", [row], options, "redis-benchmark"),
    ]
