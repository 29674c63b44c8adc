"""Loads that show how many bytes the device takes for each byte stored."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass

from bench.guest import Guest
from bench.load import Figures
from harness.client import Error, Word
from harness.data import batches

PIPELINE = 1000
SCORE_BYTES = 8
WORDS = ("amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "harbor", "island", "juniper", "kestrel")

# A command, and the bytes that it stores.
Write = tuple[list[Word], int]


def _name(chance: random.Random, length: int) -> str:
    return chance.randbytes(length // 2).hex()


def small_value(chance: random.Random) -> Write:
    return ["SET", _name(chance, 20), chance.randbytes(100)], 120


def document(chance: random.Random) -> Write:
    """An order with eight lines. Its ids and numbers are random, and its words are from a short list."""
    lines = [
        {
            "sku": _name(chance, 8),
            "title": " ".join(chance.choices(WORDS, k=3)),
            "quantity": chance.randrange(1, 10),
            "price_cents": chance.randrange(100_000),
            "in_stock": chance.random() < 0.9,
        }
        for _ in range(8)
    ]
    value = json.dumps({"id": _name(chance, 32), "created": chance.randrange(2**31), "lines": lines})
    return ["SET", _name(chance, 20), value], 20 + len(value)


def member(chance: random.Random) -> Write:
    return ["ZADD", "ranks", repr(chance.random()), _name(chance, 32)], 32 + SCORE_BYTES


@dataclass(frozen=True)
class Writes:
    make: Callable[[random.Random], Write]
    count: int

    def __call__(self, guest: Guest, _: int) -> Figures:
        chance, before, stored = random.Random(0), guest.quiesce(), 0
        with guest.connect() as client:
            for writes in batches((self.make(chance) for _ in range(self.count)), PIPELINE):
                replies = client.pipeline(command for command, _ in writes)
                assert not any(isinstance(reply, Error) for reply in replies), replies
                stored += sum(size for _, size in writes)
        return {"device": (guest.quiesce() - before) / 1e6, "user": stored / 1e6}
