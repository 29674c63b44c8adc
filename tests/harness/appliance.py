"""The image, booted through build/pavo as a user boots it."""

import os
import re
import select
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from harness import PAVO
from harness.client import Client
from harness.waiting import PATIENCE_SECONDS

Argument = str | Path

BLOCKS_4096 = ("-set", "device.nvme.logical_block_size=4096", "-set", "device.nvme.physical_block_size=4096")


def pavo(
    *arguments: Argument, env: Mapping[str, str] | None = None, launcher: Sequence[str] = ()
) -> subprocess.CompletedProcess[str]:
    """Runs a `pavo` command that ends by itself."""
    return subprocess.run(
        [*launcher, PAVO, *arguments],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=5 * PATIENCE_SECONDS,
    )


def refusal(volume: Path, *flags: Argument, env: Mapping[str, str] | None = None, launcher: Sequence[str] = ()) -> str:
    """The one line with which `pavo run` fails."""
    port = () if {"--port", "--tap"} & set(flags) else ("--port", "0")
    isolate = () if "--tap" in flags else ("--isolate",)
    result = pavo("run", "--volume", volume, *port, *isolate, *flags, env=env, launcher=launcher)
    assert result.returncode == 1, result
    [line] = result.stderr.splitlines()
    assert line.startswith("pavo: error: ")
    return line


def wrapped_qemu(directory: Path, shell: str) -> dict[str, str]:
    """An environment in which this line of shell runs before QEMU does."""
    script = directory / "qemu"
    script.write_text(f'#!/bin/sh\n{shell}\nexec {os.environ.get("PAVO_QEMU", "qemu-system-x86_64")} "$@"\n')
    script.chmod(0o755)
    return {"PAVO_QEMU": str(script)}


class Logged:
    """A process whose output is kept."""

    def __init__(self, command: Sequence[Argument], env: Mapping[str, str] | None = None) -> None:
        self.process = subprocess.Popen(
            command,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,
        )
        self._lines: list[str] = []
        self._ended = False
        self._news = threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            for line in output:
                with self._news:
                    self._lines.append(line)
                    self._news.notify_all()
        with self._news:
            self._ended = True
            self._news.notify_all()

    @property
    def log(self) -> str:
        return "".join(self._lines)

    def wait_for(self, pattern: str) -> re.Match[str]:
        with self._news:
            self._news.wait_for(lambda: self._ended or re.search(pattern, self.log, re.MULTILINE), PATIENCE_SECONDS)
        match = re.search(pattern, self.log, re.MULTILINE)
        assert match, f"pavo never printed {pattern!r}:\n{self.log}"
        return match

    def wait(self) -> int:
        status = self.process.wait(2 * PATIENCE_SECONDS)
        self._reader.join()
        return status

    def close(self) -> None:
        self.process.kill()
        self.wait()


class Appliance(Logged):
    """One `pavo run`. `qemu` is added to QEMU's command line, and `launcher` is a command to run it under.

    A guest that is not `isolated` belongs in a network namespace.
    """

    # For a guest whose flags do not say.
    default_cpus = 1

    def __init__(
        self,
        volume: Path,
        *flags: Argument,
        qemu: Sequence[Argument] = (),
        launcher: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        program: Path = PAVO,
        isolated: bool = True,
    ) -> None:
        self.volume = volume
        self.address = ("", 0)
        self._on_tap = "--tap" in flags
        self._has_plain_port = not self._on_tap and "port=0" not in flags
        port = () if self._on_tap or "--port" in flags else ("--port", "0")
        isolate = ("--isolate",) if isolated and not self._on_tap else ()
        cpus = () if "--cpus" in flags else ("--cpus", str(self.default_cpus))
        super().__init__(
            [*launcher, program, "run", "--volume", volume, *port, *isolate, *cpus, *flags, "--", *qemu], env
        )

    def ready(self) -> Self:
        """Waits until it serves. On a tap, the caller knows the address and sets it."""
        self.wait_for(r"^pavo: ready")
        if self._has_plain_port:
            host, port = self.wait_for(r"^pavo: listening on \[?([\da-f.:]+)]?:(\d+)").groups()
            self.address = (host, int(port))
        return self

    def connect(self) -> Client:
        return Client(self.address)

    @property
    def qemu_pid(self) -> int:
        children = subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(self.process.pid)])
        return int(children)

    def stop(self) -> None:
        """Shuts down, which must be clean."""
        self.process.terminate()
        assert self.wait() == 0, self.log

    def kill(self) -> None:
        """Kills QEMU, as near to a power cut as a process comes."""
        os.kill(self.qemu_pid, signal.SIGKILL)
        assert self.wait() == 1, self.log


def has_ended(pidfd: int) -> bool:
    """Waits for the end of a process that is not our child."""
    return bool(select.select([pidfd], [], [], PATIENCE_SECONDS)[0])
