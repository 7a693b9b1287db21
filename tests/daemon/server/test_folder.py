"""A daemon with --root, and the requests for files that h5py writes."""

import contextlib
import os
import resource
import signal
import stat

import h5py
import numpy as np
import pytest

import h5writerd
import harness
import raw
from raw import MIB
from raw_files import FileWire, image, leave_journal, writes

ONE, TWO = image(x=np.arange(1000)), image(x=np.arange(2000), y=7)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def file(root):
    (root / "a.h5").write_bytes(ONE)
    return root / "a.h5"


@pytest.fixture
def daemon(start_daemon, root):
    return start_daemon(root)


@pytest.fixture
def wire(daemon):
    with FileWire(daemon.address()) as opened:
        yield opened


def wait_until_plain(file):
    harness.wait_for(lambda: os.listdir(file.parent) == [file.name], "the sidecars to go")


def test_a_new_file_appears_at_its_first_commit_and_a_close_leaves_it_alone(wire, root):
    assert wire.open("a.h5", "x") == {"length": 0, "new": True, "replaces": False}
    wire.replace(ONE)
    assert wire.read(0, len(ONE) + 5) == ONE + bytes(5)
    assert not (root / "a.h5").exists()
    assert wire.call("file_commit") == {"commit": 1}
    assert (root / "a.h5").read_bytes() == ONE
    wire.replace(TWO)
    assert wire.call("file_close", commit=True) == {}
    assert os.listdir(root) == ["a.h5"]
    with h5py.File(root / "a.h5", "a") as written:
        assert written["y"][()] == 7


def test_a_lost_connection_leaves_the_last_commit(wire, file):
    mode = file.stat().st_mode
    wire.open(file.name, "a")
    wire.commit(ONE[:-8] + b"whatever")
    wire.commit(TWO)
    assert not file.stat().st_mode & stat.S_IWUSR
    wire.write(os.urandom(20 * MIB))
    wire.close()
    wait_until_plain(file)
    assert (file.read_bytes(), file.stat().st_mode) == (TWO, mode)


def test_a_commit_is_shown_with_no_further_request_even_amid_a_transaction(wire, file):
    wire.open(file.name, "a")
    wire.commit(ONE[:-8] + b"whatever")
    wire.commit(TWO)
    wire.write(bytes(MIB), len(TWO))
    harness.wait_for(lambda: file.read_bytes()[: len(TWO)] == TWO)


def test_replacing_keeps_the_old_file_until_a_commit_and_then_its_mode(wire, file, root):
    file.chmod(0o640)
    (root / "link.h5").symlink_to(file.name)
    for commits, expected in [(False, ONE), (True, TWO)]:
        assert wire.open("link.h5", "w") == {"length": 0, "new": True, "replaces": True}
        wire.replace(TWO)
        wire.call("file_close", commit=commits)
        assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (expected, 0o640)
        assert sorted(os.listdir(root)) == ["a.h5", "link.h5"]


@pytest.mark.parametrize(
    ("name", "mode", "errno"),
    [
        ("a.h5", "x", "EEXIST"),
        ("b.h5", "r+", "ENOENT"),
        ("b.h5", "r", "ENOENT"),
        ("no/b.h5", "w", "ENOENT"),
        ("folder", "a", "EISDIR"),
    ],
)
def test_an_open_fails_with_the_errno_of_h5py_and_the_connection_goes_on(
    wire, file, name, mode, errno
):
    (file.parent / "folder").mkdir()
    assert wire.open(name, mode)["errno"] == errno
    assert wire.open(file.name, "r")["length"] == len(ONE)


def test_a_second_writer_is_told_to_wait_but_a_lock_of_h5py_is_final(daemon, wire, file):
    with h5py.File(file, "r"):
        assert wire.open(file.name, "a")["errno"] == "EAGAIN"
    wire.open(file.name, "a")
    with pytest.raises(BlockingIOError):
        h5py.File(file, "r")
    with FileWire(daemon.address()) as second:
        assert second.open(file.name, "a")["error"] == "busy"
        assert second.open(file.name, "w")["error"] == "busy"
        wire.commit(TWO)
        wire.call("file_close", commit=False)
        assert second.open(file.name, "a")["length"] == len(TWO)


