"""Runs that change: resizing, second passes, following, and assignments of another batch size."""

import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import h5writerd
import harness
from h5writerd import Conflict, Incomplete, Mismatch, Unsupported
from h5writerd._client import progress


@pytest.fixture
def store(path):
    with h5writerd.open(path) as opened:
        yield opened


@pytest.fixture
def other(store, path):
    with h5writerd.open(path) as opened:
        yield opened


@pytest.fixture
def reader(store, path):
    with h5writerd.open(path, readonly=True) as opened:
        yield opened


def stored(store, name):
    store.flush()
    with h5py.File(store.status()["store"]) as file:
        return file[name][()].tolist()


@pytest.fixture
def after_waiting(monkeypatch):
    """after_waiting(chunks, step, ...) is the next chunk. Each step runs when the follower finds
    that it has to wait, and it has to wait once for each."""

    def take(chunks, *steps):
        left = list(steps)
        with monkeypatch.context() as patch:
            patch.setattr(progress, "sleep", lambda _: left.pop(0)())
            chunk = next(chunks, None)
        assert not left, "it did not wait"
        return chunk

    return take


def test_a_finished_run_grows_and_ends_early(store, path):
    store.require_dataset("x", (2,), "i4")
    store.require_dataset("pairs", (4,), "i4", rows=2)
    for i in range(2):
        store.submit(i, x=i, pairs=[i, i])
    store.resize(5)
    assert store.missing() == [2, 3, 4]
    store.put(2, x=2, pairs=[2, 2])
    with pytest.raises(Mismatch):
        store.resize(2)
    store.resize(3)
    with h5py.File(path) as file:
        assert file.attrs["h5writerd_complete"]
        assert (list(file["x"]), list(file["pairs"])) == ([0, 1, 2], [0, 0, 1, 1, 2, 2])


def stream(store, i, rows, **options):
    with store.chunk(i, **options) as chunk:
        for row in rows:
            chunk.write("x", [row])


WAYS_TO_WRITE = {
    "put": lambda store, i, rows: store.put(i, x=rows),
    "submit": lambda store, i, rows: store.submit(i, x=rows).result(),
    "chunk": stream,
}


