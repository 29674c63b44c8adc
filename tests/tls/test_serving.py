"""Clients over TLS."""

import random
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, suppress

import pytest
import redis

from harness import KIB, MIB
from harness.appliance import Appliance
from harness.certificates import AUTHORITY, LEAF, secure, self_signed, tls_address, trusting
from harness.client import Client, encode
from harness.waiting import PATIENCE_SECONDS, wait_until

VERSIONS = (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3)
REFUSED = (ssl.SSLError, ConnectionError)


@pytest.fixture(scope="module")
def user(authority):
    return authority.issue("user")


@pytest.fixture(scope="module")
def appliance(tmp_path_factory, authority, own):
    flags = (*own.flags, "--tls-ca-cert-file", authority.chain, "--memory", "256M")
    with Appliance(tmp_path_factory.mktemp("tls") / "pavo.vol", *flags) as appliance:
        yield appliance.ready()
    assert "panicked" not in appliance.log


@pytest.fixture
def address(appliance):
    return tls_address(appliance)


def failures(appliance):
    with appliance.connect() as client:
        return client.info()["tls_failed_handshakes"]


def test_redis_cli_and_redis_py_work(address, authority, user):
    files = ("--cacert", authority.chain, "--cert", user.chain, "--key", user.key)
    command = ["redis-cli", "-p", str(address[1]), "--tls", *files]
    assert subprocess.check_output([*command, "set", "greeting", "hello"]) == b"OK\n"
    files = {"ssl_ca_certs": authority.chain, "ssl_certfile": user.chain, "ssl_keyfile": user.key}
    with redis.Redis(*address, ssl=True, **files) as client, client.pubsub() as listener:
        assert client.get("greeting") == b"hello"
        listener.subscribe("news")
        assert listener.get_message(timeout=PATIENCE_SECONDS)["type"] == "subscribe"
        client.publish("news", b"x" * MIB)
        assert listener.get_message(timeout=PATIENCE_SECONDS)["data"] == b"x" * MIB


@pytest.mark.skipif(not shutil.which("memtier_benchmark"), reason="memtier_benchmark is not installed")
def test_memtier_benchmark_works(appliance, address, authority, user):
    files = (f"--cacert={authority.chain}", f"--cert={user.chain}", f"--key={user.key}")
    load = ("--requests=200", "--pipeline=8", "--ratio=1:0", "--key-pattern=P:P", "--key-maximum=40000")
    command = ["memtier_benchmark", "-s", address[0], "-p", str(address[1]), "--tls", *files, *load, "--select-db=3"]
    with appliance.connect() as client:
        client("CONFIG", "RESETSTAT")
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == 0 and "error" not in done.stderr.lower(), done.stderr
    with appliance.connect() as client:
        assert client.info("commandstats")["cmdstat_set"].startswith("calls=40000,")


@pytest.mark.parametrize("version", VERSIONS)
def test_values_of_every_size_cross_whole(address, authority, user, version):
    client, chance = secure(address, trusting(authority, user, version)), random.Random(1)
    sizes = [edge + step for edge in (2 * KIB, 16 * KIB, 32 * KIB) for step in range(-130, 10, 7)] + [0, 5 * MIB]
    values = {f"size:{size}": chance.randbytes(size) for size in sizes}
    for key, value in values.items():
        assert client("SET", key, value) == "OK"
    # It reads nothing until it has sent all, so the server's records wait in part.
    assert (
        client.pipeline([["GET", key] for key in values] + [["ECHO", value] for value in values.values()])
        == [*values.values()] * 2
    )


def test_records_may_be_cut_and_joined_anywhere(address, authority, user):
    incoming, outgoing, chance = ssl.MemoryBIO(), ssl.MemoryBIO(), random.Random(2)
    tls = trusting(authority, user).wrap_bio(incoming, outgoing, server_hostname="127.0.0.1")
    with socket.create_connection(address, timeout=PATIENCE_SECONDS) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def until_done(step):
            while True:
                with suppress(ssl.SSLWantReadError):
                    return step()
                while piece := outgoing.read(chance.choice([1, 4, 5, 60, 3000])):
                    plain.sendall(piece)
                incoming.write(plain.recv(64 * KIB))

        until_done(tls.do_handshake)
        requests, wanted, got = b"".join(encode("ECHO", f"{n:04}") for n in range(500)), b"", b""
        while requests:
            requests = requests[tls.write(requests[: chance.choice([1, 7, 900])]) :]
        wanted = b"".join(b"$4\r\n%04d\r\n" % n for n in range(500))
        while len(got) < len(wanted):
            got += until_done(tls.read)
        assert got == wanted


@pytest.mark.parametrize("version", VERSIONS)
def test_only_a_certificate_from_the_authority_gets_in(appliance, address, authority, version, tmp_path):
    # It has the authority's name, and another key.
    impostor = self_signed(tmp_path, "authority")
    middle = authority.issue("middle", extensions=AUTHORITY)
    plain = authority.issue("plain")
    good = [plain, authority.issue("version-1", extensions=""), middle.issue("below"), authority]
    good.append(authority.issue("version-1-rsa", ("genrsa", "2048"), extensions=""))
    bad = [None, impostor, impostor.issue("stranger"), impostor.issue("stranger-1", extensions="")]
    bad += [authority.issue("old", days=-1), authority.issue("old-1", extensions="", days=-1)]
    bad += [plain.issue("by-a-leaf"), plain.issue("by-a-leaf-1", extensions="")]
    bad += [authority.issue("for-servers", extensions=f"{LEAF}\nextendedKeyUsage=serverAuth")]
    for identity in good:
        assert secure(address, trusting(authority, identity, version))("PING") == "PONG", identity
    before = failures(appliance)
    for identity in bad:
        with pytest.raises(REFUSED):
            print(identity, secure(address, trusting(authority, identity, version))("PING"))
    wait_until(lambda: failures(appliance) == before + len(bad), "each refusal to be counted")
    appliance.wait_for("was turned away: TLS failed: ")


