"""Pavo answers random commands as redis-server does, with a tiny cache and L0 too, and across restarts."""

import os
import socket
import subprocess
from contextlib import closing

import pytest

from differential.compare import Pair
from differential.grammar import Generator
from harness.waiting import wait_until

TINY = ("--memory", "128M", "--set", "cache-size=256kb", "--set", "l0-size=64kb")


@pytest.fixture
def redis(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    # Redis sorts text by the locale, and ends timeouts `hz` times a second.
    command = ["redis-server", "--bind", address[0], "--port", str(address[1]), "--save", "", "--hz", "500"]
    with subprocess.Popen(
        command, cwd=tmp_path, env={**os.environ, "LC_ALL": "C"}, stdout=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(lambda: is_listening(address), "redis-server to listen")
            yield address
        finally:
            server.kill()


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


@pytest.mark.parametrize(("universe", "flags", "commands"), [(12, (), 1500), (150, TINY, 700), (1500, TINY, 250)])
def test_replies_are_the_same(boot, redis, soak, universe, flags, commands):
    seed = int(os.environ.get("PAVO_SEED", "1"))
    print(f"PAVO_SEED={seed}")
    generator = Generator(seed, universe)
    for life in range(90 if soak else 3):
        appliance = boot("--size", "512M", *flags)
        with closing(Pair(appliance.address, redis, protocol=2 + life % 2)) as pair:
            pair.compare_everything()
            pair.run(generator, commands)
        if life % 3 == 1:
            appliance.stop()
        else:
            appliance.kill()
