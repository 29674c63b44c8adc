"""A page fault waits for the device, and nothing else waits with it."""

from itertools import accumulate

from harness.client import encode
from harness.disk import Disk, commands_in, trace_arguments
from harness.waiting import wait_until


def reads_in(trace, start=0):
    return [command for command in commands_in(trace.read_bytes()[start:]) if command.operation == "read"]


def test_hits_are_answered_while_a_miss_waits(boot, cold_data, tmp_path):
    disk, data, trace = Disk(), cold_data, tmp_path / "trace"
    appliance = boot(qemu=(*disk.arguments, *trace_arguments(trace)))
    hot, cold = appliance.connect(), appliance.connect()
    assert hot("GET", data.key(0)) == data.value(0)

    # The throttle lets one read pass, and makes the next wait for over an hour.
    with disk.throttled(bps_rd=1):
        start = trace.stat().st_size
        cold.send(encode("GET", data.key(10_000)))
        wait_until(lambda: len(reads_in(trace, start)) >= 2, "the miss to reach the device")
        for _ in range(100):
            assert hot("GET", data.key(0)) == data.value(0)
        assert not cold.has_data()
    assert cold.reply() == data.value(10_000)


def test_fifty_missing_connections_fill_the_queue(boot, cold_data, tmp_path):
    disk, data, trace = Disk(), cold_data, tmp_path / "trace"
    appliance = boot(qemu=(*disk.arguments, *trace_arguments(trace)))
    clients = [appliance.connect() for _ in range(50)]
    assert all(client("PING") == "PONG" for client in clients)
    start = trace.stat().st_size

    # The host's page cache answers sooner than any device, and sooner than we can send.
    with disk.throttled(iops_rd=100):
        for index, client in enumerate(clients):
            client.send(encode("GET", data.key(index * 400)))
        for index, client in enumerate(clients):
            assert client.reply() == data.value(index * 400)

    reads = reads_in(trace, start)
    steps = sorted([(read.started, 1) for read in reads] + [(read.completed, -1) for read in reads if read.completed])
    assert max(accumulate(step for _, step in steps)) >= 16
    assert clients[0].info("pavo")["page_faults_major"] >= 50
