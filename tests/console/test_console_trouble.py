"""A busy script, a full volume, a refused backup and a failing device: the page, the probes and the metrics."""

import itertools
import os

import pytest
from playwright.sync_api import expect

from harness import MIB
from harness.client import encode
from harness.console import Console
from harness.data import DataSet
from harness.disk import Disk
from harness.page import card, expect_in_view, open_view, press, visit
from harness.waiting import wait_until

SPIN = "while true do end"
LIBRARY = f"#!lua name=busy\nredis.register_function('spin', function() {SPIN} end)"


def alarm(page, title):
    return page.get_by_role("alert").filter(has_text=title)


def kill_the_script(page):
    press(page, "Kill the script")
    press(page.get_by_role("dialog"), "Kill")


@pytest.mark.parametrize("command", [("EVAL", SPIN, 0), ("FCALL", "spin", 0)], ids=["script", "function"])
def test_a_busy_script_is_named_and_can_be_killed(shared, page, command):
    console, redis = Console(shared), shared.connect()
    redis.pipeline([("FUNCTION", "LOAD", "REPLACE", LIBRARY), ("CONFIG", "SET", "busy-reply-threshold", 50)])
    assert console.readiness() == (200, "ok")
    assert console.request("DELETE", "/api/script").status == 404
    redis.send(encode(*command))
    wait_until(lambda: console.readiness() == (503, "busy"), "the script to be busy")
    assert console.request("GET", "/healthz").body == b"busy\n"
    assert [console.metrics()[name] for name in ("pavo_script_busy", "pavo_ready")] == [1, 0]

    visit(page, shared, "Overview")
    expect(alarm(page, "A script is busy")).to_be_visible()
    expect(card(page, "Volume")).to_be_visible()
    kill_the_script(page)
    assert "killed" in redis.reply().text
    expect(page.get_by_text("All is well")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    assert console.readiness() == (200, "ok")


def test_a_script_that_has_written_is_spared_with_the_reason(boot, page):
    appliance = boot("--set", "busy-reply-threshold=50")
    redis = appliance.connect()
    redis.send(encode("EVAL", f"redis.call('SET', KEYS[1], 1) {SPIN}", 1, "k"))
    visit(page, appliance, "Keys")
    kill_the_script(page)
    expect(alarm(page, "Could not kill the script")).to_contain_text("has written")


def test_a_volume_that_refuses_large_values_is_full_until_room_is_made(boot, page):
    appliance = boot("--size", "64M")
    console, redis, numbers = Console(appliance), appliance.connect(), itertools.count()

    def settle():
        wait_until(lambda: not redis.info("pavo")["background_busy"], "the collector to rest")

    assert redis("SET", "larger than the volume", os.urandom(48 * MIB)).code == "OOM"
    settle()
    assert console.metrics()["pavo_volume_room_bytes"] > 0
    while (reply := redis("SET", next(numbers), os.urandom(MIB))) == "OK":
        pass
    assert reply.code == "OOM"
    settle()

    visit(page, appliance, "Overview")
    for view in ("Overview", "Storage"):
        open_view(page, view)
        expect(alarm(page, "The volume is full")).to_contain_text("Delete keys, drop snapshots, or enlarge the volume.")
        expect(card(page, "Volume").locator(".figure")).to_have_text("Full")
    assert (console.metrics()["pavo_volume_room_bytes"], console.readiness()) == (0, (200, "ok"))

    assert redis("DEL", *range(8)) == 8
    open_view(page, "Overview")
    expect(page.get_by_text("All is well")).to_be_visible()
    wait_until(lambda: redis("SET", "again", os.urandom(MIB)) == "OK", "the room to be usable")

    redis("CONFIG", "SET", "maxmemory", "1mb")
    assert redis("SET", "k", "v").code == "OOM"
    expect(alarm(page, "The data has reached maxmemory")).to_be_visible()


def test_a_backup_gives_the_dump_or_the_cause(shared, page):
    redis, downloads = shared.connect(), []
    redis("SET", "backed up", "v")
    assert redis.pipeline(("PAVO.SNAPSHOT", "CREATE", f"held-{number}") for number in range(32)) == ["OK"] * 32
    refused = Console(shared).request("GET", "/api/backup")
    assert refused.status == 503 and "32 snapshots" in refused.json["error"]

    page.on("download", lambda download: downloads.append(download))
    visit(page, shared, "Storage")
    page.get_by_text("Download a backup").click()
    failure = alarm(page, "Could not make a backup")
    expect(failure).to_contain_text("already 32 snapshots; a backup needs one of its own, so drop one")
    expect_in_view(failure)
    assert downloads == []

    redis("PAVO.SNAPSHOT", "DROP", "held-0")
    with page.expect_download() as started:
        page.get_by_text("Download a backup").click()
    dump = started.value.path().read_bytes()
    assert started.value.suggested_filename.endswith(".rdb") and dump.startswith(b"REDIS") and b"backed up" in dump
    expect(failure).to_have_count(0)


def test_device_errors_become_warnings(boot, page, tmp_path):
    disk, data, trace = Disk(), DataSet(8000), tmp_path / "trace"
    appliance = boot()
    data.write(appliance.connect)
    appliance.stop()
    tracing = ("-D", trace, "-trace", "pci_nvme_mmio_stopped")
    appliance = boot("--set", "nvme-timeout-ms=1000", "--set", "scrub-rate=0", qemu=(*disk.arguments, *tracing))
    console, redis = Console(appliance), appliance.connect()
    visit(page, appliance, "Overview")
    expect(card(page, "Volume")).to_be_visible()

    with disk.failing("read"):
        assert redis("GET", data.key(500)).code == "IOERR"
    expect(page.get_by_text("Reads from the device have failed")).to_be_visible()
    expect(page.get_by_text("All is well")).to_have_count(0)
    assert console.readiness() == (200, "ok")

    # The throttle lets a first read pass, and makes later ones wait for over an hour. A reset releases it.
    resets = trace.read_text().count("pci_nvme_mmio_stopped")
    with disk.throttled(bps_rd=1):
        redis.send(encode("MGET", *map(data.key, data.numbers[::100])))
        wait_until(lambda: trace.read_text().count("pci_nvme_mmio_stopped") > resets, "a reset")
    redis.reply()
    expect(page.get_by_text("The device has been reset")).to_be_visible()

    with disk.failing("write"):
        assert redis("SET", "k", "v").code == "MISCONF"
    open_view(page, "Storage")
    expect(alarm(page, "The volume is read-only")).to_be_visible()
    expect(card(page, "Device, since boot")).to_contain_text("Errors seen")
    assert (console.readiness(), console.request("GET", "/healthz").body) == ((503, "read-only"), b"read-only\n")
    metrics = console.metrics()
    assert all(metrics[f"pavo_device_{name}_total"] > 0 for name in ("read_errors", "write_errors", "resets"))
