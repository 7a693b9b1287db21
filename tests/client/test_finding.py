"""A store says who owns it, and every client reaches that daemon and no other."""

import contextlib
import errno
import json
import os
import shutil
import socket
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

import h5writerd
import harness
import raw
from h5writerd._connection import runtime
from harness import DAEMON, ctl, ctl_json, run
from ledger import manifest_of
from loop import MIB, NoLoopMountsError, loop_disk

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can play another user")


def record_of(path):
    return Path(f"{path}.owner")


def pids_reached(path, c):
    """The daemons that the Python client, the C client and h5writerctl reach."""
    with h5writerd.open(path, timeout=5) as store:
        pids = {store.status()["pid"]}
    c("open", target=path, timeout=5)
    pids.add(c("status")["pid"])
    c("close")
    return pids | {ctl_json("status", "--store", path)["pid"]}


def elsewhere(tmp_path):
    """The environment of a daemon that was started from another shell."""
    return {"H5WRITERD_RUNTIME_DIR": str(tmp_path / "other shell é")}


@contextlib.contextmanager
def acting_as(user):
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)


def test_the_record_names_the_owner_until_a_clean_stop(start_daemon, path, tmp_path):
    daemon = start_daemon(path, "--listen", "tcp://127.0.0.1:0", *raw.token_option(tmp_path))
    (tmp_path / "token").unlink()
    record = json.loads(record_of(path).read_text())
    lease = record.pop("lease")
    assert (lease["seconds"], lease["local"], lease["settled"]) == (10, True, True)
    assert record == {
        "h5writerd_owner": 1,
        "host": socket.gethostname(),
        "boot": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        "pid": daemon.pid,
        "uid": os.geteuid(),
        "addresses": daemon.addresses,
    }
    refusal = run(DAEMON, "--store", path, env=elsewhere(tmp_path), status=3).stderr
    assert f"pid {daemon.pid} of user {os.geteuid()} on {socket.gethostname()}" in refusal
    assert " ".join(daemon.addresses) in refusal
    daemon.stop()
    assert set(tmp_path.glob("store*")) == {path, manifest_of(path)}


def test_a_refusal_names_the_owner_under_another_name_of_the_file(daemon, path):
    other = path.with_name("other.h5")
    os.link(path, other)
    shutil.copy(manifest_of(path), manifest_of(other))
    assert f"pid {daemon.pid}" in run(DAEMON, "--store", other, status=3).stderr
    assert not record_of(other).exists()


def test_a_refusal_never_names_an_earlier_owner(start_daemon, path):
    start_daemon(path).kill()
    stale = record_of(path).read_text()
    daemon = start_daemon(path)
    record_of(path).write_text(stale)
    refusal = run(DAEMON, "--store", path, status=3).stderr
    assert f"pid {daemon.pid}" in refusal
    assert f"pid {json.loads(stale)['pid']}" not in refusal


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("folder", ["removed", "differs", "differs and is removed"])
def test_every_client_finds_the_daemon(c, start_daemon, path, tmp_path, folder, recorded):
    daemon = start_daemon(path, env=elsewhere(tmp_path) if "differs" in folder else None)
    if "removed" in folder:
        shutil.rmtree(Path(daemon.socket_path).parent)
    if not recorded:
        record_of(path).unlink()
    assert pids_reached(path, c) == {daemon.pid}
    ctl("stop", "--store", path)
    assert daemon.wait() == 0


def test_the_daemon_is_still_found_after_it_has_replaced_its_manifest(c, daemon, path):
    shutil.rmtree(Path(daemon.socket_path).parent)
    with manifest_of(path).open() as first, h5writerd.open(path) as store:
        while os.fstat(first.fileno()).st_nlink:
            store.attrs["a"] = np.frombuffer(os.urandom(MIB), "u1")
    assert pids_reached(path, c) == {daemon.pid}


