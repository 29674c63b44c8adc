"""Runs rows that compare servers. One guest runs at a time."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Self

from bench import linux, volumes
from bench.group import Group, Options, Outcome, qemu_conditions, show
from bench.guest import Guest
from bench.load import TOOL, Figures
from bench.result import Result
from bench.systems import KVROCKS, PAVO_SYSTEM, REDIS, VALKEY, Setup
from bench.work import Work
from harness import BUILD

Runs = dict[tuple[Setup, Work], list[Figures]]
# A peer or a tuning that is this many times worse than another in the first round is left out of the rest.
OUTCLASSED = 1.5


@dataclass(frozen=True)
class Figure:
    """One number from one piece of work. Figures that differ only in `name` or `label` share a run."""

    setup: Setup
    work: Work
    name: str = "rate"
    label: str = ""

    def samples(self, runs: Runs) -> list[float]:
        return [figures[self.name] for figures in runs[self.setup, self.work]]


@dataclass(frozen=True)
class Row:
    """It divides one figure of Pavo's by the best of some others."""

    name: str
    title: str
    unit: str
    section: str
    ours: Figure
    others: tuple[Figure, ...]
    lower_is_better: bool = False

    def _best(self, runs: Runs) -> Figure:
        return (min if self.lower_is_better else max)(self.others, key=lambda figure: median(figure.samples(runs)))

    def narrowed(self, runs: Runs) -> Self:
        best = median(self._best(runs).samples(runs))
        close = (it for it in self.others if best / OUTCLASSED <= median(it.samples(runs)) <= best * OUTCLASSED)
        return replace(self, others=tuple(close))

    def result(self, runs: Runs) -> Result:
        other = self._best(runs)
        sides = (self.ours.samples(runs), other.label or other.setup.name, other.samples(runs))
        return Result(self.name, self.title, self.unit, self.section, *sides, self.lower_is_better)


def _runnable(rows: Iterable[Row]) -> list[Row]:
    runnable = []
    for row in rows:
        if others := tuple(figure for figure in row.others if figure.setup.system.path):
            runnable.append(replace(row, others=others))
        else:
            print(f"Skipping {row.name}: {row.others[0].setup.system.program} was not found")
    return runnable


def _plan(rows: list[Row]) -> dict[Setup, dict[Work, str]]:
    plan: dict[Setup, dict[Work, str]] = defaultdict(dict)
    for row in rows:
        for figure in (row.ours, *row.others):
            plan[figure.setup].setdefault(figure.work, row.name)
    return plan


def _run(rows: list[Row], options: Options) -> list[Result]:
    """Each round boots every setup once, in the opposite order to the round before."""
    runs: Runs = defaultdict(list)
    for number in range(1, options.rounds + 1):
        plan = list(_plan(rows).items())
        for setup, works in plan if number % 2 else reversed(plan):
            with tempfile.TemporaryDirectory(dir=BUILD / "bench") as directory:
                guest = Guest(setup, options.memory_bytes, Path(directory))
                try:
                    guest.open()
                    for work, name in works.items():
                        runs[setup, work].append(work(guest, options.seconds))
                        show(number, name, setup.name, runs[setup, work][-1])
                except Exception as error:
                    error.add_note(f"The log of {setup.system.name} ends:\n{guest.log[-2000:]}")
                    raise
                finally:
                    guest.kill()
        if number == 1:
            rows = [row.narrowed(runs) for row in rows]
    return [row.result(runs) for row in rows]


def group(name: str, rows: list[Row], options: Options, tool: str = TOOL) -> Group:
    """A guest does its work in the order of `rows`."""

    def prepare(names: list[str]) -> None:
        for setup in _plan([row for row in rows if row.name in names]):
            if setup.prepared and setup.system.path:
                volumes.prepared(setup, options.memory_bytes)

    def measure(names: list[str]) -> Outcome:
        chosen = _runnable(row for row in rows if row.name in names)
        systems = {setup.system for setup in _plan(chosen)}
        software = [tool] if options.seconds else []
        software += [f"{peer.name} {peer.version}" for peer in (REDIS, VALKEY, KVROCKS) if peer in systems]
        software += [linux.name()] if systems - {PAVO_SYSTEM} else []
        return Outcome(_run(chosen, options), qemu_conditions(options, software))

    return Group(name, [row.name for row in rows], measure, prepare)
