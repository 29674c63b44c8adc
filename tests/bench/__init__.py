"""Pavo beside its peers, in the same QEMU. docs/performance.md has the method."""
