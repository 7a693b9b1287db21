"""What a daemon makes of the files that it finds, and of their being taken away."""

import json
import os
import shutil
import stat
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import xxhash

import h5writerd
import ledger
from harness import CTL, DAEMON, ctl, ctl_json, run
from ledger import manifest_of

DAMAGED = 4
STORAGE_FAILURE = 5


def refusal(path, status=DAMAGED):
    """The message of a daemon that will not start, and has changed nothing."""
    before = ledger.fingerprint(path.parent)
    message = run(DAEMON, "--store", path, status=status).stderr
    assert ledger.fingerprint(path.parent) == before
    assert str(path) in message
    return message


def notices(path):
    return " ".join(ctl_json("resume", "--store", path)["notices"])


def crash_after(start_daemon, path, chunks):
    daemon = start_daemon(path)
    ledger.write(daemon.address(), chunks)
    daemon.kill()


def test_an_undisturbed_store_starts_without_a_word(path):
    ledger.write(path, range(3))
    assert notices(path) == ""


def test_a_deleted_file_gives_a_fresh_store_and_a_line_that_says_so(path, start_daemon):
    ledger.write(path, range(3))
    old = manifest_of(path).read_bytes()
    path.unlink()
    daemon = start_daemon(path)
    (aside,) = set(path.parent.iterdir()) - {path, manifest_of(path), Path(f"{path}.owner")}
    assert aside.read_bytes() == old and aside.name in daemon.log
    ledger.write(daemon.address(), [5])
    assert ledger.read(path) == ledger.written([5])


def test_a_file_without_a_manifest_is_refused_naming_adopt(path):
    ledger.write(path, range(3))
    manifest_of(path).unlink()
    assert "h5writerctl adopt" in refusal(path, status=1)


def test_the_manifest_of_another_store_is_refused(path):
    other = path.with_name("other.h5")
    ledger.write(path, range(3))
    ledger.write(other, range(3))
    shutil.copy(manifest_of(other), manifest_of(path))
    assert "another store" in refusal(path)


def test_a_newer_format_is_refused(path):
    ledger.write(path, range(3))
    first, rest = manifest_of(path).read_bytes().split(b"\n", 1)
    first = first.replace(b'"version":2', b'"version":3').split(b',"sum"')[0]
    first += b',"sum":"%016x"}\n' % xxhash.xxh3_64_intdigest(first)
    manifest_of(path).write_bytes(first + rest)
    assert "newer" in refusal(path, status=1)


def test_a_manifest_older_than_the_file_is_refused(path):
    ledger.write(path, range(3))
    stale = manifest_of(path).read_bytes()
    ledger.write(path, [3])
    manifest_of(path).write_bytes(stale)
    assert "older" in refusal(path)


def test_a_damaged_line_is_refused_by_its_number(path):
    ledger.write(path, range(3))
    lines = manifest_of(path).read_bytes().splitlines(keepends=True)
    ledger.flip(manifest_of(path), len(b"".join(lines[:2])) + 20)
    assert "line 3" in refusal(path)


def test_a_torn_tail_is_saved_cut_off_and_logged(path, start_daemon):
    crash_after(start_daemon, path, range(3))
    tail = b'{"half of a li'
    whole = b"".join(ledger.lines_of(path))
    ledger.overwrite(manifest_of(path), len(whole), tail)
    said = notices(path)
    (saved,) = set(path.parent.iterdir()) - {path, manifest_of(path)}
    assert saved.read_bytes().rstrip(b" ") == tail and saved.name in said
    assert all(json.loads(line) for line in manifest_of(path).read_bytes().splitlines())
    assert ledger.read(path) == ledger.written(range(3))


def test_other_times_than_at_the_stop_bring_the_advice_to_verify(path):
    ledger.write(path, range(3))
    os.utime(path, (1, 1))
    assert "verify" in notices(path)
    assert ledger.read(path) == ledger.written(range(3))


