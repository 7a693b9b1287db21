"""A store that something else has restored, edited, linked, appended to or replaced."""

import os
import shutil
import stat
import sys

import h5py
import numpy as np
import pytest

import h5writerd
import ledger
from harness import CTL, DAEMON, ctl, ctl_json, run
from ledger import manifest_of

DAMAGED = 4
STORAGE_FAILURE = 5


def crash_behind(start_daemon, path):
    """Leaves chunk 0 shown and chunk 1 only committed. Gives the file's bytes from before 1."""
    daemon = start_daemon(path)
    ledger.write(daemon.address(), [0])
    backup = path.read_bytes()
    with h5py.File(path):  # keeps the header in use from being written over
        ledger.write(daemon.address(), [1])
        daemon.kill()
    lines = ledger.lines_of(path)
    last = max(n for n, line in enumerate(lines) if b'["chunk"' in line)
    manifest_of(path).write_bytes(b"".join(lines[: last + 1]))
    ledger.overwrite(path, 0, backup[:48])
    assert ledger.read(path) == ledger.written([0])
    return backup


def test_a_backup_that_is_copied_back_over_the_store_names_what_it_lacks(start_daemon, path):
    path.write_bytes(crash_behind(start_daemon, path))
    assert "Lost: chunk 1." in ctl("resume", "--store", path).stderr
    assert ledger.read(path) == ledger.written([0])


@ledger.needs_strace
def test_a_start_reads_only_the_latest_commits_also_right_after_a_compaction(daemon, path):
    with h5writerd.open(daemon.address()) as store:
        ledger.write(daemon.address(), range(40), total=40)
        ledger.compact(store, path)
    daemon.kill()
    lines = manifest_of(path).read_bytes().splitlines(keepends=True)
    first = next(n for n, line in enumerate(lines) if b'["header"' in line)
    before, after = lines[1].split(b'"commit":')[1], lines[first].split(b'["header",')[1]
    assert int(before.split(b",")[0]) == int(after.split(b",")[0]), "old tiles count as shown"
    read, _ = ledger.traced_bytes(path, CTL, "resume", "--store", path)
    assert read < 40 * ledger.WIDTH  # a quarter of the logits


@ledger.needs_strace
@pytest.mark.parametrize("command", [["resume", "--store"], ["repair"]])
def test_a_read_that_fails_once_during_a_start_drops_nothing(start_daemon, tmp_path, command):
    (tmp_path / "original").mkdir()
    crash_behind(start_daemon, tmp_path / "original" / "store.h5")
    refusals = 0
    for nth in range(1, 7):
        path = shutil.copytree(tmp_path / "original", tmp_path / str(nth)) / "store.h5"
        inject = "-e", "trace=pread64", "-e", f"inject=pread64:error=EIO:when={nth}"
        tracer = "strace", "-f", "-qq", "-o", os.devnull, "-P", path, *inject
        refusals += "ddrescue" in run(*tracer, CTL, *command, path, status=None).stderr
        ctl("resume", "--store", path)
        assert ledger.read(path) == ledger.written([0, 1]), f"read {nth}"
    assert refusals > 0


@pytest.mark.parametrize("command", ["serve", "adopt", "overwrite"])
def test_a_hard_link_gets_no_second_daemon(daemon, path, command):
    ledger.write(daemon.address(), [0])
    other = path.with_name("other.h5")
    os.link(path, other)
    if command == "serve":
        shutil.copy(manifest_of(path), manifest_of(other))
    before = ledger.fingerprint(path.parent)
    words = {
        "serve": [DAEMON, "--store", other],
        "adopt": [CTL, "adopt", other],
        "overwrite": [DAEMON, "--overwrite", "--store", other],
    }
    assert "another name" in run(*words[command], status=3, timeout=20).stderr
    assert ledger.fingerprint(path.parent) == before


def append_to(victim):
    with open(victim, "ab") as file:
        file.write(b"a line of some log\n")


@pytest.mark.parametrize("harm", [append_to, lambda victim: ledger.flip(victim, 200)])
def test_i6_any_change_to_the_manifest_stops_the_store(daemon, path, harm):
    ledger.write(daemon.address(), [0])
    store = h5writerd.open(daemon.address(), timeout=1)
    harm(manifest_of(path))
    os.utime(manifest_of(path), (1, 1))  # the clock of files may tick more slowly than we do
    with pytest.raises(h5writerd.Error):
        store.put(1, ledger.arrays(1))
    assert daemon.wait() == STORAGE_FAILURE
    assert f"{manifest_of(path)} was changed by another program" in daemon.log


def test_touching_the_manifest_stops_nothing(daemon, path):
    ledger.write(daemon.address(), [0])
    os.utime(manifest_of(path), (1, 1))
    ledger.write(daemon.address(), [1])
    daemon.stop()
    assert ledger.read(path) == ledger.written([0, 1])


def edit(path, ending="file.close()", change="file['labels'] = list(range(1000))"):
    code = f"import h5py, os; file = h5py.File({str(path)!r}, 'a'); {change}; {ending}"
    path.chmod(0o644)
    run(sys.executable, "-c", code)


KILLED = "file.flush(); os._exit(0)"


def has_labels(path):
    with h5py.File(path) as file:
        return "labels" in file and file["labels"][-1] == 999