@pytest.mark.parametrize("way", [*WAYS_TO_WRITE, "slice"])
@pytest.mark.parametrize(("before", "after"), [(5, 9), (6, 8), (9, 5), (4, 5)])
def test_another_client_writes_on_after_a_resize(store, other, way, before, after):
    store.require_dataset("x", (before,), "i4", rows=3)
    dataset = other.require_dataset("x", (before,), "i4", rows=3)
    total, rows = -(-after // 3), list(range(after))
    store.resize(total, length=after)
    for i in reversed(range(total)):
        if way == "slice":
            dataset[3 * i : 3 * i + 3] = rows[3 * i : 3 * i + 3]
        else:
            WAYS_TO_WRITE[way](other, i, rows[3 * i : 3 * i + 3])
    assert stored(store, "x") == rows


@pytest.mark.parametrize("way", ["put", "submit", "chunk"])
def test_another_client_pads_to_the_new_length(store, other, way):
    for each in (store, other):
        each.require_dataset("x", (5,), "i4", rows=3, fillvalue=-1)
    store.resize(3)
    if way == "chunk":
        stream(other, 1, [7], pad=True)
    else:
        getattr(other, way)(1, x=[7], pad=True)
    other.flush()
    assert store["x"][3:6].tolist() == [7, -1, -1]


def test_another_clients_dataset_has_the_new_shape(store, other):
    dataset = other.require_dataset("x", (2,), "i4")
    store.resize(3)
    dataset[2] = 2
    store.resize(4)
    dataset[-1] = 3
    store.resize(5)
    with pytest.raises(Mismatch, match=r"\(5,\), not \(4,\)"):
        dataset[:] = range(4)
    store.resize(6)
    assert (dataset.shape, dataset.maxshape, len(dataset), dataset[3]) == ((6,), (6,), 6, 3)
    other.close()
    assert dataset.shape == (6,)


def test_a_second_pass_asks_about_its_own_datasets(store):
    store.require_dataset("g/x", (3,), "i4")[:] = [5, 6, 7]
    store.require_dataset("y", (3,), "i4")[1] = 1
    assert (store.missing("g/x"), store.committed("/g/./x")) == ([], [0, 1, 2])
    assert store.missing("y") == store.missing("y", "g/x", "y") == store.missing() == [0, 2]
    assert store.get(0, "g/x") == {"g/x": 5}
    with pytest.raises(Incomplete):
        store.get(0)
    for ask in (store.missing, store.committed, lambda name: next(store.claim(name))):
        with pytest.raises(KeyError, match="typo"):
            ask("typo")
    with pytest.raises(KeyError, match="typo"):
        store.get(0, "typo")


def test_claims_for_other_datasets_are_shared_out_apart(store, other):
    for name in "xy":
        store.require_dataset(name, (3,), "i4")
    assert [next(store.claim("x")), next(other.claim("x")), next(other.claim("y"))] == [0, 1, 0]
    store.release(0, "y")
    assert next(other.claim("x")) == 2
    store.release(0)
    assert next(other.claim("x")) == 0


def test_a_loop_over_named_claims_gets_its_chunk_again_after_an_exception(store):
    store.require_dataset("x", (3,), "i4")[:] = range(3)
    store.require_dataset("y", (3,), "i4")
    for i in store.claim("y"):
        assert i == 0
        break
    for i in store.claim("y"):
        store.put(i, y=i)
    assert store.missing() == []


def test_follow_yields_in_order_and_ends_with_the_run(store, reader, after_waiting):
    chunks = reader.follow()
    assert after_waiting(chunks, lambda: store.put(1, x=1), lambda: store.put(0, x=0)) == 0
    assert next(chunks) == 1
    assert after_waiting(chunks, lambda: store.finish(2)) is None
    assert (list(reader.follow(start=1)), list(reader.follow(start=9))) == ([1], [])


def test_follow_goes_with_a_resize(store, reader, after_waiting):
    dataset = store.require_dataset("x", (1,), "i4")
    dataset[0] = 0
    chunks = reader.follow("x")
    assert next(chunks) == 0
    store.resize(4)
    assert after_waiting(chunks, lambda: store.put(1, x=1)) == 1
    assert after_waiting(chunks, lambda: store.resize(2)) is None


def test_follow_waits_for_a_chunk_that_was_dropped_ahead_of_it(store, reader, after_waiting):
    store.require_dataset("x", (2,), "i4")[:] = [0, 1]
    chunks = reader.follow()
    next(chunks)
    store.drop(1)
    assert after_waiting(chunks, lambda: store.put(1, x=5)) == 1


def test_follow_waits_for_a_name_only_until_the_run_has_a_chunk(store, reader, after_waiting):
    def declare(name):
        return lambda: store.require_dataset(name, (2,), "i4")

    steps = declare("x"), declare("y"), lambda: store.put(0, y=0)
    assert after_waiting(reader.follow("y"), *steps) == 0
    with pytest.raises(KeyError, match="typo"):
        next(reader.follow("typo"))


def test_follow_outlives_a_killed_producer_and_daemon(path):
    code = "import sys, h5writerd; s = h5writerd.open(sys.argv[1], total=3)\n"
    code += "s.put(s.missing()[0], x=1); import os; os.kill(os.getpid(), 9)"
    harness.run(sys.executable, "-c", code, path, status=-9)
    with h5writerd.open(path, "r") as reader, ThreadPoolExecutor(1) as pool:
        followed = pool.submit(list, reader.follow("x"))
        for _ in range(2):
            harness.kill(reader.status()["pid"])
            harness.run(sys.executable, "-c", code, path, status=-9)
        assert followed.result(harness.PATIENCE) == [0, 1, 2]


@pytest.mark.parametrize("change", ["rollback", "overwrite", "overwrite with another name"])
def test_follow_raises_once_what_it_gave_may_have_changed(path, change):
    with h5writerd.open(path) as store:
        store.require_dataset("x", (3,), "i4")[:] = range(3)
    with h5writerd.open(path, readonly=True) as reader:
        chunks = reader.follow("x")
        assert next(chunks) == 0
        if change == "rollback":
            harness.ctl("resume", "--from", 2, "--store", path)
        else:
            with h5writerd.open(path, overwrite=True) as store:  # the reader is not in its way
                store.put(0, {"x" if change == "overwrite" else "y": 7})
        for again in (chunks, pickle.loads(pickle.dumps(reader)).follow()):
            with pytest.raises(Conflict, match="rolled back or started afresh"):
                next(again)


def test_a_job_resumes_with_another_batch_size(store):
    dataset = store.require_dataset("x", (50, 3), "i4", rows=4)
    data = np.arange(150).reshape(50, 3)
    dataset[:16] = data[:16]
    for start in range(4 * store.missing()[0], 50, 12):
        dataset[start : start + 12] = data[start : start + 12]
    assert stored(store, "x") == data.tolist()


def test_an_assignment_shares_its_syncs_and_is_durable_on_return(daemon, path, start_daemon):
    def groups():
        return harness.ctl_json("stats", "--store", path)["store"]["groups"]

    data = np.arange(5000 * 16).reshape(5000, 16)
    with h5writerd.open(daemon.address()) as store:
        dataset = store.require_dataset("x", data.shape, "i4")
        before = groups()
        dataset[:] = data
        shared_by = len(data) / (groups() - before)
        daemon.kill()
    assert shared_by > 10
    start_daemon(path).stop()
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], data)


