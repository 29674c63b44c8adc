"""A primary whose device has failed gives way to its replica, and gives up what it has."""

import subprocess

from harness.disk import Disk
from harness.waiting import wait_until
from replication.peers import EXAMPLES, ask, catch_up, info
from replication.test_dumps import load_into_redis

OLD, NEW, SENTINEL = 7001, 7002, 26379


def test_sentinel_replaces_a_primary_whose_device_has_failed(boot, pavo_at, redis_at, start, tmp_path):
    disk, config = Disk(), tmp_path / "sentinel.conf"
    old = boot("--port", str(OLD), "--memory", "128M", qemu=disk.arguments, isolated=False)
    new = pavo_at(NEW, f"replicaof=127.0.0.1 {OLD}")
    assert ask(old, "SET", "before", "kept") == "OK"
    catch_up(new, old)
    # One Sentinel, with less patience.
    config.write_text((EXAMPLES / "sentinel.conf").read_text().replace("7001 2", "7001 1").replace(" 5000", " 1000"))
    sentinel = start(SENTINEL, "redis-server", config, "--sentinel")
    wait_until(lambda: "slaves=1" in info(sentinel, "master0"), "Sentinel to find the replica")

    # No client writes: Sentinel's own messages meet the failure.
    with disk.failing("write"):
        wait_until(lambda: info(old, "read_only") == 1, "a write to fail")
    wait_until(lambda: ask(sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "pavo")[1] == b"%d" % NEW, "a failover")
    assert ask(new, "SET", "after", 1) == "OK" and ask(new, "GET", "before") == b"kept"

    assert ask(old, "PING").code == "MISCONF" and ask(old, "GET", "before") == b"kept"
    dump = tmp_path / "rescued.rdb"
    subprocess.run(["redis-cli", "-p", str(OLD), "--rdb", dump], check=True, capture_output=True, timeout=300)
    assert ask(load_into_redis(redis_at, dump), "GET", "before") == b"kept"

    sentinel.kill()
    assert ask(new, "REPLICAOF", "127.0.0.1", OLD) == "OK"
    wait_until(lambda: ask(new, "MGET", "before", "after") == [b"kept", None], "a sync from the failed machine")
