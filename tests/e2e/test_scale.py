"""What the store writes, and what a large volume costs."""

import json
import random

from harness import GIB, KIB
from harness.appliance import pavo
from harness.data import DataSet, batches


def document(number):
    orders = [{"id": number * 7 + n, "status": "shipped", "currency": "EUR", "cents": n * 131} for n in range(14)]
    return json.dumps({"customer": number, "orders": orders}).encode()


def test_text_is_compressed_and_reads_back_under_either_setting(boot):
    appliance = boot("--memory", "128M")
    client, count, grown = appliance.connect(), 1000, {}
    for setting in ("lz4", "no"):
        client("CONFIG", "SET", "compression", setting)
        before = client.info()["live_bytes"]
        client.pipeline(["SET", f"{setting}:{n}", document(n)] for n in range(count))
        grown[setting] = client.info()["live_bytes"] - before
    assert grown["no"] > sum(len(document(n)) for n in range(count)) > 2 * grown["lz4"]
    appliance.kill()
    assert pavo("check", appliance.volume).returncode == 0

    client = boot().connect()
    for setting in grown:
        assert client("MGET", *(f"{setting}:{n}" for n in range(count))) == list(map(document, range(count)))
    assert client("GETRANGE", "lz4:5", 500, 599) == document(5)[500:600]
    assert client("APPEND", "lz4:5", "!") == len(document(5)) + 1
    assert client("GET", "lz4:5") == document(5) + b"!"


def test_edits_of_a_sorted_set_log_little_and_survive_a_power_cut(boot):
    appliance = boot("--memory", "128M", "--set", "l0-size=1048576")
    client, chance = appliance.connect(), random.Random(0)
    scores = {chance.randbytes(16).hex().encode(): chance.randrange(10**9) for _ in range(20_000)}
    before = client.info()["device_written_bytes"]
    for members in batches(scores, 1000):
        assert client.pipeline(["ZADD", "ranks", scores[it], it] for it in members) == [1] * 1000
    # Whole nodes would come to 2 KB for each.
    assert client.info()["device_written_bytes"] - before < 800 * len(scores)
    for members in batches(chance.sample(list(scores), 3000), 1000):
        assert client.pipeline(["ZREM", "ranks", it] for it in members) == [1] * 1000
        scores = {member: scores[member] for member in scores.keys() - members}
    assert client.info()["spills"] > 0
    appliance.kill()
    assert pavo("check", appliance.volume).returncode == 0
    assert boot().connect()("ZRANGE", "ranks", 0, -1) == sorted(scores, key=lambda it: (scores[it], it))


def test_ten_terabytes_cost_a_start_and_a_commit_what_ten_gigabytes_do(boot, tmp_path):
    costs = []
    for size in (10 * GIB, 10 * KIB * GIB):
        volume, data = tmp_path / f"{size}.vol", DataSet(5000)
        appliance = boot("--size", str(size), "--memory", "128M", volume=volume)
        data.write(appliance.connect)
        appliance.stop()
        appliance = boot("--memory", "128M", "--set", "scrub-rate=0", volume=volume)
        client = appliance.connect()
        started = client.info()
        assert started["volume_size_bytes"] == size
        assert client("PAVO.PRIORITY", "SET", "hot:", 5) == "OK"
        costs.append(
            (started["device_read_bytes"], client.info()["device_written_bytes"] - started["device_written_bytes"])
        )
        data.verify(appliance.connect)
    print(f"bytes read by the start and written by a commit: {costs}")
    assert all(0 < large <= 2 * small for small, large in zip(*costs, strict=True))
