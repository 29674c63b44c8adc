"""A guest that runs one server. All of them boot through `pavo run`, so in the same QEMU."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from bench import linux, volumes
from bench.load import Keys, Load, answers, quiesce
from bench.systems import (
    HOSTED,
    KVROCKS,
    PAVO_SYSTEM,
    PORT,
    Setup,
    kvrocks_configuration,
    redis_configuration,
    tls_settings,
)
from harness.appliance import Appliance
from harness.certificates import Identity, self_signed
from harness.client import Client
from harness.data import shuffled
from harness.namespace import GUEST_ADDRESS, PREFIX, TAP
from harness.waiting import PATIENCE_SECONDS

# No leaf or index block holds fewer keys, so reading one key in this many brings in a system's whole index.
INDEX_STRIDE = 100


class Guest:
    """`directory` is for this guest alone."""

    def __init__(self, setup: Setup, memory_bytes: int, directory: Path) -> None:
        self.setup = setup
        self.memory_bytes = memory_bytes
        self.data = Keys(setup.keys, setup.value_bytes)
        self.address = (GUEST_ADDRESS, PORT)
        self._directory = directory
        self._volume = directory / "guest.vol"
        self._qemu: list[str] = []
        self._appliance: Appliance | None = None

    def connect(self) -> Client:
        return Client(self.address)

    def open(self) -> None:
        """Boots with its data."""
        setup = self.setup
        if setup.prepared:
            subprocess.run(["cp", volumes.prepared(setup, self.memory_bytes), self._volume], check=True)
        elif setup.system != PAVO_SYSTEM:
            self._make_linux_volume()
        if setup.system != PAVO_SYSTEM:
            self._qemu = self._linux_arguments()
        # The host's own write-back would otherwise fall into the measurement.
        with self._volume.open("ab") as file:
            os.fsync(file.fileno())
        self.start()
        if setup.prepared:
            self._read_index()
            self._fill_cache()
        else:
            self.data.write(self.connect, shuffled(self.data.numbers))

    def start(self) -> float:
        """Returns the seconds from the start of `pavo run` to the first PONG."""
        flags = ["--memory", str(self.memory_bytes), "--size", str(self.setup.volume_bytes(self.memory_bytes))]
        flags += ["--device", self.setup.device]
        if self.setup.has_tls and self.setup.system == PAVO_SYSTEM:
            settings = tls_settings(self_signed(self._directory, "server"))
            flags += [f"--set={name}={value}" for name, value in settings.items()]
        if not self.setup.forwarded:
            flags += ["--tap", TAP, "--set", f"ip={GUEST_ADDRESS}/{PREFIX}", "--set", "protected-mode=no"]
        # A fixed neighbour entry keeps the host's one-second ARP retry out of the time.
        mac = "52:54:00:00:00:01"
        subprocess.run(["ip", "neighbour", "replace", GUEST_ADDRESS, "lladdr", mac, "dev", TAP], check=True)
        began = time.monotonic()
        self._appliance = Appliance(self._volume, *flags, qemu=[*self._qemu, "-set", f"device.nic.mac={mac}"])
        if self.setup.forwarded:
            self.address = self._appliance.ready().address
        # A SYN that comes too early is lost, so each try is short, but never so short that a slow guest misses all.
        while not answers(self.address, max(0.005, (time.monotonic() - began) / 50)):
            assert self._appliance.process.poll() is None, self.log
            assert time.monotonic() < began + PATIENCE_SECONDS, self.log
        return time.monotonic() - began

    @property
    def log(self) -> str:
        return self._appliance.log if self._appliance else ""

    def kill(self) -> None:
        if self._appliance and self._appliance.process.poll() is None:
            self._appliance.kill()

    def info(self) -> dict[str, int]:
        """The numbers in `INFO pavo`."""
        with self.connect() as client:
            return {name: value for name, value in client.info("pavo").items() if isinstance(value, int)}

    def quiesce(self) -> int:
        with self.connect() as client:
            return quiesce(client)

    def _read_index(self) -> None:
        """A slow system would not have cached its index by the end of a warm-up of fixed length."""
        keys = sorted(map(self.data.key, self.data.numbers))[::INDEX_STRIDE]
        with self.connect() as client:
            for start in range(0, len(keys), 64):
                assert all(isinstance(value, bytes) for value in client("MGET", *keys[start : start + 64]))

    def _fill_cache(self) -> None:
        """Linux fills its own at boot. Until then nothing is evicted, and the host faults in each page of the guest."""
        if self.setup.system == PAVO_SYSTEM and self.setup.keys * self.setup.value_bytes > self.memory_bytes:
            while not self.info()["pages_evicted"]:
                Load("get", 16).run(self.address, self.setup.keys, self.setup.value_bytes, seconds=2)

    def _linux_arguments(self) -> list[str]:
        if self.setup.system == HOSTED:
            return linux.qemu_arguments(self._directory, "hosted", self.memory_bytes, program=HOSTED.program)
        if self.setup.system == KVROCKS:
            role, configuration = "kvrocks", kvrocks_configuration(self.memory_bytes, workers=self.setup.workers)
        else:
            role, configuration = "redis", redis_configuration()
        if self.setup.has_tls:
            inside = Identity(Path("/server.crt"), Path("/server.key"))
            configuration += "".join(f"{name} {value}\n" for name, value in tls_settings(inside).items())
        return linux.qemu_arguments(self._directory, role, self.memory_bytes, configuration=configuration)

    def _make_linux_volume(self) -> None:
        assert self.setup.system.path
        with tempfile.TemporaryDirectory(dir=self._directory) as root:
            linux.install(self.setup.system.path, Path(root))
            self_signed(Path(root), "server")
            linux.make_volume(Path(root), self._volume, self.setup.volume_bytes(self.memory_bytes))
