"""`pavo run --settings`."""

from collections.abc import Callable
from pathlib import Path

import pytest

from harness.appliance import Appliance, refusal

PASSWORD = "é=a#b 100%41"
TEXT = f"# Café\nrequirepass={PASSWORD}\n\nAppendFsync = everysec\ntimeout=7\n"
AS_WINDOWS_SAVES_IT = "\ufeff" + TEXT.replace("\n", "\r\n")


@pytest.mark.parametrize(("encoding", "loader"), [("utf-8", "direct"), ("utf-16-le", "direct"), ("utf-16-be", "bios")])
def test_a_file_reads_as_pavo_txt_does_and_set_wins(
    boot: Callable[..., Appliance], tmp_path: Path, encoding: str, loader: str
) -> None:
    (settings := tmp_path / "settings").write_bytes(AS_WINDOWS_SAVES_IT.encode(encoding))
    client = boot("--set", "timeout=900", "--settings", settings, "--boot", loader).connect()
    assert client("PING").code == "NOAUTH"
    assert client("AUTH", PASSWORD) == "OK"
    assert client("CONFIG", "GET", "appendfsync") == [b"appendfsync", b"everysec"]
    assert client("CONFIG", "GET", "timeout") == [b"timeout", b"900"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("requirepass hunter2", "write NAME=VALUE"),
        ("requirepass=hunter2 # mine", "a comment needs a line of its own"),
        ("ip=10.0.2.9/24 requirepass=hunter2", "ip is not ADDRESS/PREFIX"),
        ("requirepas=hunter2", "unknown setting 'requirepas'"),
        ("requirepass=" + "hunter2" * 1000, "bad value for setting 'requirepass'"),
    ],
    ids=["form", "comment", "by-the-host", "name", "value"],
)
def test_a_refusal_names_the_file_and_the_line_but_not_the_value(volume: Path, line: str, cause: str) -> None:
    (settings := volume.with_name("settings")).write_text(f"# First\ntimeout=1\n\n{line}\n")
    message = refusal(volume, "--settings", settings, "--set", "timeout=2")
    assert f'"{settings}" line 4: {cause}' in message
    assert "hunter2" not in message


def test_a_file_that_cannot_be_read(volume: Path) -> None:
    assert "No such file" in refusal(volume, "--settings", volume.with_name("missing"))
    assert "Is a directory" in refusal(volume, "--settings", volume.parent)
    assert "longer than 65536 bytes" in refusal(volume, "--settings", "/dev/zero")


def test_format_in_the_file_spares_a_pavo_volume(boot: Callable[..., Appliance], tmp_path: Path) -> None:
    first = boot()
    assert first.connect()("SET", "k", "kept") == "OK"
    first.stop()
    (settings := tmp_path / "settings").write_text("format=pavo\n")
    assert boot("--settings", settings).connect()("GET", "k") == b"kept"
