"""Pavo answers random commands as redis-server does, with a tiny cache and L0 too, and across restarts."""

import os
from contextlib import closing

import pytest

from differential.compare import Pair
from differential.grammar import Generator

TINY = ("--memory", "128M", "--set", "cache-size=256kb", "--set", "l0-size=64kb")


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
