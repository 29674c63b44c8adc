"""An acknowledged write is on the device."""

import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from harness.appliance import BLOCKS_4096
from harness.client import encode
from harness.data import batches
from harness.disk import commands_in, trace_arguments
from harness.waiting import wait_until


class Writer:
    """Numbers its writes. Write `n` is one MSET of a ring slot and of a counter, so the counter tells what must be."""

    SLOTS = 1500

    def __init__(self, name, pipeline, value_bytes):
        self.name, self.pipeline, self.value_bytes = name, pipeline, value_bytes
        self.acknowledged = self.sent = 0

    def key(self, n):
        return f"{self.name}:{n % self.SLOTS}"

    def value(self, n):
        return b"%015d," % n * (self.value_bytes // 16)

    def write_until_cut(self, client):
        with client, suppress(ConnectionError):
            while True:
                numbers = range(self.sent + 1, self.sent + 1 + self.pipeline)
                self.sent = numbers[-1]
                client.send(b"".join(encode("MSET", self.key(n), self.value(n), self.name, n) for n in numbers))
                for n in numbers:
                    assert client.reply() == "OK"
                    self.acknowledged = n

    def check(self, client):
        last = int(client("GET", self.name))
        assert self.acknowledged <= last <= self.sent
        for numbers in batches(range(last - self.SLOTS + 1, last + 1), 250):
            assert client("MGET", *map(self.key, numbers)) == [self.value(n) if n > 0 else None for n in numbers]
        self.acknowledged = self.sent = last


def test_kills_at_random_moments_lose_no_acknowledged_write(boot, soak):
    seed = random.randrange(1 << 32)
    print("seed", seed)
    moments = random.Random(seed)
    writers = [
        Writer("a", 1, 32),
        Writer("b", 1, 1024),
        Writer("c", 16, 96),
        Writer("d", 16, 1024),
        Writer("e", 4, 6000),
    ]
    # Little memory and little space, so that kills also land in spills, commits and collection.
    flags = ("--memory", "64M", "--size", "64M")
    appliance = boot(*flags)
    for _ in range(200 if soak else 20):
        before = {writer: writer.acknowledged for writer in writers}
        with ThreadPoolExecutor(len(writers)) as pool:
            running = [pool.submit(writer.write_until_cut, appliance.connect()) for writer in writers]
            try:
                wait_until(lambda before=before: all(w.acknowledged > n for w, n in before.items()), "the first writes")
                time.sleep(moments.uniform(0, 1))
            finally:
                appliance.kill()
        for outcome in running:
            outcome.result()
        appliance = boot(*flags)
        with appliance.connect() as client:
            for writer in writers:
                writer.check(client)


def record_sets(boot, tmp_path, values, *flags, qemu=()):
    """QEMU's NVMe trace and its packet capture, through one pipe, so that their order is the order of events."""
    pipe = tmp_path / "events"
    os.mkfifo(pipe)
    capture = ("-object", f"filter-dump,id=capture,netdev=net,queue=rx,file={pipe}")
    with ThreadPoolExecutor(1) as pool:
        events = pool.submit(pipe.read_bytes)
        # Held open, so that the reader sees an end only once we and QEMU have both let go.
        with pipe.open("wb"), boot(*flags, qemu=(*trace_arguments(pipe), *capture, *qemu)) as appliance:
            client = appliance.connect()
            for number, value in enumerate(values):
                assert client("SET", number, value) == "OK"
            appliance.kill()
    return events.result()


def flushed_before_reply(events, volume, values, block_bytes):
    """For each value: whether a write of it completed, then a flush started and completed, and then its reply left."""
    replies = [reply.start() for reply in re.finditer(rb"\+OK\r\n", events)]
    assert len(replies) == len(values)
    done = [command for command in commands_in(events) if command.completed]
    flushes = [command for command in done if command.operation == "flush"]
    with volume.open("rb") as file:
        writes = [
            (c, os.pread(file.fileno(), c.length_bytes, c.lba * block_bytes)) for c in done if c.operation == "write"
        ]
    return [
        any(w.completed < f.started and f.completed < reply for w, data in writes if value in data for f in flushes)
        for value, reply in zip(values, replies, strict=True)
    ]


VALUES = [b"a value to be found on the volume, number %03d" % number for number in range(100)]


@pytest.mark.parametrize(("block_bytes", "qemu"), [(512, ()), (4096, BLOCKS_4096)], ids=["512", "4096"])
def test_each_set_is_flushed_before_its_reply(boot, tmp_path, volume, block_bytes, qemu):
    events = record_sets(boot, tmp_path, VALUES, qemu=qemu)
    assert all(flushed_before_reply(events, volume, VALUES, block_bytes))


def test_the_trace_shows_replies_that_do_not_wait(boot, tmp_path, volume):
    events = record_sets(boot, tmp_path, VALUES, "--set", "appendfsync=no")
    assert not all(flushed_before_reply(events, volume, VALUES, 512))


def test_everysec_flushes_by_itself(boot):
    appliance = boot("--set", "appendfsync=everysec")
    client = appliance.connect()
    flushes = client.info("pavo")["device_flushes"]
    assert client("SET", "k", "v") == "OK"
    wait_until(lambda: client.info("pavo")["device_flushes"] > flushes, "a flush")
    time.sleep(1)
    appliance.kill()
    assert boot().connect()("GET", "k") == b"v"
