"""The systems under test, and a guest that runs one. All of them boot through `pavo run`, so in the same QEMU."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench import linux
from bench.load import Keys
from harness import MIB, PAVO
from harness.appliance import Appliance
from harness.client import Client
from harness.data import shuffled
from harness.namespace import GUEST_ADDRESS, PREFIX, TAP
from harness.waiting import PATIENCE_SECONDS, wait_until

PORT = 6379

# Never rewriting the append-only file spares the peer its only background work.
REDIS_CONFIGURATION = """\
dir /data
protected-mode no
loglevel warning
save ""
appendonly yes
appendfsync always
auto-aof-rewrite-percentage 0
"""


def kvrocks_configuration(memory_bytes: int, directory: str = "/data", sync: bool = True) -> str:
    """The values do not compress, and a lookup should read no more than a page of them."""
    return f"""\
bind 0.0.0.0
port {PORT}
dir {directory}
log-level warning
workers 4
rocksdb.write_options.sync {"yes" if sync else "no"}
rocksdb.compression no
rocksdb.block_size 4096
rocksdb.block_cache_size {memory_bytes // MIB // 4}
rocksdb.cache_index_and_filter_blocks yes
rocksdb.write_buffer_size {memory_bytes // MIB // 16}
rocksdb.max_write_buffer_number 3
rocksdb.max_background_jobs 2
"""


@dataclass(frozen=True)
class System:
    name: str
    program: str

    @property
    def path(self) -> str | None:
        return shutil.which(self.program)

    @property
    def version(self) -> str:
        return str(re.findall(r"\d+\.\d+\.\d+", subprocess.check_output([self.program, "--version"], text=True))[0])


PAVO_SYSTEM = System("Pavo", str(PAVO))
REDIS = System("Redis", "redis-server")
VALKEY = System("Valkey", "valkey-server")
KVROCKS = System("Kvrocks", "kvrocks")


@dataclass(frozen=True)
class Setup:
    """A system and the data in it. A `lasting` one is loaded once, and the others afresh for each round."""

    system: System
    keys: int
    value_bytes: int
    lasting: bool = False
    forwarded: bool = False


class Guest:
    def __init__(self, setup: Setup, memory_bytes: int, directory: Path) -> None:
        self.setup = setup
        self.memory_bytes = memory_bytes
        self.data = Keys(setup.keys, setup.value_bytes)
        self.address = (GUEST_ADDRESS, PORT)
        self._volume = directory / f"{id(self)}.vol"
        self._volume_bytes = 16 * memory_bytes
        self._appliance: Appliance | None = None

    def connect(self) -> Client:
        return Client(self.address)

    def open(self) -> None:
        """Boots with its data."""
        is_new = not self._volume.exists()
        if is_new and self.setup.system != PAVO_SYSTEM:
            self._make_linux_volume()
        self.start()
        if is_new and self.setup.system != KVROCKS:
            self.data.write(self.connect, shuffled(self.data.numbers))
            if self.setup.lasting:
                self.drain()
                self.stop()
                self.start()
        # The host's own write-back would otherwise fall into the measurement.
        os.sync()

    def close(self) -> None:
        if self.setup.lasting and self.setup.system == PAVO_SYSTEM:
            self.stop()
        self.kill()
        if not self.setup.lasting:
            self._volume.unlink()

    def start(self) -> float:
        """Returns the seconds from the start of `pavo run` to the first PONG."""
        flags = ["--memory", str(self.memory_bytes), "--size", str(self._volume_bytes)]
        if not self.setup.forwarded:
            flags += ["--tap", TAP, "--set", f"ip={GUEST_ADDRESS}/{PREFIX}", "--set", "protected-mode=no"]
        qemu = [] if self.setup.system == PAVO_SYSTEM else linux.qemu_arguments()
        # A fixed neighbour entry keeps the host's one-second ARP retry out of the time.
        mac = "52:54:00:00:00:01"
        subprocess.run(["ip", "neighbour", "replace", GUEST_ADDRESS, "lladdr", mac, "dev", TAP], check=True)
        began = time.monotonic()
        self._appliance = Appliance(self._volume, *flags, qemu=[*qemu, "-set", f"device.nic.mac={mac}"])
        if self.setup.forwarded:
            self.address = self._appliance.ready().address
        # A SYN that comes too early is lost, so each try is short, but never so short that a slow guest misses all.
        while not _answers(self.address, max(0.005, (time.monotonic() - began) / 50)):
            assert self._appliance.process.poll() is None, self._appliance.log
            assert time.monotonic() < began + PATIENCE_SECONDS, self._appliance.log
        return time.monotonic() - began

    def stop(self) -> None:
        assert self._appliance
        self._appliance.stop()

    def kill(self) -> None:
        if self._appliance and self._appliance.process.poll() is None:
            self._appliance.kill()

    def drain(self) -> int:
        """Waits for the end of Pavo's background work. Returns the bytes that it has written."""
        with self.connect() as client:
            before, info = None, client.info("pavo")
            while info["background_busy"] or info["device_written_bytes"] != before:
                time.sleep(1.5)
                before, info = info["device_written_bytes"], client.info("pavo")
        return int(info["device_written_bytes"])

    def _make_linux_volume(self) -> None:
        system = self.setup.system
        assert system.path
        with tempfile.TemporaryDirectory(dir=self._volume.parent) as scratch:
            root = Path(scratch)
            configuration = kvrocks_configuration(self.memory_bytes) if system == KVROCKS else REDIS_CONFIGURATION
            linux.install(system.path, configuration, root)
            if system == KVROCKS:
                self._load_kvrocks_on_the_host(root)
            linux.make_volume(root, self._volume, self._volume_bytes)

    def _load_kvrocks_on_the_host(self, root: Path) -> None:
        """In the guest this would take half an hour. It ends fully compacted, which is its best state for reads."""
        configuration = root / "tmp" / "host.conf"
        configuration.write_text(kvrocks_configuration(self.memory_bytes, str(root / "data"), sync=False))
        address = ("127.0.0.1", PORT)
        with subprocess.Popen([KVROCKS.program, "-c", configuration], stdout=subprocess.DEVNULL) as server:
            try:
                wait_until(lambda: _answers(address, 1), "Kvrocks to start")
                self.data.write(lambda: Client(address))
                with Client(address) as client:
                    assert client("COMPACT") == "OK"
                    time.sleep(1)
                    wait_until(lambda: client.info("rocksdb")["is_compacting"] == "no", "the compaction", 3600)
            finally:
                server.terminate()


def _answers(address: tuple[str, int], connect_seconds: float) -> bool:
    try:
        with Client(address, connect_seconds) as client:
            if client("PING") == "PONG":
                return True
    except OSError:
        pass
    time.sleep(0.005)
    return False
