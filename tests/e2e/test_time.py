"""The date, and the restart after a panic."""

import re
import socket
import struct
import threading
import time
from contextlib import contextmanager

import pytest

from harness import MIB
from harness.machine import attach, image_disk
from harness.monitor import Monitor
from harness.namespace import GUEST_ADDRESS, HOST_ADDRESS, ON_TAP, PREFIX
from harness.waiting import wait_until

SECONDS_FROM_1900_TO_1970 = 2_208_988_800
DAY = 86_400


def lead(client):
    """The least and the most by which the guest's date can be ahead of the host's."""
    before = time.time()
    seconds, micros = map(int, client("TIME"))
    return seconds + micros / 1e6 - time.time(), seconds + micros / 1e6 - before


def is_ahead_by(client, seconds, within=0.5):
    least, most = lead(client)
    return least - within <= seconds <= most + within


@contextmanager
def time_server(namespace, offset):
    """Gives the list of those who have asked."""
    askers, is_over = [], threading.Event()

    def serve():
        while not is_over.is_set():
            try:
                question, asker = server.recvfrom(100)
            except TimeoutError:
                continue
            askers.append(asker)
            now = struct.pack("!Q", int((time.time() + offset + SECONDS_FROM_1900_TO_1970) * 2**32) % 2**64)
            server.sendto(bytes([0x24, 2]) + bytes(22) + question[40:48] + now + now, asker)

    with namespace.socket(socket.SOCK_DGRAM) as server:
        server.bind((HOST_ADDRESS, 123))
        server.settimeout(0.05)
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield askers
        finally:
            is_over.set()
            thread.join()


def test_under_pavo_run_the_date_is_the_hosts(boot):
    client = boot(qemu=("-rtc", "base=2001-02-03")).connect()
    wait_until(lambda: is_ahead_by(client, 0, within=0.02), "the dates to agree")


def test_the_date_follows_a_real_time_clock_that_is_set_back(boot):
    monitor = Monitor()
    appliance = boot("--set", "host-clock=no", qemu=("-rtc", "base=2031-06-15T12:00:00", *monitor.arguments))
    client = appliance.connect()
    assert time.gmtime(int(client("TIME")[0]))[:4] == (2031, 6, 15, 12)
    for command in ("stop", "o /b 0x70 4", "o /b 0x71 0x09", "cont"):
        monitor.human(command)
    appliance.wait_for(r"the date was set back by 10\d\d\d s")
    assert time.gmtime(int(client("TIME")[0]))[:4] == (2031, 6, 15, 9)


@pytest.mark.parametrize("offset", [-3 * DAY, pytest.param(20 * 365 * DAY, marks=pytest.mark.soak)])
def test_a_named_time_server_is_followed(boot, namespace, offset):
    settings = (f"ip={GUEST_ADDRESS}/{PREFIX}", f"dns={HOST_ADDRESS}", "ntp=unknown.test,clock.test")
    with namespace.dnsmasq(f"--host-record=clock.test,{HOST_ADDRESS}"), time_server(namespace, offset):
        appliance = boot(*ON_TAP, *(word for it in settings for word in ("--set", it)), launcher=namespace.enter)
        appliance.wait_for("the date follows the time server clock.test")
        assert is_ahead_by(namespace.connect(GUEST_ADDRESS), offset)


@pytest.mark.parametrize("is_named", [True, False])
def test_a_time_server_is_asked_only_if_dhcp_names_it(boot, namespace, is_named):
    option = [f"--dhcp-option=option:ntp-server,{HOST_ADDRESS}"] if is_named else []
    with namespace.leasing(*option), time_server(namespace, DAY) as askers:
        appliance = boot(*ON_TAP, launcher=namespace.enter)
        if is_named:
            appliance.wait_for("the date follows the time server")
        else:
            time.sleep(1)
        assert bool(askers) == is_named
        assert is_ahead_by(namespace.connect(GUEST_ADDRESS), DAY * is_named)


@pytest.mark.parametrize("firmware", ["bios", pytest.param("uefi", marks=pytest.mark.soak)])
def test_a_panic_restarts_ever_more_slowly_and_is_reported(machine, tmp_path, firmware):
    disk = image_disk(tmp_path / "disk.img", 200 * MIB, "probe=read-null")
    running = machine(*attach(disk, "virtio-blk", boots=True), firmware=firmware)
    reason = running.wait_for(r"pavo: panic: (.*) \[")[1]
    running.wait_for("restarting in 10 s")
    began = time.monotonic()
    assert running.wait_for(r"restarted after a panic, number 1 in a row: (.*) \[")[1] == reason
    assert time.monotonic() - began > 8
    running.wait_for("restarting in 20 s")
    assert len(re.findall("pavo: panic:", running.log)) == 2
    running.monitor.execute("system_powerdown")
    assert running.wait() == 0
