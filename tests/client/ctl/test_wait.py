"""`h5writerctl wait FILE && next` goes on only for a complete run."""

import os
import shutil
import signal
import subprocess

import h5py
import numpy as np
import pytest

import h5writerd
import harness
import ledger
from harness import ctl, ctl_json


def put(store, chunks):
    store.require_dataset("x", (4,), "i8")
    for i in chunks:
        store.put(i, x=i + 1)


def produce(target, chunks=range(4), **options):
    with h5writerd.open(target, **options) as store:
        put(store, chunks)


@pytest.fixture
def start_wait():
    """Starts `wait`, and returns once it has said that it waits, if `until_note` is set."""
    started = []

    def start(*arguments, until_note=False):
        command = [harness.CTL, "wait", *map(str, arguments)]
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        assert not until_note or "Waiting" in started[-1].stderr.readline()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def status_of(process):
    return process.wait(harness.PATIENCE)


def assert_goes_on_waiting(*arguments):
    assert "timed out" in ctl("wait", *arguments, "--timeout", 0, status=124).stderr


def assert_h5py_sees_all(path):
    with h5py.File(path) as file:
        assert file.attrs["h5writerd_complete"]
        assert list(file["x"]) == [1, 2, 3, 4]


def test_it_starts_before_the_folder_and_sleeps_through_the_whole_run(start_wait, tmp_path):
    path = tmp_path / "later" / "x.h5"
    wait = start_wait(path, until_note=True)
    wait.send_signal(signal.SIGSTOP)
    assert list(tmp_path.iterdir()) == []
    path.parent.mkdir()
    produce(path)
    wait.send_signal(signal.SIGCONT)
    assert status_of(wait) == 0


@pytest.mark.parametrize("way", ["path", "address"])
def test_h5py_sees_the_whole_run_while_its_producer_is_still_there(start_wait, daemon, path, way):
    target = path if way == "path" else daemon.address()
    with h5writerd.open(path) as store:
        wait = start_wait(target)
        put(store, [3, 0, 1])
        assert_goes_on_waiting(target)
        put(store, [2])
        assert status_of(wait) == 0
        assert_h5py_sees_all(path)
        store.require_dataset("y", (4,), "i8")  # which the file does not show yet
        assert_goes_on_waiting(target)
        ctl("wait", target, "--dataset", "/x")
        assert_goes_on_waiting(target, "--dataset", "x", "--dataset", "y")
        assert_goes_on_waiting(target, "--dataset", "to come")


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_it_fails_when_the_daemon_ends_early_and_changes_nothing(start_wait, daemon, path, end):
    produce(path, [0, 1, 3])
    wait = start_wait(path)
    getattr(daemon, end)()
    before = ledger.fingerprint(path.parent)
    assert status_of(wait) == 1
    assert "missing is 2" in wait.stderr.read()
    assert ctl_json("wait", path, status=1)["error"] == "incomplete"
    assert ledger.fingerprint(path.parent) == before


def test_commits_that_only_the_manifest_has_are_not_enough(start_daemon, path):
    def crash_before_the_publish():
        for each in path.parent.iterdir():
            each.unlink()
        daemon = start_daemon(path)
        store = h5writerd.open(path)
        put(store, range(4))
        daemon.kill()
        with h5py.File(path) as file:
            return not file.attrs["h5writerd_complete"] and store

    store = harness.wait_for(crash_before_the_publish)
    assert f"h5writerctl resume {path}" in ctl("wait", path, status=1).stderr
    ctl("resume", path)
    assert ctl_json("wait", path) == {"store": str(path), "total": 4, "complete": True}
    assert_h5py_sees_all(path)
    start_daemon(path)
    store.close()


def test_with_restarts_it_outlasts_daemons_and_an_overwrite(start_wait, path):
    path.write_text("no store")
    assert "not a store" in ctl("wait", path, status=1).stderr
    wait = start_wait(path, "--restarts", until_note=True)
    produce(path, [0], overwrite=True)
    harness.wait_for(lambda: harness.daemon_pid(path) is None)
    with h5writerd.open(path, overwrite=True) as store:
        put(store, [0, 1])
        harness.kill_daemon(path)
        assert_goes_on_waiting(path, "--restarts")
        assert wait.poll() is None
        put(store, [2, 3])
    assert status_of(wait) == 0
    assert_h5py_sees_all(path)


def test_a_run_without_a_total_is_not_complete_until_it_has_one(path):
    with h5writerd.open(path) as store:
        store.append(x=1)
        assert_goes_on_waiting(path)
    assert "total is unknown" in ctl("wait", path, status=1).stderr
    ctl("resize", path, "--total", 1)
    ctl("wait", path)
    assert "no dataset 'y'" in ctl("wait", path, "--dataset", "y", status=1).stderr


def test_a_finished_file_passes_when_copied_or_annotated_but_not_when_cut(path, tmp_path):
    with h5writerd.open(path, total=4) as store:
        for i in range(4):
            store.put(i, x=np.ones(100_000))
    shutil.copy(path, copy := tmp_path / "copy.h5")
    assert "manifest" in ctl("wait", copy, status=1).stderr
    shutil.copy(f"{path}.manifest", f"{copy}.manifest")
    ctl("wait", copy)
    os.truncate(copy, 1_000_000)
    assert "cut short" in ctl("wait", copy, status=1).stderr
    with h5py.File(path, "a") as file:
        file.attrs["note"] = "done"
    ctl("wait", path)


def test_what_can_never_be_a_run_fails_at_once(path):
    assert "regular file" in ctl("wait", path.parent, "--restarts", status=1).stderr
    assert "empty" in ctl("wait", "", status=2).stderr
    with h5writerd.File(path, "w") as file:
        file["x"] = 1
        file.flush()
        assert "not a store" in ctl("wait", path, status=1).stderr


@pytest.mark.parametrize("chunks", [3, 4])
def test_an_address_is_awaited_and_its_file_has_the_last_word(
    start_wait, start_daemon, runtime_dir, path, chunks
):
    address = f"unix://{runtime_dir}/later"
    wait = start_wait(address, until_note=True)
    daemon = start_daemon(path, "--listen", address)
    assert "A daemon has come" in wait.stderr.readline()
    wait.send_signal(signal.SIGSTOP)
    produce(address, range(chunks))
    daemon.stop()
    wait.send_signal(signal.SIGCONT)
    assert status_of(wait) == (0 if chunks == 4 else 1)


def test_under_a_root_it_creates_nothing_and_ends_with_the_producer(start_wait, start_daemon, path):
    address = f"{start_daemon(path.parent).address()}?file={path.name}"
    wait = start_wait(address, until_note=True)
    assert not path.exists()
    produce(address, [0])
    assert status_of(wait) == 1
    with h5writerd.open(address) as store:
        assert_goes_on_waiting(address)
        wait = start_wait(address)
        put(store, [1, 2, 3])
    assert status_of(wait) == 0
    assert_h5py_sees_all(path)
