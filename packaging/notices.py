#!/usr/bin/env python3
"""Prints the notices of the third-party code in the kernel, the disk image and the `pavo` command.

Crates come from Cargo's graph, and npm packages from what the console imports, so a new one needs no change here.
Code with no notice is an error. SPDK_DIR names the SPDK that was linked, if any.
"""

import html
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
WEB = ROOT / "console/web"
TRIPLE = "x86_64-unknown-linux-gnu"
# The crates that are shipped, with the flags that choose their dependencies.
PROGRAMS = {"pavo-appliance": "--cfg pavo_kernel", "pavo-cli": ""}
DEBIAN_PACKAGES = {"hiredis": "libhiredis-dev", "musl": "musl-dev", "GRUB": "grub-pc-bin"}
COMMON_LICENCES = Path("/usr/share/common-licenses")
NOTICE_NAME = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)


@dataclass(frozen=True)
class Part:
    title: str
    texts: list[str]


def output(*command: str, **env: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, env={**os.environ, **env}, text=True).strip()


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace").strip("\n")


def notices_in(folder: Path) -> list[str]:
    """At any depth, since a package may hold code of others."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.suffix not in (".rs", ".js"))
    return [read(path) for path in files if any(map(NOTICE_NAME.match, path.relative_to(folder).parts))]


def rust_docs() -> Path:
    return Path(output("rustc", "--print", "sysroot"), "share/doc/rust")


def standard_texts(expression: str) -> list[str]:
    """Of the licences that an SPDX expression names, as far as Rust comes with them."""
    folder = rust_docs() / "licenses"
    return [read(path) for name in re.findall(r"[\w.-]+", expression) if (path := folder / f"{name}.txt").is_file()]


def linked_crates() -> set[tuple[str, ...]]:
    tree = ("cargo", "tree", "--locked", "--quiet", "--target", TRIPLE, "--edges", "normal,no-proc-macro")
    listings = (output(*tree, "--prefix", "none", "-p", name, RUSTFLAGS=flags) for name, flags in PROGRAMS.items())
    return {tuple(line.split()[:2]) for listing in listings for line in listing.splitlines()}


def crate(package: dict[str, Any]) -> Part:
    title, licence = f"{package['name']} {package['version']}", package["license"] or "its own licence"
    texts = notices_in(Path(package["manifest_path"]).parent)
    if not texts and package["authors"]:
        title += f", by {', '.join(package['authors'])}"
    return Part(f"The crate {title} ({licence})", texts or standard_texts(licence))


def crates() -> Iterator[Part]:
    metadata = output("cargo", "metadata", "--locked", "--quiet", "--format-version=1", "--filter-platform", TRIPLE)
    linked = linked_crates()
    for package in json.loads(metadata)["packages"]:
        if package["source"] and (package["name"], f"v{package['version']}") in linked:
            yield crate(package)
        # These two crates' own notices do not cover what they carry.
        if package["name"] == "lua-src":
            [source] = Path(package["manifest_path"]).parent.glob("lua-5.1.*")
            yield Part(f"Lua {source.name[4:]}", re.findall(r"/\*{20,}\n(.*?)\n\*{20,}/", read(source / "lua.h"), re.S))
        if package["name"] == "noto-sans-mono-bitmap":
            yield Part("The font Noto Sans Mono, by the Noto project (OFL-1.1)", standard_texts("OFL-1.1"))


def rust_library() -> Part:
    page = read(rust_docs() / "COPYRIGHT-library.html").partition("<body>")[2]
    text = re.sub(r"\n\s*\n", "\n\n", html.unescape(re.sub(r"<[^>]*>", "", page))).strip()
    return Part(f"The standard library of {output('rustc', '--version')}", [text, *standard_texts("MIT Apache-2.0")])


def npm_packages() -> Iterator[Part]:
    """The lock file cannot tell these from the tools that bundle them."""
    locked = json.loads(read(WEB / "package-lock.json"))["packages"]
    sources = "\n".join(read(path) for path in (WEB / "src").rglob("*") if path.is_file())
    imported = re.findall(r"""\b(?:from|import)[ (]["']((?:@[\w.-]+/)?\w[\w.-]*)""", sources)
    waiting, seen = [f"node_modules/{name}" for name in sorted(imported)], set()
    while waiting:
        if (place := waiting.pop()) in locked and place not in seen:
            seen.add(place)
            name, package = place.rpartition("node_modules/")[2], locked[place]
            yield Part(f"The npm package {name} {package['version']}", notices_in(WEB / place))
            for needed in package.get("dependencies", {}):
                waiting += [f"node_modules/{needed}", f"{place}/node_modules/{needed}"]


def debian_package(name: str, package: str) -> Part:
    source = output("dpkg-query", "--show", "--showformat=${source:Package} ${source:Version}\n", package)
    text = read(Path("/usr/share/doc", package, "copyright"))
    cited = sorted(set(re.findall(rf"{COMMON_LICENCES}/([\w.-]*\w)", text)))
    title = f"{name}, whose source is the Debian source package {source.splitlines()[0]}"
    return Part(title, [text, *(read(COMMON_LICENCES / licence) for licence in cited)])


def spdk(root: Path) -> Part:
    """An installed one has no licence file, and only its headers name the holders."""
    headers = "\n".join(map(read, (root / "include/spdk").glob("*.h")))
    holders = "\n".join(sorted(set(re.findall(r"Copyright \(.*", headers))))
    files = [path for path in (root / "LICENSE", root / "licenses/bsd-3-clause.txt") if path.is_file()]
    terms = [read(path) for path in files] or [read(COMMON_LICENCES / "BSD").partition("\n\n")[2]]
    return Part("SPDK (BSD-3-Clause)", [holders, *terms])


def parts() -> Iterator[Part]:
    yield from crates()
    yield from npm_packages()
    yield from (debian_package(name, package) for name, package in DEBIAN_PACKAGES.items())
    if root := os.environ.get("SPDK_DIR"):
        yield spdk(Path(root))
    yield rust_library()


def document(all_parts: Iterable[Part]) -> str:
    """Many share a text, which is given once."""
    numbers: dict[str, int] = {}
    lines = ["Pavo contains the third-party code listed here. The numbered texts follow the list.", ""]
    for part in all_parts:
        if not part.texts or not all(part.texts):
            raise ValueError(f"no notice was found for this: {part.title}")
        cited = sorted({numbers.setdefault(text, len(numbers) + 1) for text in part.texts})
        lines.append(f"{part.title}: text {', '.join(map(str, cited))}")
    for text, number in numbers.items():
        lines += ["", f" Text {number} ".center(80, "="), "", text]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(document(parts()).encode())
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"packaging/notices.py: {error}")
