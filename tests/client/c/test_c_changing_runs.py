"""libh5writer's resizes, second passes, claims and reads, against the real daemon."""

import os
import select
import signal
import threading

import h5py
import numpy as np
import pytest

import c_calls
import h5writerd
import harness
from c_calls import GROWS, RAGGED, fails


def noise(shape):
    return np.random.default_rng(0).integers(0, 100, shape).astype("i4")


def read(c, chunk, capacities):
    """The bytes of the datasets, which are the keys, one after another."""
    out = c.folder / "out"
    c("read", chunk=chunk, buffers=list(capacities.items()), out=out)
    return out.read_bytes()


def assert_reads(c, dataset, chunks):
    for i, chunk in enumerate(chunks):
        assert c("read", chunk=i, buffers=[[dataset, 0]], out=os.devnull) == [chunk.nbytes]
        assert read(c, i, {dataset: max(chunk.nbytes, 1)}) == chunk.tobytes()


@pytest.fixture
def other(tmp_path):
    """A second process that calls the C client."""
    (tmp_path / "other").mkdir()
    client = c_calls.Client(tmp_path / "other")
    with client.process:
        yield client
        client.process.kill()


def test_a_run_is_resized_under_a_dataset_that_stays_valid(c, path):
    c("open", target=path)
    x = c("require", name="x", type="int64", shape=[4], rows=2)
    c("submit", {x: [0, 1]}, chunk=0)
    c("submit", {x: [2, 3]}, chunk=1)
    with fails("MISMATCH"):
        c("resize", total=1)
    with fails(r"MISMATCH.*h5writer_resize\(store, 3, 5\)"):
        c("require", name="x", type="int64", shape=[5], rows=2)
    c("resize", total=3, length=5)
    assert c("missing") == [[2, 2]]
    c("put", {x: [4]}, chunk=2)
    c("finish")
    with h5py.File(path) as file:
        assert list(file["x"]) == [0, 1, 2, 3, 4]


def test_advice_is_in_the_words_of_c(c, path):
    x = c.start(path, [2])
    c("put", {x: 1}, chunk=0)
    with fails("CONFLICT.*H5WRITER_REPLACE") as raised:
        c("put", {x: 2}, chunk=0)
    assert "True" not in str(raised.value)


def test_a_second_pass_asks_and_claims_for_its_own_dataset(c, path):
    x = c.start(path, [3])
    c("many", {x: [5, 6, 7]}, count=3)
    y = c("require", name="y", type="int64", shape=[3])
    assert (c("missing", names=["x"]), c("missing", names=["y"])) == ([], [[0, 2]])
    assert (c("committed", names=["x"]), c("committed")) == ([[0, 2]], [])
    assert c("claim", names=["x"]) is None
    with fails("MISMATCH.*z"):
        c("missing", names=["z"])
    with fails("REJECTED.*name"):
        c("claim", names=[None])
    assert c("claim", names=["y"]) == 0
    c("release", names=["y"], chunk=0)
    while (i := c("claim", names=["y"])) is not None:
        c("submit", {y: 2 * np.frombuffer(read(c, i, {x: 8}), "i8")}, chunk=i)
    c("finish")
    with h5py.File(path) as file:
        assert list(file["y"]) == [10, 12, 14]


def test_claims_do_not_end_as_if_done_after_a_submit_has_failed(c, path):
    c("open", target=path)
    x = c("require", name="x", type="int64", shape=[2], rows=2)
    c("submit", {x: [1]}, chunk=c("claim"))
    with fails("submitted chunk 0"):
        c("claim")


def test_a_claim_is_kept_alive_and_awaited_past_the_timeout(c, other, start_daemon, path):
    start_daemon(path, "--peer-timeout", 2)
    c.start(path, [1])
    other.start(path, [1], timeout=2)
    assert c("claim") == 0
    other.send("claim")
    for _ in range(16):
        c("keep_alive")
        assert not select.select([other.process.stdout], [], [], 0.25)[0]
    assert other.receive() == 0  # once the holder is silent


