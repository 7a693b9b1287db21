"""I10: one owner at a time, also when it stalls, when several come at once, and when locks lie."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from share_mounts import NoShareError, mounted_share

import c_calls
import h5writerd
import harness
import ledger
from harness import DAEMON, ctl, ctl_json, run, wait_for
from ledger import manifest_of

LEASE = 1


@pytest.fixture
def share(tmp_path, monkeypatch):
    monkeypatch.setenv("H5WRITERD_LEASE_SECONDS", str(LEASE))
    try:
        with mounted_share(tmp_path) as mounted:
            yield mounted
    except NoShareError as reason:
        pytest.skip(str(reason))


def record(folder):
    return folder / "run.h5.owner"


def row(value):
    return np.full(100_000, value, "i4")


def firsts(path):
    with h5py.File(path) as file:
        assert all((each == each[0]).all() for each in file["x"])
        return list(file["x"][:, 0])


def stall(daemon):
    os.kill(daemon.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.pid, os.WSTOPPED)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("run.h5*")}


@pytest.mark.parametrize("successor", ["stays", "has gone"])
@pytest.mark.parametrize(("owner", "newcomer"), [("here", "other"), ("server", "other")])
def test_a_displaced_owner_writes_and_acknowledges_nothing(
    share, start_daemon, owner, newcomer, successor
):
    first = start_daemon(getattr(share, owner) / "run.h5")
    stale = h5writerd.open(first.address(), timeout=2)
    stale.put(0, x=row(0))
    stale.flush()
    stall(first)
    with manifest_of(share.server / "run.h5").open() as old_manifest:
        second = start_daemon(getattr(share, newcomer) / "run.h5")
        assert os.fstat(old_manifest.fileno()).st_nlink == 0  # where a line under way would land
    with h5writerd.open(second.address()) as store:
        store.put(1, x=row(1))
    if successor == "has gone":
        second.stop()
    else:
        stall(second)
    before = contents(share.server)

    os.kill(first.pid, signal.SIGCONT)
    with pytest.raises((h5writerd.OutcomeUnknown, h5writerd.Unavailable)):
        stale.put(1, x=row(-1))
    assert first.wait() == 5
    assert "taken it over" in first.log
    assert contents(share.server) == before
    assert firsts(share.server / "run.h5") == [0, 1]


@ledger.needs_strace
def test_what_a_displaced_owner_had_begun_harms_nothing(share, start_daemon, tmp_path):
    calls = tmp_path / "calls"
    tracer = "strace", "-f", "-e", "trace=ftruncate", "-o", calls
    first = start_daemon(share.here / "run.h5", prefix=tracer)
    with h5writerd.open(first.address()) as store:
        for chunk in range(30):  # past the length that it begins with
            store.put(chunk, x=row(chunk))
        pid = store.status()["pid"]
    harness.kill(pid)
    first.wait()
    assert "ftruncate" not in calls.read_text()  # one that came late would cut the file

    path = share.server / "run.h5"
    length = path.stat().st_size
    with h5writerd.open(share.other / "run.h5") as store:
        for chunk in range(30, 60):
            store.put(chunk, x=row(chunk))
    with open(path, "r+b") as file:  # wherever it could have been making the file longer
        file.seek(length)
        file.write(bytes(32 << 20))
    assert firsts(path) == list(range(60))


def test_a_takeover_whose_start_fails_is_finished_by_the_next(share, start_daemon):
    stall(start_daemon(share.here / "run.h5"))
    with manifest_of(share.server / "run.h5").open() as old_manifest:
        with open(share.other / "run.h5", "rb") as writer:
            fcntl.flock(writer, fcntl.LOCK_EX)
            assert "h5py" in run(DAEMON, "--store", share.other / "run.h5", status=3).stderr
        start_daemon(share.other / "run.h5")
        assert os.fstat(old_manifest.fileno()).st_nlink == 0


def test_whoever_can_read_the_file_can_read_its_record(share, start_daemon):
    start_daemon(share.here / "run.h5", umask=0o026).stop()
    start_daemon(share.here / "run.h5", umask=0o077)
    assert record(share.server).stat().st_mode & 0o777 == 0o640


def test_a_displaced_writer_of_h5py_commits_nothing(share, start_daemon):
    first = start_daemon(share.here)
    stale = h5writerd.File(f"{first.address()}?file=run.h5", "w")
    stale["x"] = [row(0)]
    stale.flush()
    stall(first)
    with h5writerd.File(share.other / "run.h5", "a") as file:
        file["x"][0] = row(1)
    before = contents(share.server)

    os.kill(first.pid, signal.SIGCONT)
    with pytest.raises(OSError, match="taken it over"):
        stale["y"] = [row(-1)] * 8
        stale.flush()
    first.kill()
    assert contents(share.server) == before
    assert firsts(share.server / "run.h5") == [1]


@pytest.mark.parametrize("where", ["here", "server"])
def test_an_owner_that_stalls_with_no_rival_goes_on(share, start_daemon, where):
    daemon = start_daemon(getattr(share, where) / "run.h5")
    with h5writerd.open(daemon.address(), timeout=2) as store:
        store.put(0, x=row(0))
        stall(daemon)
        time.sleep(1.5 * LEASE)  # the stall itself
        os.kill(daemon.pid, signal.SIGCONT)
        store.put(1, x=row(1))
    daemon.stop()
    assert firsts(share.server / "run.h5") == [0, 1]


@pytest.mark.parametrize("store", ["is new", "was left by a kill"])
def test_of_daemons_that_start_together_one_serves(share, start_daemon, store):
    if store != "is new":
        start_daemon(share.here / "run.h5").kill()
    rivals = [
        subprocess.Popen(
            [DAEMON, "--store", folder / "run.h5"],
            stdout=subprocess.PIPE,
            env={**os.environ, "H5WRITERD_LEASE_SECONDS": "2"},  # a busy machine is no stall
        )
        for folder in [share.other, share.server, share.other, share.server, share.here][
            : 5 if store == "is new" else 4
        ]
    ]
    try:
        ready = [rival for rival in rivals if rival.stdout.readline().startswith(b"ready")]
        assert len(ready) == 1
        assert {rival.wait() for rival in rivals if rival not in ready} == {3}
    finally:
        for rival in rivals:
            rival.kill()
            rival.communicate()


def test_a_restart_on_the_same_mount_does_not_wait(share, start_daemon, monkeypatch):
    monkeypatch.setenv("H5WRITERD_LEASE_SECONDS", "3600")
    start_daemon(share.here / "run.h5").kill()
    start_daemon(share.here / "run.h5").stop()
    start_daemon(share.other / "run.h5").stop()  # nor does another host, after a clean stop
    assert sorted(contents(share.server)) == ["run.h5", "run.h5.manifest"]


def test_a_newcomer_waits_for_the_owners_lease_and_not_its_own(share, start_daemon, monkeypatch):
    monkeypatch.setenv("H5WRITERD_LEASE_SECONDS", "3600")
    start_daemon(share.here / "run.h5")
    monkeypatch.setenv("H5WRITERD_LEASE_SECONDS", str(LEASE))
    with pytest.raises(subprocess.TimeoutExpired):
        run(DAEMON, "--store", share.other / "run.h5", timeout=2.5 * LEASE)
    assert json.loads(record(share.server).read_text())["lease"]["seconds"] == 3600


def test_a_record_that_is_deleted_comes_back(share, start_daemon, monkeypatch):
    monkeypatch.setenv("H5WRITERD_LEASE_SECONDS", "3")
    daemon = start_daemon(share.here / "run.h5")
    record(share.server).unlink()
    wait_for(lambda: record(share.server).exists() and record(share.server).read_text())
    assert f"pid {daemon.pid}" in run(DAEMON, "--store", share.other / "run.h5", status=3).stderr
    with h5writerd.open(daemon.address()) as store:
        store.put(0, x=row(0))


def test_a_file_that_only_has_the_records_name_is_named_and_left_alone(share):
    record(share.server).write_text("Ada\n")
    refusal = run(DAEMON, "--store", share.here / "run.h5", status=1).stderr
    assert f"{record(share.here)} is not an owner's record" in refusal
    assert contents(share.server) == {"run.h5.owner": b"Ada\n"}


def test_the_record_moves_with_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("H5WRITERD_LEASE_SECONDS", str(LEASE))
    (tmp_path / "a").mkdir()
    with h5writerd.File(tmp_path / "a/run.h5", "w") as file:
        (tmp_path / "a").rename(tmp_path / "b")
        before = record(tmp_path / "b").read_text()
        wait_for(lambda: record(tmp_path / "b").read_text() != before, "a renewal")
        file["x"] = [row(0)]  # so large that it needs the journal before its commit
    assert firsts(tmp_path / "b/run.h5") == [0]
    assert os.listdir(tmp_path / "b") == ["run.h5"]


def test_status_on_another_host_names_the_live_writer_of_h5py(share):
    with h5writerd.File(share.here / "run.h5", "w") as file:
        file["x"] = [row(0)]
        file.flush()
        owner = json.loads(record(share.server).read_text())
        text = ctl("status", "--store", share.other / "run.h5").stdout
    assert f"pid {owner['pid']}" in text and "resume" not in text


def test_a_manifest_that_was_cut_off_in_mid_rename_is_found(path):
    with h5writerd.open(path) as store:
        store.put(0, x=row(0))
    manifest_of(path).rename(f"{manifest_of(path)}.new")
    assert ctl_json("status", "--store", path)["committed"] == 1


def test_a_draft_that_a_kill_has_left_does_not_outlast_the_next_start(path):
    h5writerd.open(path).close()
    draft = Path(shutil.copy(manifest_of(path), f"{manifest_of(path)}.new"))
    h5writerd.open(path).close()
    assert not draft.exists()


def test_a_c_program_outlasts_a_share_that_goes_away(share, c):
    x = c.start(share.here / "run.h5", [2, 2])
    c("put", {x: [0, 0]}, chunk=0)
    share.stop()
    c.send("put", {x: [1, 1]}, chunk=1)
    wait_for(lambda: not harness.daemon_pid(share.here / "run.h5"), "its daemon to fail")
    assert os.listdir(share.here) == []
    share.start()
    c.receive()
    c("close")
    assert firsts(share.server / "run.h5") == [0, 1]


def test_a_store_that_is_deleted_from_a_share_is_not_waited_for(share, c):
    (share.here / "run").mkdir()
    path = share.here / "run/run.h5"
    x = c.start(path, [2, 2])
    with h5writerd.open(path) as store:
        harness.kill_daemon(path)
        shutil.rmtree(share.server / "run")
        wait_for(lambda: not path.parent.exists())
        with pytest.raises(h5writerd.Unavailable, match="folder does not exist"):
            store.put(0, x=[0, 0])
    with c_calls.fails("deleted or moved"):
        c("put", {x: [1, 1]}, chunk=1)


def test_a_store_in_memory_gets_a_warning():
    folder = Path(tempfile.mkdtemp(dir="/dev/shm"))
    try:
        with h5writerd.open(folder / "run.h5") as store:
            status = store.status()
        harness.wait_for(lambda: not harness.daemon_pid(folder / "run.h5"))
    finally:
        shutil.rmtree(folder)
    assert "keeps nothing over a restart" in status["notices"][0]
    assert status["file_system"] == "tmpfs" and status["reduced"]
