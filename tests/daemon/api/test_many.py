"""A request costs what it concerns, however many datasets and gaps the store has."""

import h5py
import numpy as np
import pytest

import h5writerd
from raw import greeted


def test_datasets_that_are_written_one_after_another_are_protected_once_each(daemon, path):
    count = 100
    with h5writerd.open(daemon.address()) as store:
        for n in range(count):
            store.require_dataset(f"x{n}", (1, 4), "i4")
            store.put(0, {f"x{n}": np.full(4, n, "i4")})
        store.require_dataset("last", (1, 4), "i4")
        for n in range(count):
            with pytest.raises(h5writerd.Conflict):
                store.put(0, {f"x{n}": np.full(4, -1, "i4")})
    assert path.with_name(f"{path.name}.manifest").read_bytes().count(b'"protect"') == count


def test_deleting_a_group_takes_all_under_it_and_nothing_beside_it(daemon, path):
    with h5writerd.open(daemon.address()) as store:
        for name in ("a/b/x", "a/bb/x", "a/b/c/y", "a/z", "a/b/w"):
            store.require_dataset(name, (1,), "i4")
        store["a/b/c"].attrs["note"] = 1
        store.put(0, {"a/bb/x": 1, "a/z": 2})
        assert store["a/b"].keys() == ["c", "w", "x"]
        del store["a/b"]
        assert store["a"].keys() == ["bb", "z"]
        assert store.committed() == [0]
        store["a/b/c/y"] = np.arange(3)
    with h5py.File(path) as file:
        assert list(file["a/b"]) == ["c"]
        assert not file["a/b/c"].attrs


def test_only_a_brief_reply_lacks_the_long_lists(daemon):
    with h5writerd.open(daemon.address()) as store:
        store.require_dataset("x", (3000,), "i4")
        for chunk in np.random.default_rng(0).permutation(1500):
            store.submit(2 * chunk, x=1)
    evens, odds = ([[n, n] for n in range(first, 3000, 2)] for first in (0, 1))
    with greeted(daemon.address()) as wire:
        status, chunks = wire.call("flush"), wire.call("chunks")
        assert (status["next"], status["committed"], list(status["datasets"])) == (1, 1500, ["x"])
        assert status.pop("missing") == chunks["missing"] == odds
        assert chunks.pop("committed") == evens
        del status["datasets"]
        assert wire.call("flush", brief=True) == status
        assert wire.call("chunks", brief=True) == chunks
        assert wire.call("drop", chunks=[[7, 10], [0, 2]])["dropped"] == evens[:2] + evens[4:6]
