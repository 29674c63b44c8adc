"""Runs the cluster tests of Redis 8.0. They start up to 20 servers and signal them, so those are `pavo-hosted`."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from signal import SIGKILL

from compat.redis_suite import SOURCE, Outcome
from harness import BUILD

HERE = Path(__file__).parent
HOSTED = Path(os.environ.get("PAVO_HOSTED", BUILD / "pavo-hosted"))
UNIT_TIMEOUT_SECONDS = 1800
HELPERS = ("instances.tcl", "support/cluster_util.tcl")
LEFT_OUT = {
    "14-consistency-check": "It stops expiry with DEBUG.",
    "17-diskless-load-swapdb": "It slows Redis's own way of loading, with hidden settings.",
    "20-half-migrated-slot": "Redis has turned it off.",
    "21-many-slot-migration": "Redis has turned it off.",
    "22-replica-in-sync": "It makes and compares its data with DEBUG, and slows the loading with hidden settings.",
    "cluster-response-tls": "It needs the suite's own certificates, and Tcl's TLS. test_node.py checks the same.",
    "internal-secret": "The secret is for modules.",
}

# What only prepares a test, in a way that Pavo has no need of. Each is a pattern, and what takes its place.
ADAPTATIONS = [
    (r"(?im)^.* config set (appendonly|save|rdbcompression|repl-diskless-\S+|loading-process-\S+) .*$", ""),
    (r"(?m)^.* config set client-output-buffer-limit .*$", ""),
    (r"(?im)^.* config set key-load-delay 0$", ""),
    (r"(?m)^ *R \$id (DEBUG DROP-CLUSTER-PACKET-FILTER -1|MULTI|EXEC)$", ""),
    # Redis's nodes share a secret, for their modules.
    (r"\[R \S+ debug internal_secret]", "0"),
    # A failure is not to cost the rest of its unit.
    (r"return -code continue|error \$error \$::errorInfo", 'puts "FAILED: $error"'),
    # A stopped process is as deaf as one that sleeps.
    (r"R 0 deferred 1\s+R 0 DEBUG SLEEP 10", "pause_process [get_instance_attrib redis 0 pid]"),
    (r"R 0 deferred 0\s+assert .*R 0 read.*", "resume_process [get_instance_attrib redis 0 pid]"),
    (
        r"(?s)R (\d+) multi\n[^}]*debug sleep (\d+)[^}]*?R \1 exec",
        r"pause_process [get_instance_attrib redis \1 pid]; R 0 client kill type replica; after \g<2>000",
    ),
    (
        r"(?s)R 0 CLIENT PAUSE 60000[^}]*R (\d+) deferred 0.*?(kill_instance redis 0)",
        r"R 0 wait 1 2000; \2; resume_process [get_instance_attrib redis \1 pid]",
    ),
]


def units() -> list[str]:
    tests = SOURCE / "tests"
    paths = [*tests.glob("cluster/tests/*.tcl"), *tests.glob("unit/cluster/*.tcl")]
    return sorted(f"cluster/{path.stem}" for path in paths if path.stem not in LEFT_OUT)


def _prepare(directory: Path) -> None:
    shutil.copytree(SOURCE / "tests", directory / "tests")
    for path in [*directory.glob("tests/**/cluster/**/*.tcl"), *(directory / "tests" / name for name in HELPERS)]:
        text = path.read_text()
        for pattern, replacement in ADAPTATIONS:
            text = re.sub(pattern, replacement, text)
        path.write_text(text)
    (directory / "src").mkdir()
    (directory / "src/redis-server").symlink_to(HERE / "redis_server.py")
    (directory / "src/redis-cli").symlink_to(BUILD / "peers/redis/bin/redis-cli")


def run_unit(directory: Path, unit: str) -> Outcome:
    _prepare(directory)
    is_older = unit.partition("/")[2][0].isdigit()
    older = ["tests/cluster/run.tcl", "--single", f"/{Path(unit).name}.tcl", "--dont-clean"]
    newer = ["tests/test_helper.tcl", "--single", f"unit/{unit}", "--durable", "--clients", "1", "--dont-clean"]
    environment = {**os.environ, "PAVO_HOSTED": str(HOSTED), "TERM": "dumb"}
    with open(directory / "output", "w") as log:
        command = ["tclsh", *(older if is_older else newer)]
        suite = subprocess.Popen(
            command, cwd=directory, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
        )
        try:
            suite.wait(UNIT_TIMEOUT_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(suite.pid, SIGKILL)
    output = (directory / "output").read_text(errors="replace").partition("The End")[0]
    if is_older:
        reports = re.split(r"^\d\d:\d\d:\d\d> ", output, flags=re.MULTILINE)[1:]
        failed = [(re.split(r": (?=\n|FAILED)", it)[0], it) for it in reports if "FAILED" in it]
        return Outcome(len(reports) - len(failed), failed, output)
    return Outcome.read(output)
