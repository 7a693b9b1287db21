"""Rows of missing chunks in which an adopted file held something, and adopted rows in backups."""

import os
import shutil

import h5py
import numpy as np
import pytest

import h5writerd
import ledger
from harness import ctl, ctl_json
from ledger import manifest_of
from raw import greeted

DATA = np.random.default_rng(0).integers(1, 9, (64, 4000)).astype("f4")


def shown(path):
    with h5py.File(path) as file:
        return file["x"][:]


@pytest.fixture
def half_written(path):
    """Rows 0 to 8 are whole, and half of row 9 is there."""
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", (10, 4), "f4", chunks=(1, 2), maxshape=(None, 4))
        x[:9], x[9, :2] = 1, 7
    ctl("adopt", path)
    with h5writerd.open(path) as store:
        store.require_dataset("x", (None, 4), "f4")
    return path


@pytest.mark.parametrize("compacted", [False, True])
def test_a_rollback_hides_a_remnant_and_undo_brings_it_back(half_written, compacted):
    before = shown(half_written)
    ctl("resume", "--from", 5, "--store", half_written)
    if compacted:
        with h5writerd.open(half_written) as store:
            ledger.compact(store, half_written)
    assert np.array_equal(shown(half_written), before[:5])
    ctl("undo", "--store", half_written)
    assert np.array_equal(shown(half_written), before)


@pytest.mark.parametrize("then", [["trim"], ["undo", "--drop-misfits"]], ids=["trim", "undo"])
def test_a_run_can_end_before_a_remnant_that_was_rolled_back(half_written, then):
    ctl("resume", "--from", 8, "--store", half_written)
    with h5writerd.open(half_written) as store:
        assert store.append(x=np.full(4, 2)) == 8
        store.finish(total=9)
    assert "would be lost: 9." in ctl("undo", "--store", half_written, status=1).stderr
    assert ctl_json(*then, "--store", half_written)["complete"]
    assert shown(half_written).tolist() == [[1] * 4] * 8 + [[2] * 4]


def test_undo_brings_back_a_remnant_that_no_other_rollback_concerns(path, start_daemon):
    with h5py.File(path, "w") as file:
        for name in "xy":
            dataset = file.create_dataset(name, (4, 2), "i4", chunks=(1, 1))
            dataset[:2], dataset[2:, :1] = 1, 7
    before = shown(path)
    ctl("adopt", path)
    with greeted(start_daemon(path).address()) as wire:
        for name in "yx":
            wire.call("rollback", names=[name], **{"from": 1})
        wire.call("undo")
        wire.call("trim")
    assert np.array_equal(shown(path), before)


def test_a_short_remnant_shows_nothing_of_its_neighbour_in_a_longer_run(path, start_daemon):
    values = np.arange(1, 16412, dtype="f4")
    values[9000:] = 0
    with h5py.File(path, "w") as file:
        file["x"], file["neighbour"] = values, np.full(5000, -5, "f4")
        file["x"].attrs["h5writerd_missing"] = [9000, len(values) - 1]
    ctl("adopt", path, "--rows", 8206)
    with greeted(start_daemon(path).address()) as wire:
        assert wire.call("resize", total=3)["missing"] == [[1, 2]]
    assert np.array_equal(shown(path), np.pad(values, (0, 3 * 8206 - len(values))))


def test_a_remnant_can_be_dropped(half_written):
    with h5writerd.open(half_written) as store:
        store.drop(9)
        assert store.append(x=np.full(4, 2)) == 9


def adopt_with_a_half_written_tile(path):
    """Gives the address of the one tile that rows 48 to 63 have."""
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", DATA.shape, "f4", chunks=(16, 2000), compression="gzip")
        x[:48], x[48:, :2000] = DATA[:48], DATA[48:, :2000]
        address = x.id.get_chunk_info_by_coord((48, 0)).byte_offset
    ctl("adopt", path)
    return address


def write_the_rest(path):
    with h5writerd.open(path) as store:
        for i in store.missing():
            store.put(i, x=DATA[i])
    assert np.array_equal(shown(path), DATA)


def test_a_remnant_that_is_cut_off_is_named_and_leaves_the_file_readable(path):
    os.truncate(path, adopt_with_a_half_written_tile(path) + 10)
    assert "unfinished rows" in ctl("resume", "--store", path).stderr
    assert np.array_equal(shown(path)[:48], DATA[:48])
    write_the_rest(path)


def test_the_advice_on_a_damaged_remnant_works(path):
    ledger.overwrite(path, adopt_with_a_half_written_tile(path), bytes(100))
    with h5writerd.open(path) as store:
        with pytest.raises(h5writerd.Corrupt, match="drop chunks 48-63"):
            store.put(48, x=DATA[48])
        for i in range(48, 64):
            store.drop(i)
    write_the_rest(path)


def test_a_backup_that_lacks_a_moved_tile_names_its_rows_without_checksums(start_daemon, path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=DATA, chunks=(16, 4000))
    ctl("adopt", path)
    backup = path.with_name("backup.h5")
    with h5writerd.open(start_daemon(path).address()) as store:
        store.attrs["begun"] = 1
        store.flush()
        shutil.copy(path, backup)
        store.put(3, x=DATA[3] * 2, replace=True)
        shutil.copy(manifest_of(path), manifest_of(backup))
    assert ctl_json("resume", "--store", backup)["missing"] == [[0, 15]]
    write_the_rest(backup)
