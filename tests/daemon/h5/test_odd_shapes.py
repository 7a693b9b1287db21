"""Sparse chunk numbers, deep groups and scattered gaps, in every program that meets them."""

import os
import random

import h5py
import numpy as np
import pytest

import h5writerd
from harness import ctl, ctl_json, run

WIDTH = 16384  # a row has a tile to itself
NUMBERS = sorted(random.Random(0).sample(range(4 * 10**9), 100))


def row(number):
    return np.arange(WIDTH, dtype="u4") + number % 1000 + 1


def write_sparse(path, compression=None):
    with h5writerd.open(path) as store:
        store.require_dataset("x", (None, WIDTH), "u4", compression=compression)
        store.require_dataset("label", (None,), "i8")
        for number in NUMBERS:
            store.put(number, x=row(number), label=number)


def assert_sparse(path, numbers=NUMBERS, **options):
    with h5py.File(path, **options) as file:
        assert file["x"].maxshape == (None, WIDTH)
        assert not file["x"][NUMBERS[0] + 1].any()
        for number in numbers:
            np.testing.assert_array_equal(file["x"][number], row(number))
            assert file["label"][number] == number


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_sparse_numbers_cost_no_more_than_their_data(path, compression):
    write_sparse(path, compression)
    assert path.stat().st_size < 3 * len(NUMBERS) * 2 * row(0).nbytes
    assert_sparse(path)
    assert_sparse(path, swmr=True)
    with h5writerd.Reader(path) as reader:
        np.testing.assert_array_equal(reader["x"][NUMBERS[-1]], row(NUMBERS[-1]))


def test_a_sparse_store_outlasts_an_edit_damage_and_the_loss_of_its_manifest(path):
    write_sparse(path)
    with h5py.File(path, "r+") as file:
        file["extra"] = [1]
        file["x"][7] = row(7)
    os.utime(path, (1, 1))
    with h5writerd.open(path) as store:
        assert store.committed() == NUMBERS
    with path.open("r+b") as file:
        file.write(bytes(48))
    ctl("repair", path)
    assert_sparse(path)
    os.unlink(f"{path}.manifest")
    assert "no problem found" in ctl("doctor", path).stdout
    ctl("adopt", path)
    ctl("verify", "--store", path)
    assert ctl_json("status", "--store", path)["committed"] == len(NUMBERS)
    assert_sparse(path)
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["x"][7], row(7))


def test_only_a_sparse_dataset_gets_the_older_index(path):
    with h5writerd.open(path) as store:
        store.require_dataset("a", (None, WIDTH), "u4")[NUMBERS[-1]] = row(0)
        store.require_dataset("b", (None, WIDTH), "u4")[100_000] = row(0)
    assert [path.read_bytes().count(signature) > 0 for signature in (b"TREE", b"EAHD")] == [1, 1]
    assert "(100000,0): 1" in run("h5dump", "-d", "b", "-s", "100000,0", "-c", "1,1", path).stdout


def test_groups_may_lie_as_deep_as_a_name_is_long(path):
    names = ["/".join(letter * 2040) + f"/x{number}" for number in range(3) for letter in "ab"]
    # Their neighbours in the order of bytes, which are not in their groups.
    names += ["a/a-/x", "a/a.x", "a/a0/x", "a/aa/x", "ab/x", "a/a/x"]
    with h5writerd.open(path) as store:
        store.put(0, {name: number for number, name in enumerate(names)})
        store[names[0].removesuffix("/x0")].attrs["depth"] = 2040
        with pytest.raises(h5writerd.Unsupported, match="limit of 4096 bytes"):
            store["/".join("c" * 2049)] = 1
    os.unlink(f"{path}.manifest")
    ctl("adopt", path)
    with h5py.File(path) as file:
        assert [file[name][0] for name in names] == list(range(len(names)))
        assert file[names[0].removesuffix("/x0")].attrs["depth"] == 2040


def test_missing_chunks_may_be_more_runs_than_an_object_header_holds(path):
    with h5writerd.open(path, total=20_001) as store:
        for number in range(0, 20_001, 2):
            store.submit(number, x=number)
    with h5py.File(path) as file:
        for holder in (file, file["x"]):
            missing = holder.attrs["h5writerd_missing"]
            np.testing.assert_array_equal(missing, np.arange(1, 20_000, 2).repeat(2), strict=True)