def test_a_plain_client_is_told_and_runs_nothing(appliance, address):
    with Client(address) as client:
        assert client("SET", "in-the-clear", 1).text == "ERR this port needs TLS"
        with pytest.raises(ConnectionError):
            client.reply()
    assert appliance.connect()("EXISTS", "in-the-clear") == 0


@pytest.mark.parametrize("version", VERSIONS)
def test_a_session_is_resumed(address, authority, user, version):
    context = trusting(authority, user, version)
    first = secure(address, context)
    assert first("PING") == "PONG"
    second = secure(address, context, first.socket.session)
    assert second("PING") == "PONG" and second.socket.session_reused


def test_settings_choose_versions_ciphers_and_who_needs_a_certificate(boot, authority, own):
    appliance = boot(*own.flags, "--tls-ca-cert-file", authority.chain, "--set", "tls-auth-clients=optional")
    address, admin = tls_address(appliance), appliance.connect()
    for setting, version, cipher in [
        ("tls-ciphersuites", VERSIONS[1], "TLS_AES_256_GCM_SHA384"),
        ("tls-ciphers", VERSIONS[0], "ECDHE-ECDSA-AES128-GCM-SHA256"),
    ]:
        assert admin("CONFIG", "SET", setting, cipher) == "OK"
        assert secure(address, trusting(authority, version=version)).socket.cipher()[0] == cipher
    assert "allows none" in admin("CONFIG", "SET", "tls-protocols", "TLSv1.2", "tls-ciphers", "RC4-SHA").text
    assert admin("CONFIG", "SET", "tls-protocols", "TLSv1.3", "tls-auth-clients", "yes") == "OK"
    appliance.kill()

    # A restart with the same flags loosens neither.
    address = tls_address(boot(*own.flags, "--tls-ca-cert-file", authority.chain, "--set", "tls-auth-clients=optional"))
    assert secure(address, trusting(authority, own))("PING") == "PONG"
    for context in (trusting(authority), trusting(authority, own, VERSIONS[0])):
        with pytest.raises(REFUSED):
            secure(address, context)("PING")


def test_slow_handshakes_are_charged_and_end(appliance, address, authority, user):
    admin, count = appliance.connect(), 40
    admin("CLIENT", "KILL", "SKIPME", "yes")
    wait_until(lambda: admin.info()["connected_clients"] == 1, "other tests' clients to go")
    before = failures(appliance)
    with ExitStack() as stack:
        stalled = [stack.enter_context(socket.create_connection(address, PATIENCE_SECONDS)) for _ in range(count + 1)]
        # Most of a record of 16 KiB, from all but one.
        for connection in stalled[1:]:
            connection.sendall(b"\x16\x03\x01\x40\x00\x01\x00\x3f\xfc" + bytes(15 * KIB))

        def charged():
            fields = [
                dict(it.split("=", 1) for it in line.split()) for line in admin("CLIENT", "LIST").decode().splitlines()
            ]
            return sum(int(it["tot-mem"]) > 32 * KIB for it in fields if it["cmd"] == "NULL")

        wait_until(lambda: charged() == count or failures(appliance) > before, "the handshakes to be charged")
        assert charged() == count or failures(appliance) > before + 1
        assert secure(address, trusting(authority, user))("PING") == "PONG"
        assert [connection.recv(1) for connection in stalled] == [b""] * (count + 1)
    assert failures(appliance) == before + count + 1
    wait_until(lambda: admin.info()["connected_clients"] == 1, "the handshakes to go")


def test_damaged_handshakes_cost_only_their_connections(appliance, address, authority, user):
    outgoing, chance = ssl.MemoryBIO(), random.Random(3)
    with suppress(ssl.SSLWantReadError):
        trusting(authority).wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="localhost").do_handshake()
    hello = outgoing.read()
    endless = b"\x16\x03\x01\x00\x04\x01\x00\xff\xf0" + b"\x16\x03\x01\x00\x01\x00" * 20_000
    for number in range(200):
        damaged = bytearray(hello[: chance.choice([len(hello), chance.randrange(1, len(hello))])])
        damaged[chance.randrange(min(len(damaged), chance.choice([12, 1000])))] = chance.randrange(256)
        with socket.create_connection(address, PATIENCE_SECONDS) as plain, suppress(ConnectionError):
            plain.sendall(damaged + chance.randbytes(chance.choice([0, 40])) if number else endless)
            plain.shutdown(socket.SHUT_WR)
            while plain.recv(64 * KIB):
                pass
    assert secure(address, trusting(authority, user))("PING") == "PONG"


@pytest.mark.soak
def test_thousands_of_clients_with_large_values_fit_a_small_machine(boot, authority, own):
    appliance, value = boot(*own.flags, "--memory", "128M"), b"v" * 40_000
    address, context = tls_address(appliance), trusting(authority)
    with ExitStack() as stack:
        clients = [stack.enter_context(secure(address, context)) for _ in range(1300)]
        for command, reply in ((lambda key: ("SET", key, value), "OK"), (lambda key: ("GET", key), value)):
            for key, client in enumerate(clients):
                client.send(encode(*command(key)))
            assert all(client.reply() == reply for client in clients)
