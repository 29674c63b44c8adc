"""Addresses, routes, names and MTUs, against Linux and dnsmasq."""

import os
import socket
import struct
import time

import pytest

from harness import MIB
from harness.monitor import Monitor
from harness.namespace import GUEST_ADDRESS, HOST_ADDRESS, ON_TAP, PREFIX, TAP
from harness.waiting import PATIENCE_SECONDS, wait_until

MAC = "52:54:00:12:34:56"
STATIC = f"ip={GUEST_ADDRESS}/{PREFIX}"
FAR = "192.168.78.1"
soak = pytest.mark.soak


@pytest.fixture
def boot_with(boot, namespace):
    def boot_with(*settings, flags=(), qemu=(), **options):
        flags = (*ON_TAP, *flags, *(word for it in settings for word in ("--set", it)))
        return boot(*flags, qemu=("-set", f"device.nic.mac={MAC}", *qemu), launcher=namespace.enter, **options)

    return boot_with


def assert_serves(client):
    value = os.urandom(MIB)
    assert (client("SET", "k", value), client("GET", "k")) == ("OK", value)


def speak_from_afar(namespace):
    """The host answers ARP only for its address on the tap, so the guest needs a route to the other."""
    namespace.run(
        f"ip address add {FAR}/32 dev lo && ip route add {GUEST_ADDRESS} dev {TAP} src {FAR}"
        f" && echo 1 >/proc/sys/net/ipv4/conf/{TAP}/arp_ignore && echo 2 >/proc/sys/net/ipv4/conf/{TAP}/arp_announce"
    )


@pytest.mark.parametrize(
    "options",
    [
        ("1,255.255.255.255", f"3,{HOST_ADDRESS}"),
        ("1,255.255.255.255", f"121,{HOST_ADDRESS}/32,0.0.0.0,192.168.78.0/24,{HOST_ADDRESS}", "3,192.168.77.9"),
        (f"3,{HOST_ADDRESS},192.168.77.9",),
        pytest.param((f"3,192.168.77.9,{HOST_ADDRESS}",), marks=soak),
    ],
    ids=["one-address", "classless-routes", "two-routers", "dead-first-router"],
)
def test_a_lease_gives_a_way_to_a_distant_client(boot_with, namespace, options):
    speak_from_afar(namespace)
    with namespace.leasing(*(f"--dhcp-option-force={it}" for it in options)):
        boot_with()
        client = namespace.connect(GUEST_ADDRESS)
        assert f"addr={FAR}:".encode() in client("CLIENT", "INFO")
        assert_serves(client)


def test_a_lease_whose_checksum_was_left_to_the_card(launch, namespace):
    """QEMU finishes the checksum of a shorter reply, and vhost that of none."""
    with namespace.socket(socket.SOCK_DGRAM) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, TAP.encode())
        server.settimeout(PATIENCE_SECONDS)
        server.bind(("", 67))
        appliance = launch(*ON_TAP, launcher=namespace.enter)
        for offer_or_ack in (2, 5):
            request = server.recv(1500)
            options = bytes([53, 1, offer_or_ack, 1, 4, 255, 255, 255, 0, 54, 4, *socket.inet_aton(HOST_ADDRESS), 255])
            reply = b"\2" + request[1:16] + socket.inet_aton(GUEST_ADDRESS) + request[20:240] + options
            server.sendto(reply.ljust(1472, b"\0"), ("255.255.255.255", 68))
        appliance.wait_for(f"ready on {GUEST_ADDRESS}:")


def test_only_an_exact_reset_ends_a_connection(boot_with, namespace):
    boot_with(STATIC)
    other = namespace.connect(GUEST_ADDRESS)
    with namespace.socket(socket.SOCK_RAW, socket.IPPROTO_TCP) as raw:
        client = namespace.connect(GUEST_ADDRESS)
        (expected,) = struct.unpack_from("!I", raw.recv(100), 28)

        def clients_after_reset(sequence):
            header = struct.pack("!HHIIHH", client.socket.getsockname()[1], 6379, sequence % 2**32, 0, 0x5004, 0)
            summed = socket.inet_aton(HOST_ADDRESS) + socket.inet_aton(GUEST_ADDRESS) + bytes([0, 6, 0, 20]) + header
            checksum = 0xFFFF - int.from_bytes(summed) % 0xFFFF
            raw.sendto(header + struct.pack("!HH", checksum, 0), (GUEST_ADDRESS, 0))
            assert [other("PING") for _ in range(3)] == ["PONG"] * 3
            return other.info("clients")["connected_clients"]

        assert (clients_after_reset(expected + 100), clients_after_reset(expected)) == (2, 1)


