#!/usr/bin/env python3
"""Turns the samples of a guest booted with profile=yes into a table of functions.

Send SIGUSR1 to `pavo run` before and after the work, keep its output in a file, and run

    images/appliance/symbolise.py target/x86_64-unknown-linux-gnu/kernel/pavo-appliance LOG
"""

import argparse
import re
import subprocess
from collections import Counter
from pathlib import Path


def last_report(log: str) -> dict[int, int]:
    reports = log.split("profile: end")[:-1]
    if not reports:
        raise SystemExit("the log has no profile: boot with profile=yes, and send SIGUSR1 to `pavo run`")
    return {int(at, 16): int(count) for at, count in re.findall(r"profile: (0x\w+) (\d+)", reports[-1])}


def frames(elf: Path, addresses: list[int]) -> list[list[tuple[str, str]]]:
    """For each address, the function and line there, then those that it was inlined into."""
    command = ["addr2line", "--addresses", "--functions", "--inlines", "--demangle", "--exe", str(elf)]
    output = subprocess.run(command, input="\n".join(map(hex, addresses)), capture_output=True, text=True, check=True)
    blocks = [block.splitlines() for block in re.split(r"^0x[0-9a-f]+\n", output.stdout, flags=re.MULTILINE)[1:]]
    return [list(zip(lines[::2], lines[1::2], strict=True)) for lines in blocks]


def own_line(chain: list[tuple[str, str]]) -> str:
    """The innermost line that is not in the standard library."""
    function, line = next((frame for frame in chain if "/library/" not in frame[1]), chain[-1])
    return f"{'/'.join(line.split('/')[-4:])} {function}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("elf", type=Path, help="the kernel, with its symbols")
    parser.add_argument("log", type=Path, help="the serial output; its last report is used")
    parser.add_argument("--lines", action="store_true", help="count source lines, not functions")
    parser.add_argument("--top", type=int, default=40, help="rows to print")
    options = parser.parse_args()

    samples = last_report(options.log.read_text(errors="replace"))
    totals: Counter[str] = Counter()
    for count, chain in zip(samples.values(), frames(options.elf, list(samples)), strict=True):
        totals[own_line(chain) if options.lines else chain[-1][0]] += count
    print(f"{totals.total()} samples")
    for name, count in totals.most_common(options.top):
        print(f"{100 * count / totals.total():5.1f}%  {name}")


if __name__ == "__main__":
    main()
