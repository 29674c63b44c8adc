"""Hash fields that expire, in a hash that outgrows the cache, across a power cut."""

from harness import KIB, MIB
from harness.data import DataSet, batches
from harness.waiting import wait_until

FAR = 5_000_000_000_000


def test_fields_expire_beyond_memory_without_a_scan(boot, soak):
    data = DataSet((600 if soak else 12) * MIB // KIB, KIB)
    flags = ("--memory", "128M", "--size", "4G", *(() if soak else ("--set", "cache-size=1mb")))
    appliance = boot(*flags)
    with appliance.connect() as client:
        for numbers in batches(data.numbers, 200):
            writes = (["HSETEX", "h", "PXAT", FAR + n, "FIELDS", 1, data.key(n), data.value(n)] for n in numbers)
            assert client.pipeline(writes) == [1] * len(numbers)
        # These come due while the machine is off.
        doomed = [data.key(n) for n in data.numbers[::1000]]
        assert client("HPEXPIRE", "h", 300, "FIELDS", len(doomed), *doomed) == [1] * len(doomed)
    appliance.kill()

    appliance = boot(*flags)
    with appliance.connect() as client, appliance.connect() as listener:
        wait_until(lambda: client("HLEN", "h") == len(data.numbers) - len(doomed), "the first fields to go")
        for numbers in batches(data.numbers, 2000):
            wanted = [FAR + n if n % 1000 else -2 for n in numbers]
            assert client("HPEXPIRETIME", "h", "FIELDS", len(numbers), *map(data.key, numbers)) == wanted
        assert client("HMGET", "h", data.key(0), data.key(1)) == [None, data.value(1)]

        client("CONFIG", "SET", "notify-keyspace-events", "Khg")
        listener("SUBSCRIBE", "__keyspace@0__:h")
        wait_until(lambda: not client.info("pavo")["background_busy"], "the store to rest")
        before = client.info()
        client("HPEXPIRE", "h", 50, "FIELDS", 2, data.key(1), data.key(5001))
        assert [listener.reply()[2] for _ in range(2)] == [b"hexpire", b"hexpired"]
        after = client.info()
        assert after["expired_subkeys"] - before["expired_subkeys"] == 2
        assert after["device_read_bytes"] - before["device_read_bytes"] < 256 * KIB

        for numbers in batches(data.numbers, 2000):
            client("HPEXPIRE", "h", 100, "FIELDS", len(numbers), *map(data.key, numbers))
        while listener.reply()[2] != b"del":
            pass
        assert client("DBSIZE") == 0
        wait_until(lambda: client.info("pavo")["live_bytes"] < MIB, "the space to come back")
