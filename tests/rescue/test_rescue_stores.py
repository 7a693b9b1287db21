"""doctor and repair on stores, and adopt after repair."""

import os

import h5py
import numpy as np
import pytest

import h5writerd
import ledger
from harness import ctl, ctl_json
from rescue import damage

DATA = np.arange(1, 1 + 20 * 65536, dtype="f4").reshape(20, 65536)


def fill(store):
    store.require_dataset("x", DATA.shape, "f4", rows=2)
    for i in store.missing():
        store.put(i, x=DATA[2 * i : 2 * i + 2])


@pytest.fixture
def whole(path):
    with h5writerd.open(path) as store:
        fill(store)
    return path


def finish_and_check(path, missing):
    with h5writerd.open(path) as store:
        assert list(store.missing()) == missing
        fill(store)
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], DATA)


def test_a_store_is_healthy_both_stopped_and_served(whole, start_daemon):
    assert ctl_json("doctor", whole)["datasets"] == {"/x": {"rows": 20, "intact": 20}}
    assert ctl_json("repair", whole)["problems"] == []
    start_daemon(whole)
    assert ctl_json("doctor", whole)["problems"] == []
    assert "daemon is serving" in ctl("repair", whole, status=3).stderr


def test_a_wrecked_header_is_rebuilt_from_the_manifest(whole):
    damage.overwrite(whole, 0, bytes(48))
    report = damage.repair(whole)
    assert "header is damaged" in report["problems"][0]
    assert report["lost_rows"] == {}
    finish_and_check(whole, [])


def test_a_store_that_was_cut_short_names_its_lost_rows(whole):
    with h5py.File(whole) as file:
        # A late tile may fill the space of an old header, so any may lie last.
        tiles = map(file["x"].id.get_chunk_info, range(file["x"].id.get_num_chunks()))
        last = max(tiles, key=lambda tile: tile.byte_offset)
    os.truncate(whole, last.byte_offset + 1)
    chunk = last.chunk_offset[0] // 2
    lost = {"/x": [[2 * chunk, 2 * chunk + 1]]}
    assert ctl_json("doctor", whole, status=1)["lost_rows"] == lost
    assert ctl_json("repair", whole)["lost_rows"] == lost
    finish_and_check(whole, [chunk])


def test_a_store_without_its_manifest_is_a_healthy_file(path):
    with h5writerd.open(path) as store:
        store.require_dataset("x", DATA.shape, "f4", rows=2)
        store.put(0, x=DATA[:2])
    os.remove(f"{path}.manifest")
    assert ctl_json("doctor", path)["datasets"] == {"/x": {"rows": 20, "intact": 2}}


def test_adopt_treats_the_rows_that_repair_named_as_missing(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (20, 64), "f4", chunks=(4, 64))[:6] = DATA[:6, :64]
        damage.abandon(file)
    assert damage.repair(path)["lost_rows"] == {"/x": [[6, 19]]}
    ctl("adopt", path)
    with h5writerd.open(path) as store:
        assert np.array_equal(store["x"][:4], DATA[:4, :64])
        with pytest.raises(h5writerd.Incomplete):
            store["x"][6]


@pytest.mark.parametrize("copies", [1, 3])
def test_only_rows_of_a_store_that_were_read_count_as_intact(path, copies):
    rows = copies * len(DATA)
    with h5writerd.open(path) as store:
        store.require_dataset("x", (rows, DATA.shape[1]), "f4")[:] = np.tile(DATA, (copies, 1))
    with h5py.File(path) as file:
        ledger.flip(path, file["x"].id.get_chunk_info_by_coord((7, 0)).byte_offset)
    if copies > 1:
        report = ctl_json("doctor", path)
        assert report["datasets"]["/x"]["intact"] == 0
        assert report["unchecked_rows"] == {"/x": [[0, rows - 1]]}
    report = ctl_json("doctor", path, *["--read-all"] * (copies > 1), status=1)
    assert report["datasets"]["/x"]["intact"] == rows - 1
    assert report["lost_rows"] == {"/x": [[7, 7]]} and report["unchecked_rows"] == {}
