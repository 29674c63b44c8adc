"""The load generator: memtier_benchmark if it is installed, else redis-benchmark."""

import csv
import json
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from typing import Literal

from harness.client import Client
from harness.data import DataSet
from harness.waiting import PATIENCE_SECONDS

MEMTIER = shutil.which("memtier_benchmark")
TOOL = "memtier_benchmark" if MEMTIER else "redis-benchmark"
REPLY_PATIENCE_SECONDS = 30

Figures = dict[str, float]


class Keys(DataSet):
    """The keys that the load generator asks for."""

    def key(self, number: int) -> bytes:
        return b"key:%d" % (number + 1) if MEMTIER else b"key:%012d" % number


@dataclass(frozen=True)
class Load:
    """`zipf` is half reads and half updates, and needs memtier_benchmark. The other mixes pick keys uniformly."""

    mix: Literal["get", "set", "zipf"]
    pipeline: int
    connections: int = 50

    def run(
        self, address: tuple[str, int], keys: int, value_bytes: int, *, seconds: int = 0, count: int = 0
    ) -> Figures:
        """Runs for about `seconds`, to give a rate and latencies in milliseconds, or else for `count` requests."""
        if MEMTIER:
            return self._memtier(address, keys, value_bytes, seconds, count)
        if seconds:
            trial = self._redis_benchmark(address, keys, value_bytes, 4 * self.connections * self.pipeline + 1000)
            count = int(trial["rate"] * seconds)
        return self._redis_benchmark(address, keys, value_bytes, count)

    def _memtier(self, address: tuple[str, int], keys: int, value_bytes: int, seconds: int, count: int) -> Figures:
        length = f"--test-time={seconds}" if seconds else f"--requests={count // self.connections}"
        ratio, pattern = {"get": ("0:1", "R:R"), "set": ("1:0", "R:R"), "zipf": ("1:1", "Z:Z")}[self.mix]
        with tempfile.NamedTemporaryFile("r") as report:
            command = [
                *(TOOL, f"--server={address[0]}", f"--port={address[1]}", "--threads=1", length),
                *(f"--clients={self.connections}", f"--pipeline={self.pipeline}", f"--ratio={ratio}"),
                *("--key-prefix=key:", "--key-minimum=1", f"--key-maximum={keys}"),
                *(f"--key-pattern={pattern}", *(["--key-zipf-exp=0.99"] if self.mix == "zipf" else [])),
                *(f"--data-size={value_bytes}", "--random-data", "--distinct-client-seed", "--randomize"),
                *("--hide-histogram", f"--json-out-file={report.name}"),
            ]
            # It waits for ever on a guest that has died.
            patience = seconds + REPLY_PATIENCE_SECONDS if seconds else PATIENCE_SECONDS + count / 1000
            result = subprocess.run(command, capture_output=True, text=True, timeout=patience)
            assert result.returncode == 0 and "error" not in result.stderr.lower(), result.stderr[-2000:]
            totals = json.load(report)["ALL STATS"]["Totals"]
        assert totals["Misses/sec"] == 0, "a GET found no value"
        latency = totals["Percentile Latencies"]
        percentiles = {"p50": latency["p50.00"], "p99": latency["p99.00"], "p99.9": latency["p99.90"]}
        if not seconds:
            return {"count": totals["Count"], **percentiles}
        # Its own rate divides by an average of its connections' times, which rounding can put a second out.
        counts = [totals["Time-Serie"].get(str(second), {"Count": 0})["Count"] for second in range(seconds)]
        # A slow server has done work that it has not yet answered when time is up. Neither rate can be too high.
        rate = max(sum(counts) / seconds, totals["Count"] / (seconds + totals["Max Latency"] / 1000))
        return {"rate": rate, "count": totals["Count"], **percentiles}

    def _redis_benchmark(self, address: tuple[str, int], keys: int, value_bytes: int, count: int) -> Figures:
        flags = {"h": address[0], "p": address[1], "t": self.mix, "c": self.connections, "P": self.pipeline}
        flags |= {"r": keys, "d": value_bytes, "n": count}
        command = [TOOL, "--csv", *(word for flag, value in flags.items() for word in (f"-{flag}", str(value)))]
        [row] = csv.DictReader(subprocess.check_output(command, text=True).splitlines())
        latency = {name: float(row[f"{name}_latency_ms"]) for name in ("p50", "p99")}
        return {"rate": float(row["rps"]), "count": count, **latency}


def answers(address: tuple[str, int], connect_seconds: float) -> bool:
    try:
        with Client(address, connect_seconds) as client:
            if client("PING") == "PONG":
                return True
    except OSError:
        pass
    time.sleep(0.005)
    return False


def quiesce(client: Client) -> int:
    """Waits for the end of Pavo's background work. Returns the bytes that it has written."""
    before, info = None, client.info("pavo")
    while info["background_busy"] or info["device_written_bytes"] != before:
        time.sleep(1.5)
        before, info = info["device_written_bytes"], client.info("pavo")
    return int(info["device_written_bytes"])
