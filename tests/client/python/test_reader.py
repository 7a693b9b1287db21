"""h5writerd.Reader gives what h5py gives, and leaves the page cache alone."""

import errno
import fcntl
import multiprocessing
import os
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import h5writerd
from harness import run

SHAPE = (5, 37, 1001)  # rows that are no multiple of a block, and tiles that overhang
VALUES = np.random.default_rng(0).integers(0, 256, SHAPE).astype("f4")
LAYOUTS = {
    "contiguous": {},
    "big_endian": {"dtype": ">i4"},
    "runs": {"chunks": (1, 16, 1001)},
    "bands": {"chunks": (2, 37, 1001)},
    "blocks": {"chunks": (2, 30, 300)},
    "gzip": {"chunks": (1, 16, 1001), "compression": "gzip", "shuffle": True},
    "zstd": {"chunks": (1, 16, 1001), **hdf5plugin.Zstd()},
}


def evict(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_bytes(path):
        pytest.skip("this file system keeps its files in memory")


def cached_bytes(path):
    return int(run("fincore", "--bytes", "--noheadings", "--output=RES", path).stdout)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    path = tmp_path_factory.mktemp("reader") / "foreign.h5"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, options in LAYOUTS.items():
            file.create_dataset(name, data=VALUES, **options)
        file.create_dataset("holes", SHAPE, "f4", chunks=(1, 16, 1001), fillvalue=7)[1, 20] = 1
        file.create_dataset("unwritten", SHAPE, "f4", fillvalue=3)
    return path


@pytest.fixture(scope="module")
def both(foreign):
    with h5writerd.Reader(foreign) as reader, h5py.File(foreign) as file:
        yield reader, file


def index(length):
    bound = st.none() | st.integers(-length - 2, length + 2)
    return st.one_of(
        st.integers(-length, length - 1),
        st.just(slice(None)),
        st.builds(slice, bound, bound),
        st.builds(slice, bound, bound, st.integers(1, 3)),
    )


@st.composite
def keys(draw):
    parts = [draw(index(length)) for length in SHAPE]
    cut = draw(st.integers(0, 3))
    return draw(st.sampled_from([(*parts[:cut],), (..., *parts[cut:]), (*parts[:cut], ...)]))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(key=keys())
def test_any_slice_of_any_layout_equals_h5py(both, key):
    reader, file = both
    for name in file:
        assert_same(reader[name][key], file[name][key])


@pytest.mark.parametrize("key", [[0, 3], (1, [2, 5]), VALUES > 250, np.int8(-1), (2, np.uint8(9))])
def test_lists_masks_and_numpy_integers_equal_h5py(both, key):
    reader, file = both
    assert_same(reader["runs"][key], file["runs"][key])


@pytest.mark.parametrize(
    "key", [5, -6, (0, 0, 0, 0), (..., ...), np.s_[::-1], np.s_[::0], np.s_[0.5:], None, 0.5]
)
def test_a_wrong_key_raises_what_h5py_raises(both, key):
    reader, file = both
    with pytest.raises(Exception) as theirs:
        file["runs"][key]
    with pytest.raises(theirs.type):
        reader["runs"][key]


def test_every_kind_of_object_reads_as_in_h5py(path):
    record = np.dtype([("a", "u1"), ("b", "<f8")], align=True)
    arrays = {
        "group/records": np.array([(1, 2.5), (3, 4.5)], record),
        "group/text": np.array(["één", ""], h5py.string_dtype()),
        "bytes": np.array([b"ab", b"c"]),
        "flags": np.array([True, False]),
        "complex": np.array([1j, 2]),
        "scalar": np.float16(3),
        "none": np.zeros((0, 3)),
    }
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file["group"].attrs["unit"] = "m"
        file["group/soft"] = h5py.SoftLink("records")
        file["loop"] = h5py.SoftLink("/loop")
        file["empty"] = h5py.Empty("f4")
    with h5writerd.Reader(path) as reader, h5py.File(path) as file:
        for name in [*arrays, "group/soft"]:
            assert_same(reader[name][()], file[name][()])
        assert list(reader) == list(file)
        assert reader["empty"][()] == h5py.Empty("f4")
        assert reader["group"].attrs["unit"] == "m"
        assert reader["group"]["text"].asstr()[0] == "één"
        assert reader["group"]["records"]["b"].tolist() == [2.5, 4.5]
        assert not any(name in reader for name in ("loop", "absent", "flags/below"))


@pytest.mark.parametrize("direct", [True, False], ids=["O_DIRECT", "refused"])
def test_nothing_stays_in_the_page_cache(path, monkeypatch, direct):
    values = np.arange(3 * 2000 * 1001, dtype="f4").reshape(3, 2000, 1001)
    with h5py.File(path, "w") as file:
        file["contiguous"] = values
        file.create_dataset("tiled", data=values, chunks=(1, 700, 1001))
        file.create_dataset("zstd", data=values, chunks=(1, 700, 1001), **hdf5plugin.Zstd())
    evict(path)
    real_open = os.open

    def refuse_direct(name, flags, *rest, **named):
        if flags & os.O_DIRECT:
            raise OSError(errno.EINVAL, "Invalid argument")
        return real_open(name, flags, *rest, **named)

    if not direct:
        monkeypatch.setattr(os, "open", refuse_direct)
    with h5writerd.Reader(path) as reader:
        for dataset in reader.values():
            for key in (np.s_[:], np.s_[1, 3:1900], np.s_[:, ::50, 7]):
                assert_same(dataset[key], values[key])
        assert cached_bytes(path) == 0


@pytest.mark.parametrize("sector", [16 << 10, 64 << 10, None], ids=["16 KiB", "64 KiB", "SMB"])
def test_direct_reads_keep_to_the_sectors_of_the_disk(foreign, monkeypatch, sector):
    """SMB lets a file be opened with O_DIRECT, and then refuses every read."""
    real_read = os.preadv
    direct = []

    def strict(descriptor, buffers, offset):
        direct.append(bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DIRECT))
        memory = np.frombuffer(buffers[0], "u1")
        if direct[-1] and (not sector or (offset | len(memory) | memory.ctypes.data) % sector):
            raise OSError(errno.EINVAL, "Invalid argument")
        return real_read(descriptor, buffers, offset)

    monkeypatch.setattr(os, "preadv", strict)
    with h5writerd.Reader(foreign) as reader:
        for name in ("contiguous", "runs", "bands", "blocks", "gzip"):
            for key in (np.s_[:], np.s_[1, 3:30], np.s_[:, ::5, 7]):
                assert_same(reader[name][key], VALUES[key])
    assert direct[-1] == bool(sector)


