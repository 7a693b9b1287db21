"""Power cuts and full disks, on real file systems in loop images.

$H5WRITERD_TEST_POWER_CUTS and $H5WRITERD_TEST_FULL_DISKS give the number of each, in all.
"""

import errno
import itertools
import multiprocessing
import os
import random
import re
import shutil
import time

import h5py
import numpy as np
import pytest

import h5writerd
import ledger
from harness import ctl, run, wait_for
from loop import MIB, MKFS, NoLoopMountsError, loop_disk

CAN_CUT_POWER = ["ext4", "xfs"]
POWER_CUTS = int(os.environ.get("H5WRITERD_TEST_POWER_CUTS", "8")) // len(CAN_CUT_POWER)
FULL_DISKS = int(os.environ.get("H5WRITERD_TEST_FULL_DISKS", "4")) // len(MKFS)
CHUNKS = 24
SMALL_CHUNKS = 30_000
PRODUCERS = 2
CUTS_PER_STORE = 10

fork = multiprocessing.get_context("fork")


@pytest.fixture(params=MKFS)
def disk(request, tmp_path):
    size = 64 * MIB if request.param == "ext3" else 320 * MIB  # ext3 can only be filled by writing
    try:
        with loop_disk(tmp_path, request.param, size) as mounted:
            yield mounted
    except NoLoopMountsError as reason:
        pytest.skip(str(reason))


def produce(address, first, acknowledged):
    """Replaces its share of the chunks for ever, noting each version once it is acknowledged."""
    store = h5writerd.open(address)
    for chunk in itertools.cycle(range(first, CHUNKS, PRODUCERS)):
        version = acknowledged[chunk] + CHUNKS
        store.put(chunk, ledger.arrays(version), replace=True)
        acknowledged[chunk] = version


def cut_power_under_load(disk, daemon, producer, acknowledged, rng):
    """Returns the versions that had been acknowledged when the power went."""
    before, promised = list(acknowledged), []
    producers = [
        fork.Process(target=producer, args=(daemon.address(), first, acknowledged), daemon=True)
        for first in range(PRODUCERS)
    ]
    for each in producers:
        each.start()
    try:
        wait_for(lambda: list(acknowledged) != before, "a commit")
        time.sleep(rng.uniform(0, 0.05))  # any moment will do
        disk.cut_power(lambda: promised.extend(acknowledged))
    finally:
        for each in producers:
            each.kill()
            each.join()
        daemon.kill()
    disk.reboot()
    return promised


@pytest.mark.parametrize("disk", CAN_CUT_POWER, indirect=True)
def test_no_acknowledged_chunk_is_lost_in_a_power_cut(disk, start_daemon):
    rng = random.Random(1)
    path = disk.path / "run.h5"
    for cut in range(POWER_CUTS):
        if cut % CUTS_PER_STORE == 0:
            path.unlink(missing_ok=True)
            acknowledged = fork.RawArray("q", range(-CHUNKS, 0))
        daemon = start_daemon(path)
        ledger.write(daemon.address(), [], CHUNKS)
        promised = cut_power_under_load(disk, daemon, produce, acknowledged, rng)

        shown = ledger.read(path)
        ctl("resume", "--store", path)
        recovered = ledger.read(path)
        for chunk, version in enumerate(acknowledged):
            # One more version may have been on its way.
            kept = recovered.get(chunk, chunk - CHUNKS)
            assert promised[chunk] <= kept <= version + CHUNKS, f"cut {cut}, chunk {chunk}"
            assert shown.get(chunk, kept) <= kept, f"cut {cut}, chunk {chunk}"
            acknowledged[chunk] = kept
        ctl("verify", "--store", path)


def append_small_chunks(address, first, acknowledged):
    """One at a time, so that the manifest carries them. Their tiles always have gaps."""
    store = h5writerd.open(address)
    for chunk in range(acknowledged[first] + PRODUCERS, SMALL_CHUNKS, PRODUCERS):
        store.put(chunk, x=np.full(300, chunk))
        acknowledged[first] = chunk


