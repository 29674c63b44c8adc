"""The systems under test, and their settings."""

import re
import shutil
import subprocess
from dataclasses import dataclass

from harness import BUILD, MIB, PAVO
from harness.certificates import Identity

PORT = 6379
TLS_PORT = 6380
KVROCKS_WORKERS = (1, 4, 16)


def redis_configuration(directory: str = "/data", appendfsync: str = "always") -> str:
    """Never rewriting the append-only file spares the peer its only background work."""
    return f"""\
dir {directory}
protected-mode no
loglevel warning
save ""
appendonly yes
appendfsync {appendfsync}
auto-aof-rewrite-percentage 0
"""


def tls_settings(own: Identity) -> dict[str, object]:
    return {"tls-port": TLS_PORT, "tls-cert-file": own.chain, "tls-key-file": own.key, "tls-auth-clients": "no"}


def kvrocks_configuration(memory_bytes: int, directory: str = "/data", sync: bool = True, workers: int = 4) -> str:
    """The values do not compress, and a lookup should read no more than a page of them."""
    return f"""\
bind 0.0.0.0
port {PORT}
dir {directory}
log-level warning
slowlog-log-slower-than -1
workers {workers}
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
HOSTED = System("Pavo's store on Linux", str(BUILD / "pavo-hosted"))
REDIS = System("Redis", "redis-server")
VALKEY = System("Valkey", "valkey-server")
KVROCKS = System("Kvrocks", "kvrocks")
# conda-forge's, which ci/install.sh gets if there is micromamba.
NEWER_PEERS = (
    System("Redis", str(BUILD / "peers/redis/bin/redis-server")),
    System("Valkey", str(BUILD / "peers/valkey/bin/valkey-server")),
)


@dataclass(frozen=True)
class Setup:
    """A system and the data in it. Each round starts from the same data.

    A `prepared` one is loaded once, on the host. A `crowded` volume is so full of garbage that writes need the
    collector. Only Kvrocks has `workers`.
    """

    system: System
    keys: int
    value_bytes: int
    prepared: bool = False
    crowded: bool = False
    forwarded: bool = False
    workers: int = 0
    device: str = "nvme"
    has_tls: bool = False

    @property
    def name(self) -> str:
        return self.system.name + (f", {self.workers} worker{'s' * (self.workers > 1)}" if self.workers else "")

    def volume_bytes(self, memory_bytes: int) -> int:
        return self.keys * self.value_bytes * 3 // 2 // MIB * MIB if self.crowded else 16 * memory_bytes