def test_a_run_of_plain_tiles_reads_only_its_own_bytes(both, monkeypatch):
    reader, _ = both
    reader["bands"][0]  # brings in the index
    sizes = []
    real_read = os.preadv

    def counted(*arguments):
        sizes.append(real_read(*arguments))
        return sizes[-1]

    monkeypatch.setattr(os, "preadv", counted)
    wanted = reader["bands"][3, 5:9].nbytes
    assert wanted <= sum(sizes) <= wanted + 2 * 4096


@pytest.mark.parametrize("width", [384, 375])  # tiles of whole blocks, and tiles with a gap between
def test_small_tiles_cost_one_read_for_a_row_and_few_for_a_run(path, monkeypatch, width):
    data = np.random.default_rng(0).integers(0, 1 << 32, (2048, width), "u4")
    with h5writerd.open(path) as store:
        store.require_dataset("x", data.shape, "u4", rows=len(data))
        store.put(0, x=data)
    monkeypatch.setattr("h5writerd._local.boxes.ADDRESS_LIMIT", 10)
    with h5writerd.Reader(path) as reader:
        array = reader["x"]
        assert np.array_equal(array[:], data)  # libhdf5 now has the index
        sizes, preadv = [], os.preadv
        monkeypatch.setattr(os, "preadv", lambda *call: sizes.append(preadv(*call)) or sizes[-1])
        for row in (0, 31, 32, 1000, 2047):
            assert np.array_equal(array[row], data[row])
        assert len(sizes) == 5
        assert max(sizes) <= 8 << 10
        assert np.array_equal(array[5:2000], data[5:2000])
        assert len(sizes) < 5 + 8