def test_the_record_serves_where_the_daemons_process_is_hidden(start_daemon, path, tmp_path):
    hidden = "unshare", "--pid", "--fork", "--mount-proc"
    if run(*hidden, "true", status=None).returncode != 0:
        pytest.skip("process namespaces need root")
    daemon = start_daemon(path, env=elsewhere(tmp_path))
    code = f"import h5writerd; print(h5writerd.open({str(path)!r}).status()['pid'])"
    assert int(run(*hidden, sys.executable, "-c", code).stdout) == daemon.pid
    status = run(*hidden, harness.CTL, "status", "--json", "--store", path).stdout
    assert json.loads(status)["pid"] == daemon.pid


def test_a_producer_follows_its_store_to_a_daemon_in_another_folder(start_daemon, path, tmp_path):
    first = start_daemon(path)
    with h5writerd.open(path) as store:
        store.put(0, x=0)
        first.kill()
        second = start_daemon(path, env=elsewhere(tmp_path))
        assert (store.append(x=1), store.status()["pid"]) == (1, second.pid)


@pytest.mark.parametrize("kind", ["cannot be made", "is a file", "is another user's"])
def test_an_unusable_runtime_folder_is_passed_over(path, tmp_path, runtime_dir, monkeypatch, kind):
    bad = tmp_path / "bad"
    if kind == "is another user's":
        if os.geteuid() != 0:
            pytest.skip("only root can give a folder away")
        bad.mkdir()
        os.chown(bad, NOBODY, NOBODY)
    else:
        bad.touch()
    monkeypatch.setenv("H5WRITERD_RUNTIME_DIR", str(bad / "x" if kind == "cannot be made" else bad))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime_dir))
    with h5writerd.open(path) as store:
        assert store.append(x=1) == 0
        assert len(list(runtime_dir.glob("h5writerd/*.sock"))) == 1
        assert ctl_json("status")["pid"] == store.status()["pid"]
    assert ctl_json("status", "--store", path)["committed"] == 1


def test_a_copied_record_does_not_lead_to_the_original(c, daemon, path):
    copy = path.with_name("copy.h5")
    for suffix in ("", ".manifest", ".owner"):
        shutil.copy(f"{path}{suffix}", f"{copy}{suffix}")
    assert daemon.pid not in pids_reached(copy, c)
    assert not record_of(copy).exists()


def test_a_link_to_another_stores_socket_is_not_followed(c, daemon, path, tmp_path):
    other = path.with_name("other.h5")
    link = tmp_path / Path(runtime.socket_path(str(other))).name
    link.symlink_to(daemon.socket_path)
    for open_and_tell in (
        lambda: h5writerd.open(other).status()["store"],
        lambda: ctl_json("status", "--store", other)["store"],
    ):
        record_of(other).write_text(f'{{"h5writerd_owner":1,"addresses":["unix://{link}"]}}')
        assert open_and_tell() == str(other)
        harness.wait_for(lambda: not harness.daemon_pid(other))


@needs_root
def test_another_user_at_a_stale_address_is_told_nothing(start_daemon, path, tmp_path, monkeypatch):
    dead = start_daemon(path, env=elsewhere(tmp_path))
    dead.kill()
    stale = record_of(path).read_text()
    os.unlink(dead.socket_path)
    monkeypatch.chdir(Path(dead.socket_path).parent)
    with socket.socket(socket.AF_UNIX) as mock:
        mock.bind(f"./{Path(dead.socket_path).name}")
        with acting_as(NOBODY):
            mock.listen()
        mock.settimeout(harness.PATIENCE)
        for visit in (lambda: h5writerd.open(path).close(), lambda: ctl("status", "--store", path)):
            record_of(path).write_text(stale)
            visit()
            with mock.accept()[0] as visitor:
                assert visitor.recv(1) == b""


@needs_root
def test_another_user_cannot_use_any_route_to_the_daemon(daemon, path):
    routes = list(runtime.sockets(str(path), daemon.socket_path))
    assert len(routes) == 3
    for route in routes:
        with socket.socket(socket.AF_UNIX) as client, acting_as(NOBODY):
            assert client.connect_ex(route) == errno.EACCES


