"""Where certificates come from, the forms that they take, and replacing them."""

import shutil
import ssl
import subprocess

import pytest

from harness import KIB, MIB
from harness.appliance import pavo
from harness.certificates import AUTHORITY, P256, Identity, openssl, secure, self_signed, tls_address, trusting
from harness.machine import Machine, attach, image_disk
from harness.waiting import wait_until

KEYS = {
    "sec1": P256,
    "pkcs1": ("genrsa", "-traditional", "2048"),
    "rsa": ("genpkey", "-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:3072"),
    "p256": ("genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256"),
    "p384": ("ecparam", "-genkey", "-noout", "-name", "secp384r1"),
    "ed25519": ("genpkey", "-algorithm", "ED25519"),
}


def shown(address, authority, version=None):
    context = trusting(authority, version=version)
    context.check_hostname = False
    with secure(address, context) as client:
        assert client("PING") == "PONG"
        return client.socket.getpeercert(binary_form=True)


def sealed(identity, *how):
    return identity.chain.read_bytes() + openssl(*how, "-in", identity.key, "-passout", "pass:open sesame")


def test_keys_and_chains_load_as_people_make_and_save_them(boot, authority, own):
    appliance = boot(*own.flags, "--set", "tls-key-file-pass=open sesame")
    address, admin = tls_address(appliance), appliance.connect()
    identities = [authority.issue(name, key) for name, key in KEYS.items()]
    identities += [authority.issue("middle", extensions=AUTHORITY).issue("below"), authority.issue("v1", extensions="")]
    for identity in identities:
        assert admin("PAVO.TLS", "CERT", identity.pem) == "OK", identity
        for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
            assert shown(address, authority, version) == identity.certificate, identity

    chain, key, mark = own.chain.read_bytes(), own.key.read_bytes(), b"\xef\xbb\xbf"
    for text in [
        key + chain,
        mark + chain + mark + key,
        own.pem.replace(b"\n", b"\r\n"),
        own.pem.replace(b"\n", b" \n  "),
        chain.rstrip() + key.rstrip(),
        openssl("x509", "-text", "-in", own.chain) + key,
        sealed(own, "pkcs8", "-topk8"),
        sealed(own, "pkcs8", "-topk8", "-v2", "des3"),
    ]:
        assert admin.pipeline([["PAVO.TLS", "CERT", identities[0].pem], ["PAVO.TLS", "CERT", text]]) == ["OK"] * 2, text
        assert shown(address, authority) == own.certificate


def test_a_bad_replacement_names_its_cause_and_changes_nothing(boot, authority, own):
    appliance, other = boot(*own.flags, "--set", "slowlog-log-slower-than=0"), authority.issue("other")
    admin, chain, key = appliance.connect(), other.chain.read_bytes(), other.key.read_bytes()
    for text, cause in [
        (b"", "is empty"),
        (chain, "has no private key"),
        (key, "has no certificate"),
        (chain + own.key.read_bytes(), "does not match the certificate"),
        (authority.chain.read_bytes() + other.pem, "belongs to its certificate 2"),
        (key + chain[:-80], "is cut short"),
        (chain[:100] + b"?" + chain[101:] + key, "not Base64"),
        (chain[:28] + chain[93:] + key, "certificate 1 is not X.509"),
        (other.certificate, "is in DER"),
        (other.pem.decode().encode("utf-16"), "is in UTF-16"),
        (sealed(other, "pkcs8", "-topk8"), "no passphrase is set"),
        (sealed(other, "ec", "-aes256"), "convert it with openssl pkcs8"),
        (authority.issue("short", ("genrsa", "1024")).pem, "RSA of 2048"),
        (authority.issue("p521", ("ecparam", "-genkey", "-name", "secp521r1")).pem, "P-256, P-384"),
        (other.pem + b"\n" * 32 * KIB, "longer than 32 KiB"),
    ]:
        assert cause in admin("PAVO.TLS", "CERT", text).text
    assert "only the files that it was started with" in admin("CONFIG", "SET", "tls-key-file", "/etc/hostname").text
    assert "needs tls-ca-cert-file" in admin("CONFIG", "SET", "tls-replication", "yes").text
    assert admin("CONFIG", "SET", "tls-key-file-pass", "wrong") == "OK"
    assert "does not open with that" in admin("PAVO.TLS", "CERT", sealed(other, "pkcs8", "-topk8")).text
    assert shown(tls_address(appliance), authority) == own.certificate
    assert "BEGIN" not in str(admin("SLOWLOG", "GET", 100)) + appliance.log