def test_a_restored_copy_loses_the_later_commits_by_name(path):
    ledger.write(path, range(3))
    copy = path.read_bytes()
    for chunk in (3, 4, 5):
        ledger.write(path, [chunk])
    path.write_bytes(copy.ljust(path.stat().st_size, b"\0"))
    assert "3-5" in notices(path)
    assert ledger.read(path) == ledger.written(range(3))
    ctl("verify", "--store", path)


def test_an_older_copy_is_not_taken_for_an_edit(path):
    ledger.write(path, range(3))
    copy = path.read_bytes()
    with h5py.File(path, "r+") as file:  # adoption makes a manifest without the old headers
        file.attrs["note"] = 1
    ledger.write(path, [3, 4])
    path.write_bytes(copy)
    assert "older copy" in refusal(path)
    manifest_of(path).unlink()
    ctl("adopt", path)
    assert ctl_json("status", "--store", path)["missing"] == [[3, 9]]
    assert ledger.read(path) == ledger.written(range(3))


def test_a_copy_made_while_serving_names_the_chunks_that_it_lacks(daemon, path):
    backup = path.with_name("backup.h5")
    with h5writerd.open(daemon.address()) as store:
        ledger.declare(store, 10)
        store.put(0, ledger.arrays(0))
        store.flush()
        backup.write_bytes(path.read_bytes())
        before = ledger.lines_of(path)
        store.put(1, ledger.arrays(1))
    # The manifest as it was when chunk 1 had been acknowledged, but not yet published.
    later = ledger.lines_of(path)[len(before) :]
    manifest_of(backup).write_bytes(b"".join(before) + later[0])
    assert b'"chunk"' in later[0]
    assert "Lost: chunk 1." in notices(backup)
    assert ledger.read(backup) == ledger.written([0])


@ledger.needs_strace
@pytest.mark.parametrize("stopped", [True, False])
def test_repair_restores_a_zeroed_start_without_moving_the_data(path, start_daemon, stopped):
    count = 200
    size = count * ledger.WIDTH * 4
    daemon = start_daemon(path)
    ledger.write(daemon.address(), range(count - 1), count)
    # After a kill, what came since the last header but one is read in full.
    ledger.write(daemon.address(), [count - 1], count)
    (daemon.stop if stopped else daemon.kill)()
    offsets = [ledger.offset_of(path, chunk) for chunk in range(0, count, 40)]
    ledger.overwrite(path, 0, bytes(4096))
    with pytest.raises(OSError):
        h5py.File(path)
    assert "h5writerctl repair" in run(DAEMON, "--store", path, status=DAMAGED).stderr

    read, written = ledger.traced_bytes(path, CTL, "repair", path)
    print(f"of {size} bytes of logits, repair read {read} and wrote {written}")
    assert 0 < read < size / 4 and 0 < written < 4 * ledger.WIDTH
    assert ledger.read(path) == ledger.written(range(count))
    assert offsets == [ledger.offset_of(path, chunk) for chunk in range(0, count, 40)]