def test_a_claim_that_waits_outlives_its_daemon_and_notices_a_silent_one(c, other, path):
    c.start(path, [1])
    other.start(path, [1], timeout=1.5)
    assert c("claim") == 0
    other.send("claim")
    harness.kill_daemon(path)
    assert other.receive() == 0
    pid = harness.daemon_pid(path)
    os.kill(pid, signal.SIGSTOP)
    with fails("UNKNOWN.*not answered"):
        other("claim")
    os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize(
    ("shape", "rows", "tile", "compression"),
    [
        ((5,), 0, [], None),
        ((9000, 3), 7 * 500, [], "gzip"),
        ((2, 2_500_003), 0, [], None),
        ((2, 300_007), 0, [], "zstd"),
        ((7, 5, 7), 4, [2, 2, 3], None),
        ((7, 5, 7), 2, [3, 4, 7], None),
        ((5, 30_000), 4, [1, 20_000], None),
        ((3, 700, 901), 2, [2, 300, 400], None),
        ((3, 3, 500_001), 0, [1, 3, 500_000], None),
    ],
)
def test_chunks_of_every_layout_are_read_back(c, path, shape, rows, tile, compression):
    data = noise(shape)
    chunks = np.split(data, range(max(rows, 1), shape[0], max(rows, 1)))
    c("open", target=path)
    x = c(
        "require", name="x", type="<i4", shape=shape, rows=rows, tile=tile, compression=compression
    )
    for i, chunk in enumerate(chunks):
        c("put", {x: chunk}, chunk=i)
    assert_reads(c, x, chunks)
    c("close")
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], data)
        assert not tile or list(file["x"].chunks) == tile


def test_ragged_chunks_from_python_are_read_also_when_compressed(c, path):
    chunks = np.split(noise((40_000, 3)), [1, 1, 30_000])
    with h5writerd.open(path) as store:
        store.require_dataset("x", (None, 3), "i4", rows="ragged", compression="zstd")
        for i in (2, 0, 3, 1):
            store.put(i, x=chunks[i])
        c("open", target=path)
        assert_reads(c, c("find", name="x"), chunks)


@pytest.mark.parametrize("tile", [(1, 1, 4), (1, 8, 9), (3, 2, 3)])
def test_adopted_tiles_are_read_as_h5py_reads_them(c, path, tile):
    data = noise((4, 5, 7))
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=data, chunks=tile, maxshape=(None,) * 3)
    harness.ctl("adopt", path)
    c("open", target=path)
    assert_reads(c, c("find", name="x"), data)


def test_what_cannot_be_read_is_refused_by_its_cause(c, path):
    with h5writerd.open(path) as store:
        store.require_dataset("packed", (2, 100_000), "i4", compression="gzip")
        store.require_dataset("small", (2,), "i8")
        store.put(0, packed=np.zeros(100_000, "i4"), small=1)
    c("open", target=path)
    packed, small = c("find", name="packed"), c("find", name="small")
    with fails("UNSUPPORTED.*'packed'.*compressed"):
        read(c, 0, {packed: 400_000})
    with fails("MISMATCH.*8 bytes.*7"):
        read(c, 0, {small: 7})
    with fails("INCOMPLETE.*chunk 1"):
        read(c, 1, {small: 8})


@pytest.mark.parametrize("width", [10, 100_000])
def test_a_flipped_byte_is_never_read_as_data(c, path, width):
    with h5writerd.open(path) as store:
        store.put(0, x=np.zeros(width, "i4"))
    with h5py.File(path) as file:
        offset = file["x"].id.get_chunk_info(0).byte_offset
    times = path.stat()
    with open(path, "r+b") as file:
        file.seek(offset + 5)
        file.write(b"\xff")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    c("open", target=path)
    with fails("CORRUPT.*chunk 0 of 'x'.*checksum"):
        read(c, 0, {c("find", name="x"): 4 * width})


def test_a_read_never_mixes_a_chunk_with_its_replacement(c, path):
    def replace():
        for n in range(1, 40):
            store.put(0, x=np.full(200_000, n), y=n, replace=True)

    with h5writerd.open(path) as store:
        store.put(0, x=np.full(200_000, 0), y=0)
        c("open", target=path)
        buffers = {c("find", name="x"): 1_600_000, c("find", name="y"): 8}
        writer = threading.Thread(target=replace)
        writer.start()
        spreads = set()
        while writer.is_alive():
            spreads.add(np.ptp(np.frombuffer(read(c, 0, buffers), "i8")))
        assert spreads == {0}


def test_an_append_that_leaves_out_a_dataset_says_so_once(c, path):
    x = c.start(path, [GROWS])
    c("append", {x: 1})
    y = c("require", name="y", type="int64", shape=[GROWS], rows=RAGGED)
    c("append", {x: 2, y: [2]})
    assert c.notices == []
    assert [c("append", {x: n}) for n in (3, 4)] == [2, 3]
    (notice,) = c.notices
    assert "chunk 2 left out 'y'," in notice
