"""The guest's NVMe device from QEMU's side: slowing it, breaking it, and reading its trace."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.monitor import Monitor

Operation = Literal["read", "write", "flush"]


class Disk(Monitor):
    """Controls the device of a guest that was booted with `qemu=disk.arguments`."""

    def __init__(self) -> None:
        super().__init__()
        self.arguments += ("-set", "drive.volume.node-name=raw", "-set", "drive.volume.file.node-name=file")

    @contextmanager
    def throttled(self, **limits: int) -> Iterator[None]:
        """Limits such as `iops_rd` and `bps_rd`. Lifting them releases the requests that wait."""
        unlimited = dict.fromkeys(("bps", "bps_rd", "bps_wr", "iops", "iops_rd", "iops_wr"), 0)
        self.execute("block_set_io_throttle", {"device": "volume", **unlimited, **limits})
        yield
        self.execute("block_set_io_throttle", {"device": "volume", **unlimited})

    @contextmanager
    def failing(self, operation: Operation, times: int | None = None) -> Iterator[None]:
        """Puts blkdebug between the device and its file, where such operations fail with EIO: all, or the first few.

        Flushes need `times`, since QEMU must flush to take blkdebug out again. QEMU leaves Do Not Retry clear.
        """
        event = {"read": "read_aio", "write": "write_aio", "flush": "flush_to_disk"}[operation]
        rules = [{"event": event, "iotype": operation, "errno": 5, "once": times is not None}] * (times or 1)
        self.execute(
            "blockdev-add", {"driver": "blkdebug", "node-name": "faults", "image": "file", "inject-error": rules}
        )
        self._read_through("faults")
        yield
        self._read_through("file")
        self.execute("blockdev-del", {"node-name": "faults"})

    def _read_through(self, node: str) -> None:
        raw = {"driver": "raw", "node-name": "raw", "discard": "unmap", "file": node}
        self.execute("blockdev-reopen", {"options": [raw]})


def trace_arguments(path: Path) -> list[str]:
    events = ("io_cmd", "write", "enqueue_req_completion")
    return ["-D", str(path), *(word for event in events for word in ("-trace", f"pci_nvme_{event}"))]


@dataclass
class Command:
    """An I/O command. `started` and `completed` are positions in the trace."""

    operation: str
    started: int
    completed: int | None = None
    lba: int = 0
    length_bytes: int = 0


_OPERATIONS = {0: "flush", 1: "write", 2: "read"}
_TRACE_LINE = re.compile(
    rb"pci_nvme_io_cmd cid (?P<started>\d+) nsid \w+ sqid \d+ opc 0x(?P<opcode>\w+)"
    rb"|pci_nvme_write cid (?P<written>\d+) .*? count (?P<count>\d+) lba 0x(?P<lba>\w+)"
    rb"|pci_nvme_enqueue_req_completion cid (?P<completed>\d+) cqid [1-9]"
)


def commands_in(trace: bytes) -> list[Command]:
    """The commands of the guest's one I/O queue."""
    commands = []
    in_flight: dict[bytes, Command] = {}
    for line in _TRACE_LINE.finditer(trace):
        if line["started"]:
            commands.append(Command(_OPERATIONS.get(int(line["opcode"], 16), "other"), line.start()))
            in_flight[line["started"]] = commands[-1]
        elif line["written"]:
            write = in_flight[line["written"]]
            write.lba, write.length_bytes = int(line["lba"], 16), int(line["count"])
        elif command := in_flight.pop(line["completed"], None):
            command.completed = line.start()
    return commands
