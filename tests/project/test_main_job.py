"""The main job under SIGKILL and beside readers, judged by stock h5py.

$H5WRITERD_TEST_KILLS sets the number of kills, and $H5WRITERD_TEST_SEED their moments.
"""

import contextlib
import itertools
import os
import random
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

import h5writerd
from harness import DAEMON, run, wait_for

KILLS = int(os.environ.get("H5WRITERD_TEST_KILLS", "15"))
SEED = int(os.environ.get("H5WRITERD_TEST_SEED", "1"))
TOTAL = 200
CHUNK = (300, 4000)  # more than one tile
RAMP = np.arange(np.prod(CHUNK), dtype="f4").reshape(CHUNK)


def declare(store):
    store.require_dataset("logits", (TOTAL, *CHUNK), "f4")
    store.require_dataset("chunk_index", (TOTAL,), "i8", fillvalue=-1)


def put(store, i):
    store.put(i, logits=RAMP + i, chunk_index=i)


def whole_chunks(file):
    """The chunks that a file shows, having checked that each is whole and no other shows."""
    if "chunk_index" not in file:
        return set()
    index, logits = file["chunk_index"][:], file["logits"]
    shown = set(np.flatnonzero(index != -1).tolist())
    for i in shown:
        assert index[i] == i
        assert np.array_equal(logits[i], RAMP + i), f"chunk {i} is not whole"
    stored = set()
    logits.id.chunk_iter(lambda tile: stored.add(tile.chunk_offset[0]))
    assert stored == shown
    gaps = np.reshape(file.attrs.get("h5writerd_missing", []), (-1, 2))
    assert {i for first, last in gaps for i in range(first, last + 1)} == set(range(TOTAL)) - shown
    return shown


def produce(address, parity, acknowledged, started):
    """Writes every other missing chunk, until the daemon dies."""
    with (
        contextlib.suppress(h5writerd.Unavailable, h5writerd.OutcomeUnknown),
        h5writerd.open(address, timeout=0) as store,
    ):
        started.set()
        declare(store)
        for i in store.missing():
            if i % 2 == parity:
                put(store, i)
                acknowledged.add(i)


def kill_while_writing(daemon, chance, acknowledged):
    started = threading.Event()
    with ThreadPoolExecutor(2) as pool:
        producers = [
            pool.submit(produce, daemon.address(), n, acknowledged, started) for n in (0, 1)
        ]
        wanted = len(acknowledged) + chance.randrange(3)
        try:
            wait_for(lambda: started.is_set() and len(acknowledged) >= wanted, "commits")
            time.sleep(chance.uniform(0, 0.02))
        finally:
            daemon.kill()
        for producer in producers:
            producer.result()


def test_sigkill_leaves_only_whole_chunks_and_loses_no_acknowledged_one(tmp_path, start_daemon):
    print(f"seed {SEED}")
    chance = random.Random(SEED)
    kills = commits = 0
    while kills < KILLS:
        folder = tmp_path / str(kills)
        folder.mkdir()
        path, acknowledged = folder / "store.h5", set()
        daemon = start_daemon(path)
        while len(acknowledged) < 25 and kills < KILLS:  # checking every value takes time
            kill_while_writing(daemon, chance, acknowledged)
            kills += 1
            with h5py.File(path) as file:
                before_recovery = whole_chunks(file)
            daemon = start_daemon(path)
            with h5py.File(path) as file:
                assert whole_chunks(file) >= acknowledged | before_recovery
        daemon.stop()
        commits += len(acknowledged)
        shutil.rmtree(folder)
    print(f"{kills} kills among {commits} acknowledged chunks")
    assert commits > 0


@contextlib.contextmanager
def steady_writer(path):
    """Commits and publishes small chunks without pause. Chunk i holds i."""
    done = threading.Event()

    def write(store):
        for i in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
            store.put(i, x=np.full(50, i))
            store.flush()

    with h5writerd.open(path) as store, ThreadPoolExecutor(1) as pool:
        store.put(0, x=np.full(50, 0))
        store.flush()
        writer = pool.submit(write, store)
        try:
            yield
        finally:
            done.set()
            writer.result()


@pytest.mark.parametrize("locking", [True, False])
def test_h5py_reads_whole_states_while_the_file_is_written(path, locking):
    lengths = set()

    def look():
        with h5py.File(path, locking=locking) as file:
            values = file["x"][:]
        assert (values == np.arange(len(values))[:, None]).all()
        lengths.add(len(values))
        return len(lengths) >= 30

    with steady_writer(path):
        wait_for(look, "30 different states")


def test_h5dump_reads_while_the_file_is_written(path, tmp_path):
    dump, lengths = tmp_path / "dump", set()

    def look():
        run("h5dump", "--dataset=/x", "--binary=LE", f"--output={dump}", path)
        values = np.fromfile(dump, "<i8").reshape(-1, 50)
        assert (values == np.arange(len(values))[:, None]).all()
        lengths.add(len(values))
        return len(lengths) >= 5

    with steady_writer(path):
        wait_for(look, "5 different states")


def test_an_open_reader_keeps_its_snapshot_and_blocks_no_run(path):
    with h5writerd.open(path) as store:
        declare(store)
        put(store, 0)
    with h5py.File(path) as notebook:
        with h5writerd.open(path) as store:
            store.drop(0)
            for i in range(1, 6):
                put(store, i)
                store.flush()
        assert whole_chunks(notebook) == {0}
        # In this process libhdf5 would hand out the notebook's handle again.
        code = "import h5py, sys; print(*h5py.File(sys.argv[1])['chunk_index'][:7])"
        assert run(sys.executable, "-c", code, path).stdout == "-1 1 2 3 4 5 -1\n"


def test_dead_headers_are_reused(path):
    def publish(count):
        for i in range(count):
            store.attrs["round"] = i
            store.flush()
        return path.stat().st_blocks * 512

    header = 200_000
    with h5writerd.open(path) as store:
        store.attrs["ballast"] = np.zeros(header, "u1")
        settled = publish(10)
        assert publish(150) - settled < 10 * header
    assert path.stat().st_size < 20 * header


def test_a_second_daemon_is_refused_naming_the_first(daemon, path, tmp_path):
    alias = tmp_path / "alias.h5"
    alias.symlink_to(path)
    for name in (path, alias):
        assert str(daemon.pid) in run(DAEMON, "--store", name, status=3).stderr
    with h5writerd.open(daemon.address()) as store:
        store.put(0, x=1)
        assert list(store.committed()) == [0]


def plain_hdf5(path):
    with h5py.File(path, "w") as file:
        file["x"] = [1, 2, 3]


def contents(folder):
    return {each: each.is_file() and each.read_bytes() for each in folder.rglob("*")}


@pytest.mark.parametrize(
    ("make", "advice"),
    [(plain_hdf5, "adopt"), (lambda path: path.write_text("notes\n"), ""), (Path.mkdir, "")],
    ids=["plain HDF5", "text", "folder"],
)
def test_a_path_that_is_not_a_store_is_refused_and_left_alone(path, make, advice):
    make(path)
    before = contents(path.parent)
    refusal = run(DAEMON, "--store", path, status=None)
    assert refusal.returncode > 0
    assert str(path) in refusal.stderr
    assert advice in refusal.stderr
    with pytest.raises(h5writerd.Error, match=f"{path}.*{advice}"):
        h5writerd.open(path)
    assert contents(path.parent) == before
