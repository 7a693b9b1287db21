"""Crashes of the real daemon, and the runs that follow them."""

import itertools
import os
import random
import signal
import subprocess
import threading

import h5py
import numpy as np
import pytest

import h5writerd
import ledger
import raw
from harness import DAEMON, ctl, ctl_json


def test_the_file_opens_at_once_after_a_kill_and_resume_finds_every_chunk(daemon, path):
    store = h5writerd.open(daemon.address())
    ledger.declare(store, 10)
    for i in range(5):
        store.put(i, ledger.arrays(i))
    daemon.kill()
    assert ledger.read(path).items() <= ledger.written(range(5)).items()
    assert ctl("resume", "--store", path).stdout == "5\n"
    assert ledger.read(path) == ledger.written(range(5))


def is_killed_while_starting(path, call, nth):
    command = ["strace", "-qq", "-D", "-o", "/dev/null", "-e", f"trace={call}"]
    command += ["-e", f"inject={call}:signal=KILL:when={nth}", DAEMON, "--store", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as daemon:
        ready = daemon.stdout.readline()
        daemon.kill()
    assert daemon.returncode == -signal.SIGKILL
    return not ready


@ledger.needs_strace
@pytest.mark.parametrize("call", ["pwrite64", "fdatasync", "fsync"])
def test_a_kill_during_creation_needs_no_manual_step(tmp_path, call):
    for nth in itertools.count(1):
        path = tmp_path / f"{nth}.h5"
        if not is_killed_while_starting(path, call, nth):
            break
        ledger.write(path, [0])
        assert ledger.read(path) == ledger.written([0])
    assert nth > 1


def test_a_file_cut_off_inside_a_chunk_keeps_those_before_it(path, start_daemon):
    logits = np.arange(10 << 18, dtype="f4").reshape(10, -1)
    with h5writerd.open(path) as store:
        store.require_dataset("logits", logits.shape, "f4")[:] = logits
    os.truncate(path, ledger.offset_of(path, 7) + 1000)

    daemon = start_daemon(path)
    assert "cut short" in daemon.log and "chunks 7-9" in daemon.log
    with h5writerd.open(daemon.address()) as store:
        assert list(store.missing()) == [7, 8, 9]
        store["logits"][7:] = logits[7:]
    with h5py.File(path) as file:
        assert np.array_equal(file["logits"], logits)


@ledger.needs_strace
@pytest.mark.parametrize("call", ["pwrite64", "fdatasync"])
def test_i6_an_io_error_is_shown_and_never_acknowledged(daemon, path, call):
    ledger.write(daemon.address(), range(2))
    store = h5writerd.open(daemon.address(), timeout=2)
    with ledger.failing(daemon, call), pytest.raises(h5writerd.Error, match="Input/output error"):
        store.put(2, ledger.arrays(2))
    assert daemon.wait() == 5
    assert "Input/output error" in daemon.log
    assert ledger.read(path) == ledger.written(range(2))
    assert ctl("resume", "--store", path).stdout == "2\n"


def test_verify_names_a_flipped_byte_and_that_chunk_alone_is_redone(path):
    ledger.write(path, range(10))
    ledger.flip(path, ledger.offset_of(path, 3) + 12345)
    bad = ctl_json("verify", "--store", path, status=1)["bad"]
    assert bad == [{"dataset": "logits", "chunk": 3}]
    ctl("verify", "--drop-bad", "--store", path, status=None)
    assert ledger.read(path) == ledger.written(set(range(10)) - {3})
    ledger.write(path, [3])
    ctl("verify", "--store", path)
    assert ledger.read(path) == ledger.written(range(10))


@pytest.mark.parametrize("replaced_after", [1, 2])
def test_verify_keeps_a_damaged_chunk_that_is_replaced_while_it_runs(daemon, path, replaced_after):
    ledger.write(daemon.address(), range(4))
    for chunk in (1, 2):
        ledger.flip(path, ledger.offset_of(path, chunk))
    sightings = []

    def replace_once_seen(reply):
        if reply.get("bad"):
            sightings.append(reply)
            if len(sightings) == replaced_after:
                with h5writerd.open(daemon.address()) as store:
                    store.put(1, ledger.arrays(11), replace=True)

    with raw.relay(daemon.socket_path, replace_once_seen) as address:
        report = ctl_json("verify", "--drop-bad", "--connect", address, status=1)
    assert ledger.read(path) == {0: 0, 1: 11, 3: 3}
    assert report["dropped"] == [[2, 2]]


@pytest.mark.parametrize("removal", ["rollback", "drop"])
def test_an_empty_span_lies_within_its_dataset(path, removal):
    with h5writerd.open(path) as store:
        store.require_dataset("tokens", (None,), "i4", rows="ragged")
        store.put(1, tokens=np.arange(5))
        store.put(0, tokens=np.arange(0))
        if removal == "drop":
            store.drop(1)
    if removal == "rollback":
        ctl("resume", "--from", 1, "--store", path)
    with h5py.File(path) as file:
        start, stop = file["tokens_spans"][0]
        assert 0 <= start == stop <= len(file["tokens"])


def test_status_counts_the_bytes_of_whole_arrays(path):
    with h5writerd.open(path) as store:
        store["small"] = np.arange(10, dtype="i8")
        store["words"] = ["one", "four"]
    status = ctl_json("status", "--store", path)
    assert {name: each["bytes"] for name, each in status["datasets"].items()} == {
        "small": 80,
        "words": 7,
    }
    assert status["bytes"] == 87 and ctl_json("verify", "--store", path)["bad"] == []


def test_missing_lists_the_gaps(path):
    ledger.write(path, [0, 1, 2, 5], total=8)
    with h5writerd.open(path) as store:
        assert list(store.missing()) == [3, 4, 6, 7]
    assert ledger.read(path) == ledger.written([0, 1, 2, 5])


def test_finish_names_the_gap(path):
    ledger.write(path, set(range(10)) - {6})
    with h5writerd.open(path) as store, pytest.raises(h5writerd.Incomplete, match=r"\b6\b"):
        store.finish()


def test_another_fingerprint_is_refused_and_changes_nothing(path):
    with h5writerd.open(path, fingerprint={"model": "first-model"}):
        ledger.write(path, range(2))
    before = ledger.fingerprint(path.parent)
    with pytest.raises(h5writerd.Mismatch) as refusal:
        h5writerd.open(path, fingerprint={"model": "second-model"})
    assert "first-model" in str(refusal.value) and "second-model" in str(refusal.value)
    assert ledger.fingerprint(path.parent) == before


def replace_both(store, versions, acknowledged):
    for version in versions:
        store.put(version % 2, ledger.arrays(version), replace=True)
        acknowledged[version % 2] = version


def test_replacing_two_slots_keeps_the_file_small(path):
    with h5writerd.open(path) as store:
        store.require_dataset("logits", (2, ledger.WIDTH), "f4")
        for version in range(200):
            store.put(version % 2, logits=ledger.arrays(version)["logits"], replace=True)
    assert path.stat().st_size < 40 * 4 * ledger.WIDTH


def test_a_kill_while_replacing_gives_the_old_or_the_new(path, start_daemon):
    ledger.write(path, range(2), total=2)
    rng = random.Random(2)
    for _ in range(3):
        daemon = start_daemon(path)
        acknowledged = ledger.read(path)
        first = max(acknowledged.values()) + 1
        store = h5writerd.open(daemon.address(), timeout=0.5)
        replace_both(store, range(first, first + 5), acknowledged)
        killer = threading.Timer(rng.uniform(0, 0.02), daemon.process.kill)
        killer.start()
        with pytest.raises((h5writerd.Unavailable, h5writerd.OutcomeUnknown)):
            replace_both(store, itertools.count(first + 5), acknowledged)
        killer.join()
        daemon.wait()
        assert set(ledger.read(path)) == {0, 1}
        ctl("resume", "--store", path)
        for slot, version in ledger.read(path).items():
            assert version - acknowledged[slot] in (0, 2)
