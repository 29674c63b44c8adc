"""Measures Pavo beside its peers and writes the figures in docs/performance.md."""

import argparse
import os
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from bench import linux, report
from bench.load import Figures
from bench.rows import Row, Work, all_rows
from bench.systems import KVROCKS, REDIS, VALKEY, Guest, Setup
from harness import BUILD, MIB
from harness.namespace import SET_UP_TAP, UNSHARE

# Set once this process is in a network of its own.
ISOLATED = "PAVO_BENCH_ISOLATED"


def parse_arguments() -> argparse.Namespace:
    names = " ".join(sorted(row.name for row in all_rows(0)))
    parser = argparse.ArgumentParser("make bench ARGS=", description=__doc__, epilog=f"The rows are: {names}")
    parser.add_argument("rows", nargs="*", default=["*"], help="names of rows, or patterns such as 'get*'")
    parser.add_argument("--short", action="store_true", help="a quick look: less of everything, and no writing")
    parser.add_argument("--rounds", type=int, help="how often each figure is measured (default: 3; short: 1)")
    parser.add_argument("--seconds", type=int, help="how long each load is measured (default: 6; short: 2)")
    parser.add_argument("--memory", type=int, help="each guest's memory in MiB (default: 512; short: 128)")
    arguments = parser.parse_args()
    for name, full, short in (("rounds", 3, 1), ("seconds", 6, 2), ("memory", 512, 128)):
        if getattr(arguments, name) is None:
            setattr(arguments, name, short if arguments.short else full)
        elif getattr(arguments, name) < 1:
            parser.error(f"--{name} must be 1 or more")
    if arguments.memory < 128:
        parser.error("--memory must be 128 or more, or Linux does not boot")
    for pattern in arguments.rows:
        if not any(fnmatch(name, pattern) for name in names.split()):
            parser.error(f"no row matches {pattern!r}; the rows are: {names}")
    return arguments


def choose(rows: list[Row], patterns: list[str]) -> list[Row]:
    chosen = []
    for row in rows:
        if any(fnmatch(row.name, pattern) for pattern in patterns):
            if others := tuple(figure for figure in row.others if figure.setup.system.path):
                chosen.append(replace(row, others=others))
            else:
                print(f"Skipping {row.name}: {row.others[0].setup.system.program} is not on PATH")
    return chosen


def measure(rows: list[Row], memory_bytes: int, rounds: int, seconds: int) -> dict[tuple[Setup, Work], list[Figures]]:
    """One guest runs at a time. Each round boots every setup once, in the opposite order to the round before."""
    plan: dict[Setup, dict[Work, str]] = defaultdict(dict)
    for row in rows:
        for figure in (row.ours, *row.others):
            plan[figure.setup].setdefault(figure.work, row.name)
    results = defaultdict(list)
    with tempfile.TemporaryDirectory(dir=BUILD / "bench") as directory:
        guests = [Guest(setup, memory_bytes, Path(directory)) for setup in plan]
        for number in range(1, rounds + 1):
            for guest in guests:
                try:
                    guest.open()
                    for work, name in plan[guest.setup].items():
                        figures = work(guest, seconds)
                        results[guest.setup, work].append(figures)
                        shown = ", ".join(f"{key} {value:,.1f}" for key, value in figures.items())
                        print(f"round {number}, {name}, {guest.setup.system.name}: {shown}", flush=True)
                    guest.close()
                finally:
                    guest.kill()
            guests.reverse()
    return results


def main() -> None:
    arguments = parse_arguments()
    if ISOLATED not in os.environ:
        linux.download_kernel()
        command = [*UNSHARE, "sh", "-c", f'{SET_UP_TAP} && exec "$@"', "sh", *sys.orig_argv]
        os.execvpe(command[0], command, {**os.environ, ISOLATED: "1"})

    memory_bytes = arguments.memory * MIB
    rows = choose(all_rows(memory_bytes), arguments.rows)
    results = measure(rows, memory_bytes, arguments.rounds, arguments.seconds)
    lines = [report.line(row, lambda f: [figures[f.name] for figures in results[f.setup, f.work]]) for row in rows]
    conditions = report.conditions((REDIS, VALKEY, KVROCKS), memory_bytes, arguments.rounds, arguments.seconds)
    print(f"\n{conditions}\n{report.HEADER}{''.join(sorted(lines))}")
    if not arguments.short:
        report.publish(lines, conditions)


if __name__ == "__main__":
    main()