def test_a_static_gateway_does_too(boot_with, namespace):
    speak_from_afar(namespace)
    boot_with(f"ip={GUEST_ADDRESS}/32", f"gateway={HOST_ADDRESS}")
    assert_serves(namespace.connect(GUEST_ADDRESS))


@soak
def test_a_lease_is_renewed(boot_with, namespace):
    with namespace.leasing(lease="2m"):
        boot_with()
        client = namespace.connect(GUEST_ADDRESS)
        time.sleep(130)
        assert client("PING") == "PONG"


def test_a_new_owner_of_an_address_announces_itself(boot_with, namespace):
    namespace.run(f"echo 1 >/proc/sys/net/ipv4/conf/{TAP}/arp_accept")
    boot_with(STATIC)
    wait_until(lambda: MAC in namespace.run(f"ip neighbour show {GUEST_ADDRESS}"), "the announcement")


@soak
def test_idle_clients_on_many_hosts_stay_connected(boot_with, namespace):
    hosts = [f"192.168.77.{number}" for number in range(3, 253)]
    namespace.run(" && ".join(f"ip address add {host}/{PREFIX} dev {TAP}" for host in hosts))
    boot_with(STATIC)
    clients = [namespace.connect(GUEST_ADDRESS, source=host) for host in hosts]
    time.sleep(270)
    assert {client("PING") for client in clients} == {"PONG"}


def largest_segment(client):
    """That the client may send, by what the guest has announced."""
    return client.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)


@pytest.mark.parametrize("nic", ["virtio", "e1000e", "igb"])
def test_jumbo_frames(request, boot_with, namespace, nic):
    namespace.run(f"ip link set {TAP} mtu 9000")
    env = {"PAVO_QEMU": request.getfixturevalue("newer_qemu")} if nic == "igb" else {}
    boot_with(STATIC, "mtu=9000", flags=("--nic", nic), env=env)
    client = namespace.connect(GUEST_ADDRESS)
    assert_serves(client)
    assert largest_segment(client) == 8960


def test_the_mtu_of_a_lease_comes_before_the_cards(boot_with, namespace):
    advised = ("-set", "device.nic.host_mtu=1450")
    with namespace.leasing("--dhcp-option=26,1400"):
        for settings, mtu in (((), 1400), ((STATIC,), 1450)):
            appliance = boot_with(*settings, qemu=advised)
            assert largest_segment(namespace.connect(GUEST_ADDRESS)) == mtu - 40
            appliance.stop()


@pytest.mark.parametrize(
    ("guest", "router", "far_router", "far", "bits"),
    [(GUEST_ADDRESS, HOST_ADDRESS, "192.168.78.2", FAR, 24), ("fd77::2", "fd77::1", "fd78::2", "fd78::1", 64)],
    ids=["ipv4", "ipv6"],
)
def test_a_narrow_path_is_discovered(boot_with, namespace, other_namespace, guest, router, far_router, far, bits):
    """Only the router knows of the narrow link, so the client announces segments that do not pass it."""
    six, nodad = ("6", "nodad") if ":" in guest else ("", "")
    namespace.run(
        f"ip link add near type veth peer name far netns {other_namespace.pid} && ip link set near up"
        f" && ip address replace {router}/{bits} dev {TAP} {nodad}"
        f" && ip address add {far_router}/{bits} dev near {nodad}"
        f" && ip route add {far} dev near mtu lock 1300"
        " && echo 1 >/proc/sys/net/ipv4/ip_forward && echo 1 >/proc/sys/net/ipv6/conf/all/forwarding"
    )
    other_namespace.run(
        f"ip link delete {TAP} && ip link set far up && ip address add {far}/{bits} dev far {nodad}"
        f" && ip route add default via {far_router}"
    )
    boot_with(*(["ip=no"] if six else []), f"ip{six}={guest}/{bits}", f"gateway{six}={router}")
    for _ in range(2):
        assert_serves(other_namespace.connect(guest))