def test_a_bad_start_names_its_cause_and_serves_nothing(volume, authority, own):
    stranger = authority.issue("stranger")
    for flags, cause in [
        (Identity(own.chain, stranger.key).flags, f"tls-key-file {stranger.key} does not match the certificate in"),
        (Identity(own.chain, volume.with_name("gone")).flags, "gone cannot be read: No such file"),
        ((*own.flags, "--tls-ca-cert-file", own.key), "has no certificate"),
        ((*own.flags, "--set", "tls-auth-clients=yes"), "tls-auth-clients needs tls-ca-cert-file"),
        (("--tls-port", "0"), "tls-port needs tls-cert-file"),
        (own.flags[2:], "no tls-port"),
        ((*own.flags, "--accel", "tcg", "--", "-cpu", "qemu64"), "lacks RDRAND"),
    ]:
        done = pavo("run", "--volume", volume, "--port", "0", "--isolate", *flags)
        assert done.returncode == 1 and cause in done.stderr, done.stderr
        assert "listening" not in done.stdout and not volume.exists()


def test_a_renewal_takes_effect_with_no_restart(boot, authority, own, tmp_path):
    live, renewed, sent = Identity(tmp_path / "a b.crt", tmp_path / "a=b.key"), *map(authority.issue, ("new", "sent"))
    shutil.copy(own.chain, live.chain)
    shutil.copy(own.key, live.key)
    appliance = boot(*live.flags, "--set", "port=0")
    address = tls_address(appliance)
    client = secure(address, trusting(authority))
    assert "listening on" not in appliance.log

    shutil.copy(renewed.chain, live.chain)
    appliance.wait_for("the old ones stay in force: .* does not match")
    assert shown(address, authority) == own.certificate
    shutil.copy(renewed.key, live.key)
    wait_until(lambda: shown(address, authority) == renewed.certificate, "the new certificate")

    # The newer of the files and the command wins, over a restart too.
    assert client("PAVO.TLS", "CERT", sent.pem) == "OK"
    appliance.kill()
    address = tls_address(boot(*live.flags))
    assert shown(address, authority) == sent.certificate
    shutil.copy(own.chain, live.chain)
    shutil.copy(own.key, live.key)
    wait_until(lambda: shown(address, authority) == own.certificate, "the files to win")


def test_a_lost_authority_lets_no_client_in(boot, authority, own, tmp_path):
    # As in many a first setup, one certificate is its own authority, the server's and the client's.
    single = self_signed(tmp_path, "single")
    appliance = boot(*single.flags)
    assert appliance.connect()("CONFIG", "SET", "tls-ca-cert-file", str(single.chain)) == "OK"
    assert secure(tls_address(appliance), trusting(single, single))("PING") == "PONG"
    appliance.stop()

    appliance = boot(*own.flags)
    appliance.wait_for("no connection over TLS can be made until a stored setting is put right: tls-ca-cert-file")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        secure(tls_address(appliance), trusting(authority))("PING")
    assert appliance.connect()("CONFIG", "SET", "tls-ca-cert-file", "") == "OK"
    assert shown(tls_address(appliance), authority) == own.certificate


@pytest.mark.parametrize("firmware", ["bios", pytest.param("uefi", marks=pytest.mark.soak)])
def test_certificates_come_from_the_boot_partition(tmp_path, authority, own, firmware):
    files = {"Full Chain.pem": own.chain, "KEY.PEM": own.key, "ca.pem": authority.chain, "unused": "/dev/null"}
    settings = ("tls-cert-file=full chain.pem", r"tls-key-file=tls\key.pem", "tls-ca-cert-file=/tls/ca.pem")
    disk = image_disk(tmp_path / "disk.img", 256 * MIB, "port=0", "tls-port=6379", *settings)
    subprocess.run(["mmd", "-i", f"{disk}@@1M", "::tls"], check=True)
    for name, source in files.items():
        with open(source) as file:
            subprocess.run(["mcopy", "-i", f"{disk}@@1M", "-", f"::tls/{name}"], stdin=file, check=True)
    with Machine(*attach(disk, "virtio-blk", boots=True), "-cpu", "qemu64,+rdrand", firmware=firmware) as machine:
        client = secure(machine.ready().address, trusting(authority, own))
        assert client("SET", "key", "value") == "OK"
        assert "/tls/ has " in client("CONFIG", "SET", "tls-cert-file", "missing.pem").text
