"""Certificates, made by the openssl commands that people use."""

import socket
import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.appliance import Appliance, Argument
from harness.client import Client
from harness.waiting import PATIENCE_SECONDS

P256 = ("ecparam", "-genkey", "-name", "prime256v1")
LEAF = "subjectAltName=IP:127.0.0.1,DNS:localhost"
AUTHORITY = "basicConstraints=critical,CA:TRUE"


def openssl(*arguments: Argument, input: bytes = b"") -> bytes:
    done = subprocess.run(["openssl", *arguments], input=input, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@dataclass(frozen=True)
class Identity:
    """`chain` has its certificate, and then those of its intermediate authorities."""

    chain: Path
    key: Path

    @property
    def pem(self) -> bytes:
        return self.chain.read_bytes() + self.key.read_bytes()

    @property
    def certificate(self) -> bytes:
        return openssl("x509", "-in", self.chain, "-outform", "DER")

    @property
    def flags(self) -> tuple[Argument, ...]:
        return ("--tls-port", "0", "--tls-cert-file", self.chain, "--tls-key-file", self.key)

    def issue(self, name: str, key: tuple[str, ...] = P256, extensions: str = LEAF, days: int = 30) -> "Identity":
        """With no `extensions`, OpenSSL before 3.2 makes one of version 1."""
        made = _with_key(self.chain.parent, name, key)
        request = openssl("req", "-new", "-key", made.key, "-subj", f"/CN={name}")
        (listed := made.chain.with_suffix(".ext")).write_text(extensions)
        signing = ("-CA", self.chain, "-CAkey", self.key, "-days", str(days), "-set_serial", "7")
        certificate = openssl("x509", "-req", *signing, *(("-extfile", listed) if extensions else ()), input=request)
        made.chain.write_bytes(
            certificate + (self.chain.read_bytes() if self.chain.with_suffix(".ext").exists() else b"")
        )
        return made


def _with_key(directory: Path, name: str, key: tuple[str, ...]) -> Identity:
    made = Identity(directory / f"{name}.crt", directory / f"{name}.key")
    made.key.write_bytes(openssl(*key))
    return made


def self_signed(directory: Path, name: str) -> Identity:
    made = _with_key(directory, name, P256)
    openssl("req", "-x509", "-new", "-key", made.key, "-subj", f"/CN={name}", "-addext", LEAF, "-out", made.chain)
    return made


def trusting(authority: Identity, own: Identity | None = None, version: ssl.TLSVersion | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(authority.chain)
    if own:
        context.load_cert_chain(own.chain, own.key)
    if version:
        context.minimum_version = context.maximum_version = version
    return context


def tls_address(appliance: Appliance) -> tuple[str, int]:
    host, port = appliance.wait_for(r"pavo: listening for TLS on ([\d.]+):(\d+)").groups()
    return host, int(port)


def secure(address: tuple[str, int], context: ssl.SSLContext, session: ssl.SSLSession | None = None) -> Client:
    plain = socket.create_connection(address, timeout=PATIENCE_SECONDS)
    return Client(context.wrap_socket(plain, server_hostname="127.0.0.1", session=session))
