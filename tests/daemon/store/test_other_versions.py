"""A file that holds data which its manifest has given up, or has never known, keeps that data."""

import os
import shutil

import h5py
import numpy as np
import pytest

import h5writerd
import ledger
from harness import ctl
from ledger import manifest_of

DAMAGED = 4
ROWS = np.arange(1, 10 * 1024 + 1, dtype="i4").reshape(10, 1024)


def assert_left_alone(path):
    """Also by the command that `doctor` would advise. Gives the refusal."""
    before = ledger.fingerprint(path.parent)
    assert "Next:" not in ctl("doctor", path, status=1).stdout
    ctl("repair", path, status=DAMAGED)
    refusal = ctl("status", path, status=DAMAGED).stderr
    assert ledger.fingerprint(path.parent) == before
    return refusal


def overwrite(path):
    h5writerd.open(path, overwrite=True).close()


def delete(path):
    with h5writerd.open(path) as store:
        del store["logits"]


def drop(path):
    with h5writerd.open(path) as store:
        store.drop(1)


def replace(path):
    with h5writerd.open(path) as store:
        store.put(1, ledger.arrays(8), replace=True)


def roll_back_and_trim(path):
    ctl("resume", path, "--from", 0)
    ctl("trim", path)


def cut_and_repair(path):
    os.truncate(path, ledger.offset_of(path, 1))
    ctl("repair", path)


@pytest.mark.parametrize(
    "mishap", [overwrite, delete, drop, replace, roll_back_and_trim, cut_and_repair]
)
def test_a_file_that_is_put_back_after_a_mishap_is_kept_whole(path, mishap):
    ledger.write(path, range(3))
    backup = path.read_bytes()
    mishap(path)
    path.write_bytes(backup)
    assert "h5writerctl adopt" in assert_left_alone(path)
    manifest_of(path).unlink()
    ctl("adopt", path)
    assert ledger.read(path) == ledger.written(range(3))


def test_the_later_commits_are_applied_to_such_a_file_on_request(path, tmp_path):
    ledger.write(path, range(3))
    shutil.copy(path, tmp_path / "backup")
    drop(path)
    shutil.copy(tmp_path / "backup", path)
    assert "repair --discard-edits" in assert_left_alone(path)
    ctl("repair", path, "--discard-edits")
    assert ledger.read(path) == ledger.written([0, 2])


def test_a_backup_is_taken_if_the_later_commits_remove_nothing_that_it_shows(path):
    ledger.write(path, range(4))
    ctl("resume", path, "--from", 2)
    backup = path.read_bytes()
    ledger.write(path, range(2, 6))
    with h5writerd.open(path) as store:
        store.drop(5)
        store["weights"] = ROWS
    for _ in range(2):  # the second start also has the drops of the first
        path.write_bytes(backup)
        ctl("resume", path)
        assert ledger.read(path) == ledger.written(range(2))


def test_a_backup_keeps_adopted_rows_whose_tile_has_moved_since(path):
    with h5py.File(path, "w") as file:
        file["x"], file["n"] = ROWS, np.arange(1, 11)
    ctl("adopt", path, "--upto", 4)
    backup = path.read_bytes()
    with h5writerd.open(path) as store:
        store.put(4, x=ROWS[4], n=5)
    path.write_bytes(backup.ljust(path.stat().st_size, b"\0"))
    assert_left_alone(path)
    with h5py.File(path) as file:
        assert file["n"][:4].tolist() == [1, 2, 3, 4]


def test_a_rerun_of_the_same_length_is_not_taken_for_the_file_that_was_adopted(path):
    with h5py.File(path, "w") as file:
        file["x"] = ROWS
    ctl("adopt", path)
    with h5py.File(path, "w") as file:
        file["y"] = ROWS.astype("f4")
    assert_left_alone(path)
    ctl("repair", path, "--discard-edits", status=DAMAGED)


def test_an_edit_of_a_file_that_was_then_cut_is_not_given_up_unasked(path):
    ledger.write(path, range(3))
    with h5py.File(path, "r+") as file:
        file["y"] = ROWS
    os.truncate(path, path.stat().st_size - 5000)
    assert "edited" in assert_left_alone(path)
    ctl("repair", path, "--discard-edits")
    assert ledger.read(path) == ledger.written(range(3))


@pytest.mark.parametrize("libver", [None, "latest"])
def test_another_broken_file_is_not_repaired_by_a_manifest_without_checksums(path, libver):
    with h5py.File(path, "w") as file:
        file["x"] = ROWS
    ctl("adopt", path)
    with h5py.File(path, "w", libver=libver) as file:
        file["x"] = np.vstack([-ROWS, -ROWS])
    os.truncate(path, path.stat().st_size - 5000)
    assert_left_alone(path)
