"""Runs Redis's own Tcl tests against a server.

    PYTHONPATH=tests python3 -m compat.redis_suite PORT [UNIT ...]

runs units such as `type/set`, or all, against a server on 127.0.0.1 that may be emptied, and shows what failed.
"""

import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
SOURCE = HERE.parents[1] / "build" / "redis-tests"
TAGS = "-needs:debug -needs:repl -slow -needs:pfdebug -needs:config-maxmemory -needs:save -needs:other-server"
UNIT_TIMEOUT_SECONDS = 600

# Each unit, and how many of its tests Redis 7.0.15 itself runs and passes with these tags.
UNITS = {
    "type/string": 71,  # One more runs only on a server that uses jemalloc.
    "type/incr": 23,
    "type/hash": 72,
    "type/list": 220,
    "type/list-3": 9,
    "type/set": 94,
    "type/zset": 270,
    "type/stream": 63,
    "type/stream-cgroups": 48,
    "keyspace": 52,
    "expire": 56,
    "multi": 35,
    "pubsub": 29,
    "scan": 17,
    "scripting": 186,
    "protocol": 19,
    "bitops": 45,
    "bitfield": 16,
    "hyperloglog": 16,
    "geo": 59,
    "sort": 48,
    "dump": 9,
    "other": 12,
}


@dataclass
class Outcome:
    passed: int
    # A test's name, and what it reported. A name may occur twice.
    failed: list[tuple[str, str]]
    output: str


def expected_failures(unit: str) -> dict[str, bool]:
    """The names under `[unit]` in expected-failures.txt, and whether each always fails."""
    names, current = {}, ""
    for line in (HERE / "expected-failures.txt").read_text().splitlines():
        if heading := re.fullmatch(r"\[(.+)\]", line):
            current = heading[1]
        elif current == unit and line and not line.startswith((" ", "#")):
            names[line.removeprefix("? ")] = not line.startswith("? ")
    return names


def run_unit(
    address: tuple[str, int],
    unit: str,
    patience_seconds: int = UNIT_TIMEOUT_SECONDS,
    launcher: Sequence[str] = (),
    staggered: bool = False,
) -> Outcome:
    """With `staggered`, a command whose reply is not awaited gets a head start on other connections' commands."""
    assert SOURCE.is_dir(), f"{SOURCE} is missing: run ci/redis-tests.sh"
    command = [*launcher, "tclsh", "tests/test_helper.tcl", "--host", address[0], "--port", str(address[1])]
    command += ["--single", f"unit/{unit}"]
    options = ["--ignore-encoding", "--ignore-digest", "--durable", "--tags", TAGS, "--clients", "1"]
    # The suite listens on a port of its own near the base, and writes under its folder.
    options += ["--baseport", str(random.randrange(11000, 21000)), "--timeout", str(patience_seconds)]
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(SOURCE / "tests", Path(directory) / "tests")
        if staggered:
            with Path(directory, "tests", "support", "redis.tcl").open("a") as client:
                client.write((HERE / "stagger.tcl").read_text())
        process = subprocess.run(
            command + options, cwd=directory, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    output = re.sub(r"\x1b\[[\d;]*m", "", process.stdout.decode(errors="backslashreplace"))
    reports = re.split(r"^(?=\[)", output.partition("The End")[0], flags=re.MULTILINE)
    failed = [
        (re.sub(r" in tests/\S+$", "", report.partition("]: ")[2].splitlines()[0]), report)
        for report in reports
        if report.startswith(("[err]", "[exception]", "[TIMEOUT]"))
    ]
    return Outcome(sum(report.startswith("[ok]") for report in reports), failed, output)


def main(port: str, *units: str) -> int:
    passed, surprises = 0, 0
    for unit in units or UNITS:
        outcome, expected = run_unit(("127.0.0.1", int(port)), unit, 60), expected_failures(unit)
        passed += outcome.passed
        print(f"{unit}: {outcome.passed} of {UNITS.get(unit, '?')} passed", flush=True)
        for name, report in outcome.failed:
            if name not in expected:
                surprises += 1
                print("    " + "\n    ".join(line[:300] for line in report.splitlines()[:3]), flush=True)
    print(f"{passed} passed, and {surprises} failed unexpectedly")
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
