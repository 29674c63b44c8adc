"""One node's volume and bus."""

import random
import socket
import subprocess
from contextlib import suppress

import pytest

from cluster import keys
from cluster.nodes import SLOTS, form, name, settle, view
from harness import KIB, MIB, PAVO
from harness.appliance import pavo
from harness.certificates import secure, self_signed, trusting
from harness.data import DataSet
from harness.namespace import GUEST_ADDRESS, HOST_ADDRESS, PREFIX, TAP
from harness.waiting import PATIENCE_SECONDS, wait_until
from replication.peers import ask, catch_up, info


def test_a_change_of_the_cluster_outlasts_a_power_cut_at_its_reply(pavo_node, redis_node):
    node, other = pavo_node(7001, "appendfsync=no"), redis_node(7002)
    form([node, other])
    own, theirs = name(node), name(other)
    assert ask(node, "CLUSTER", "SETSLOT", 5, "MIGRATING", theirs) == "OK"
    assert ask(node, "CLUSTER", "SETSLOT", SLOTS - 1, "IMPORTING", theirs) == "OK"
    assert ask(node, "CLUSTER", "BUMPEPOCH") == "BUMPED 3"
    before = view(node)
    node.kill()
    other.kill()
    node = pavo_node(7001)
    assert name(node) == own and view(node) == before and len(before[own].slots) == 3


def test_a_volume_with_keys_is_refused_and_converted_as_the_message_says(pavo_at, pavo_node, launch, tmp_path):
    plain, old, new = pavo_at(7001), tmp_path / "7001.vol", tmp_path / "7002.vol"
    keys.write(plain, range(600))
    wanted = keys.read(plain, range(600))
    assert "cluster support disabled" in ask(plain, "CLUSTER", "INFO").text
    plain.stop()
    refused = launch("--set", "cluster-enabled=yes", volume=old)
    assert refused.wait() == 1 and "pavo export OLD - | pavo import - NEW" in refused.log

    pavo_node(7002).stop()
    subprocess.run(
        ["bash", "-o", "pipefail", "-c", '"$0" export "$1" - | "$0" import - "$2"', PAVO, old, new], check=True
    )
    node = pavo_node(7002)
    assert ask(node, "CLUSTER", "ADDSLOTSRANGE", 0, SLOTS - 1) == "OK"
    settle([node])
    assert keys.read(node, range(600)) == wanted
    assert ask(node, "CLUSTER", "GETKEYSINSLOT", ask(node, "CLUSTER", "KEYSLOT", "key:7"), 9).count(b"key:7") == 1
    with node.connect() as client:
        found, cursor = [], 0
        while cursor != b"0":
            cursor, page = client("SCAN", cursor, "MATCH", "key:1?", "COUNT", 50)
            found += page
        assert sorted(found) == sorted(client("KEYS", "key:1?")) == [b"key:1%d" % it for it in range(10)]
        assert client("EXISTS", client("RANDOMKEY")) == 1
    node.stop()
    assert pavo("check", new).returncode == 0

    # Without the setting it is a volume like any other.
    assert keys.read(pavo_at(7002), range(600)) == wanted


def test_a_slots_keys_are_counted_without_reading_the_others(pavo_node):
    node = pavo_node(7001)
    form([node])
    DataSet(40_000, 40).write(node.connect)
    DataSet(50, 40, prefix=b"{b}").write(node.connect)
    node.stop()
    client = pavo_node(7001).connect()
    before = client.info()["device_read_bytes"]
    assert 50 <= client("CLUSTER", "COUNTKEYSINSLOT", 3300) == len(client("CLUSTER", "GETKEYSINSLOT", 3300, 999)) < 65
    of_slot = client.info()["device_read_bytes"] - before
    assert len(client("KEYS", "{b}*")) == 50
    assert 0 < 8 * of_slot < client.info()["device_read_bytes"] - before


@pytest.mark.parametrize("mebibytes", [12, pytest.param(200, marks=pytest.mark.soak)])
def test_migrate_moves_large_values_and_the_replicas_follow(pavo_node, mebibytes):
    source, target, replica = (pavo_node(port, memory="96M") for port in (7001, 7002, 7003))
    form([target, source], [replica])
    pieces = [random.Random(number).randbytes(256 * KIB) for number in range(4 * mebibytes)]
    with source.connect() as client:
        for number, piece in enumerate(pieces):
            assert client.pipeline([["APPEND", "{a}string", piece], ["RPUSH", "{a}list", piece]])[1] == number + 1
        assert ask(target, "CLUSTER", "SETSLOT", 15495, "IMPORTING", name(source)) == "OK"
        assert client("CLUSTER", "SETSLOT", 15495, "MIGRATING", name(target)) == "OK"
        client.socket.settimeout(20 * PATIENCE_SECONDS)
        assert client("MIGRATE", *target.address, "", 0, 600_000, "KEYS", "{a}string", "{a}list") == "OK"
        assert client("DBSIZE") == 0
    for node in (target, source):
        assert ask(node, "CLUSTER", "SETSLOT", 15495, "NODE", name(target)) == "OK"
    catch_up(replica, target)
    settle([source, target, replica])
    for node in (target, replica):
        with node.connect() as client:
            assert client.pipeline([["READONLY"], ["STRLEN", "{a}string"]]) == ["OK", mebibytes * MIB]
            for number, piece in enumerate(pieces):
                span = (number * len(piece), (number + 1) * len(piece) - 1)
                assert client.pipeline([["GETRANGE", "{a}string", *span], ["LINDEX", "{a}list", number]]) == [piece] * 2


