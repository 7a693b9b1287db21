"""A store that was written in format version 1 stays whole and usable."""

import tarfile

import numpy as np
import pytest

import h5writerd
from fixtures import make_format_1 as made
from fixtures.judge_format_1 import LIVE, assert_h5py_finds
from harness import ctl, ctl_json


@pytest.fixture
def old(path):
    with tarfile.open(made.ARCHIVE) as archive:
        for member in archive:
            path.with_name(member.name).write_bytes(archive.extractfile(member).read())
    return path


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


def test_its_rollback_can_be_undone_and_its_run_finished(old):
    ctl("undo", "--store", old)
    with h5writerd.open(old) as store:
        assert list(store.missing()) == [1]
        store.put(1, {name: made.values(name, 1) for name in made.DATASETS})
        store.finish()
    assert_h5py_finds(old, range(made.TOTAL), [])
