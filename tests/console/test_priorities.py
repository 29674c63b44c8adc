"""Rules by key prefix decide what stays in memory."""

import pytest

from harness import KIB, MIB
from harness.console import Console
from harness.data import DataSet, batches, shuffled

CACHE_BYTES = 8 * MIB
BLOCK_BYTES = 4 * KIB


@pytest.mark.parametrize(("hot_priority", "cold_priority"), [(10, 200), (200, 10)])
def test_the_lower_number_outlasts_a_scan_of_four_caches(boot, hot_priority, cold_priority):
    appliance = boot("--set", f"cache-size={CACHE_BYTES}")
    console, redis = Console(appliance), appliance.connect()
    # A value of 1 KiB lies across 1.25 pages on average, which it shares with cold ones.
    hot = DataSet(int(CACHE_BYTES / 3 / BLOCK_BYTES / 1.25), prefix=b"hot:")
    between = 4 * CACHE_BYTES // KIB // len(hot.numbers) + 1
    cold = DataSet(len(hot.numbers) * between, prefix=b"cold:")
    for number, neighbours in enumerate(batches(cold.numbers, between)):
        redis.send(hot.next_set(number) + b"".join(map(cold.next_set, neighbours)))
    redis.expect(b"+OK\r\n" * (len(hot.numbers) + len(cold.numbers)))

    # The rules come after the data.
    redis("PAVO.PRIORITY", "SET", "hot:", hot_priority)
    console("PUT", "/api/rules", prefix="cold:", priority=cold_priority)
    hot.verify(appliance.connect)

    def hot_rule():
        return next(rule for rule in console("GET", "/api/cache")["rules"] if rule["prefix"] == "hot:")

    if hot_priority < cold_priority:
        assert 0.3 < hot_rule()["bytes"] / CACHE_BYTES < 0.4
    cold.verify(appliance.connect)

    before, reads_before = hot_rule(), redis.info("pavo")["device_read_bytes"]
    for number in shuffled(hot.numbers):
        assert redis("GET", hot.key(number)) == hot.value(number)
    after, blocks_read = hot_rule(), (redis.info("pavo")["device_read_bytes"] - reads_before) // BLOCK_BYTES
    hits, misses = (after[count] - before[count] for count in ("hits", "misses"))
    print(f"hot: at {hot_priority}: {hits} hits, {misses} misses, {blocks_read} blocks read, {after['bytes']} bytes")
    assert hits + misses == len(hot.numbers) and blocks_read >= misses
    if hot_priority < cold_priority:
        assert blocks_read <= 0.01 * len(hot.numbers)
    else:
        assert misses > 0.5 * len(hot.numbers)
