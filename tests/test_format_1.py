"""A store that was written in format version 1 stays whole and usable."""

import tarfile

import h5py
import hdf5plugin  # noqa: F401 - registers zstd
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import h5writerd
from fixtures import make_format_1 as made
from harness import ctl, ctl_json

LIVE = [chunk for chunk in made.WRITTEN if chunk < made.SHELVED]


@pytest.fixture
def old(path):
    with tarfile.open(made.ARCHIVE) as archive:
        for member in archive:
            path.with_name(member.name).write_bytes(archive.extractfile(member).read())
    return path


def rows_of(file, name, chunk):
    rows = made.DATASETS[name][2]
    if rows == "ragged":
        return slice(*file[f"{name}_spans"][chunk])
    return slice(chunk * rows, (chunk + 1) * rows) if rows else chunk


def assert_h5py_finds(path, chunks, missing):
    with h5py.File(path) as file:
        assert list(file.attrs.get("h5writerd_missing", [])) == missing
        for name in made.DATASETS:
            for chunk in chunks:
                found = file[name][rows_of(file, name, chunk)]
                assert_array_equal(found, made.values(name, chunk), name)
        for name, array in made.WHOLE.items():
            assert_array_equal(file[name], array, strict=True)
        for name, value in made.ATTRS.items():
            assert_array_equal(file.attrs[name], value, strict=True)
            assert_array_equal(file["index"].attrs[name], value, strict=True)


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
