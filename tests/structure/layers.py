"""Checks that a crate's folders are layers.

The crate's first page lists them, highest first:

    //! - `commands/`: what it is for.
    //! - `log/`, `state.rs`: one layer, whose parts may use each other.

Code may name only its own layer and those below it. What the crate's root re-exports counts as the module that it comes
from, and what the root itself defines is above every layer. Only paths are followed, so a call of a method is not seen.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

NAME = r"`\w+(?:/|\.rs)`"
LAYER = re.compile(rf"^//! - ({NAME}(?:,\s+(?://!\s+)?{NAME})*):\s", re.MULTILINE)
LEXEME = re.compile(
    r"""(?P<ignored> //[^\n]* | /\*.*?\*/
                   | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | [bc]?"(?:\\.|[^"\\])*" | b?'(?:\\.[^']*|[^'\\])' )
        | \w+ | :: | \S""",
    re.VERBOSE | re.DOTALL,
)
TEST_ONLY = ["#", "[", "cfg", "(", "test", ")", "]"]


@dataclass
class Source:
    """A file's tokens, without comments and literals, and where each starts."""

    text: str
    tokens: list[str]
    offsets: list[int]

    @classmethod
    def read(cls, path: Path) -> "Source":
        text = path.read_text()
        found = [match for match in LEXEME.finditer(text) if not match["ignored"]]
        return cls(text, [match[0] for match in found] + [""], [match.start() for match in found])

    def line(self, at: int) -> int:
        return self.text.count("\n", 0, self.offsets[at]) + 1

    def end_of_item(self, at: int) -> int:
        """The position after the first `;` or block."""
        depth = 0
        for end in range(at, len(self.tokens)):
            depth += {"{": 1, "}": -1}.get(self.tokens[end], 0)
            if depth == 0 and self.tokens[end] in (";", "}"):
                return end + 1
        return len(self.tokens)

    def test_module(self, at: int) -> str | None:
        """The name of the module, if a `#[cfg(test)]` one starts here."""
        if self.tokens[at] != "#" or self.tokens[at : at + len(TEST_ONLY)] != TEST_ONLY:
            return None
        words = [token for token in self.tokens[at + len(TEST_ONLY) :][:7] if token not in ("(", ")")]
        words = [word for word in words if word not in ("pub", "crate", "super")]
        return words[1] if words[0] == "mod" else None

    def tree(self, at: int, prefix: tuple[str, ...] = ()) -> tuple[list[tuple[tuple[str, ...], str, int]], int]:
        """Each path of the `use` tree here, with its local name and position, and where the tree ends."""
        if self.tokens[at] == "{":
            paths = []
            while self.tokens[at] in ("{", ",") and self.tokens[at + 1] != "}":
                more, at = self.tree(at + 1, prefix)
                paths += more
            return paths, at + (1 if self.tokens[at] == "}" else 2)
        path = prefix if self.tokens[at] == "self" and prefix else (*prefix, self.tokens[at])
        if self.tokens[at + 1] == "::" and self.tokens[at + 2] != "<":
            return self.tree(at + 2, path)
        if self.tokens[at + 1] == "as":
            return [(path, self.tokens[at + 2], at)], at + 3
        return [(path, path[-1], at)], at + 1

    def names_from_root(self, depth: int) -> Iterator[tuple[str, int]]:
        """What a module so far below the root names in the root, and on which line."""
        at, inner_ends = 0, list[int]()
        while at < len(self.offsets):
            token = self.tokens[at]
            if self.test_module(at):
                at = self.end_of_item(at)
            elif (
                token in ("crate", "super") and self.tokens[at + 1] == "::" and self.tokens[at - 2 : at] != ["(", "in"]
            ):
                here = depth + sum(at < end for end in inner_ends)
                paths, at = self.tree(at)
                for path, _, position in paths:
                    steps = 1 if token == "crate" else here
                    if len(path) > steps and set(path[:steps]) == {token}:
                        yield path[steps], self.line(position)
            else:
                if token == "mod" and self.tokens[at + 2 : at + 3] == ["{"]:
                    inner_ends.append(self.end_of_item(at))
                at += 1


def has_folders(crate: Path) -> bool:
    return any((crate / "src").glob("*/**/*.rs"))


def only_for_tests(sources: dict[Path, Source]) -> list[Path]:
    """The files and folders, without `.rs`, that are declared by `#[cfg(test)] mod name;`."""
    return [
        (path.parent if path.stem in ("lib", "main", "mod") else path.with_suffix("")) / name
        for path, source in sources.items()
        for at, token in enumerate(source.tokens)
        if token == "#" and (name := source.test_module(at))
    ]


def origins(root: Source, modules: dict[Path, str], sources: dict[Path, Source]) -> dict[str, str | None]:
    """The module that each name in the crate's root comes from, or `None` for another crate."""
    found: dict[str, str | None] = {}
    for at, token in enumerate(root.tokens):
        if token == "use":
            for path, name, _ in root.tree(at + 1)[0]:
                first = path[1] if path[0] in ("crate", "self") else path[0]
                found[name] = first if first in modules.values() else None
    for file, module in modules.items():
        for name in re.findall(r"#\[macro_export\]\s*macro_rules! (\w+)", sources[file].text):
            found[name] = module
    return found | {module: module for module in modules.values()}


def problems(crate: Path) -> list[str]:
    src = crate / "src"
    root = src / "lib.rs" if (src / "lib.rs").exists() else src / "main.rs"
    sources = {path: Source.read(path) for path in sorted(src.rglob("*.rs"))}
    skipped = [src / "lib", src / "main", *only_for_tests(sources)]
    modules = {
        path: path.relative_to(src).parts[0].removesuffix(".rs")
        for path in sources
        if not any(path.with_suffix("").is_relative_to(other) for other in skipped)
    }
    shown = {module: f"{module}/" if (src / module).is_dir() else f"{module}.rs" for module in modules.values()}

    layers = [re.findall(r"`(.*?)`", names) for names in LAYER.findall(sources[root].text)]
    listed = [name for layer in layers for name in layer]
    found = [f"{root}: `{name}` is not in the list of layers" for name in shown.values() if name not in listed]
    found += [f"{root}: `{name}` is listed but does not exist" for name in listed if name not in shown.values()]
    found += [f"{root}: `{name}` is listed twice" for name in sorted(set(listed)) if listed.count(name) > 1]
    if found:
        return found

    rank = {name: number for number, layer in enumerate(layers) for name in layer} | {root.name: -1}
    origin = origins(sources[root], modules, sources)
    for path, module in modules.items():
        depth = len(path.relative_to(src).parts) - (path.name == "mod.rs")
        for name, line in sources[path].names_from_root(depth):
            used = root.name if name == "*" or name not in origin else shown[origin[name] or module]
            if rank[used] < rank[shown[module]]:
                found.append(f"{path}:{line}: `{shown[module]}` uses `{used}`, which is above it")
    return list(dict.fromkeys(found))
