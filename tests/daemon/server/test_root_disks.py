"""A disk that fills, fails or hangs under a --root affects only the files that are on it."""

import base64
import contextlib
import os
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import h5writerd
import raw
from harness import ctl_json, run, wait_for
from loop import MIB, NoLoopMountsError, loop_disk
from raw_files import FileWire, image

SMALL, LARGE = 50_000, 3 * MIB  # a chunk that waits in memory, and one that takes buffers
OPENS = 20  # of each kind: together, more than the daemon begins at once
ONE = image(x=np.arange(1000))


@pytest.fixture
def disk(tmp_path):
    """It is mounted at ext4/ under the root."""
    try:
        with loop_disk(tmp_path, "ext4", 96 * MIB) as mounted:
            yield mounted
    except NoLoopMountsError as reason:
        pytest.skip(str(reason))


@pytest.fixture
def daemon(disk, start_daemon, tmp_path):
    return start_daemon(tmp_path, "--memory", "16M", "--metrics", "127.0.0.1:0")


def at(daemon, name):
    return f"{daemon.address()}?file={name}"


def greeted(daemon, name):
    return raw.greeted(daemon.address(), file=base64.b64encode(name.encode()).decode(), create=True)


def chunk(number, size=LARGE):
    return np.full(size, number % 255 + 1, "u1")


def assert_has_chunks(path, count, size=LARGE):
    with h5py.File(path) as file:
        for number in range(count):
            assert np.array_equal(file["x"][number], chunk(number, size))


def metrics(daemon):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(daemon.address("http")) as response:
        return response.read().decode().split("\n")


@contextlib.contextmanager
def bystanders(daemon):
    """Files on the sound disk. Gives a function that commits to each, and to a new one."""
    rounds = []

    def go_on():
        number = len(rounds)
        small.put(number, x=chunk(number, SMALL))
        large.put(number, x=chunk(number))
        large.flush()
        plain[str(number)] = chunk(number)
        plain.flush()
        with h5writerd.open(at(daemon, f"new{number}.h5"), timeout=30) as new:
            new.put(0, x=chunk(0))
        rounds.append(number)

    with (
        h5writerd.open(at(daemon, "small.h5"), timeout=30) as small,
        h5writerd.open(at(daemon, "large.h5"), timeout=30) as large,
        h5writerd.File(at(daemon, "plain.h5"), "w", timeout=30) as plain,
    ):
        go_on()
        yield go_on
        go_on()
    assert_has_chunks(daemon.store / "small.h5", len(rounds), SMALL)
    assert_has_chunks(daemon.store / "large.h5", len(rounds))
    with h5py.File(daemon.store / "plain.h5") as file:
        for number in rounds:
            assert np.array_equal(file[str(number)], chunk(number))
            assert_has_chunks(daemon.store / f"new{number}.h5", 1)


