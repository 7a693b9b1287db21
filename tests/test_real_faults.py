"""Power cuts and full disks, on real file systems in loop images.

$H5WRITERD_TEST_POWER_CUTS and $H5WRITERD_TEST_FULL_DISKS give the number of each, in all.
"""

import itertools
import multiprocessing
import os
import random
import time

import pytest

import h5writerd
import ledger
from harness import ctl, wait_for
from loop import MIB, MKFS, NoLoopMountsError, loop_disk

POWER_CUTS = int(os.environ.get("H5WRITERD_TEST_POWER_CUTS", "8")) // len(MKFS)
FULL_DISKS = int(os.environ.get("H5WRITERD_TEST_FULL_DISKS", "2")) // len(MKFS)
CHUNKS = 24
PRODUCERS = 2
CUTS_PER_STORE = 10

fork = multiprocessing.get_context("fork")


@pytest.fixture(params=MKFS)
def disk(request, tmp_path):
    try:
        with loop_disk(tmp_path, request.param) as mounted:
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


def cut_power_under_load(disk, daemon, acknowledged, rng):
    """Returns the versions that had been acknowledged when the power went."""
    before, promised = list(acknowledged), []
    producers = [
        fork.Process(target=produce, args=(daemon.address(), first, acknowledged), daemon=True)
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


def test_no_acknowledged_chunk_is_lost_in_a_power_cut(disk, start_daemon):
    rng = random.Random(1)
    path = disk.path / "run.h5"
    for cut in range(POWER_CUTS):
        if cut % CUTS_PER_STORE == 0:
            path.unlink(missing_ok=True)
            acknowledged = fork.RawArray("q", range(-CHUNKS, 0))
        daemon = start_daemon(path)
        ledger.write(daemon.address(), [], CHUNKS)
        promised = cut_power_under_load(disk, daemon, acknowledged, rng)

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


def leave_room(disk, size):
    """Fills the file system but for about that many bytes, and returns the file that does."""
    ballast = disk.path / "ballast"
    usage = os.statvfs(disk.path)
    with open(ballast, "wb") as file:
        os.posix_fallocate(file.fileno(), 0, usage.f_bavail * usage.f_frsize - size)
    return ballast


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
        store.flush()
        assert ledger.read(path) == ledger.written(range(refused))

        ballast.unlink()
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
