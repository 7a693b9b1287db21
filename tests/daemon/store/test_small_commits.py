"""Small commits, whose bytes the manifest carries until the file has them."""

import base64
import json
import os
import re
import shutil

import h5py
import numpy as np
import pytest

import h5writerd
import ledger
from harness import CTL, ctl, ctl_json, run
from ledger import manifest_of

TOTAL = 64


def row(chunk):
    return np.arange(1024, dtype="f4") + chunk


def declare(store, total=TOTAL):
    store.require_dataset("x", (total, 1024), "f4")
    store.flush()


def assert_rows(path, chunks):
    with h5py.File(path) as file:
        found = file["x"][:]
    for chunk, values in enumerate(found):
        assert np.array_equal(values, row(chunk)) if chunk in chunks else np.isnan(values).all()


def operations(line):
    return json.loads(line).get("ops", [])


@pytest.fixture
def cut_off(daemon, path):
    """A store as a power cut leaves it, whose file lacks the last chunk."""
    with h5writerd.open(daemon.address()) as store:
        store.require_dataset("x", (None, 1024), "f4")
        store.put(0, x=row(0))
        store.flush()
        for chunk in range(1, 16):  # a publish, or new room, makes some group sync the file
            store.flush()
            synced = path.read_bytes()
            store.put(chunk, x=row(chunk))
            lines = ledger.lines_of(path)
            last = max(n for n, line in enumerate(lines) if b'["chunk"' in line)
            if b'["carry"' in lines[last]:
                break
    daemon.kill()
    (carry,) = [each for each in operations(lines[last]) if each[0] == "carry"]
    assert base64.b64decode(carry[3]) == row(chunk).tobytes() and row(chunk).tobytes() not in synced
    ledger.overwrite(path, 0, synced)
    manifest_of(path).write_bytes(b"".join(lines[: last + 1]) + b" " * 1000)
    assert_rows(path, range(chunk))
    return range(chunk + 1)


def test_a_start_gives_the_file_what_only_the_manifest_has(cut_off, path):
    assert ctl_json("resume", "--store", path)["notices"] == []
    assert_rows(path, cut_off)
    assert ctl_json("verify", "--store", path)["bad"] == []
    assert not manifest_of(path).read_bytes().endswith(b" ")


def test_doctor_finds_nothing_lost_and_writes_nothing(cut_off, path):
    before = ledger.fingerprint(path.parent)
    report = json.loads(ctl("doctor", path, "--json", status=None).stdout)
    assert not report["lost_rows"] and not report["beyond_repair"]
    assert ledger.fingerprint(path.parent) == before


def test_repair_of_a_zeroed_start_keeps_them(cut_off, path):
    ledger.overwrite(path, 0, bytes(4096))
    ctl("repair", path)
    assert_rows(path, cut_off)


def test_repair_does_not_take_another_file_for_one_whose_chunks_are_carried(cut_off, path):
    ledger.overwrite(path, 0, b"\x07" * path.stat().st_size)
    before = ledger.fingerprint(path.parent)
    assert "not what" in ctl("repair", path, status=4).stderr
    assert ledger.fingerprint(path.parent) == before


@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs setpriv, to give up root's rights")
def test_a_store_that_is_read_only_serves_them(cut_off, path):
    for each in (path, manifest_of(path)):
        each.chmod(0o444)
    manifest = manifest_of(path).read_bytes()
    plain = ["setpriv", "--bounding-set=-dac_override,-fowner"] if os.geteuid() == 0 else []
    before = path.read_bytes()
    verified = json.loads(run(*plain, CTL, "verify", "--store", path, "--json").stdout)
    assert verified["bad"] == [] and verified["bytes"] == len(cut_off) * row(0).nbytes
    assert path.read_bytes() == before and manifest_of(path).read_bytes() == manifest


@ledger.needs_strace
def test_a_lone_small_put_costs_one_write_and_one_sync(daemon, path, tmp_path_factory):
    log = tmp_path_factory.mktemp("trace") / "log"
    with h5writerd.open(daemon.address()) as store, h5py.File(path):
        declare(store)
        ledger.hold_back_publishes(store)
        store.put(0, x=row(0))  # the file may have grown since its last sync
        with ledger.tracing(daemon, "-y", "-o", log, "-e", "trace=pwrite64,fdatasync"):
            for chunk in range(1, 16):
                store.put(chunk, x=row(chunk))
    calls = re.findall(r"(pwrite64|fdatasync)\(\d+<[^>]*\.(h5|manifest)>", log.read_text())
    assert calls == [("pwrite64", "manifest"), ("fdatasync", "manifest")] * 15
    assert_rows(path, range(16))


def test_a_stop_leaves_no_heap_of_carried_bytes(path):
    with h5writerd.open(path) as store:
        declare(store, 1000)
        for chunk in range(1000):
            store.put(chunk, x=row(chunk))
    ctl("stop", "--store", path, status=None)
    assert manifest_of(path).stat().st_size < 1.5 * 2**20
    assert_rows(path, range(1000))
