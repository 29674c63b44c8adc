"""Pavo answers random commands as Redis 8 and Valkey 9 do, with a tiny cache and L0 too, and across restarts."""

import math
import os
import random
import struct
from contextlib import closing

import pytest

from differential.compare import Pair
from differential.grammar import Generator, ValkeyGenerator
from harness.data import batches

TINY = ("--memory", "128M", "--set", "cache-size=256kb", "--set", "l0-size=64kb")


@pytest.mark.parametrize(("universe", "flags", "commands"), [(12, (), 1500), (150, TINY, 700), (1500, TINY, 250)])
def test_replies_are_the_same(boot, peer, soak, universe, flags, commands):
    redis = peer("redis-8")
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


def test_replies_are_the_same_as_valkeys(boot, peer, soak):
    valkey, appliance = peer("valkey-9"), boot("--size", "512M", *TINY, "--set", "dump-dialect=valkey")
    for seed in range(60 if soak else 2):
        with closing(Pair(appliance.address, valkey, protocol=2 + seed % 2)) as pair:
            pair.run(ValkeyGenerator(seed, (12, 150)[seed % 2]), 500)


def test_doubles_are_printed_the_same(boot, peer, soak):
    rng, count = random.Random(1), 200_000 if soak else 3000
    doubles = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(count)]
    doubles += [round(rng.uniform(-9, 9), rng.randrange(18)) * 10.0 ** rng.randrange(-25, 25) for _ in range(count)]
    words = [repr(double).encode() for double in doubles if not math.isnan(double)]
    with closing(Pair(boot("--set", "appendfsync=no").address, peer("redis-8"), protocol=3)) as pair:
        for some in batches(words, 500):
            members = [word for score in some for word in (score, score)]
            pair.both([[b"ZADD", b"z", *members], [b"ZMSCORE", b"z", *some], [b"DEL", b"z"]])
            echo = b"for i, word in ipairs(ARGV) do ARGV[i] = redis.call('ECHO', tonumber(word)) end return ARGV"
            pair.both([[b"EVAL", echo, b"0", *some]])
