"""Doorbells and interrupts that never arrive. With `lose=`, three of every four doorbells of a ring are not written."""

import socket
import struct
import time

import pytest

from harness.data import DataSet
from harness.namespace import GUEST_ADDRESS, PREFIX, TAP

# Only a repeated doorbell or a poll can end these waits, so they are far longer than the ticks that they take.
STALL_SECONDS = 15
# It gets no answer. Hundreds of answers would crowd the ping's out of its socket.
UNASKED_ECHO_REPLY = struct.pack("!BBHHH", 0, 0, 0xFFFF, 0, 0)
# More than either card's receive ring holds, and fewer than the tap does.
FLOOD_FRAMES = 900


@pytest.fixture(params=["virtio", "e1000e"])
def boot_on_tap(request, boot, namespace):
    flags = ("--tap", TAP, "--nic", request.param, "--set", f"ip={GUEST_ADDRESS}/{PREFIX}")
    flags += ("--set", "requirepass=secret")

    def boot_on_tap(lose, **options):
        appliance = boot(*flags, "--set", f"lose={lose}", launcher=namespace.enter, **options)
        # An e1000e drops what comes while it negotiates its link, and a ping is sent only once.
        namespace.connect(GUEST_ADDRESS).close()
        return appliance

    return boot_on_tap


@pytest.fixture(params=["builtin", "spdk"])
def launch_with_driver(request, launch):
    def launch_with_driver(lose, *flags, **options):
        appliance = launch("--set", f"nvme-driver={request.param}", "--set", f"lose={lose}", *flags, **options)
        if appliance.wait_for(r"lose= is set|nvme-driver must be")[0].startswith("nvme-driver"):
            pytest.skip("this image was built without SPDK")
        return appliance

    return launch_with_driver


@pytest.fixture
def ping(namespace):
    """One echo request, which unlike a TCP segment is never sent again."""
    with namespace.socket(socket.SOCK_RAW, socket.IPPROTO_ICMP) as icmp:
        icmp.settimeout(STALL_SECONDS)

        def ping(sequence):
            icmp.sendto(struct.pack("!BBHHH", 8, 0, 0xFFFF - 0x0800 - sequence, 0, sequence), (GUEST_ADDRESS, 0))
            while struct.unpack_from("!B5xH", icmp.recv(1500), 20) != (0, sequence):
                pass

        yield ping


def lost_doorbells(appliance):
    return int(appliance.wait_for(r"(\d+) doorbells were lost on purpose")[1])


def traced(trace, event):
    return ("-D", trace, "-trace", event)


def device_interrupts(trace):
    return [line for line in trace.read_text().splitlines() if " vector 64 " in line]


def test_the_transmit_ring_loses_its_doorbells(boot_on_tap, ping):
    appliance = boot_on_tap("net-tx")
    for sequence in range(5):
        ping(sequence)
    appliance.stop()
    assert lost_doorbells(appliance) >= 15


def test_the_receive_ring_loses_its_doorbells(boot_on_tap, namespace, ping):
    # A card waits for this doorbell only when it has run out of buffers. A guest that is not woken lets it.
    appliance = boot_on_tap("net-rx,interrupts")
    ping(0)
    with namespace.socket(socket.SOCK_RAW, socket.IPPROTO_ICMP) as flood:
        for sequence in range(1, 4):
            for _ in range(FLOOD_FRAMES):
                flood.sendto(UNASKED_ECHO_REPLY, (GUEST_ADDRESS, 0))
            ping(sequence)
    appliance.stop()
    assert lost_doorbells(appliance) > 0


def test_the_card_loses_its_interrupts(boot_on_tap, ping, tmp_path):
    appliance = boot_on_tap("interrupts", qemu=traced(tmp_path / "trace", "apic_deliver_irq"))
    for sequence in range(5):
        # A guest that is still at work would need no interrupt.
        time.sleep(0.1)
        ping(sequence)
    appliance.stop()
    assert device_interrupts(tmp_path / "trace") == []


def write_and_read_back(appliance):
    """Each single command waits for a write and a flush, with nothing behind it to ring the doorbell."""
    client, data = appliance.ready().connect(), DataSet(600)
    client.socket.settimeout(STALL_SECONDS)
    for number in range(3):
        assert client("INCR", "count") == number + 1
    data.write(appliance.connect)
    data.verify(appliance.connect)
    appliance.stop()
    assert "resetting" not in appliance.log
    return data


def test_the_io_queues_lose_their_doorbells(launch_with_driver, boot):
    appliance = launch_with_driver("nvme-io", "--cpus", "2")
    data = write_and_read_back(appliance)
    assert lost_doorbells(appliance) > 0
    data.verify(boot().connect)


def test_a_completion_queue_that_fills_unheard_is_emptied(launch_with_driver):
    # The probe keeps the queue deep until the device has run through the completion ring many times.
    flags = ("--memory", "64M", "--size", "136M", "--set", "probe=fault-rate", "--set", "probe-ms=1500")
    appliance = launch_with_driver("nvme-io", *flags, "--cpus", "1")
    assert appliance.wait() == 0, appliance.log
    assert "resetting" not in appliance.log


def test_the_controller_loses_its_interrupts(launch_with_driver, tmp_path):
    write_and_read_back(launch_with_driver("interrupts", qemu=traced(tmp_path / "trace", "apic_deliver_irq")))
    assert device_interrupts(tmp_path / "trace") == []


def test_the_admin_queue_loses_its_doorbells_and_the_size_poll_holds_up_no_read(launch_with_driver):
    appliance = launch_with_driver("nvme-admin", "--set", "probe=size-poll")
    assert int(appliance.wait_for(r"probe size-poll passed: reads_meanwhile=(\d+)")[1]) > 0
    assert appliance.wait() == 0
    assert "did not complete" not in appliance.log
    assert lost_doorbells(appliance) >= 30


def test_interrupts_do_arrive_unless_they_are_lost(boot, launch, tmp_path):
    appliance = boot(qemu=traced(tmp_path / "trace", "apic_deliver_irq"))
    appliance.stop()
    assert device_interrupts(tmp_path / "trace")
    refused = launch("--set", "lose=net-rx,everything")
    assert refused.wait() == 1
    assert "lose must be a list of" in refused.log