def test_an_assignment_keeps_only_a_window_of_its_chunks(store, monkeypatch):
    shape = (800, 8192)  # 25 MiB, in chunks that are small enough to be copied
    monkeypatch.setattr("h5writerd._client.commits._COPIED_BYTES", 1 << 20)
    dataset = store.require_dataset("x", shape, "i4")
    data = np.broadcast_to(np.int32(7), shape)
    tracemalloc.start()
    try:
        dataset[:] = data
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 << 20
    assert store.missing() == []


def test_an_assignment_raises_its_own_first_failure(store):
    dataset = store.require_dataset("x", (9,), "i4")
    for i in (0, 4, 6):
        dataset[i] = -1
    assert isinstance(store.submit(0, x=0).exception(), Conflict)
    with pytest.raises(Conflict, match=r"chunk 4.*store\.put"):
        dataset[1:] = range(1, 9)
    assert dataset[:].tolist() == [-1, 1, 2, 3, -1, 5, -1, 7, 8]
    with pytest.raises(Conflict, match="chunk 0"):
        store.flush()


def test_an_assignment_gives_up_when_the_daemon_stays_away(daemon):
    with h5writerd.open(daemon.address(), timeout=0.2) as store:
        dataset = store.require_dataset("x", (100_000,), "i4")
        daemon.kill()
        with pytest.raises((h5writerd.Unavailable, h5writerd.OutcomeUnknown)):
            dataset[:99_999] = np.zeros(99_999, "i4")  # a timeout for each would take hours


@pytest.mark.parametrize(("rows", "tile"), [(None, (1, 2, 3)), (4, (2, 5, 7)), (2, (8, 5, 2))])
def test_chunks_is_the_tile_shape_that_h5py_finds(store, path, rows, tile):
    data = np.arange(8 * 5 * 7).reshape(8, 5, 7)
    dataset = store.require_dataset("x", data.shape, "i4", rows=rows, chunks=tile)
    dataset[:] = data
    assert stored(store, "x") == data.tolist()
    with h5py.File(path) as file:
        assert file["x"].chunks == dataset.chunks == tile
    for same in (None, True, tile):
        store.require_dataset("x", data.shape, "i4", rows=rows, chunks=same)
    for wrong in ((1, 1, 1), (1, 2), 3, (1, 0, 3), (1, -1, 3), "auto", (1, 2.5, 3)):
        with pytest.raises(Mismatch):
            store.require_dataset("x", data.shape, "i4", rows=rows, chunks=wrong)
    with pytest.raises(Unsupported):
        store.require_dataset("y", data.shape, "i4", chunks=False)
