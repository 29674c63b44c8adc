"""Volumes that are too large to load in a guest. They are loaded on the host, and kept between runs."""

import hashlib
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bench import linux
from bench.load import Keys, answers, quiesce
from bench.systems import HOSTED, KVROCKS, PORT, Setup, kvrocks_configuration
from harness import BUILD, MIB
from harness.client import Client
from harness.data import shuffled
from harness.waiting import wait_until

DIRECTORY = BUILD / "bench" / "volumes"
HOST = ("127.0.0.1", PORT)
# A crowded volume is overwritten until the collector has emptied this share of its 2 MiB segments.
COLLECTED_SHARE = 1 / 16


def kept(name: str, recipe: bytes, make: Callable[[Path], None]) -> Path:
    """Makes the volume, unless one of this name was made by the same recipe."""
    path = DIRECTORY / f"{name}.{hashlib.sha256(recipe).hexdigest()[:12]}.vol"
    if not path.exists():
        print(f"Preparing {path}", flush=True)
        DIRECTORY.mkdir(parents=True, exist_ok=True)
        for stale in DIRECTORY.glob(f"{name}.*"):
            stale.unlink()
        make(path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def prepared(setup: Setup, memory_bytes: int) -> Path:
    """Pavo and its store on Linux get the same volume. It is made again whenever the store has changed."""
    name = f"{memory_bytes // MIB}M-{setup.keys}x{setup.value_bytes}{'-crowded' if setup.crowded else ''}"
    key = Keys(0).key(0)
    if setup.system == KVROCKS:
        recipe = key + (KVROCKS.version + kvrocks_configuration(memory_bytes)).encode()
        return kept(f"kvrocks-{name}", recipe, lambda path: _load_kvrocks(setup, memory_bytes, path))
    recipe = key + Path(HOSTED.program).read_bytes()
    return kept(f"pavo-{name}", recipe, lambda path: _load_pavo(setup, memory_bytes, path))


@contextmanager
def _serving(command: Sequence[str | Path]) -> Iterator[Client]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: server.poll() is not None or answers(HOST, 1), f"{command[0]} to start")
            with Client(HOST) as client:
                yield client
        finally:
            server.terminate()
    assert server.returncode == 0, f"{command[0]} ended with status {server.returncode}"


def _load_pavo(setup: Setup, memory_bytes: int, volume: Path) -> None:
    size_bytes = setup.volume_bytes(memory_bytes)
    flags = [f"--volume={volume}", f"--size={size_bytes}", f"--memory={memory_bytes}", "--set=appendfsync=no"]
    data, generator = Keys(setup.keys, setup.value_bytes), random.Random(0)
    with _serving([HOSTED.program, *flags]) as client:
        data.write(lambda: Client(HOST), shuffled(data.numbers))
        while setup.crowded and client.info("pavo")["collected_segments"] < size_bytes / (2 * MIB) * COLLECTED_SHARE:
            data.write(lambda: Client(HOST), generator.choices(data.numbers, k=setup.keys // 50))
        quiesce(client)


def _load_kvrocks(setup: Setup, memory_bytes: int, volume: Path) -> None:
    """It ends fully compacted, which is its best state for reads and for writes."""
    assert KVROCKS.path
    with tempfile.TemporaryDirectory(dir=DIRECTORY) as scratch:
        root = Path(scratch)
        linux.install(KVROCKS.path, root)
        configuration = root / "tmp" / "host.conf"
        # Otherwise it keeps old logs for replicas, which would fill the volume.
        no_archive = "rocksdb.wal_ttl_seconds 0\nrocksdb.wal_size_limit_mb 0\n"
        configuration.write_text(kvrocks_configuration(memory_bytes, str(root / "data"), sync=False) + no_archive)
        with _serving([KVROCKS.program, "-c", configuration]) as client:
            data = Keys(setup.keys, setup.value_bytes)
            data.write(lambda: Client(HOST), sorted(data.numbers, key=data.key))
            assert client("COMPACT") == "OK"
            time.sleep(1)
            wait_until(lambda: client.info("rocksdb")["is_compacting"] == "no", "the compaction", 3600)
        linux.make_volume(root, volume, setup.volume_bytes(memory_bytes))
