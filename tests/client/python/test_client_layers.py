"""The imports of the Python package point one way, and the package can be moved as a whole."""

import ast
import graphlib
import os
import shutil
import sys
from pathlib import Path

import h5writerd
import harness

PACKAGE = Path(h5writerd.__file__).parent

# What each subpackage may import, besides itself and BASE.
BASE = {"_errors", "_log", "_ranges", "_wire"}
ALLOWED = {
    "_startup": {"_h5py"},
    "_h5py": {"_connection", "_concurrency"},
    "_client": {"_connection", "_arrays", "_concurrency"},
    "_local": {"_arrays"},
    "_connection": {"_concurrency"},
    "_arrays": {"_concurrency"},
    "_concurrency": set(),
}


def imports():
    """For each module of the package, the others that it imports, also inside functions."""
    files = {
        ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts): file
        for file in PACKAGE.rglob("*.py")
    }
    files = {name.removesuffix(".__init__"): file for name, file in files.items()}
    graph = {}
    for name, file in files.items():
        found = set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{name} has a relative import"
                for alias in node.names:
                    submodule = f"{node.module}.{alias.name}"
                    found.add(submodule if submodule in files else node.module)
        graph[name] = found & files.keys()
    return graph


def part_of(module):
    return module.removeprefix("h5writerd.").partition(".")[0]


def test_no_modules_import_each_other_in_a_circle():
    graph = imports()
    order = list(graphlib.TopologicalSorter(graph).static_order())  # or CycleError names one
    assert order.index("h5writerd._errors") < order.index("h5writerd")


def test_a_subpackage_imports_only_the_layers_below_it():
    assert {file.parent.name for file in PACKAGE.glob("*/*.py")} == ALLOWED.keys()
    for module, imported in imports().items():
        part = part_of(module)
        if part in ALLOWED or part in BASE:
            allowed = {part, *BASE, *ALLOWED.get(part, ())}
            assert set(map(part_of, imported)) <= allowed, module


def test_the_daemon_beside_the_package_is_the_one_that_starts(tmp_path, path, monkeypatch):
    copy = shutil.copytree(PACKAGE, tmp_path / "h5writerd")
    (copy / "h5writerd").symlink_to(harness.DAEMON)
    monkeypatch.delenv("H5WRITERD_DAEMON")
    code = """
import sys, h5writerd
with h5writerd.open(sys.argv[1]) as store:
    print(open(f"/proc/{store.status()['pid']}/cmdline").read().partition("\\0")[0])
"""
    shown = harness.run(sys.executable, "-c", code, path, env={"PYTHONPATH": os.fspath(tmp_path)})
    assert shown.stdout.strip() == str(copy / "h5writerd")
