"""adopt --undo puts a file back byte for byte, or refuses and changes nothing."""

import itertools
import os
import shutil
from pathlib import Path

import h5py
import pytest

import h5writerd
import ledger
from harness import ctl
from ledger import manifest_of
from samples import contents, dump_logits, is_killed, noise, write_mixed


def state(path):
    return {each.name: (each.read_bytes(), each.stat().st_mode) for each in path.parent.iterdir()}


@pytest.fixture
def original(path):
    """The state of the folder before the file in it was adopted, with rows hidden."""
    dump_logits(path, 4)
    with path.open("ab") as file:
        file.write(b"spare")
    path.chmod(0o640)
    before = state(path)
    ctl("adopt", path, "--upto", 2)
    return before


def test_undo_restores_every_byte_and_the_file_can_be_adopted_anew(path, original):
    ctl("verify", "--store", path)
    with h5writerd.open(path) as store:
        store.require_dataset("logits", (7, 256, 50), "f4")
        store.get(0)
    ctl("adopt", "--undo", path)
    assert state(path) == original
    assert "no adoption to take back" in ctl("adopt", path, "--undo", status=1).stderr
    assert "missing: 4-6" in ctl("adopt", path).stdout


def test_undo_gives_back_a_store_that_had_lost_its_manifest(path):
    write_mixed(path)
    assert "began as a store" in ctl("adopt", path, "--undo", status=1).stderr
    manifest_of(path).unlink()
    before = state(path)
    ctl("adopt", path)
    ctl("adopt", path, "--undo")
    assert state(path) == before


def test_undo_works_on_a_copy_and_says_what_it_cannot_know(path, original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    for each in path.parent.iterdir():
        shutil.copy(each, folder)
    assert "This is a copy" in ctl("adopt", folder / path.name, "--undo").stdout
    assert state(folder / path.name) == original


def assert_refused(path, words, status=1):
    before = state(path)
    assert words in ctl("adopt", path, "--undo", status=status).stderr
    assert state(path) == before


COMMITS = {
    "put": lambda store: store.put(5, chunk_index=5),
    "replace": lambda store: store.put(0, logits=noise(256, 50, seed=9), replace=True),
    "attribute": lambda store: store["logits"].attrs.update(unit="nat"),
    "group attribute": lambda store: store.attrs.update(n_ctx=1),
    "array": lambda store: store.__setitem__("note", "text"),
    "delete": lambda store: store.__delitem__("chunk_index"),
}


@pytest.mark.parametrize("commit", COMMITS)
def test_undo_refuses_after_a_new_commit(path, original, commit):
    with h5writerd.open(path) as store:
        COMMITS[commit](store)
    assert_refused(path, "has new commits")


EDITS = {
    "attribute": lambda file: file.attrs.modify("n_ctx", 1),
    "row": lambda file: file["logits"].__setitem__(0, 1),
    "dataset": lambda file: file.update(extra=[1]),
}


@pytest.mark.parametrize("edit", EDITS)
def test_undo_refuses_after_an_edit(path, original, edit):
    with h5py.File(path, "r+") as file:
        EDITS[edit](file)
    os.utime(path, (1, 1))  # the clock may not have ticked
    assert_refused(path, "changed by another program")
    ctl("status", "--store", path)
    assert_refused(path, "Nothing was changed")


def test_undo_refuses_while_the_file_is_served_or_read(path, original, start_daemon):
    for locking in (True, False):
        with h5py.File(path, locking=locking):
            assert_refused(path, "open in another process", status=3)
    daemon = start_daemon(path)
    ctl("verify", "--store", path)
    assert "served" in ctl("adopt", path, "--undo", status=3).stderr
    daemon.kill()
    ctl("adopt", path, "--undo")
    assert state(path) == original


@ledger.needs_strace
@pytest.mark.parametrize("victim", [[], ["--undo"]], ids=["adopt", "undo"])
def test_a_kill_at_any_step_leaves_a_readable_file_that_undo_restores(path, victim):
    dump_logits(path, 4)
    values, before = contents(path), state(path)
    calls = ["pwrite64", "ftruncate", "/^rename", "/^f(data)?sync$", "/^unlink"]
    kills = 0
    for call in calls:
        for nth in itertools.count(1):
            if victim:
                ctl("adopt", path)
            killed = is_killed(call, nth, "adopt", path, *victim)
            assert contents(path) == values
            if not victim and not (manifest_of(path).exists() and manifest_of(path).stat().st_size):
                ctl("adopt", path)  # it had not begun, but for zeros up to the end of a block
                before = None
            if killed and not manifest_of(path).exists():
                Path(f"{path}.owner").unlink(missing_ok=True)  # which every kill may leave
            if state(path) != before:
                ctl("adopt", path, "--undo")
            assert before is None or state(path) == before, (call, nth)
            before = state(path)
            kills += killed
            if not killed:
                break
    assert kills >= 6
