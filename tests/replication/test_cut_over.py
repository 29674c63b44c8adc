"""The cut-over of docs/migrating.md, run as it is printed there, under load."""

import itertools
import os
import re
import subprocess
import threading
from contextlib import suppress

import pytest

from harness.client import Client, Error
from harness.waiting import PATIENCE_SECONDS, wait_until
from replication.peers import EXAMPLES, ask, catch_up, info, program

REDIS, PAVO = 7001, 7002
SCRIPT = re.search(r"## The cut-over.*?```sh\n(.*?)```", (EXAMPLES.parent / "migrating.md").read_text(), re.DOTALL)[1]
# The steps without the one that makes the old primary refuse writes.
UNFENCED = re.sub(r"old REPLICAOF.*", "", SCRIPT)

# Each way to push a number onto the list `kept`. The last reply acknowledges it.
WRITES = [
    lambda number: [["RPUSH", "kept", number]],
    lambda number: [["MULTI"], ["RPUSH", "kept", number], ["SET", "brief", number, "PX", 5], ["EXEC"]],
    lambda number: [["EVAL", "return redis.call('RPUSH', KEYS[1], ARGV[1])", 1, "kept", number]],
    lambda number: [["RPUSH", "queue", number]],
]


class Load:
    """Clients that stay with one server until it refuses them, as those do that have not been told of the move."""

    def __init__(self, port, numbers):
        self.acknowledged, self.moved, self._port, self._numbers = [], [], port, numbers
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._write, args=[write]) for write in WRITES]
        self._threads.append(threading.Thread(target=self._move))

    def _write(self, write):
        with Client(("127.0.0.1", self._port)) as client:
            while not self._stop.wait(0.002):
                number = next(self._numbers)
                if isinstance(client.pipeline(write(number))[-1], Error):
                    return
                self.acknowledged.append(b"%d" % number)

    def _move(self):
        with Client(("127.0.0.1", self._port)) as client, suppress(ConnectionError):
            while not self._stop.is_set():
                if isinstance(moved := client("BLMOVE", "queue", "kept", "LEFT", "RIGHT", "0.1"), Error):
                    return
                self.moved += [moved] if moved else []

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        wait_until(lambda: len(self.acknowledged) > 100 and self.moved, "the load")
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()


def lost_by(script, old, new, numbers):
    ports = {"OLD_PORT": str(old.address[1]), "NEW_PORT": str(new.address[1])}
    places = {**os.environ, "OLD_HOST": "127.0.0.1", "NEW_HOST": "127.0.0.1", **ports}
    with Load(old.address[1], numbers) as load:
        subprocess.run(["sh", "-c", script], env=places, check=True, timeout=PATIENCE_SECONDS)
    assert info(new, "role") == "master"
    kept, queued = (ask(new, "LRANGE", key, 0, -1) for key in ("kept", "queue"))
    assert len({*kept, *queued}) == len(kept) + len(queued)
    return {*load.acknowledged} - {*kept, *queued} | {*load.moved} - {*kept}


@pytest.mark.parametrize(
    "peer", ["redis-7", "valkey-9", *(pytest.param(peer, marks=pytest.mark.soak) for peer in ("redis-6", "redis-8"))]
)
def test_no_write_is_lost_on_the_way_in_or_back(peer, redis_at, pavo_at):
    redis, appliance = redis_at(REDIS, "--replica-read-only", "no", program=program(peer)), pavo_at(PAVO)
    numbers = itertools.count()
    assert ask(appliance, "REPLICAOF", "127.0.0.1", REDIS) == "OK"
    for old, new in ((redis, appliance), (appliance, redis)):
        catch_up(new, old)
        assert not lost_by(SCRIPT, old, new, numbers)
        assert ask(old, "SET", "late", 1).code == "READONLY"
    if peer == "redis-7":
        catch_up(appliance, redis)
        assert lost_by(UNFENCED, redis, appliance, numbers), "a pause alone loses the writes that it held"
