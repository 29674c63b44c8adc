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
from typing import Self

HERE = Path(__file__).parent
SOURCE = HERE.parents[1] / "build" / "redis-8.0-tests"
TAGS = "-needs:debug -needs:repl -slow -needs:pfdebug -needs:config-maxmemory -needs:save -needs:other-server"
UNIT_TIMEOUT_SECONDS = 600
EXPIRING_FIELDS = "type/hash-field-expire"

# Each unit, and how many of its tests Redis 8.0.2 itself runs and passes with these tags.
OF_COMMANDS = {
    "type/string": 76,
    "type/incr": 32,
    "type/hash": 79,
    "type/list": 252,
    "type/list-3": 9,
    "type/set": 113,
    "type/zset": 280,
    "type/stream": 73,
    "type/stream-cgroups": 59,
    "keyspace": 58,
    "expire": 56,
    "multi": 35,
    "pubsub": 32,
    "scan": 22,
    "scripting": 212,
    "functions": 88,
    "protocol": 21,
    "bitops": 49,
    "bitfield": 18,
    "hyperloglog": 19,
    "geo": 64,
    "sort": 49,
    "dump": 9,
    "other": 15,
}
OF_ADMINISTRATION = {
    "info-command": 3,
    "introspection": 36,
    "introspection-2": 46,
    "latency-monitor": 11,  # One more runs only inside a test that fails.
    "pause": 17,
    "quit": 3,
    "slowlog": 11,
    "lazyfree": 9,
    "tracking": 55,
    "querybuf": 1,
    "info-keysizes": 14,
}
# Redis passes 162 of the last, as it is adapted.
UNITS = {**OF_COMMANDS, **OF_ADMINISTRATION, EXPIRING_FIELDS: 165}


@dataclass
class Outcome:
    passed: int
    # A test's name, and what it reported. A name may occur twice.
    failed: list[tuple[str, str]]
    output: str

    @classmethod
    def read(cls, output: str) -> Self:
        reports = re.split(r"^(?=\[)", output.partition("The End")[0], flags=re.MULTILINE)
        failed = [
            (re.sub(r" in tests/\S+$", "", report.partition("]: ")[2].splitlines()[0]), report)
            for report in reports
            if report.startswith(("[err]", "[exception]", "[TIMEOUT]"))
        ]
        return cls(sum(report.startswith("[ok]") for report in reports), failed, output)


def expected_failures(unit: str) -> dict[str, bool]:
    """The names under `[unit]` in expected-failures.txt, and whether each always fails."""
    names, current = {}, ""
    for line in (HERE / "expected-failures.txt").read_text().splitlines():
        if heading := re.fullmatch(r"\[(.+)\]", line):
            current = heading[1]
        elif current == unit and line and not line.startswith((" ", "#")):
            names[line.removeprefix("? ")] = not line.startswith("? ")
    return names


def adapt_to_external_server(path: Path) -> None:
    """Its tests start servers only to stop background expiry. Without that, most can run as they are."""
    text = path.read_text().replace('{tags {"external:skip needs:debug"}}', "{}")
    path.write_text(re.sub(r"r debug set-active-expire \d", "", text))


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
        if unit == EXPIRING_FIELDS:
            adapt_to_external_server(Path(directory, "tests", "unit", f"{unit}.tcl"))
        if staggered:
            with Path(directory, "tests", "support", "redis.tcl").open("a") as client:
                client.write((HERE / "stagger.tcl").read_text())
        process = subprocess.run(
            command + options, cwd=directory, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    return Outcome.read(re.sub(r"\x1b\[[\d;]*m", "", process.stdout.decode(errors="backslashreplace")))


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
