"""No password is on a command line or in a log."""

import re
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from harness import PAVO
from harness.appliance import Appliance, pavo
from harness.client import Client
from harness.console import Console
from harness.waiting import PATIENCE_SECONDS, wait_until

SECRET = "hunter2"


@pytest.mark.parametrize("loader", ["direct", "bios"])
def test_ps_shows_no_password(boot: Callable[..., Appliance], tmp_path: Path, loader: str) -> None:
    (settings := tmp_path / "settings").write_text(f"masterauth={SECRET}-of-the-file\n")
    appliance = boot("--settings", settings, f"--set=RequirePass={SECRET}", "--set", "timeout=77", "--boot", loader)
    assert appliance.connect().pipeline([("AUTH", SECRET), ("CONFIG", "GET", "masterauth")]) == [
        "OK",
        [b"masterauth", f"{SECRET}-of-the-file".encode()],
    ]
    ours, qemus = (
        subprocess.check_output(["ps", "-ww", "-o", "args=", str(pid)], text=True)
        for pid in (appliance.process.pid, appliance.qemu_pid)
    )
    assert "--set=RequirePass=* --set timeout=77" in ours and "timeout" not in qemus
    assert SECRET not in ours + qemus + appliance.log


@pytest.mark.parametrize(
    "words",
    [
        ("--set", f"requirepass {SECRET}"),
        ("--set", "requirepass", SECRET),
        ("--set", "masterauth=two", SECRET),
        (f"requirepass={SECRET}",),
        (f"--requirepass={SECRET}",),
    ],
)
def test_a_mistyped_flag_is_not_repeated(volume: Path, words: tuple[str, ...]) -> None:
    result = pavo("run", "--volume", volume, "--port", "0", "--isolate", *words)
    assert result.returncode != 0 and "error: " in result.stderr
    assert SECRET not in result.stdout + result.stderr


def test_the_servers_own_logs_have_no_password(boot: Callable[..., Appliance]) -> None:
    appliance = boot("--set", "slowlog-log-slower-than=0", "--set", "commandlog-request-larger-than=0")
    client, monitor = appliance.connect(), appliance.connect()
    assert monitor("MONITOR") == "OK"
    for words in (
        ("CONFIG", "SET", "timeout", "77", "masterauth", SECRET),
        ("CONFIG", "SET", "requirepas", SECRET),
        ("CONFIG", "SET", "requirepass", "two", SECRET),
        ("CONFIG", "SET", "requirepass", "three", SECRET, "words"),
        ("ACL", "SETUSER", "app", "on", f">{SECRET}"),
        ("MIGRATE", "127.0.0.1", 1, "missing", 0, 1, "AUTH2", "app", SECRET),
        ("AUTH", "app", f"wrong-{SECRET}"),
        ("HELLO", 2, "AUTH", "app", f"wrong-{SECRET}"),
        ("CONFIG", "SET", "requirepass", SECRET),
        ("AUTH", SECRET),
        ("ECHO", "end"),
    ):
        client(*words)
    monitored = str(list(iter(lambda: None if "end" in (line := monitor.reply()) else line, None)))
    slow, large = (str(client("COMMANDLOG", "GET", -1, kind)) for kind in ("slow", "large-request"))
    refusals = str(client("ACL", "LOG"))
    assert "(redacted)" in monitored and "b'app'" in refusals
    assert all("b'timeout', b'77', b'masterauth', b'(redacted)'" in log for log in (slow, large))
    assert SECRET not in monitored + slow + large + refusals + str(client("SLOWLOG", "GET", -1)) + appliance.log


def test_a_primary_that_repeats_the_password_does_not_get_it_logged(boot: Callable[..., Appliance]) -> None:
    with socket.create_server(("127.0.0.1", 0)) as primary:
        primary.settimeout(PATIENCE_SECONDS)
        # The guest reaches this one port of the host, and nothing else.
        route = f"netdev.net.guestfwd=tcp:10.0.2.100:6379-tcp:127.0.0.1:{primary.getsockname()[1]}"
        appliance = boot("--set", f"masterauth={SECRET}", "--set", "replicaof=10.0.2.100 6379", qemu=("-set", route))
        with primary.accept()[0] as link:
            assert b"AUTH" in link.recv(100)
            link.sendall(f"-ERR unknown command 'AUTH', with args beginning with: '{SECRET}' \r\n".encode())
            appliance.wait_for("is down: .*unknown command 'AUTH'")
    assert SECRET not in appliance.log


def test_the_generated_password_is_not_in_the_consoles_log(boot: Callable[..., Appliance]) -> None:
    appliance = boot("--set", "protected-mode=yes")
    password = appliance.wait_for(r"use this password: (\w+)$")[1]
    log = Console(appliance).request("GET", "/api/log", {"Authorization": f"Bearer {password}"}).body.decode()
    assert "ready on" in log and password not in log


def test_output_that_goes_to_a_file_has_the_place_of_the_generated_password(volume: Path) -> None:
    log, place, victim = volume.with_name("log"), Path(f"{volume}.password"), volume.with_name("victim")
    place.symlink_to(victim)
    flags = ("--volume", volume, "--port", "0", "--isolate", "--set", "protected-mode=yes")
    with log.open("w") as output, subprocess.Popen([PAVO, "run", *flags], stdout=output) as process:
        try:
            wait_until(lambda: "listening on" in log.read_text(), "the guest to serve")
            password, [port] = place.read_text().strip(), re.findall(r"listening on \S+:(\d+)", log.read_text())
            replies = Client(("127.0.0.1", int(port))).pipeline([("AUTH", password), ("PING",)])
        finally:
            process.kill()
    assert replies == ["OK", "PONG"]
    assert str(place) in log.read_text() and password not in log.read_text()
    assert place.stat().st_mode & 0o777 == 0o600 and not victim.exists()