def small_chunks_in(path):
    with h5py.File(path) as file:
        rows = file["x"][:]
        bounds = file.attrs["h5writerd_missing"].reshape(-1, 2)
    expected = np.arange(SMALL_CHUNKS)
    for first, last in bounds:
        expected[first : last + 1] = -1
    assert (rows == expected[:, None]).all()
    return set(expected.tolist()) - {-1}


@pytest.mark.parametrize("disk", CAN_CUT_POWER, indirect=True)
def test_no_small_commit_is_lost_in_a_power_cut(disk, start_daemon):
    rng = random.Random(2)
    path = disk.path / "run.h5"
    carried = 0
    for cut in range(POWER_CUTS):
        if cut % CUTS_PER_STORE == 0:
            path.unlink(missing_ok=True)
            acknowledged = fork.RawArray("q", range(-PRODUCERS, 0))
        daemon = start_daemon(path)
        with h5writerd.open(daemon.address()) as store:
            store.require_dataset("x", (SMALL_CHUNKS, 300), "i8", fillvalue=-1)
            for turn in range(cut % 4 * 10):  # or else publishes follow each group, and sync it
                store.attrs["turn"] = turn
                store.flush()
        promised = cut_power_under_load(disk, daemon, append_small_chunks, acknowledged, rng)

        carried += b'["carry"' in ledger.manifest_of(path).read_bytes().split(b'["synced"]')[-1]
        shown = small_chunks_in(path)
        ctl("resume", "--store", path)
        recovered = small_chunks_in(path)
        assert shown <= recovered, f"cut {cut}"
        for first, last in enumerate(promised):
            assert recovered.issuperset(range(first, last + 1, PRODUCERS)), f"cut {cut}"
            acknowledged[first] = last
        ctl("verify", "--store", path)
    print(f"{carried} of {POWER_CUTS} cuts left bytes that only the manifest had")
    assert carried > 0 or POWER_CUTS < CUTS_PER_STORE