@ledger.needs_strace
@pytest.mark.parametrize("chunk_size", [1 << 20, 8 << 20])
def test_repair_of_200_mib_reads_and_writes_less_than_a_tenth(path, chunk_size):
    size = 200 << 20
    with h5writerd.open(path) as store:
        store.require_dataset("x", (size // chunk_size, chunk_size), "u1")
        for i in store.missing():
            store.submit(i, x=np.full(chunk_size, i, "u1"))
    ledger.overwrite(path, 0, bytes(4096))
    assert sum(ledger.traced_bytes(path, CTL, "repair", path)) < size / 10
    with h5py.File(path) as file:
        assert (file["x"][20] == 20).all()


def test_repair_will_not_publish_over_data_that_is_not_ours(path):
    ledger.write(path, range(3))
    path.write_bytes(b"x" * path.stat().st_size)
    before = path.read_bytes()
    assert str(path) in ctl("repair", path, status=DAMAGED).stderr
    assert path.read_bytes() == before


def replace_with_a_copy(victim):
    shutil.copy(victim, f"{victim}.copy")
    os.replace(f"{victim}.copy", victim)


def cut_short(victim):
    victim.chmod(0o644)
    os.truncate(victim, 100)


@pytest.mark.parametrize("victim_of", [Path, manifest_of])
@pytest.mark.parametrize(
    ("harm", "word"),
    [(os.unlink, "deleted"), (replace_with_a_copy, "replaced"), (cut_short, "short")],
)
def test_i6_nothing_is_acknowledged_once_a_file_is_taken_away(daemon, path, victim_of, harm, word):
    ledger.write(daemon.address(), range(2))
    store = h5writerd.open(daemon.address(), timeout=1)
    harm(victim_of(path))
    with pytest.raises(h5writerd.Error):
        store.put(2, ledger.arrays(2))
    assert daemon.wait() == STORAGE_FAILURE
    assert str(victim_of(path)) in daemon.log and word in daemon.log


@pytest.mark.parametrize("was_writing", [True, False])
def test_i6_a_large_put_does_not_hide_that_the_file_was_cut(path, start_daemon, was_writing):
    width = 5 << 20  # more than the file's length runs ahead
    with h5writerd.open(path) as store:
        ledger.declare(store, 4, width)
        store.put(0, ledger.arrays(0, width))
    daemon = start_daemon(path)
    store = h5writerd.open(daemon.address(), timeout=1)
    if was_writing:
        store.attrs["note"] = 1
        store.flush()
    path.chmod(0o644)
    os.truncate(path, 1 << 20)
    with pytest.raises(h5writerd.Error):
        store.put(1, ledger.arrays(1, width))
    assert daemon.wait() == STORAGE_FAILURE
    assert "Lost: chunk 0." in notices(path)
    assert ledger.read(path) == {}


@pytest.fixture
def as_user():
    """Words that run a program as the owner of our files, but without the privileges of root."""
    if os.geteuid() != 0:
        return []
    prefix = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
    if run(*prefix, "true", status=None).returncode != 0:
        pytest.skip("user namespaces are not allowed here")
    return prefix


def test_an_ordinary_user_recovers_a_store_that_a_kill_left_read_only(path, start_daemon, as_user):
    ledger.write(path, range(2))
    path.chmod(0o640)
    daemon = start_daemon(path, prefix=as_user)
    ledger.write(daemon.address(), [2])
    truncation = f"import h5py; h5py.File({str(path)!r}, 'w')"
    assert "Permission denied" in run(*as_user, sys.executable, "-c", truncation, status=1).stderr
    daemon.kill()

    daemon = start_daemon(path, prefix=as_user)
    ledger.write(daemon.address(), [3])
    daemon.stop()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert ledger.read(path) == ledger.written(range(4))


@pytest.mark.parametrize("read_only", [True, False])
def test_reading_an_archived_store_changes_nothing(path, as_user, read_only):
    ledger.write(path, range(3))
    if read_only:
        for each in (path, manifest_of(path), path.parent):
            each.chmod(each.stat().st_mode & ~0o222)
    before = ledger.fingerprint(path.parent)
    for command in ("status", "verify", "resume"):
        run(*as_user, CTL, command, "--store", path)
    assert ledger.fingerprint(path.parent) == before


def test_a_read_only_store_refuses_a_chunk_and_stays_readable(path, start_daemon, as_user):
    ledger.write(path, range(3))
    for each in (path, manifest_of(path)):
        each.chmod(0o444)
    before = ledger.fingerprint(path.parent)
    daemon = start_daemon(path, prefix=as_user)
    with h5writerd.open(daemon.address()) as store:
        with pytest.raises(h5writerd.Rejected, match="read-only|Permission denied"):
            store.put(3, ledger.arrays(3))
        assert store.get(2)["version"] == 2
    daemon.stop()
    assert ledger.fingerprint(path.parent) == before
