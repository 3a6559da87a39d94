"""Fails if a crate's top-level modules use one another in a cycle, or if a crate is too large.

The compiler keeps the order of the crates, but it allows cycles inside one.
"""

import re
import sys
import tomllib
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

MAX_LINES = 16_000
ROOT = "lib"


def use_paths(tree: str) -> Iterator[list[str]]:
    """The paths that a tree such as `a::{b, c::{d as e}}` names."""
    prefixes: list[list[str]] = [[]]
    path: list[str] = []
    for token in [*re.findall(r"\w+|[{},*]", re.sub(r"\w+\s+as\s+", "", tree)), ","]:
        if token == "{":
            prefixes.append(prefixes[-1] + path)
            path = []
        elif token in ",}":
            if path:
                yield prefixes[-1] + path
            path = []
            if token == "}":
                prefixes.pop()
        else:
            path.append(token)


def product_code(file: Path) -> str:
    """The file without its comments and its unit tests."""
    if file.stem == "tests" or file.parent.name == "tests":
        return ""
    code = re.split(r"#\[cfg\(test\)\]\s*mod tests \{", file.read_text())[0]
    return re.sub(r"//.*", "", code)


def names_from_root(code: str, depth: int) -> Iterator[str]:
    """The first segment of each path that starts at the crate's root."""
    root = r"(?<![\w:])(?:crate::|" + "super::" * depth + ")"
    for tree in re.findall(root + r"(\{[^;]*\}|\w+)", code):
        yield from (path[0] for path in use_paths(tree))


def module_graph(source: Path) -> dict[str, set[str]]:
    """The modules that each top-level module uses. Items of lib.rs count as a module too."""
    graph: dict[str, set[str]] = {entry.stem: set() for entry in source.iterdir()}
    root_code = product_code(source / "lib.rs")
    exports = re.findall(
        r"^pub(?:\(crate\))? use (?:crate::|self::)?([^;]*);", root_code, re.MULTILINE
    )
    home = {path[-1]: path[0] for tree in exports for path in use_paths(tree)}
    graph[ROOT] = set(graph) - {ROOT, "main"}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        depth = len(parts) - (parts[-1] == "mod")
        is_other_program = (source / parts[0] / "main.rs").exists()
        if parts[0] not in (ROOT, "main") and not is_other_program:
            names = names_from_root(product_code(file), depth)
            used = {name if name in graph else home.get(name, ROOT) for name in names}
            graph[parts[0]] |= used - {parts[0]}
    return graph


def faults(source: Path) -> Iterator[str]:
    lines = sum(product_code(file).count("\n") for file in source.rglob("*.rs"))
    if lines > MAX_LINES:
        yield f"has {lines} lines, more than {MAX_LINES}; move a layer into a crate of its own"
    try:
        TopologicalSorter(module_graph(source)).prepare()
    except CycleError as error:
        cycle = " uses ".join(reversed(error.args[1]))
        yield f"has a cycle: {cycle}; move what they share into a module below them"


def main() -> int:
    crates = tomllib.loads(Path("Cargo.toml").read_text())["workspace"]["default-members"]
    found = [f"{crate} {fault}" for crate in crates for fault in faults(Path(crate) / "src")]
    print(*found, sep="\n", end="\n" if found else "", file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
