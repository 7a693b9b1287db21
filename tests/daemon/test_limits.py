"""Under a limit of the system, a daemon and its clients work or else name the cause."""

import os
import sys

import h5py
import numpy as np
import pytest

import h5writerd
import harness
from harness import CTL, DAEMON, run
from raw import MIB

needs_plain_build = pytest.mark.skipif(
    b"san.so" in DAEMON.read_bytes(), reason="a sanitizer needs terabytes of address space"
)


def limited_daemon(tmp_path, monkeypatch, limit):
    """Makes clients start their daemons under a limit of prlimit's."""
    wrapper = tmp_path / "limited"
    wrapper.write_text(f"#!/bin/sh\nexec prlimit {limit} '{DAEMON}' \"$@\"\n")
    wrapper.chmod(0o755)
    monkeypatch.setenv("H5WRITERD_DAEMON", str(wrapper))


@pytest.mark.parametrize("limit", [8, 16, 22, 23, 30])
def test_with_few_descriptors_it_serves_or_refuses_to_start(path, tmp_path, monkeypatch, limit):
    limited_daemon(tmp_path, monkeypatch, f"--nofile={limit}")
    try:
        store = h5writerd.open(path)
    except h5writerd.Rejected as refusal:
        assert limit < 24 and f"limit of {limit} open file" in str(refusal)
        assert not path.exists()
        return
    with store:
        pid = store.status()["pid"]
        for i in range(10):  # enough to have the manifest compacted
            store.attrs["a"] = np.full(MIB, i, "u1")
        store.put(0, x=np.ones(MIB))
        assert store.status()["pid"] == pid
    with h5py.File(path) as file:
        assert file["x"][0].all()


@needs_plain_build
@pytest.mark.parametrize("mebibytes", [10, 60, 100])
def test_with_little_address_space_it_serves_or_names_the_cause(
    path, tmp_path, monkeypatch, mebibytes
):
    limited_daemon(tmp_path, monkeypatch, f"--as={mebibytes * MIB}")
    causes = "ulimit -v", "error while loading shared libraries"
    try:
        with h5writerd.open(path) as store:
            store.put(0, x=np.ones(MIB))
    except h5writerd.Error as refusal:
        assert any(cause in str(refusal) for cause in causes), refusal
        np.save(tmp_path / "a.npy", np.ones(3))
        command = CTL, "import", tmp_path / "a.npy", "--dataset", "x", "--store", path
        said = run(*command, status=None).stderr
        assert any(cause in said for cause in causes), said
    else:
        with h5py.File(path) as file:
            assert file["x"][0].all()


NO_THREADS = """
import os, sys, threading, h5writerd
threading.stack_size(1 << 46)
with h5writerd.open(sys.argv[1]) as store:
    os.kill(first := store.status()["pid"], 9)
    store.put(0, x=7)
    second = store.status()["pid"]
assert first != second and not any(os.path.exists(f"/proc/{pid}") for pid in (first, second))
"""


def test_a_process_without_threads_starts_restarts_and_reaps_its_daemon(path):
    run(sys.executable, "-W", "error", "-c", NO_THREADS, path)
    with h5py.File(path) as file:
        assert list(file["x"]) == [7]


def test_an_interrupt_at_any_line_of_a_start_comes_through_and_harms_nothing(tmp_path):
    interrupt = TimeoutError  # as from a signal handler. It is easier to swallow than Ctrl-C.
    ours = ("private_daemon.py", "runtime.py", "address.py", "dial.py", "peer.py")
    ours += ("signals.py", "_log.py")
    seen, fired = set(), []

    def interrupt_once_at_each_line(frame, event, _):
        place = os.path.basename(frame.f_code.co_filename), frame.f_lineno
        if place[0] not in ours:
            return None
        if event == "line" and place not in seen:
            seen.add(place)
            fired.append(place)
            raise interrupt
        return interrupt_once_at_each_line

    for attempt in range(1000):
        path = tmp_path / f"{attempt}.h5"
        fired.clear()
        sys.settrace(interrupt_once_at_each_line)
        try:
            store = h5writerd.open(path)
        except interrupt:
            store = None
        finally:
            sys.settrace(None)
        if store is not None:
            assert not fired, "the interrupt was swallowed"
            store.close()
            break
        if harness.daemon_pid(path):
            with h5writerd.open(path) as store:
                assert store.append(x=1) == 0
    assert len(seen) > 100