@pytest.mark.parametrize(
    "content", [b"Ada\n", b'{"addresses": 5}', b"[" * 5000, os.mkfifo, os.mkdir], ids=range(5)
)
def test_a_file_that_only_has_the_records_name_is_left_alone(c, start_daemon, path, content):
    other = record_of(path)
    if isinstance(content, bytes):
        other.write_bytes(content)
    else:
        content(other)
    before = other.stat()
    daemon = start_daemon(path)
    shutil.rmtree(Path(daemon.socket_path).parent)
    assert pids_reached(path, c) == {daemon.pid}
    daemon.stop()
    assert (other.stat().st_ino, other.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize("content", [b"", bytes(200), b'{"h5writerd_owner":1,"ho'])
def test_a_record_that_a_power_cut_spoiled_is_replaced(start_daemon, path, content):
    record_of(path).write_bytes(content)
    assert start_daemon(path).pid == json.loads(record_of(path).read_text())["pid"]


@pytest.fixture
def disk(tmp_path):
    try:
        with loop_disk(tmp_path, size=32 * MIB) as mounted:
            yield mounted.path
    except NoLoopMountsError as reason:
        pytest.skip(str(reason))


def fill(folder):
    """Takes every block of the file system, and returns the file that has them."""
    ballast = folder / "ballast"
    with open(ballast, "ab", 0) as file:
        for size in (MIB, 4096):
            with contextlib.suppress(OSError):
                while True:
                    os.posix_fallocate(file.fileno(), ballast.stat().st_size, size)
            os.fsync(file.fileno())
    return ballast


def test_a_daemon_is_found_on_a_full_disk(c, disk, start_daemon):
    path = disk / "run.h5"
    h5writerd.open(path).close()
    (disk / "run").mkdir()
    fill(disk)
    daemon = start_daemon(path, env={"H5WRITERD_RUNTIME_DIR": str(disk / "run")})
    assert not record_of(path).exists()
    assert pids_reached(path, c) == {daemon.pid}
    daemon.stop()


def test_producers_go_on_after_a_stop_on_a_full_disk(c, disk, start_daemon):
    path = disk / "run.h5"
    daemon = start_daemon(path)
    x = c.start(path, [4, 2])
    with h5writerd.open(path) as store:
        store.put(0, x=[0, 0])
        store.attrs["to make the header large"] = np.ones(MIB // 2, "u1")
        store.flush()
        with h5py.File(path):  # so that no old header makes room for a new one
            ballast = fill(disk)
            with pytest.raises(h5writerd.NoSpace, match="does not show the latest"):
                for i in range(1000):
                    store.attrs["a"] = i
                    store.flush()
            daemon.process.terminate()
            assert daemon.wait() == 1
        assert f"h5writerctl resume --store {path}" in daemon.log
        c.send("put", {x: [1, 1]}, chunk=1)
        ballast.unlink()
        start_daemon(path)
        store.put(2, x=[2, 2])
        c.receive()
        store.put(3, x=[3, 3])
    assert any("Every commit is safe" in notice for notice in c.notices)
    with h5py.File(path) as file:
        assert list(file["x"][:, 0]) == [0, 1, 2, 3]


def test_a_deleted_store_is_not_offered(daemon, path, runtime_dir):
    daemon.kill()
    path.unlink()
    assert str(path) not in ctl("status", status=3).stderr
    assert list(runtime_dir.iterdir()) == []


def test_the_logs_of_private_daemons_do_not_pile_up(start_daemon, tmp_path, runtime_dir):
    def log_of(name):
        return Path(runtime.socket_path(str(tmp_path / name))).with_suffix(".log")

    (runtime_dir / "mine.log").touch()
    for name in ("died", "died long ago"):
        start_daemon(tmp_path / name, "--private").kill()
    with h5writerd.open(tmp_path / "running"):
        for name in ("died long ago", "running"):
            os.utime(log_of(name), (0, time.time() - 8 * 24 * 3600))
        ctl("status", "--store", tmp_path / "absent", status=3)
        harness.wait_for(lambda: not harness.daemon_pid(tmp_path / "absent"))
        for i in range(5):
            h5writerd.open(tmp_path / str(i)).close()
        kept = {runtime_dir / "mine.log", *map(log_of, ("died", "running", "4"))}
        assert set(runtime_dir.glob("*.log")) == kept
