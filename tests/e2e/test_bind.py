"""`pavo run --bind`, in a network of the test's own."""

import base64
import re
from collections.abc import Callable
from pathlib import Path

import pytest

from harness.appliance import Appliance, refusal
from harness.namespace import HOST_ADDRESS, Namespace

HOST_ADDRESS_6 = "fd77::1"
PORTS = ("--port", "6379", "--console-port", "8080")


def console_status(namespace: Namespace, address: str, password: str = "") -> int:
    host = f"[{address}]" if ":" in address else address
    login = f"Authorization: Basic {base64.b64encode(f'default:{password}'.encode()).decode()}\r\n" if password else ""
    with namespace.connect(address, 8080) as connection:
        connection.send(f"GET /api/stats HTTP/1.1\r\nHost: {host}:8080\r\n{login}\r\n".encode())
        return int(connection.socket.makefile("rb").readline().split()[1])


def listeners(namespace: Namespace) -> set[str]:
    return set(re.findall(r"\S+:(?:6379|8080)\b", namespace.run("ss -Hltn")))


@pytest.mark.parametrize(
    ("bind", "listed", "addresses"),
    [
        (HOST_ADDRESS, HOST_ADDRESS, [HOST_ADDRESS]),
        ("::", "*", [HOST_ADDRESS_6, HOST_ADDRESS, "127.0.0.1"]),
    ],
)
def test_an_address_that_others_reach_needs_the_password(
    boot: Callable[..., Appliance], namespace: Namespace, volume: Path, bind: str, listed: str, addresses: list[str]
) -> None:
    namespace.run(f"ip address add {HOST_ADDRESS_6}/64 dev lo nodad")
    appliance = boot("--bind", bind, *PORTS, launcher=namespace.enter)
    assert listeners(namespace) == {f"{listed}:6379", f"{listed}:8080"}
    password = Path(f"{volume}.password").read_text().strip()
    assert password not in appliance.log and f"{volume}.password" in appliance.log
    for address in addresses:
        with namespace.connect(address) as client:
            assert [client(*words).code for words in (["PING"], ["AUTH", "guess"])] == ["NOAUTH", "WRONGPASS"]
            assert client.pipeline([("AUTH", password), ("PING",)]) == ["OK", "PONG"]
        assert [console_status(namespace, address, offered) for offered in ("", password)] == [401, 200]


def test_protection_that_was_turned_off_for_another_network_comes_back(
    boot: Callable[..., Appliance], namespace: Namespace
) -> None:
    on_tap = boot("--tap", "tap0", "--set", "ip=192.168.77.2/24", launcher=namespace.enter)
    with namespace.connect("192.168.77.2") as client:
        assert client("AUTH", on_tap.wait_for(r"use this password: (\w+)")[1]) == "OK"
        assert client("CONFIG", "SET", "protected-mode", "no") == "OK"
    on_tap.stop()
    boot("--bind", "0.0.0.0", *PORTS, launcher=namespace.enter)
    assert namespace.connect(HOST_ADDRESS)("PING").code == "NOAUTH"


def test_turning_protection_off_is_heeded_with_a_warning(boot: Callable[..., Appliance], namespace: Namespace) -> None:
    appliance = boot("--bind", HOST_ADDRESS, *PORTS, "--set", "protected-mode=no", launcher=namespace.enter)
    assert f"all who reach {HOST_ADDRESS} get in" in appliance.log
    assert namespace.connect(HOST_ADDRESS)("PING") == "PONG"


def test_the_loopback_of_ipv6_needs_no_password(boot: Callable[..., Appliance], namespace: Namespace) -> None:
    appliance = boot("--bind", "[::1]", *PORTS, launcher=namespace.enter)
    assert listeners(namespace) == {"[::1]:6379", "[::1]:8080"}
    assert namespace.connect("::1")("PING") == "PONG" and console_status(namespace, "::1") == 200
    assert "redis-cli -h ::1 -p 6379" in appliance.log


def test_an_address_that_the_host_lacks(namespace: Namespace, volume: Path) -> None:
    assert "not an address of this machine" in refusal(volume, "--bind", "192.168.77.9", launcher=namespace.enter)
