#!/usr/bin/env python3
"""Stands where Redis's tests look for `src/redis-server`: it reads their settings, and becomes `pavo-hosted`."""

import os
import shlex
import sys
from pathlib import Path

KEPT = ("cluster-", "requirepass", "masterauth", "notify-keyspace-events", "repl-backlog-size")
# It shortens Redis's own tests, and is in no manual.
HIDDEN = "cluster-ping-interval"


def main(config: str) -> None:
    lines = (shlex.split(line, comments=True) for line in Path(config).read_text().splitlines())
    settings = {name: " ".join(values) for name, *values in filter(None, lines)}
    os.chdir(settings["dir"])
    if log := settings.get("logfile"):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), sys.stdout.fileno())
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
    # The tests wait for these words, and then for an answer on the port.
    print(f" PID: {os.getpid()} Server initialized\nReady to accept", flush=True)
    given = [f"--set={name}={value}" for name, value in settings.items() if name.startswith(KEPT) and name != HIDDEN]
    program = os.environ["PAVO_HOSTED"]
    os.execv(program, [program, "--port", settings["port"], "--size=1G", "--set=appendfsync=no", *given])


if __name__ == "__main__":
    main(sys.argv[1])
