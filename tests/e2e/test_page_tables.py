"""Page tables keep to their share of the cache, however far apart its pages lie."""

import pytest

from harness import KIB, MIB
from harness.data import DataSet, batches, shuffled
from harness.waiting import wait_until

CACHE_BYTES = 4 * MIB
# A page table covers 2 MiB, so a key in each MiB needs 128 of them, where the share has 48.
SPREAD_MIB = 256
FILLERS_PER_MIB = 16


def assert_within_share(client):
    info = client.info()
    assert 0 < 20 * info["page_table_bytes"] <= info["cache_size_bytes"]
    return info


def test_scattered_reads_keep_their_pages_and_few_tables(boot):
    keys, filler = DataSet(SPREAD_MIB), DataSet(SPREAD_MIB * FILLERS_PER_MIB, 64 * KIB, b"filler:")
    appliance = boot("--size", "1G", "--memory", "128M", "--set", "scrub-rate=0")
    client = appliance.connect()
    for number, between in enumerate(batches(filler.numbers, FILLERS_PER_MIB)):
        client.send(keys.next_set(number) + b"".join(map(filler.next_set, between)))
        client.expect(b"+OK\r\n" * (1 + len(between)))
    appliance.stop()

    appliance = boot("--memory", "128M", "--set", "scrub-rate=0")
    client = appliance.connect()
    # The collector reads the device too.
    wait_until(lambda: client.info()["background_busy"] == 0, "background work to end")
    keys.verify(appliance.connect)
    before = client.info()
    assert 10 * before["page_table_bytes"] > CACHE_BYTES, "the keys are not scattered"
    assert client("CONFIG", "SET", "cache-size", CACHE_BYTES) == "OK"
    assert_within_share(client)

    # Each connection may be on another core, and each reads pages that the others brought in.
    readers = [appliance.connect() for _ in range(4)]

    def read(data, numbers):
        for batch in batches(numbers, 4 * len(readers)):
            for index, reader in enumerate(readers):
                reader.send(b"".join(b"GET %b\r\n" % data.key(n) for n in batch[index :: len(readers)]))
            assert_within_share(client)
            for index, reader in enumerate(readers):
                values = map(data.value, batch[index :: len(readers)])
                reader.expect(b"".join(b"$%d\r\n%b\r\n" % (len(value), value) for value in values))
        return assert_within_share(client)

    after = read(keys, shuffled(4 * list(keys.numbers)))
    assert after["device_reads"] == before["device_reads"]

    info = read(filler, shuffled(filler.numbers)[:400])
    assert info["pages_evicted"] > after["pages_evicted"]
    assert info["cache_used_bytes"] > 0.9 * CACHE_BYTES


@pytest.mark.soak
def test_pages_scattered_over_ten_terabytes_stay_cached_if_they_fit(launch):
    # The probe's 128 MiB of blocks lie 320 MiB apart. Their tables would take another 168 MiB.
    appliance = launch("--memory", "192M", "--size", "10T", "--set", "probe=faults")
    report = appliance.wait_for(r"^pavo: probe faults passed: (.*) \[")[1]
    counts = {name: int(value) for name, value in (pair.split("=") for pair in report.split())}
    assert (counts["blocks"], counts["evicted"], counts["faults"]) == (32_768, 0, 0)
    assert appliance.wait() == 0
