"""Measures Pavo beside its peers and writes the figures and charts in docs/performance.md."""

import argparse
import os
import resource
import sys
import time
import traceback
from fnmatch import fnmatch

from bench import acks, commands, faults, linux, native, record, report, rows, tls
from bench.group import Group, Options, Outcome
from bench.record import Record
from harness import MIB
from harness.namespace import SET_UP_TAP, UNSHARE

# Set once this process is in a network of its own.
ISOLATED = "PAVO_BENCH_ISOLATED"


def all_groups(options: Options) -> list[Group]:
    def natively(names: list[str]) -> Outcome:
        return Outcome(native.measure(names, options.rounds, options.short), native.conditions())

    store = Group("native", list(native.ROW_NAMES), natively)
    return [*(group for module in (commands, rows, tls, acks, faults) for group in module.groups(options)), store]


def chosen_rows(group: Group, patterns: list[str]) -> list[str]:
    return [name for name in group.row_names if any(it == group.name or fnmatch(name, it) for it in patterns)]


def parse_arguments() -> argparse.Namespace:
    groups = all_groups(Options(memory_bytes=0, rounds=0, seconds=0, short=False))
    names = "The groups and their rows:\n" + "\n".join(f"  {it.name}: {' '.join(it.row_names)}" for it in groups)
    parser = argparse.ArgumentParser(
        "make bench ARGS=", description=__doc__, epilog=names, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", default=["*"], help="names of groups or rows, or patterns such as 'get*'")
    parser.add_argument("--short", action="store_true", help="a quick look: less of everything, and no writing")
    parser.add_argument("--prepare", action="store_true", help="only make the volumes that these rows need")
    parser.add_argument("--rounds", type=int, help="how often each figure is measured (default: 3; short: 1)")
    parser.add_argument("--seconds", type=int, help="how long each load is measured (default: 6; short: 2)")
    parser.add_argument("--memory", type=int, help="each guest's memory in MiB (default: 512; short: 128)")
    arguments = parser.parse_intermixed_args()
    for name, full, short in (("rounds", 3, 1), ("seconds", 6, 2), ("memory", 512, 128)):
        if getattr(arguments, name) is None:
            setattr(arguments, name, short if arguments.short else full)
        elif getattr(arguments, name) < 1:
            parser.error(f"--{name} must be 1 or more")
    if arguments.memory < 128:
        parser.error("--memory must be 128 or more, or Linux does not boot")
    for pattern in arguments.rows:
        if not any(chosen_rows(group, [pattern]) for group in groups):
            parser.error(f"no row matches {pattern!r}. {names}")
    return arguments


def run(group: Group, names: list[str], options: Options) -> None:
    began = time.monotonic()
    outcome = group.measure(names)
    if records := [Record.of(result, outcome.conditions) for result in outcome.results]:
        print(f"\n{group.name} took {time.monotonic() - began:.0f} s.\n\n{report.table(records)}", flush=True)
        if not options.short:
            report.publish(record.update(records))


def main() -> None:
    arguments = parse_arguments()
    if ISOLATED not in os.environ:
        linux.download_kernel()
        command = [*UNSHARE, "sh", "-c", f'{SET_UP_TAP} && exec "$@"', "sh", *sys.orig_argv]
        os.execvpe(command[0], command, {**os.environ, ISOLATED: "1"})
    # Each idle connection takes a descriptor.
    _, descriptors_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors_max, descriptors_max))

    options = Options(arguments.memory * MIB, arguments.rounds, arguments.seconds, arguments.short)
    failed = []
    for group in all_groups(options):
        if names := chosen_rows(group, arguments.rows):
            try:
                group.prepare(names)
                if not arguments.prepare:
                    run(group, names, options)
            except Exception:
                # A run takes long, so one group's failure does not cost the others their turn.
                traceback.print_exc()
                failed.append(group.name)
    if failed:
        sys.exit(f"These groups failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
