"""What ordinary programs do to a file's name and permissions while h5py has it open."""

import logging
import os
import stat
import sys
import tempfile

import h5py
import numpy as np
import pytest

import h5writerd
import harness
from file_helpers import after_a_crash, names, script, started
from h5writerd._h5py import opening


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_temporary_file_is_read_back_through_its_own_descriptor(tmp_path, mode):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as temporary:
        with h5writerd.File(temporary.name, mode) as file:
            file["x"] = 1
        assert names(temporary) == ["x"]
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("old", ["absent", "empty", "whole"])
@pytest.mark.parametrize("flushes", [False, True])
def test_commits_follow_a_file_that_is_moved(tmp_path, path, old, flushes):
    first = tmp_path / "out.tmp"
    if old == "empty":
        first.touch()
    if old == "whole":
        with h5py.File(first, "w") as file:
            file["old"] = 1
    with h5writerd.File(first, "w") as file:
        file["before"] = 1
        if flushes:
            file.flush()
        first.replace(path)
        file["after"] = 2
    assert (os.listdir(tmp_path), names(path)) == ([path.name], ["after", "before"])
    assert mode_of(path) & stat.S_IWUSR


@pytest.mark.parametrize("moved", ["run.tmp/x.h5", "run.tmp"])
def test_a_commit_after_a_move_survives_a_crash(tmp_path, moved):
    (tmp_path / "run.tmp").mkdir()
    file = h5writerd.File(tmp_path / "run.tmp/x.h5", "w")
    file["a"] = 1
    file.flush()
    (tmp_path / moved).rename(tmp_path / "run")
    file["b"] = 2
    file.flush()
    path = tmp_path / ("run/x.h5" if moved == "run.tmp" else "run")
    assert after_a_crash(path, file) == ["a", "b"]
    assert not list(tmp_path.rglob("*.journal*"))


def test_a_file_that_was_put_in_the_place_of_the_old_one_is_not_overwritten(tmp_path, path):
    for each, name in [(path, "old"), (tmp_path / "other.h5", "other")]:
        with h5py.File(each, "w") as file:
            file[name] = 1
    file = h5writerd.File(path, "w")
    (tmp_path / "other.h5").replace(path)
    with pytest.raises(h5writerd.Rejected, match="deleted or replaced"):
        file.close()
    assert (os.listdir(tmp_path), names(path)) == ([path.name], ["other"])


def test_the_writer_of_a_deleted_file_does_not_disturb_that_of_its_successor(path):
    old = h5writerd.File(path, "w")
    path.unlink()
    with h5writerd.File(path, "w") as new:
        with pytest.raises(h5writerd.Rejected, match="deleted"):
            old.close()
        new["x"] = 1
    assert names(path) == ["x"]


@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_file_that_is_made_private_stays_so_and_so_does_its_journal(path, mode):
    h5py.File(path, "w").close()
    with h5writerd.File(path, mode) as file:
        path.chmod(0o600)
        for name in "ab":
            file[name] = 1
            file.flush()
        assert mode_of(f"{path}.journal") == 0o600
    assert mode_of(path) == 0o600


def test_a_store_that_is_overwritten_becomes_a_plain_file(path):
    with h5writerd.open(path) as store:
        store.append(x=np.ones(3))
    with h5writerd.File(path, "w") as file:
        file["y"] = 1
    assert sorted(os.listdir(path.parent)) == [path.name, f"{path.name}.manifest.old-1"]
    with pytest.raises(h5writerd.Rejected, match="not a store"):
        h5writerd.open(path)


def test_a_long_wait_for_another_writer_is_said_once(tmp_path, path, monkeypatch, caplog):
    code = "import sys, h5writerd; f = h5writerd.File(sys.argv[1], 'w'); print(flush=True); input()"
    monkeypatch.setattr(opening, "_QUIET_SECONDS", 0)
    with started(sys.executable, script(tmp_path, code), path) as writer:
        writer.stdout.readline()
        with caplog.at_level(logging.WARNING), pytest.raises(h5writerd.Unavailable):
            h5writerd.File(path, "a", timeout=0.5)
    assert caplog.text.count("Waiting for up to") == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs a second user")
def test_a_file_that_could_not_be_replaced_is_refused_at_the_open(tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    h5py.File(shared / "x.h5", "w").close()
    for each, mode in [(shared, 0o1777), (shared / "x.h5", 0o666)]:
        os.chown(each, 12345, 12345)
        each.chmod(mode)
    code = "import sys, h5writerd; f = h5writerd.File(sys.argv[1], 'w'); print('open')"
    powerless = "setpriv", "--bounding-set=-all", "--inh-caps=-all"
    result = harness.run(*powerless, sys.executable, "-c", code, shared / "x.h5", status=1)
    assert (result.stdout, os.listdir(shared)) == ("", ["x.h5"])
    assert "sticky folder" in result.stderr