def leave_room(disk, size):
    """Fills the file system but for about that many bytes, and returns the file that does."""
    ballast = disk.path / "ballast"
    with open(ballast, "wb", buffering=0) as file:
        try:
            while (excess := shutil.disk_usage(disk.path).free - size) > 0:
                more = max(excess * 9 // 10, 4096)
                os.posix_fallocate(file.fileno(), ballast.stat().st_size, more)
                os.fsync(file.fileno())
        except OSError as error:
            assert error.errno == errno.ENOSPC
    return ballast


def free_room(disk, ballast):
    """Some file systems free the blocks of a deleted file a while later."""
    ballast.unlink()
    run("sync", "--file-system", disk.path)
    wait_for(lambda: shutil.disk_usage(disk.path).free > 30 * MIB, "the room to come back")


def put_until_full(store, width):
    for chunk in store.missing():
        try:
            store.put(chunk, ledger.arrays(chunk, width))
        except h5writerd.NoSpace as refusal:
            return chunk, str(refusal)
    pytest.fail("the disk never filled up")


@pytest.mark.parametrize("seed", range(FULL_DISKS))
def test_a_full_disk_is_a_rejection_that_the_daemon_survives(disk, start_daemon, seed):
    rng = random.Random(seed)
    width = MIB // 4  # of float32
    path = disk.path / "run.h5"
    ballast = leave_room(disk, rng.randrange(8 * MIB, 16 * MIB))
    daemon = start_daemon(path)
    with h5writerd.open(daemon.address()) as store:
        ledger.declare(store, CHUNKS, width)
        refused, message = put_until_full(store, width)
        assert refused > 0 and str(path) in message and f"chunk {refused}" in message
        assert ledger.read(path).items() <= ledger.written(range(refused)).items()
        try:
            store.flush()
        except h5writerd.NoSpace as setback:
            # btrfs keeps no room for a header, and may take the last free space for itself.
            assert disk.image.stem == "btrfs" and "every commit is safe" in str(setback)
        else:
            assert ledger.read(path) == ledger.written(range(refused))

        free_room(disk, ballast)
        for chunk in range(refused, CHUNKS):
            store.put(chunk, ledger.arrays(chunk, width))
        store.finish()
    daemon.stop()
    assert ledger.read(path) == ledger.written(range(CHUNKS))


def test_a_store_recovers_on_a_disk_that_is_still_full(disk, start_daemon):
    path = disk.path / "run.h5"
    leave_room(disk, 8 * MIB)
    daemon = start_daemon(path)
    with h5writerd.open(daemon.address()) as store:
        ledger.declare(store, 100)
        refused, _ = put_until_full(store, ledger.WIDTH)
    daemon.kill()
    assert ctl("resume", "--store", path).stdout == f"{refused}\n"
    assert ledger.read(path) == ledger.written(range(refused))


@pytest.mark.parametrize("room", [0, 3 * MIB])
def test_small_chunks_are_rejected_on_a_disk_that_fills_up_meanwhile(disk, start_daemon, room):
    path = disk.path / "run.h5"
    daemon = start_daemon(path)
    with h5writerd.open(daemon.address(), timeout=5) as store:
        store.require_dataset("x", (None, 8192), "i4")
        store.put(0, x=np.full(8192, 0))
        store.flush()
        ballast = leave_room(disk, room)
        with pytest.raises(h5writerd.NoSpace, match="Free some space"):
            for refused in range(1, 10_000):
                store.put(refused, x=np.full(8192, refused))
        free_room(disk, ballast)
        store.put(refused, x=np.full(8192, refused))
    daemon.stop()
    with h5py.File(path) as file:
        assert np.array_equal(file["x"][:, -1], np.arange(refused + 1))


@pytest.mark.parametrize("disk", ["ext4"], indirect=True)
def test_a_tile_that_a_sparse_copy_has_left_without_disk_is_no_failure(disk, start_daemon, path):
    with h5writerd.open(path) as store:
        store.require_dataset("x", (None, 1024), "i4", fillvalue=0)
        store.put(0, x=np.ones(1024, "i4"))
    ctl("stop", "--store", path, status=None)
    run("cp", "-p", "--sparse=always", path, ledger.manifest_of(path), disk.path)
    daemon = start_daemon(disk.path / path.name)
    with h5writerd.open(daemon.address(), timeout=5) as store:
        store.attrs["begun"] = 1
        store.flush()
        ballast = leave_room(disk, 0)
        with pytest.raises(h5writerd.NoSpace):
            for refused in range(1, 10_000):
                store.put(refused, x=np.ones(1024, "i4"))
        free_room(disk, ballast)
    daemon.stop()
    with h5py.File(daemon.store) as file:
        assert file["x"][:].sum() == refused * 1024


@pytest.mark.parametrize("victim", ["file", "manifest"])
def test_a_limit_on_file_size_is_a_rejection_that_names_it(start_daemon, path, victim):
    daemon = start_daemon(path, prefix=["prlimit", f"--fsize={3 * MIB}"])
    with h5writerd.open(daemon.address(), timeout=2) as store:
        ledger.declare(store, 100)
        with pytest.raises(h5writerd.NoSpace, match="ulimit -f") as refusal:
            for i in range(100):
                if victim == "file":
                    store.put(i, ledger.arrays(i))
                else:
                    store.attrs["a"] = np.full(MIB // 8, i, "u1")
        assert "Free some space" not in str(refusal.value)
    daemon.stop()
    assert ledger.read(path) == ledger.written(range(i if victim == "file" else 0))


@pytest.mark.parametrize("command", [["resume", "--from", "1"], ["undo"]])
def test_a_change_that_the_file_cannot_show_is_no_success(start_daemon, path, command):
    ledger.write(path, range(3))
    with h5writerd.open(path) as store:
        store.attrs["to make the header large"] = np.zeros(MIB // 2, "u1")
    if command == ["undo"]:
        ctl("resume", "--from", 1, "--store", path)
    before = ledger.read(path)
    with h5py.File(path):  # so that no old header makes room for the new one
        daemon = start_daemon(path, prefix=["prlimit", f"--fsize={path.stat().st_size}"])
        said = ctl(*command, "--store", path, status=1).stderr
        daemon.kill()
    assert ledger.read(path) == before
    assert re.search("h5py still sees the file as it was.*h5writerctl resume", said)
    ctl("resume", "--store", path)
    assert ledger.read(path) == ledger.written(range(3 if command == ["undo"] else 1))