def test_a_malformed_message_drops_its_link_and_nothing_else(pavo_node, redis_node):
    node, other = pavo_node(7001), redis_node(7002)
    form([node, other])
    with socket.create_server(("127.0.0.1", 17009)) as listener:
        assert ask(other, "CLUSTER", "MEET", "127.0.0.1", 7009) == "OK"
        with listener.accept()[0] as link, link.makefile("rb") as stream:
            prefix = stream.read(8)
            real = prefix + stream.read(int.from_bytes(prefix[4:]) - 8)
    before, chance = view(node), random.Random(1)

    def links():
        return sorted(link[:6] for link in ask(node, "CLUSTER", "LINKS"))

    established = links()
    cut = [real[:4] + size.to_bytes(4) + real[8:size] for size in (20, 100, len(real) - 1)]
    huge = [real[:4] + size.to_bytes(4) + real[8:] for size in (0, 1 << 31, (1 << 32) - 1)]
    miscounted = real[:14] + b"\xff\xff" + real[16:]
    for message in (b"PING\r\n" * 5, chance.randbytes(5000), *cut, *huge, miscounted):
        with socket.create_connection(("127.0.0.1", 17001), PATIENCE_SECONDS) as link, suppress(ConnectionResetError):
            link.sendall(message)
            assert link.recv(1) == b""
    assert "is dropped after" in node.log
    assert (view(node), links()) == (before, established)


def test_a_stranger_is_kept_off_the_bus(boot, namespace):
    settings = ("cluster-enabled=yes", "requirepass=secret", f"ip={GUEST_ADDRESS}/{PREFIX}")
    node = boot("--tap", TAP, *(word for it in settings for word in ("--set", it)), launcher=namespace.enter)
    admin = namespace.connect(GUEST_ADDRESS)
    assert admin("AUTH", "secret") == "OK"
    options = ("--bind", HOST_ADDRESS, "--protected-mode", "no", "--save", "", "--cluster-enabled", "yes")
    with namespace.serving("redis-server", *options, "--dir", node.volume.parent):
        wait_until(lambda: ":6379 " in namespace.run("ss -Hltn"), "Redis to listen")
        stranger = namespace.connect(HOST_ADDRESS)
        assert stranger("CLUSTER", "MEET", GUEST_ADDRESS, 6379) == "OK"
        node.wait_for(f"protected mode keeps {HOST_ADDRESS} off the bus")
        assert len(admin("CLUSTER", "NODES").splitlines()) == 1
        assert admin("CONFIG", "SET", "cluster-peers", f"{HOST_ADDRESS}/{PREFIX}") == "OK"

        def has_met():
            # Redis ignores this while its first attempt lasts.
            assert stranger("CLUSTER", "MEET", GUEST_ADDRESS, 6379) == "OK"
            return stranger("CLUSTER", "MYID") in admin("CLUSTER", "NODES")

        wait_until(has_met, "the listed node to be let in")
        wait_until(lambda: f" {GUEST_ADDRESS}:6379@16379 myself".encode() in admin("CLUSTER", "NODES"), "its address")


def test_the_bus_speaks_tls_with_redis(pavo_node, redis_node, tmp_path):
    authority = self_signed(tmp_path, "authority")
    own = authority.issue("node")
    files = {"tls-cert-file": own.chain, "tls-key-file": own.key, "tls-ca-cert-file": authority.chain}
    settings = {**files, "tls-replication": "yes", "tls-cluster": "yes", "tls-auth-clients": "no"}
    flags = [word for setting, value in settings.items() for word in (f"--{setting}", str(value))]
    redis = redis_node(7001, *flags, "--tls-port", "7101", peer="redis-8")
    node = pavo_node(7002, *(f"{setting}={value}" for setting, value in settings.items()), "tls-port=7102")
    assert ask(redis, "CLUSTER", "ADDSLOTSRANGE", 0, SLOTS - 1) == "OK"
    assert ask(node, "CLUSTER", "MEET", "127.0.0.1", 7101) == "OK"
    settle([redis, node])
    assert ask(node, "CLUSTER", "REPLICATE", name(redis)) == "OK"
    assert ask(redis, "SET", "a", 1) == "OK"
    catch_up(node, redis)
    assert info(node, "master_port") == 7101
    # Each client is sent to the kind of port that it has come by.
    assert ask(node, "GET", "a").text == "MOVED 15495 127.0.0.1:7001"
    assert secure(("127.0.0.1", 7102), trusting(authority))("GET", "a").text == "MOVED 15495 127.0.0.1:7101"
    # Clients need no certificate here, and nodes do.
    with pytest.raises(OSError, match="CERTIFICATE_REQUIRED"):
        secure(("127.0.0.1", 17102), trusting(authority)).socket.recv(1)
    assert ask(node, "CLUSTER", "FAILOVER") == "OK"
    wait_until(lambda: info(redis, "master_port") == 7102, "Redis to follow")
    catch_up(redis, node)
