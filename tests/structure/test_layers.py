"""In each crate of the product, a folder uses only those below it."""

from pathlib import Path

import pytest

from structure.layers import has_folders, problems

ROOT = Path(__file__).parents[2]
PRODUCT = ["kernel/*", "kvstore/*", "console/api", "images/*", "images/*/*"]
CRATES = sorted(file.parent for crates in PRODUCT for file in ROOT.glob(f"{crates}/Cargo.toml"))

FIRST_PAGE = """\
//! - `high/`: the top.
//! - `middle/`,
//!   `peer.rs`: one layer.
//! - `low.rs`: the bottom.
pub use high::{Thing, inner::Other as Renamed};
pub use low::Plain;
pub use other_crate::Foreign;
pub struct InRoot;
"""
FILES = {
    "lib.rs": FIRST_PAGE,
    "high/mod.rs": "#[macro_export]\nmacro_rules! shout { () => { $crate::low::f() } }",
    "middle/mod.rs": "",
    "middle/part.rs": "",
    "peer.rs": "",
    "low.rs": "",
}


@pytest.mark.parametrize("crate", [str(crate.relative_to(ROOT)) for crate in CRATES if has_folders(crate)])
def test_a_layer_uses_only_those_below_it(crate):
    found = problems(ROOT / crate)
    assert not found, "\n".join(found)


@pytest.fixture
def check(tmp_path):
    def check(changes):
        for name, text in (FILES | changes).items():
            (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "src" / name).write_text(text)
        return [problem.removeprefix(f"{tmp_path}/src/") for problem in problems(tmp_path)]

    return check


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("middle/part.rs", "use crate::high::Thing;"),
        ("middle/part.rs", "use crate::{low::{a, b as c}, high::{self}};"),
        ("middle/part.rs", "fn f<'a>(_: &'a u8) { g('\"', crate::high::h::<u8>(), \"\") }"),
        ("middle/part.rs", "use crate::Renamed;"),
        ("middle/part.rs", "fn f() { crate::shout!() }"),
        ("middle/part.rs", "use super::super::high;"),
        ("middle/part.rs", "use super::{sibling, super::Thing};"),
        ("middle/part.rs", "#[cfg(test)] mod tests { fn f() {} } use crate::high;"),
        ("middle/mod.rs", "use super::high;"),
        ("middle/mod.rs", "mod inner { use super::super::high; }"),
    ],
)
def test_an_upward_path_is_found(check, file, code):
    assert check({file: f"// First line.\n{code}"}) == [f"{file}:2: `middle/` uses `high/`, which is above it"]


@pytest.mark.parametrize("code", ["use crate::InRoot;", "use super::*;"])
def test_the_root_is_above_every_layer(check, code):
    assert check({"low.rs": code}) == ["low.rs:1: `low.rs` uses `lib.rs`, which is above it"]


def test_other_mentions_are_allowed(check):
    code = """
        /// See [`crate::high`].
        use crate::{Foreign, Plain, low, peer::Peer};
        use super::high;
        const TEXT: [&str; 2] = ["crate::high", r#"" crate::high"#];
        mod inner { use super::super::high; }
        #[cfg(test)]
        mod tests { use crate::high; }
    """
    tests = {"middle/mod.rs": "#[cfg(test)]\nmod model;", "middle/model.rs": "use crate::high;"}
    assert check({"middle/part.rs": code, "peer.rs": "use crate::middle;"} | tests) == []


def test_the_list_must_match_the_files(check):
    assert check({"lib.rs": FIRST_PAGE + "//! - `gone/`, `low.rs`: more.\n", "new.rs": ""}) == [
        "lib.rs: `new.rs` is not in the list of layers",
        "lib.rs: `gone/` is listed but does not exist",
        "lib.rs: `low.rs` is listed twice",
    ]
