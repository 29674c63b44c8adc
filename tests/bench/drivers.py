"""SPDK's NVMe driver against the built-in one, in an image that has both.

PYTHONPATH=tests python3 -m bench.drivers
"""

import statistics
import tempfile
from pathlib import Path

from bench.load import MEMTIER, Load
from harness import KIB
from harness.appliance import Appliance

DRIVERS = ("spdk", "builtin")
KEYS = 40_000
ROUNDS = 5
SECONDS = 2
LOADS = {"Uniform GET, data 5× the cache": Load("get", 16), "Durable SET": Load("set", 1)}


def measure(volume: Path, driver: str, fills: bool) -> dict[str, float]:
    with Appliance(volume, "--set", f"nvme-driver={driver}", "--set", "cache-size=8mb") as appliance:
        with appliance.ready().connect() as client:
            assert client.info("pavo")["nvme_driver"] == driver
            for start in range(0, KEYS + 1 if fills else 0, 1000):
                # memtier_benchmark and redis-benchmark name their keys differently.
                form = "key:{}" if MEMTIER else "key:{:012}"
                client.pipeline(["SET", form.format(number), bytes(KIB)] for number in range(start, start + 1000))
        rates = {}
        for name, load in LOADS.items():
            load.run(appliance.address, KEYS, KIB, count=4000)
            rates[name] = load.run(appliance.address, KEYS, KIB, seconds=SECONDS)["rate"]
        appliance.stop()
        return rates


def main() -> None:
    rates: dict[str, list[dict[str, float]]] = {driver: [] for driver in DRIVERS}
    with tempfile.TemporaryDirectory() as directory:
        for number in range(ROUNDS):
            for driver in DRIVERS[:: 1 if number % 2 else -1]:
                rates[driver].append(measure(Path(directory) / f"{driver}.vol", driver, number == 0))
    for name in LOADS:
        spdk, builtin = ([figures[name] for figures in rates[driver]] for driver in DRIVERS)
        ratios = sorted(one / other for one, other in zip(spdk, builtin, strict=True))
        medians = f"{statistics.median(spdk):,.0f}/s | {statistics.median(builtin):,.0f}/s"
        print(f"| {name} | {medians} | {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}) |")


if __name__ == "__main__":
    main()
