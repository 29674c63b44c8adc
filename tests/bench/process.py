"""A server that runs natively."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from bench.load import answers
from bench.systems import HOSTED, PORT, System, redis_configuration
from harness import BUILD
from harness.waiting import wait_until

ADDRESS = ("127.0.0.1", PORT)


def cpu_seconds(pid: int) -> float:
    """User and system time, of all its threads and of the children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def serving(
    system: System, memory_bytes: int, port: int = PORT, settings: Mapping[str, object] | None = None
) -> Iterator[int]:
    """Gives the id of a new server's process. The temporary directory is not used, as it may be in memory."""
    pairs = {"appendfsync": "everysec", **(settings or {})}.items()
    with tempfile.TemporaryDirectory(dir=BUILD) as directory:
        if system == HOSTED:
            flags = [f"--port={port}", f"--memory={memory_bytes}", *(f"--set={name}={value}" for name, value in pairs)]
        else:
            lines = "".join(f"{name} {value}\n" for name, value in pairs)
            Path(directory, "server.conf").write_text(redis_configuration(directory) + lines)
            flags = ["server.conf", "--bind", ADDRESS[0], "--port", str(port)]
        quiet = subprocess.DEVNULL
        with subprocess.Popen([system.program, *flags], cwd=directory, stdout=quiet, stderr=quiet) as server:
            try:
                wait_until(
                    lambda: server.poll() is not None or answers((ADDRESS[0], port), 1), f"{system.name} to start"
                )
                assert server.poll() is None, f"{system.name} ended with status {server.returncode}"
                yield server.pid
            finally:
                server.kill()
