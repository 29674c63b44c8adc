"""A volume's file as 4 KiB blocks, while nothing is using it: finding them, damaging them, and seeing any change."""

import hashlib
import os
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

BLOCK_BYTES = 4096
PAYLOAD_BYTES = BLOCK_BYTES - 8
SEGMENT_BLOCKS = 512
INDEX_CLASSES = range(0x11, 0x17)
LEAF_CLASSES = range(0x21, 0x27)


def written_blocks(volume: Path) -> Iterator[tuple[int, bytes]]:
    """Each block that is not all zeros, with its number."""
    zeros = bytes(BLOCK_BYTES)
    with volume.open("rb") as file:
        for number, block in enumerate(iter(lambda: file.read(BLOCK_BYTES), b"")):
            if block != zeros:
                yield number, block


def class_of(block: bytes) -> int:
    """The byte's highest bit tells the kind of checksum."""
    return block[PAYLOAD_BYTES] & 0x7F


def block_with(volume: Path, label: bytes) -> int:
    [number] = [number for number, block in written_blocks(volume) if label in block]
    return number


def zero_segment(volume: Path, block: int) -> None:
    """The one that the block is in."""
    with volume.open("r+b") as file:
        file.seek((block - block % SEGMENT_BLOCKS) * BLOCK_BYTES)
        file.write(bytes(SEGMENT_BLOCKS * BLOCK_BYTES))


def overwrite(volume: Path, numbers: Iterable[int], seed: int = 0) -> None:
    """Damages each block in one of the ways that a device does: noise, zeros, one flipped bit, or another's bytes."""
    chance = random.Random(seed)
    with volume.open("r+b") as file:
        for number in numbers:
            block = bytearray(os.pread(file.fileno(), BLOCK_BYTES, number * BLOCK_BYTES))
            block[chance.randrange(BLOCK_BYTES)] ^= 1 << chance.randrange(8)
            neighbour = os.pread(file.fileno(), BLOCK_BYTES, (number ^ 1) * BLOCK_BYTES)
            damaged = chance.choice((chance.randbytes(BLOCK_BYTES), bytes(BLOCK_BYTES), bytes(block), neighbour))
            os.pwrite(file.fileno(), damaged, number * BLOCK_BYTES)


def fingerprint(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha1").digest()


def allocated_bytes(path: Path) -> int:
    return path.stat().st_blocks * 512