def test_ipv6_by_slaac_beside_dhcp(boot_with, namespace):
    namespace.run(f"ip address add fd77::1/64 dev {TAP} nodad")
    with namespace.leasing("--enable-ra", "--dhcp-range=fd77::,ra-only"):
        appliance = boot_with(flags=("--cpus", "2"))
        address = appliance.wait_for(r"also on \[(.*)\]:6379")[1]
        assert (address, f"ready on {GUEST_ADDRESS}:" in appliance.log) == ("fd77::5054:ff:fe12:3456", True)
        for client in [namespace.connect(address) for _ in range(2)]:
            assert b"addr=[fd77::1]:" in client("CLIENT", "INFO")
            assert_serves(client)
        namespace.run(f"ping -c 1 -W 60 {address} && ping -c 1 -W 60 fe80::5054:ff:fe12:3456%{TAP}")


def test_an_ipv6_address_that_another_host_has_is_given_up(boot_with, namespace):
    namespace.run(f"ip address add fd77::2/64 dev {TAP} nodad")
    boot_with(STATIC, "ip6=fd77::2/64").wait_for("has the address fd77::2, so it is not used")


def test_a_primary_is_looked_up_again_at_each_reconnect(boot_with, namespace, tmp_path):
    namespace.run(f"ip address add fd77::1/64 dev {TAP} nodad")
    hosts = tmp_path / "hosts"
    hosts.write_text("")
    with namespace.leasing(f"--addn-hosts={hosts}", "--domain=test", "--cname=db.test,real.test") as dnsmasq:
        appliance = boot_with("ip6=fd77::2/64")
        replica = namespace.connect(GUEST_ADDRESS)
        assert replica("REPLICAOF", "db", 7000) == "OK"
        appliance.wait_for("cannot look up db: no host has that name")
        for address in (HOST_ADDRESS, "fd77::1"):
            hosts.write_text(f"{address} real.test\n")
            dnsmasq.send_signal(1)
            flags = ["--bind", address, "--port", "7000", "--protected-mode", "no", "--repl-diskless-sync-delay", "0"]
            with namespace.serving("redis-server", *flags, "--dir", tmp_path, "--dbfilename", f"{len(address)}.rdb"):
                wait_until(lambda: ":7000" in namespace.run("ss -Htln"), "the primary to listen")
                assert namespace.connect(address, 7000)("SET", "from", address) == "OK"
                wait_until(lambda: replica("GET", "from") == address.encode(), "the replica to follow")  # noqa: B023


def test_the_card_is_the_first_with_a_link_or_the_one_that_is_named(launch, boot_with, namespace):
    other = ("-netdev", "hubport,id=other,hubid=0", "-device", "e1000e,id=first,netdev=other,romfile=,addr=1.0")
    qemu = (*other, "-set", "device.nic.addr=9.0", "-set", "device.nvme.addr=8.0")
    for name in (MAC.upper(), "00:09.0", "virtio"):
        appliance = boot_with(STATIC, f"nic={name}", qemu=qemu)
        assert namespace.connect(GUEST_ADDRESS)("PING") == "PONG"
        appliance.stop()

    refused = launch("--set", "nic=igb", qemu=qemu)
    assert refused.wait() == 1
    assert "nic=igb names no card; this machine has" in refused.log

    monitor = Monitor(namespace)
    flags = (*ON_TAP, "--set", STATIC)
    appliance = launch(*flags, qemu=(*qemu, "-S", *monitor.arguments), launcher=namespace.enter)
    wait_until(monitor.is_up, "QEMU to start")
    monitor.execute("set_link", {"name": "other", "up": False})
    monitor.execute("cont")
    appliance.ready()
    assert namespace.connect(GUEST_ADDRESS)("PING") == "PONG"


@pytest.mark.parametrize("form", [(), ("mrg_rxbuf=off",)], ids=["merging", "plain"])
def test_a_legacy_card(boot_with, namespace, form):
    properties = ("disable-modern=on", "disable-legacy=off", *form)
    boot_with(STATIC, qemu=[word for it in properties for word in ("-set", f"device.nic.{it}")])
    assert_serves(namespace.connect(GUEST_ADDRESS))


def test_vhost_is_asked_for_where_the_host_has_it(boot_with, namespace):
    appliance = boot_with(STATIC)
    with open(f"/proc/{appliance.qemu_pid}/cmdline") as arguments:
        assert ("vhost=on" in arguments.read()) == os.access("/dev/vhost-net", os.R_OK | os.W_OK)
