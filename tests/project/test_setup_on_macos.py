"""What `pip install` does on a Mac. setup.py is told that it is on one, with a Homebrew of ours."""

import os
import shutil
import sys
import zipfile

import pytest

from harness import ROOT, run

AS_ON_MACOS = """
import ctypes.util  # which on a Mac loads a module that Debian's Python lacks
import sys, sysconfig, setuptools.build_meta, setuptools.command.bdist_wheel
sysconfig.get_config_vars()
sys.platform = "darwin"
setuptools.build_meta.build_wheel("dist")
"""
FORMULAS = next(
    line.split()[1:]
    for line in (ROOT / "scripts/lib/packages.txt").read_text().splitlines()
    if line.startswith("homebrew ")
)
# A real build takes a minute, and scripts/check-macos makes one.
CONFIGURE = r"""printf 'h5writerd h5writerctl:\n\techo %s >$@\n' \
    "$CPPFLAGS $LDFLAGS $PKG_CONFIG_PATH" >Makefile"""


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def source(tmp_path):
    source = tmp_path / "source"
    for name in ("setup.py", "pyproject.toml", "README.md", "scripts/lib/packages.txt"):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    shutil.copytree(ROOT / "client/python/h5writerd", source / "client/python/h5writerd")
    write_program(source / "configure", CONFIGURE)
    return source


@pytest.fixture
def homebrew(tmp_path, monkeypatch):
    prefix = tmp_path / "homebrew"
    write_program(prefix / "bin/brew", f'[ "$*" = --prefix ] && echo {prefix}')
    write_program(prefix / "bin/glibtoolize", "")
    for name in FORMULAS:
        (prefix / "opt" / name).mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{prefix}/bin:{os.defpath}")
    monkeypatch.delenv("H5WRITERD_CLIENT_ONLY", raising=False)
    return prefix


def build(source, status=0):
    """What it says. In a session of its own, it cannot write to the terminal of the tests."""
    command = [sys.executable, "-c", AS_ON_MACOS]
    return run(*command, cwd=source, status=status, start_new_session=True).stderr


def programs(source):
    [wheel] = (source / "dist").iterdir()
    with zipfile.ZipFile(wheel) as files:
        assert "h5writerd/__init__.py" in files.namelist()
        found = [name for name in files.namelist() if ".data/scripts/" in name]
        return {os.path.basename(name): files.read(name).decode() for name in found}


def test_the_programs_are_built_with_homebrews_libraries(source, homebrew):
    assert "only the client" not in build(source)
    built = programs(source)
    assert built.keys() == {"h5writerd", "h5writerctl"}
    for flag in ("-I{}/liblzf/include", "-L{}/liblzf/lib", "{}/hdf5/lib/pkgconfig"):
        assert flag.format(homebrew / "opt") in built["h5writerd"]


def test_a_missing_library_is_named_and_the_client_installed_alone(source, homebrew):
    (homebrew / "opt/jansson").rmdir()
    said = build(source)
    assert "installing only the client" in said and "  brew install jansson\n" in said
    assert programs(source) == {}


def test_without_homebrew_the_client_is_installed_alone(source, homebrew):
    (homebrew / "bin/brew").unlink()
    assert "they need Homebrew" in build(source)
    assert programs(source) == {}


def test_a_failed_build_is_an_error_that_names_the_ways_out(source, homebrew):
    write_program(source / "configure", "exit 1")
    said = build(source, status=1)
    assert "brew install" in said and "H5WRITERD_CLIENT_ONLY=1" in said