def test_a_full_disk_rejects_only_what_is_sent_to_it(daemon, disk):
    with open(disk.path / "ballast", "wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, 60 * MIB)
    with bystanders(daemon) as go_on, h5writerd.open(at(daemon, "ext4/x.h5")) as store:
        file = h5writerd.File(at(daemon, "ext4/plain.h5"), "w")
        file["kept"] = 1
        file.flush()
        with pytest.raises(h5writerd.NoSpace):
            for number in range(100):
                store.put(number, x=chunk(number))
        with pytest.raises(h5writerd.NoSpace), file:
            file["lost"] = np.ones(10 * MIB, "u1")
        go_on()
        (disk.path / "ballast").unlink()
        store.put(number, x=chunk(number))
    assert_has_chunks(disk.path / "x.h5", number + 1)
    with h5py.File(disk.path / "plain.h5") as file:
        assert list(file) == ["kept"]


def test_a_failing_disk_ends_only_its_own_files_and_a_later_open_recovers_them(daemon, disk):
    with bystanders(daemon) as go_on:
        store = h5writerd.open(at(daemon, "ext4/x.h5"))
        store.put(0, x=chunk(0))
        idle = greeted(daemon, "ext4/x.h5")
        file = h5writerd.File(at(daemon, "ext4/plain.h5"), "w")
        file["kept"] = 1
        file.flush()
        disk.cut_power()
        with pytest.raises(h5writerd.OutcomeUnknown, match=r"x\.h5.*Input/output"):
            store.put(1, x=chunk(1))
        with idle:
            assert idle.last_word()["error"] == "storage"
        with pytest.raises(OSError, match=r"plain\.h5"), file:
            file["lost"] = 1
        go_on()
        assert "h5writerd_file_failures_total 1" in metrics(daemon)
        disk.reboot()  # which also shows that the daemon has let go of every file on it
        with store:
            store.put(1, x=chunk(1))
        h5writerd.File(at(daemon, "ext4/plain.h5")).close()
    assert_has_chunks(disk.path / "x.h5", 2)
    with h5py.File(disk.path / "plain.h5") as file:
        assert list(file) == ["kept"]
    daemon.stop()


@contextlib.contextmanager
def frozen(disk):
    """Every write to the disk blocks meanwhile."""
    assert disk.path.is_mount()  # or the call would freeze the file system around it
    run("fsfreeze", "--freeze", disk.path)
    try:
        yield
    finally:
        run("fsfreeze", "--unfreeze", disk.path)


def test_a_disk_that_hangs_holds_up_only_its_own_files(daemon, disk):
    def states():
        listed = ctl_json("list", "--connect", daemon.address())["stores"]
        return {each["name"]: each["state"] for each in listed if "ext4" in each["name"]}

    def flood(store, count, size):
        with store:
            for number in range(1, count):
                store.submit(number, x=chunk(number, size))

    def write_plain():
        with wire:
            wire.write(bytes(20 * MIB), len(ONE))
            assert wire.call("file_close", commit=True) == {}

    def create(number):
        with h5writerd.open(at(daemon, f"ext4/new{number}.h5")) as store:
            store.put(0, x=chunk(0, SMALL))

    def create_plain(number):
        with FileWire(daemon.address()) as other:
            other.open(f"ext4/plain{number}.h5", "w")
            other.commit(ONE)

    with bystanders(daemon) as go_on, ThreadPoolExecutor(2 * OPENS + 3) as pool:
        large, small = (h5writerd.open(at(daemon, f"ext4/{n}.h5")) for n in ("large", "small"))
        for store, size in [(large, LARGE), (small, SMALL)]:
            store.put(0, x=chunk(0, size))
            store.flush()
        leaving = greeted(daemon, "ext4/leaving.h5")
        leaving.define("x", 1, 1)
        wire = FileWire(daemon.address())
        wire.open("ext4/plain.h5", "w")
        wire.commit(ONE)
        with frozen(disk):
            jobs = [pool.submit(flood, large, 6, LARGE), pool.submit(flood, small, 200, SMALL)]
            jobs += [pool.submit(write_plain)]
            leaving.close()
            jobs += [pool.submit(job, n) for job in (create, create_plain) for n in range(OPENS)]
            expected = {f"ext4/new{number}.h5": "opening" for number in range(OPENS)}
            expected |= {"ext4/small.h5": "stalled", "ext4/leaving.h5": "closing"}
            wait_for(lambda: expected.items() <= states().items(), "the files to hang")
            for _ in range(3):
                go_on()
            assert not any(job.done() for job in jobs)
        for job in jobs:
            job.result()
    assert_has_chunks(disk.path / "large.h5", 6)
    assert_has_chunks(disk.path / "small.h5", 200, SMALL)
    assert (disk.path / "plain.h5").read_bytes() == ONE + bytes(20 * MIB)
    for number in range(OPENS):
        assert_has_chunks(disk.path / f"new{number}.h5", 1, SMALL)
        assert (disk.path / f"plain{number}.h5").read_bytes() == ONE
