"""The client's ways on other systems, as far as Linux can take them. See also tests/windows."""

import fcntl
import os
import select
import socket
import sys
import time

import h5py
import numpy as np
import pytest

import h5writerd
from h5writerd._concurrency import polling
from h5writerd._connection import paths, runtime


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_a_socket_is_reached_however_long_its_path(tmp_path, monkeypatch, platform):
    (folder := tmp_path / ("x" * 120)).mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "platform", platform)
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("s.sock")
        server.listen()
        with runtime.short_path(str(folder / "s.sock")) as short:
            assert short.startswith("/proc/") == (platform == "linux")
            client.connect(short)
        assert client.getpeername() == "s.sock"
        assert not os.path.lexists(short)


@pytest.mark.parametrize("name", ["link/é.h5", "link/absent/new.h5", "/"])
def test_macos_takes_the_name_of_a_file_from_libc(tmp_path, monkeypatch, name):
    """A link stands for a name in another case, which libc resolves there and Python does not."""
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "é.h5").touch()
    (tmp_path / "link").symlink_to("folder")
    expected = os.path.realpath(tmp_path / name)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(os.path, "realpath", os.path.abspath)
        assert paths.real(str(tmp_path / name)) == expected


def test_a_reader_on_macos_turns_the_cache_off_without_linuxs_calls(path, monkeypatch):
    with h5py.File(path, "w") as file:
        file["x"] = values = np.arange(100_000)
    asked = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.delattr(os, "O_DIRECT")
        patch.delattr(os, "posix_fadvise")
        patch.setattr(fcntl, "F_NOCACHE", 48, raising=False)
        patch.setattr(fcntl, "fcntl", lambda _, *command: asked.append(command))
        with h5writerd.Reader(path) as reader:
            assert np.array_equal(reader["x"][:], values)
    assert asked == [(48, 1)]


def test_a_wait_for_no_socket_does_not_spin_where_select_refuses_it(monkeypatch):
    def refuse(*_):
        raise OSError(10022, "An invalid argument was supplied")

    monkeypatch.delattr(select, "poll")
    monkeypatch.setattr(select, "select", refuse)
    began = time.monotonic()
    assert polling.poller([]).poll(20) == []
    assert time.monotonic() - began >= 0.02
