"""usage: check_structure.py ROOT BUILD

Checks that the product's C keeps to its layers, that no files call each other in a circle, and
that only base/os/ uses what differs between systems. Calls are read from the objects in BUILD.
"""

import re
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

# Each folder may use those listed for it, and whatever they may use.
LAYERS = {
    "client/ctl": ["rescue", "client/c"],
    "client/c": ["proto"],
    "rescue": ["daemon/api", "daemon/adopt"],
    "daemon": ["daemon/server"],
    "daemon/server": ["daemon/api", "daemon/adopt"],
    "daemon/api": ["daemon/store", "daemon/journal"],
    "daemon/journal": ["base"],
    "daemon/adopt": ["daemon/store"],
    "daemon/store": ["daemon/h5"],
    "daemon/h5": ["daemon/format"],
    "daemon/format": ["daemon/catalog"],
    "daemon/catalog": ["proto"],
    "proto": ["base"],
    "base": ["base/os"],
    "base/os": [],
}
SYSTEM_LAYER = "base/os"
WORKERS = "base/workers.c"

COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.S)
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*([<"])([^>"]+)', re.M)
SYSTEM_PATH = re.compile(r"(?<![\w/.])/(?:proc|sys|dev(?!/null))\b[\w/]*")
# The names that glibc's headers put in place of a function's own, such as __pread64_chk.
GLIBC_ALIAS = re.compile(r"(?:__(?:isoc\d+_|xpg_)|__(?=\w+_(?:chk|2)$))?(\w+?)(?:64)?(?:_chk|_2)?")


@dataclass
class Source:
    path: str
    text: str  # with its comments blanked
    code: str  # with its literals blanked too
    defined: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)  # symbols that it does not define

    @property
    def layer(self) -> str:
        return str(Path(self.path).parent)

    def place(self, offset: int) -> str:
        line = self.text.count("\n", 0, offset) + 1
        return f"{self.path}:{line}"

    def place_of(self, name: str) -> str:
        """Has no line if the name comes from a macro or an inline function."""
        found = re.search(rf"\b{re.escape(name)}\b", self.code)
        return self.place(found.start()) if found else self.path


Tree = dict[str, Source]
Calls = dict[str, dict[str, str]]  # for each file, the files that it uses, and a symbol of each


def read_source(root: Path, path: Path) -> Source:
    def blank(found: re.Match[str]) -> str:
        return re.sub(r"[^\n]", " ", found[0])

    def blank_comment(found: re.Match[str]) -> str:
        return blank(found) if found[0].startswith("/") else found[0]

    text = path.read_text(encoding="utf-8")
    return Source(
        str(path.relative_to(root)),
        COMMENT_OR_LITERAL.sub(blank_comment, text),
        COMMENT_OR_LITERAL.sub(blank, text),
    )


def read_tree(root: Path) -> Tree:
    tops = {layer.split("/")[0] for layer in LAYERS}
    paths = sorted(path for top in tops for path in (root / top).rglob("*.[ch]"))
    return {source.path: source for source in (read_source(root, path) for path in paths)}


def read_objects(root: Path, build: Path, tree: Tree) -> list[str]:
    """Fills in the symbols, and returns the files that have no current object.

    It goes from sources to objects, so the object of a removed file does not count.
    """
    objects = {}
    unbuilt = []
    for path, source in tree.items():
        if not path.endswith(".c"):
            continue
        plain = (build / path).with_suffix(".o")
        found = [each for each in (plain, plain.parent / ".libs" / plain.name) if each.exists()]
        newest = max(found, key=lambda each: each.stat().st_mtime, default=None)
        if newest is not None and newest.stat().st_mtime >= (root / path).stat().st_mtime:
            objects[str(newest)] = source
        elif source.layer != SYSTEM_LAYER:  # where some files are for other systems
            unbuilt.append(path)
    if objects:
        for line in subprocess.check_output(["nm", "-APg", *objects], text=True).splitlines():
            name, entry = line.rsplit(": ", 1)
            symbol, kind = entry.split()[:2]
            (objects[name].used if kind in "Uvw" else objects[name].defined).add(symbol)
    return unbuilt


@cache
def portable(section: str) -> re.Pattern[str]:
    """Matches the names in a section of portable.txt."""
    text = re.sub(r"#.*", "", Path(__file__).with_name("portable.txt").read_text(encoding="utf-8"))
    words = text.split(f"[{section}]")[1].split("[")[0].split()
    return re.compile("|".join(re.escape(word).replace(r"\*", ".*") for word in words))


@cache
def may_use(layer: str, other: str) -> bool:
    return layer == other or any(may_use(below, other) for below in LAYERS.get(layer, []))


def may_include(source: Source, header: str) -> bool:
    """For the header of a library."""
    if header == "hdf5.h" or fnmatchcase(header, "H5*.h"):
        return source.layer == "daemon/h5"
    # The C client does without libuv. It does not link the workers.
    return header != "uv.h" or may_use(source.layer, "daemon/store") or source.path == WORKERS