def test_two_creators_of_one_file_do_not_share_it(daemon, wire, root):
    wire.open("b.h5", "a")
    wire.replace(TWO)
    with FileWire(daemon.address()) as second:
        assert second.open("b.h5", "a")["error"] == "busy"
    wire.call("file_close", commit=True)
    assert (root / "b.h5").read_bytes() == TWO


@pytest.mark.parametrize(
    "name",
    [
        "../outside.h5",
        "sub/../../outside.h5",
        "..",
        "out/outside.h5",
        "link.h5",
        "dangling.h5",
        "a.h5.journal",
        "a.h5.journal-file",
        "a.h5.manifest",
        "notes.txt",
        "empty",
        "a.h5\0.txt",
        "",
    ],
)
@pytest.mark.parametrize("mode", ["w", "a"])
def test_no_name_reaches_outside_a_sidecar_or_another_kind_of_file(wire, file, name, mode):
    root, top = file.parent, file.parent.parent
    (top / "outside.h5").write_bytes(ONE)
    (root / "sub").mkdir()
    (root / "out").symlink_to(top)
    (root / "link.h5").symlink_to(top / "outside.h5")
    (root / "dangling.h5").symlink_to(top / "new.h5")
    (root / "notes.txt").write_text("mine")
    (root / "empty").touch()
    before = sorted(os.listdir(top)), sorted(os.listdir(root))
    assert wire.open(name, mode)["exception"] == "Rejected"
    assert (sorted(os.listdir(top)), sorted(os.listdir(root))) == before


def test_a_name_may_be_any_bytes(wire, root):
    name = os.fsdecode(b"caf\xe9 \n.h5")
    wire.open(name, "w")
    wire.commit(ONE)
    [listed] = wire.call("file_list")["files"]
    assert (listed["commits"], listed["length"], listed["readonly"]) == (1, len(ONE), False)
    assert listed["writer"].startswith("raw ")
    assert (root / name).read_bytes() == ONE


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        (writes((5000, b"abc"), payload_hash=1), "checksum"),
        (writes((1 << 60, b"abc")), "1 PiB"),
        (writes((0, b"not HDF5")), "superblock"),
        (raw.frame(raw.WRITE, 1, bytes(12), b"abc"), "malformed write"),
        (raw.frame(raw.WRITE, 1, bytes(12 * 513)), "malformed frame"),
        (raw.frame(raw.PIECE, 1, bytes(16), b"abc"), "no chunks"),
        (raw.message(9, "file_read", offset=0, size=5 * MIB), "4 MiB"),
        (raw.message(9, "file_open"), "already"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nothing_is_committed_after_a_bad_request(wire, file, frames, words):
    wire.open(file.name, "a")
    wire.replace(TWO)
    wire.send(frames + raw.message(10, "file_commit"))
    assert words in wire.last_word()["message"]
    assert (file.read_bytes(), os.listdir(file.parent)) == (ONE, [file.name])


def test_a_file_that_cannot_grow_is_closed_at_its_last_commit(start_daemon, file):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))

    with FileWire(start_daemon(file.parent, preexec_fn=limit).address()) as wire:
        wire.open(file.name, "a")
        wire.commit(ONE[:-8] + b"whatever")
        wire.commit(TWO)
        wire.write(bytes(2 * MIB), len(TWO))
        error = wire.last_word()
    assert error["exception"] == "NoSpace"
    assert "as its last commit left it" in error["message"]
    assert (file.read_bytes(), os.listdir(file.parent)) == (TWO, [file.name])


def test_a_transaction_may_be_larger_than_the_daemons_memory(daemon, wire, file):
    size = 160 * MIB
    wire.open(file.name, "a")
    wire.send(writes((MIB + size, b"")))
    wire.call("file_commit")
    block = os.urandom(4 * MIB)
    for offset in range(MIB, MIB + size, len(block)):
        wire.write(block, offset)
    wire.call("file_close", commit=True)
    assert raw.peak_memory(daemon) < 100 * MIB
    assert file.read_bytes() == ONE.ljust(MIB, b"\0") + block * (size // len(block))


def test_many_open_files_share_the_daemons_memory(start_daemon, root):
    daemon, size = start_daemon(root, "--memory", "16M"), 6 * MIB
    block = os.urandom(size)
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(FileWire(daemon.address())) for _ in range(24)]
        for number, wire in enumerate(wires):
            wire.open(f"{number}.h5", "w")
            wire.send(writes((MIB + size, b"")))
            wire.send(writes((0, ONE)))
            wire.call("file_commit")
            wire.write(block, MIB)
            assert wire.read(MIB, 10) == block[:10]
        assert raw.peak_memory(daemon) < 100 * MIB
        for number, wire in enumerate(wires):
            wire.call("file_close", commit=True)
            assert (root / f"{number}.h5").read_bytes()[MIB:] == block


