"""Each runbook of docs/runbooks.md, run as it is printed there."""

import re
import subprocess
from collections.abc import Callable
from itertools import count, takewhile
from pathlib import Path
from random import Random

import pytest

from harness import BUILD, MIB
from harness.appliance import Appliance
from harness.waiting import wait_until
from service.host import Host

SECTIONS = re.split(r"^## ", (BUILD.parent / "docs/runbooks.md").read_text(), flags=re.MULTILINE)[1:]
RUNBOOKS = {text.partition("\n")[0]: re.findall(r"```sh\n(.*?)```", text, re.DOTALL) for text in SECTIONS}
VOLUME = "/var/lib/pavo/pavo.vol"
PASSWORD = "hunter2"
LOGIN = {"REDISCLI_AUTH": PASSWORD}


@pytest.fixture
def service(host: Host) -> Host:
    """It runs on a small volume, with a password, and has the key `k`."""
    host.run(f"""
        echo requirepass={PASSWORD} >>/etc/pavo/pavo.conf
        sed -i '/^PAVO_FLAGS/s/512M/128M --size 64M/' /etc/default/pavo
        systemctl start pavo
    """)
    assert cli(host, "SET k first") == "OK"
    return host


def cli(host: Host, command: str) -> str:
    return host.run(f"redis-cli -e {command}", **LOGIN).strip()


def next_release(package: Path, folder: Path) -> Path:
    """The same program under a later version, with a change to each file that its users edit."""
    subprocess.run(["dpkg-deb", "--raw-extract", package, root := folder / "next"], check=True)
    control = root / "DEBIAN/control"
    control.write_text(re.sub(r"(Version: .*)", r"\1+next", control.read_text()))
    for name in (root / "DEBIAN/conffiles").read_text().split():
        with open(f"{root}{name}", "a") as file:
            file.write("# New in this release.\n")
    subprocess.run(["dpkg-deb", "-Znone", "--build", root], check=True)
    return root.with_suffix(".deb")


def test_upgrade(service: Host, package: Path, tmp_path: Path) -> None:
    upgrade, go_back = RUNBOOKS["Upgrade"]
    service.run(upgrade, PACKAGE=next_release(package, tmp_path), **LOGIN)
    assert "+next" in service.run("dpkg-query --show pavo")
    assert service.connect()("PING").code == "NOAUTH"
    assert cli(service, "GETSET k second") == "first"
    service.run(go_back, OLD_PACKAGE=package, **LOGIN)
    assert "+next" not in service.run("dpkg-query --show pavo") and cli(service, "GET k") == "first"


def test_back_up_and_restore(service: Host, tmp_path: Path) -> None:
    back_up, restore = RUNBOOKS["Back up and restore"]
    service.run(back_up, BACKUP=(backup := tmp_path / "pavo.rdb"), **LOGIN)
    assert backup.stat().st_mode & 0o077 == 0
    cli(service, "MSET k second later 1")
    service.run(restore, BACKUP=backup, **LOGIN)
    assert (cli(service, "GET k"), cli(service, "DBSIZE")) == ("first", "1")
    service.path(VOLUME).unlink()
    service.run(restore, BACKUP=backup, **LOGIN)
    assert cli(service, "GETSET k third") == "first"


def test_replace_a_failed_replica(service: Host, boot: Callable[..., Appliance]) -> None:
    [replace] = RUNBOOKS["Replace a failed replica"]
    boot("--port", "7001", "--set", "requirepass=other", launcher=service.network.enter)
    primary = service.network.connect("127.0.0.1", 7001)
    assert primary.pipeline([("AUTH", "other"), ("SET", "k", "of the primary")]) == ["OK", "OK"]
    service.run(f"systemctl stop pavo; yes | head -c 1M | dd of={VOLUME} conv=notrunc")
    service.run("echo masterauth=other >>/etc/pavo/pavo.conf")
    service.run(replace, PRIMARY_HOST="127.0.0.1", PRIMARY_PORT="7001", **LOGIN)
    assert cli(service, "GET k") == "of the primary"
    assert primary("SET", "k", "later") == "OK"
    wait_until(lambda: cli(service, "GET k") == "later", "the replica to follow")


def test_grow_a_volume(service: Host) -> None:
    [grow] = RUNBOOKS["Grow a volume"]
    for size in ("200M", "100M"):
        assert service.run(grow, SIZE=size, **LOGIN).strip() == f"volume_size_bytes:{200 * MIB}"
    assert cli(service, "GET k") == "first"


def test_a_full_volume(service: Host) -> None:
    list_snapshots, drop, delete = RUNBOOKS["A full volume"]
    client, value = service.connect(), Random(1).randbytes(60_000)
    assert client("AUTH", PASSWORD) == "OK"
    stored = sum(1 for _ in takewhile(lambda number: client("SET", f"report: '{number}", value) == "OK", count()))
    assert stored > 100 and client("SET", "one more", value).code == "OOM"
    assert client("PAVO.SNAPSHOT", "CREATE", "nightly") == "OK"
    assert "nightly" in service.run(list_snapshots, **LOGIN)
    service.run(drop, SNAPSHOT="nightly", **LOGIN)
    service.run(delete, PATTERN="report:*", **LOGIN)
    wait_until(lambda: client("SET", "one more", value) == "OK", "writes to resume")
    assert sorted(client("KEYS", "*")) == [b"k", b"one more"]


def test_a_lost_password(service: Host) -> None:
    [reset] = RUNBOOKS["A lost password"]
    assert cli(service, "ACL SETUSER default resetpass '>forgotten' off") == "OK"
    service.run(reset)
    [password] = re.findall(r"^requirepass=(.*)", service.path("/etc/pavo/pavo.conf").read_text(), re.MULTILINE)
    assert len(password) == 32 and password not in service.log
    service.run("sed -i /^requirepass/d /etc/pavo/pavo.conf; systemctl restart pavo")
    client = service.connect()
    assert [client("AUTH", old).code for old in (PASSWORD, "forgotten")] == ["WRONGPASS"] * 2
    assert client.pipeline([("AUTH", password), ("GET", "k")]) == ["OK", b"first"]


def test_every_runbook_has_a_test() -> None:
    assert {f"test_{title.lower().replace(' ', '_')}" for title in RUNBOOKS} <= set(globals())