def test_data_in_other_files_is_read_and_not_cached(tmp_path):
    source, path = tmp_path / "source.h5", tmp_path / "view.h5"
    with h5py.File(source, "w") as file:
        file["x"] = VALUES
    with h5py.File(path, "w") as file:
        layout = h5py.VirtualLayout(SHAPE, "f4")
        layout[:] = h5py.VirtualSource(source.name, "x", SHAPE)
        file.create_virtual_dataset("virtual", layout)
        file["linked"] = h5py.ExternalLink(source.name, "/")
    evict(source)
    with h5writerd.Reader(path) as reader:
        assert_same(reader["virtual"][1:4], VALUES[1:4])
        assert_same(reader["linked/x"][1:4], VALUES[1:4])
        assert cached_bytes(source) == 0


def read_all(dataset):
    sys.exit(0 if all(np.array_equal(dataset[:], big_values()) for _ in range(3)) else 1)


def big_values():
    return np.arange(3 << 20, dtype="i4").reshape(12, -1)


@pytest.fixture
def big(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=big_values(), chunks=(1, 1 << 18))
    with h5writerd.Reader(path) as reader:
        assert_same(reader["x"][:], big_values())
        yield reader


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_share_a_dataset(big, method):
    context = multiprocessing.get_context(method)
    workers = [context.Process(target=read_all, args=[big["x"]], daemon=True) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0, 0]


def test_threads_share_a_dataset(big):
    wanted = [np.s_[i % 12 :, i % 2 :] for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for key, values in zip(wanted, pool.map(big["x"].__getitem__, wanted), strict=True):
            assert_same(values, big_values()[key])


def test_a_pickled_reader_outlives_the_first_and_a_closed_one_says_so(big):
    copy, dataset = pickle.loads(pickle.dumps(big)), big["x"]
    big.close()
    assert_same(copy["x"][3], big_values()[3])
    for use in (lambda: big["x"], lambda: dataset[0]):
        with pytest.raises(ValueError, match="closed"):
            use()


def test_a_file_cut_short_gives_an_error_and_not_zeros(big, path):
    os.truncate(path, 1 << 20)
    with pytest.raises(h5writerd.Corrupt, match="cut short"):
        big["x"][:]


@pytest.mark.parametrize("content", [b"", b"not HDF5\n" * 1000])
def test_another_kind_of_file_is_refused_by_name(path, content):
    path.write_bytes(content)
    with pytest.raises((OSError, h5writerd.Corrupt), match=f"{path}.*doctor"):
        h5writerd.Reader(path)


def test_a_program_may_exit_with_a_reader_open(foreign):
    code = "import h5writerd, sys; sys.kept = h5writerd.Reader(sys.argv[1])['zstd']; sys.kept[0]"
    assert run(sys.executable, "-c", code, foreign).stderr == ""


@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_stores_read_back_while_they_are_served(path, dtype, compression):
    values = np.random.default_rng(1).integers(-128, 128, (2, 300, 4099)).astype("f4")
    with h5writerd.open(path) as store:
        store.require_dataset("x", values.shape, dtype, compression=compression)[:] = values
        store.flush()
        with h5writerd.Reader(path) as reader:
            for key in (np.s_[:], np.s_[1, 7:290], np.s_[:, 3, 5:9], np.s_[0, ::9], (1, 2, 3)):
                assert_same(reader["x"][key], values[key])


def test_a_reader_keeps_its_snapshot_and_a_new_one_sees_more(path):
    with h5writerd.open(path) as store:
        store.put(0, x=[1, 2])
        store.flush()
        with h5writerd.Reader(path) as early:
            for i in range(1, 20):
                store.put(i, x=[i, i])
                store.flush()
            with h5writerd.Reader(path) as late:
                assert (early["x"][:].tolist(), len(late["x"])) == ([[1, 2]], 20)


def test_only_reads_that_touch_missing_chunks_warn(path):
    with h5writerd.open(path) as store:
        store.require_dataset("x", (20, 2), "f4", rows=4)
        for i in (0, 1, 3):
            store.put(i, x=np.ones((4, 2)))
    s = np.s_
    wanted = [s[:8], s[:9], 7, 8, 11, 12, -1, s[12:16, 0], s[7:13:5], s[7:13:4], s[..., 1], ()]
    wanted += [[0, 12], [0, 9], s[9:9], np.arange(20) < 8, np.arange(20) > 14, s[..., 3, 1]]
    with h5writerd.Reader(path) as reader:
        for key in wanted:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                has_fill = np.isnan(reader["x"][key]).any()
            assert len(caught) == has_fill, key
        with pytest.warns(h5writerd.MissingChunksWarning, match="chunk 2"):
            np.asarray(reader["x"])