def test_a_request_for_a_store_is_rejected_and_the_file_stays_open(wire, file):
    wire.open(file.name, "a")
    for request in ["define", "whole", "set_attrs", "status", "no such thing"]:
        assert wire.call(request)["error"] == "unsupported"
    wire.commit(TWO)


def test_the_next_open_finishes_what_a_killed_daemon_left(start_daemon, root):
    file = root / "a.h5"
    leave_journal(start_daemon, file, ONE, TWO)
    with h5py.File(file, "r") as earlier:
        assert list(earlier) == ["x"]
    with FileWire(start_daemon(root).address()) as wire:
        assert wire.open(file.name, "r")["length"] == len(TWO)
    assert (file.read_bytes(), os.listdir(root)) == (TWO, [file.name])


def test_a_stop_closes_each_file_at_its_last_commit(daemon, wire, file, runtime_dir):
    wire.open(file.name, "a")
    wire.commit(TWO)
    wire.replace(ONE)
    daemon.stop()
    assert wire.last_word() == {"event": "stop"}
    assert (file.read_bytes(), os.listdir(file.parent)) == (TWO, [file.name])
    assert not os.listdir(runtime_dir)


def test_a_private_daemon_outlasts_a_signal_until_its_file_is_closed(start_daemon, file):
    daemon = start_daemon("/", "--private")
    with FileWire(daemon.address()) as wire:
        wire.open(str(file), "a")
        daemon.process.send_signal(signal.SIGTERM)
        wire.commit(TWO)
        wire.call("ping")
        wire.call("file_close", commit=True)
        assert daemon.wait() == 0
    assert file.read_bytes() == TWO


def test_a_private_daemon_does_not_stay_for_an_idle_client(start_daemon):
    daemon = start_daemon("/", "--private")
    with FileWire(daemon.address()):
        assert daemon.wait() == 0


def test_tcp_needs_the_token(start_daemon, file, tmp_path):
    daemon = start_daemon(file.parent, "--listen", "tcp://127.0.0.1:0", *raw.token_option(tmp_path))
    with raw.Wire(daemon.address("tcp")) as stranger:
        assert stranger.greet("wrong", files=True)["error"] == "denied"
    with FileWire(daemon.address("tcp")) as wire:
        wire.open(file.name, "r")
        assert wire.read(0, len(ONE)) == ONE


def test_a_client_of_chunks_that_names_no_file_is_told_what_it_needs(daemon):
    with raw.Wire(daemon.address()) as wire:
        assert "--store FILE" in wire.greet()["message"]


def test_h5writerctl_stops_it(daemon, wire, file):
    wire.open(file.name, "a")
    wire.commit(TWO)
    assert harness.ctl_json("stop", "--connect", daemon.address())["pid"] == daemon.pid
    assert daemon.wait() == 0
    assert (file.read_bytes(), os.listdir(file.parent)) == (TWO, [file.name])


@pytest.mark.parametrize(
    "options",
    [
        ["--store", "x.h5"],
        ["--overwrite"],
        ["--private", "--listen", "unix:///x.sock"],
    ],
)
def test_options_that_do_not_go_with_a_root_are_refused(root, options):
    harness.run(harness.DAEMON, "--root", root, *options, status=2, cwd=root)


def test_a_store_of_chunks_can_be_edited_only_at_rest(wire, root):
    path = root / "store.h5"
    with h5writerd.open(path) as store:
        store.require_dataset("x", (4, 3), "u1")
        store.put(0, x=np.ones(3, "u1"))
        assert "h5writerctl stop" in wire.open(path.name, "a")["message"]
        harness.kill_daemon(path)
        assert "h5writerctl resume" in wire.open(path.name, "a")["message"]
    harness.ctl("resume", "--store", path)
    assert wire.open(path.name, "a")["length"] == path.stat().st_size
