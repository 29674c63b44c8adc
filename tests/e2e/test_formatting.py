"""A device is formatted only if it is blank or `format=` names it."""

import os
import subprocess

import pytest

from harness import MIB
from harness.appliance import pavo
from harness.blocks import BLOCK_BYTES, fingerprint

SIZE_BYTES = 64 * MIB


def blank_but_for(volume, offset):
    with volume.open("wb") as file:
        file.truncate(SIZE_BYTES)
        os.pwrite(file.fileno(), b"\1", offset)


def assert_refused(launch, volume, *flags):
    before = fingerprint(volume)
    appliance = launch(*flags)
    assert appliance.wait() == 1
    assert fingerprint(volume) == before
    return appliance.wait_for(r"^pavo: error: .*")[0]


@pytest.mark.parametrize("offset", [0, MIB - 1, SIZE_BYTES - MIB, SIZE_BYTES - 1])
def test_one_byte_near_either_end_makes_a_device_foreign(launch, volume, offset):
    blank_but_for(volume, offset)
    assert "format=pavo" in assert_refused(launch, volume)


def test_a_device_with_blank_ends_is_formatted(boot, volume):
    blank_but_for(volume, MIB)
    assert boot().connect()("SET", "k", "v") == "OK"


def test_a_file_system_is_kept_until_format_names_its_device(launch, boot, volume):
    subprocess.run(["mke2fs", "-q", "-t", "ext4", volume, "64M"], check=True)
    assert "format=pavo" in assert_refused(launch, volume)
    assert_refused(launch, volume, "--set", "format=another")
    assert_refused(launch, volume, "--set", "format=pavo", "--set", "no-such-setting=1")
    assert boot("--set", "format=pavo").connect()("SET", "k", "v") == "OK"


@pytest.mark.parametrize("size_bytes", [1000, 100 * MIB + 1])
def test_some_other_file_is_not_grown_or_changed(launch, volume, size_bytes):
    volume.write_bytes(b"a" * size_bytes)
    assert_refused(launch, volume)
    assert_refused(launch, volume, "--size", "128M")


def test_a_volume_of_a_newer_format_is_left_alone(launch, boot, volume):
    boot("--size", "64M").stop()
    with volume.open("r+b") as file:
        for copy in range(4):
            os.pwrite(file.fileno(), b"PAVOVOL\0" + (99).to_bytes(4, "little"), copy * BLOCK_BYTES)
    assert "newer" in assert_refused(launch, volume, "--size", "128M")
    result = pavo("check", volume)
    assert result.returncode == 1 and "newer" in result.stderr
