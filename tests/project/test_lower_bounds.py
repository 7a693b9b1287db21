"""A library that is too old is named at the start, and does not fail in the middle of the work."""

import importlib
import os
import sys

import pytest

from harness import ROOT, run


def refusal(folder, *arguments):
    return run(ROOT / "configure", *arguments, cwd=folder, status=1).stderr


def test_configure_refuses_an_old_jansson(tmp_path):
    (tmp_path / "jansson.pc").write_text("Name: Jansson\nDescription: old\nVersion: 2.13.1\n")
    search = f"PKG_CONFIG_PATH={tmp_path}:{os.environ.get('PKG_CONFIG_PATH', '')}"
    assert "jansson >= 2.14" in refusal(tmp_path, search)


def test_configure_refuses_an_old_glibc(tmp_path):
    header = tmp_path / "old.h"
    header.write_text("#include <features.h>\n#undef __GLIBC_MINOR__\n#define __GLIBC_MINOR__ 27\n")
    assert "glibc must be 2.28" in refusal(tmp_path, f"CPPFLAGS=-include {header}")


def test_configure_refuses_a_system_that_has_no_layer(tmp_path):
    assert "no native layer for freebsd" in refusal(tmp_path, "--host=x86_64-unknown-freebsd")


def test_the_sink_refuses_an_old_ray(monkeypatch):
    pytest.importorskip("ray.data", reason="needs ray: scripts/setup ray")
    monkeypatch.setattr("ray.__version__", "2.40.0")
    monkeypatch.delitem(sys.modules, "h5writerd.ray", raising=False)
    with pytest.raises(ImportError, match="Ray 2.41"):
        importlib.import_module("h5writerd.ray")