def test_an_edit_after_a_crash_is_kept_if_that_costs_no_commit(daemon, path):
    ledger.write(daemon.address(), [0, 1])
    daemon.kill()
    edit(path)
    ctl("doctor", path)
    ctl("repair", path)
    ledger.write(path, [2])
    assert has_labels(path) and ledger.read(path) == ledger.written(range(3))


@pytest.mark.parametrize("ending", ["file.close()", KILLED])
@pytest.mark.parametrize("choice", ["edit", "commits"])
def test_an_edit_that_conflicts_with_commits_is_the_users_to_choose(
    start_daemon, path, ending, choice
):
    crash_behind(start_daemon, path)
    edit(path, ending)
    before = ledger.fingerprint(path.parent)
    message = ctl("repair", path, status=DAMAGED).stderr
    assert ledger.fingerprint(path.parent) == before
    assert "--discard-edits" in message and f"move {manifest_of(path)} away" in message
    if choice == "edit":
        manifest_of(path).unlink()
        if "h5writerctl doctor" in message:
            ctl("repair", path)
        ctl("adopt", path)
        assert has_labels(path) and ledger.read(path) == ledger.written([0])
    else:
        lost = ctl_json("repair", "--discard-edits", path)["lost_rows"]
        assert not has_labels(path)
        assert ledger.read(path) == ledger.written([0] if lost else [0, 1])


@ledger.needs_strace
def test_an_edit_after_a_crash_outlasts_a_start_that_fails(daemon, path):
    ledger.write(daemon.address(), [0, 1])
    daemon.kill()
    edit(path)
    fault = "-P", f"{manifest_of(path)}.new", "-e", "inject=pwrite64:error=ENOSPC"
    failed = run("strace", "-f", "-o", os.devnull, *fault, DAEMON, "--store", path, status=None)
    assert "No space" in failed.stderr
    ctl("repair", path)
    assert has_labels(path) and ledger.read(path) == ledger.written([0, 1])


def test_repair_clears_the_mark_of_a_killed_editor_that_changed_nothing(start_daemon, path):
    crash_behind(start_daemon, path)
    edit(path, "os._exit(0)", change="pass")
    ctl("repair", path)
    assert ledger.read(path) == ledger.written([0, 1])


def test_what_a_killed_editor_has_flushed_to_a_stopped_store_is_kept(path):
    ledger.write(path, [0])
    edit(path, KILLED)
    ctl("repair", path)
    assert has_labels(path) and ledger.read(path) == ledger.written([0])


def make_h5py_file(path):
    with h5py.File(path, "w") as file:
        file["old"] = np.arange(5)


def make_stale_manifest(path):
    ledger.write(path, [0])
    make_h5py_file(path)


def make_damaged_manifest(path):
    ledger.write(path, [0])
    ledger.flip(manifest_of(path), 10)


@pytest.mark.parametrize(
    "make",
    [
        make_h5py_file,
        make_stale_manifest,
        make_damaged_manifest,
        lambda path: path.touch(),
        lambda path: path.write_text("notes"),
    ],
)
def test_overwrite_replaces_what_h5py_would_and_keeps_the_mode(path, make):
    make(path)
    path.chmod(0o640)
    with h5writerd.open(path, overwrite=True) as store:
        store.put(0, x=7)
    with h5py.File(path) as file:
        assert list(file) == ["x"] and file["x"][0] == 7
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert set(path.parent.iterdir()) == {path, manifest_of(path)}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write to a read-only file")
def test_overwrite_does_not_keep_the_mode_that_a_kill_has_left(daemon, path):
    ledger.write(daemon.address(), [0])
    daemon.kill()
    manifest_of(path).unlink()
    h5writerd.open(path, overwrite=True).close()
    assert path.stat().st_mode & manifest_of(path).stat().st_mode & stat.S_IWUSR


def test_overwrite_spares_a_file_that_h5py_is_writing(path):
    with h5py.File(path, "w") as file:
        file["old"] = np.arange(5)
        assert "open for writing" in run(DAEMON, "--overwrite", "--store", path, status=3).stderr
    with h5py.File(path) as file:
        assert list(file) == ["old"]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
@pytest.mark.parametrize("how", ["compaction", "edit", "adoption"])
def test_a_manifest_that_root_writes_stays_the_users(path, how):
    ledger.write(path, [0])
    for each in (path, manifest_of(path)):
        os.chown(each, 1234, 5678)
        each.chmod(0o660)
    if how == "compaction":
        with h5writerd.open(path) as store:
            ledger.compact(store, path)
    elif how == "edit":
        edit(path)
        ctl("resume", "--store", path)
    else:
        manifest_of(path).unlink()
        ctl("adopt", path)
    found = manifest_of(path).stat()
    assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (1234, 5678, 0o660)


@pytest.mark.parametrize("content", [b"notes\n", b"\x89HDF\r\n\x1a\n".ljust(96, b"\0")])
@pytest.mark.parametrize("has_manifest", [False, True])
def test_a_refusal_names_no_command_that_would_refuse_too(path, content, has_manifest):
    if has_manifest:
        manifest_of(path).write_text("not a manifest\n")
    path.write_bytes(content)
    message = run(DAEMON, "--store", path, status=None).stderr
    assert "h5writerctl doctor" in message and "h5writerctl adopt" not in message