def headers_behind(header: str, tree: Tree) -> set[str]:
    """A header, and all that it includes in turn."""
    found = {header}
    waiting = [header]
    while waiting:
        if (source := tree.get(waiting.pop())) is not None:
            further = {name for _, name in INCLUDE.findall(source.text)} - found
            found |= further
            waiting += further
    return found


def check_includes(source: Source, tree: Tree) -> Iterator[str]:
    layer = source.layer
    if layer not in LAYERS:
        yield f"{source.path}: {layer} is not a layer. Add it to LAYERS in {Path(__file__).name}"
        return
    for include in INCLUDE.finditer(source.text):
        opening, header = include.groups()
        place = source.place(include.start())
        if header in tree and not may_use(layer, tree[header].layer):
            yield f"{place}: {layer} may not include {header}"
            continue
        if opening == '"' and header not in tree and header != "config.h":
            yield f"{place}: {header} is not the path of a header of the product"
        for behind in sorted(headers_behind(header, tree)):
            if not may_include(source, behind):
                route = "" if behind == header else f", which {header} brings"
                yield f"{place}: {layer} may not include {behind}{route}"


def find_calls(tree: Tree) -> Calls:
    """A symbol that two programs define counts where the caller's layer can reach it."""
    definers: dict[str, list[Source]] = {}
    for source in tree.values():
        for symbol in source.defined:
            definers.setdefault(symbol, []).append(source)
    calls: Calls = {path: {} for path in tree}
    for path, source in tree.items():
        for symbol in sorted(source.used & definers.keys()):
            reachable = [each for each in definers[symbol] if may_use(source.layer, each.layer)]
            for callee in reachable or definers[symbol]:
                calls[path].setdefault(callee.path, symbol)
    return calls


def shortest_circle(start: str, calls: Calls) -> list[str]:
    """From `start` back to it, with both ends, or empty."""
    routes = deque([[start]])
    seen = set()
    while routes:
        route = routes.popleft()
        for callee in calls[route[-1]]:
            if callee == start:
                return [*route, start]
            if callee not in seen:
                seen.add(callee)
                routes.append([*route, callee])
    return []


def check_calls(tree: Tree) -> Iterator[str]:
    calls = find_calls(tree)

    def describe(caller: str, callee: str) -> str:
        symbol = calls[caller][callee]
        return f"{tree[caller].place_of(symbol)}: uses {symbol} of {callee}"

    reported: set[str] = set()
    for path, source in tree.items():
        for callee in calls[path]:
            if not may_use(source.layer, tree[callee].layer):
                yield f"{describe(path, callee)}, against the layers"
        if path not in reported and (circle := shortest_circle(path, calls)):
            reported.update(circle)
            steps = map(describe, circle, circle[1:])
            yield "\n    ".join([f"{path}: these files call each other in a circle:", *steps])


def own_constants(tree: Tree) -> set[str]:
    code = "\n".join(source.code for source in tree.values() if source.layer != SYSTEM_LAYER)
    enumerations = ",".join(re.findall(r"\benum\b[\s\w]*\{([^}]*)\}", code))
    macros = re.findall(r"#\s*define\s+(\w+)", code)
    return {*macros, *re.findall(r"(?:^|,)\s*(\w+)", enumerations)}


def system_specifics(source: Source, tree: Tree, own: set[str]) -> Iterator[tuple[str, str]]:
    """The place and the name of each. `own` has the product's symbols and constants."""
    for include in INCLUDE.finditer(source.text):
        opening, header = include.groups()
        if opening == "<" and header not in tree and not portable("headers").fullmatch(header):
            yield source.place(include.start()), f"<{header}>"
    for symbol in sorted(source.used - own):
        alias = GLIBC_ALIAS.fullmatch(symbol)
        name = alias[1] if alias else symbol
        from_compiler = re.match(r"_[_A-Z]", name)
        if not from_compiler and not portable("symbols").fullmatch(name):
            yield source.place_of(name), name
    for name in sorted(set(re.findall(r"\w+", source.code)) - own):
        if portable("families").fullmatch(name) and not portable("constants").fullmatch(name):
            yield source.place_of(name), name
    for literal in COMMENT_OR_LITERAL.finditer(source.text):
        for path in SYSTEM_PATH.findall(literal[0]):
            yield source.place(literal.start()), path


def check_portability(tree: Tree) -> Iterator[str]:
    own = own_constants(tree).union(*(source.defined for source in tree.values()))
    for source in tree.values():
        if source.layer != SYSTEM_LAYER:
            for place, name in system_specifics(source, tree, own):
                yield f"{place}: {name} belongs in {SYSTEM_LAYER}/, or else in portable.txt"


def check(root: Path, build: Path) -> Iterator[str]:
    tree = read_tree(root)
    if not tree:
        yield f"{root}: found no C"
    for source in tree.values():
        yield from check_includes(source, tree)
    if unbuilt := read_objects(root, build, tree):
        for path in unbuilt:
            yield f"{path}: it has no current object, so no call was checked. Run make -C {build}"
        return
    yield from check_calls(tree)
    yield from check_portability(tree)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    faults = list(check(Path(sys.argv[1]), Path(sys.argv[2])))
    for fault in faults:
        print(fault)
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
