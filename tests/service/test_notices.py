"""What is shipped carries the notices of the code in it."""

import os
import re
import subprocess
from pathlib import Path

from harness import BUILD

NOTICES = BUILD / "NOTICES.txt"


def texts_of(notices: str, title: str) -> str:
    [numbers] = re.findall(rf"^{title}\b.*: text (.*)", notices, re.MULTILINE)
    texts = re.split(r"^=+ Text \d+ =+$", notices, flags=re.MULTILINE)
    return "".join(texts[int(number)] for number in numbers.split(", "))


def test_each_kind_of_code_has_its_own_notice() -> None:
    notices = NOTICES.read_text()
    for title, words in {
        "The crate smoltcp": "smoltcp contributors",
        "The crate tokio": "Tokio Contributors",
        "The crate acpi": "Permission is hereby granted",
        "The npm package preact": "Jason Miller",
        "The standard library of rustc": "The Rust Project Developers",
        "Lua": "PUC-Rio",
        "hiredis": "Salvatore Sanfilippo",
        "musl": "Rich Felker",
        "GRUB": "GNU GENERAL PUBLIC LICENSE",
    }.items():
        assert words in texts_of(notices, title), title
    assert not re.search(r"^The (crate|npm package) (pavo-\S+|loom|cc|vite) ", notices, re.MULTILINE)


def test_every_crate_whose_source_the_command_names_is_listed() -> None:
    """A panic's message has the path of its file."""
    named = set(re.findall(rb"/registry/src/[^/]+/([\w-]+)-(\d+\.\d+\.\d+)[^/]*/", (BUILD / "pavo").read_bytes()))
    listed = set(re.findall(rb"^The crate (\S+) (\d+\.\d+\.\d+)", NOTICES.read_bytes(), re.MULTILINE))
    assert len(named) > 10 and named <= listed


def test_the_package_and_the_disk_image_have_them(package: Path, tmp_path: Path) -> None:
    subprocess.run(["dpkg-deb", "--extract", package, tmp_path], check=True)
    on_disk = subprocess.check_output(["mtype", "-i", f"{BUILD}/pavo.img@@1M", "::NOTICES.txt"])
    assert on_disk == (tmp_path / "usr/share/doc/pavo/NOTICES.txt").read_bytes() == NOTICES.read_bytes()


def test_spdk_is_listed_when_it_is_linked(tmp_path: Path) -> None:
    (headers := tmp_path / "include/spdk").mkdir(parents=True)
    (headers / "nvme.h").write_text("/*\n *   Copyright (C) 2015 A Holder. All rights reserved.\n */\n")
    script, env = BUILD.parent / "packaging/notices.py", {**os.environ, "SPDK_DIR": str(tmp_path)}
    texts = texts_of(subprocess.check_output([script], env=env, text=True), "SPDK")
    assert "2015 A Holder" in texts and "Redistribution and use" in texts
