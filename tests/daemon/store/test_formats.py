"""A store of each format version stays whole and usable."""

import json
import tarfile

import h5py
import numpy as np
import pytest

import h5writerd
import ledger
from fixtures import make_format_1 as made
from fixtures import make_format_2
from fixtures.judge_format_1 import LIVE, assert_h5py_finds
from harness import ctl, ctl_json
from raw import greeted


def unpack(source, path):
    with tarfile.open(source) as archive:
        for member in archive:
            path.with_name(member.name).write_bytes(archive.extractfile(member).read())
    return path


def version_of(path):
    return json.loads(ledger.lines_of(path)[0])["version"]


@pytest.fixture
def old(path):
    return unpack(made.ARCHIVE, path)


def test_h5py_and_the_daemon_read_all_of_it(old):
    assert_h5py_finds(old, LIVE, [1, 1, 4, 5])
    assert ctl_json("verify", "--store", old)["bad"] == []
    with h5writerd.open(old, fingerprint=made.FINGERPRINT) as store:
        assert list(store.committed()) == LIVE
        for chunk in LIVE:
            arrays = store.get(chunk)
            for name in made.DATASETS:
                assert np.array_equal(arrays[name], made.values(name, chunk)), name
    with pytest.raises(h5writerd.Mismatch):
        h5writerd.open(old, fingerprint="another")
    assert version_of(old) == 1


def test_its_rollback_can_be_undone_and_its_run_finished(old):
    ctl("undo", "--store", old)
    assert version_of(old) == 1
    with h5writerd.open(old) as store:
        assert list(store.missing()) == [1]
        store.put(1, {name: made.values(name, 1) for name in made.DATASETS})
        store.finish()
    assert_h5py_finds(old, range(made.TOTAL), [])
    assert version_of(old) == 2


def test_a_crashed_store_of_version_2_gives_back_what_its_manifest_carries(path):
    unpack(make_format_2.ARCHIVE, path)
    with h5py.File(path) as file:
        assert list(file[make_format_2.LATE]) == [100]
    assert ctl_json("verify", "--store", path)["bad"] == []
    assert_h5py_finds(path, made.WRITTEN, [1, 5])
    with h5py.File(path) as file:
        assert list(file[make_format_2.LATE]) == [100, 101]


def test_a_rollback_of_one_dataset_makes_it_version_2(old, start_daemon):
    daemon = start_daemon(old)
    with greeted(daemon.address()) as wire:
        assert wire.call("resize", total=made.TOTAL + 1)["total"] == made.TOTAL + 1
        wire.call("resize", total=made.TOTAL)
        assert version_of(old) == 1
        wire.call("rollback", names=[next(iter(made.DATASETS))], **{"from": 0})
    daemon.stop()
    assert version_of(old) == 2
    ctl("undo", "--store", old)
    assert_h5py_finds(old, LIVE, [1, 1, 4, 5])
