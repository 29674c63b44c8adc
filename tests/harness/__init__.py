"""What the tests and benchmarks share: booting the image, talking to it, and loading it."""

from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
PAVO = BUILD / "pavo"

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
