"""A seeded storm of heavy clients on a small machine. PAVO_STORM_SEED and PAVO_STORM_SECONDS choose another."""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB, storm
from harness.appliance import pavo
from harness.bystander import Bystander
from harness.waiting import wait_until

HEAVY_CLIENTS = 20
HANG_SECONDS = 10


@pytest.mark.soak
def test_a_storm_ends_with_no_panic_and_no_hang(boot, volume):
    seed, seconds = os.environ.get("PAVO_STORM_SEED", "0"), int(os.environ.get("PAVO_STORM_SECONDS", 20 * 60))
    # Under emulation the largest script takes about 5 s by itself, which by default makes every client get BUSY.
    appliance = boot("--memory", "128M", "--set", "busy-reply-threshold=60000")
    end, longest = time.monotonic() + seconds, Counter()

    def rage(number):
        name, rng, outcomes = f"client{number}", random.Random(f"{seed} {number}"), Counter()
        while time.monotonic() < end:
            assert appliance.process.poll() is None, appliance.log
            kind, start = rng.choice(storm.KINDS) if number else storm.crowd, time.monotonic()
            try:
                with appliance.connect() as client:
                    kind(client if number else appliance, name, rng)
                outcomes[kind.__name__] += 1
            except storm.Refused:
                outcomes["refused"] += 1
            except ConnectionError:
                outcomes["closed"] += 1
            except TimeoutError:
                with appliance.connect() as watcher:
                    print(kind.__name__, "got no answer:", watcher.info(), flush=True)
                raise
            longest[kind.__name__] = max(longest[kind.__name__], round(time.monotonic() - start))
        return outcomes

    with Bystander(appliance, seconds=HANG_SECONDS), ThreadPoolExecutor(HEAVY_CLIENTS + 1) as pool:
        outcomes = sum(pool.map(rage, range(HEAVY_CLIENTS + 1)), Counter())
        watcher = appliance.connect()
        print(outcomes, {name: value for name, value in watcher.info("memory").items() if name.startswith("mem_")})
    print("the longest round of each kind, in seconds:", longest)
    assert all(outcomes[kind.__name__] for kind in [*storm.KINDS, storm.crowd])
    assert outcomes["refused"] + outcomes["closed"] < outcomes.total() / 2
    wait_until(lambda: watcher.info("memory")["mem_budget_requests"] < MIB, "the memory to come back", 600)
    appliance.stop()
    assert pavo("check", volume).returncode == 0
