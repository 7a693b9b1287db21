"""Every kind of array that people bring, with h5py as the judge."""

import json
import tracemalloc
from pathlib import Path

import h5py
import hdf5plugin
import ml_dtypes
import numpy as np
import pytest

import h5writerd
import harness
from h5writerd import Mismatch, Unsupported

PADDED = np.dtype([("flag", "?"), ("score", "f8"), ("top", "i2", (3,))], align=True)


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory, session_runtime_dir):
    with h5writerd.open(tmp_path_factory.mktemp("data") / "store.h5") as store:
        yield store


@pytest.fixture
def through(shared_store):
    """Puts a value into a new dataset, and gives what h5py reads, which our read must equal."""
    store = shared_store

    def put(value, dtype, shape=None, **options):
        shape = np.shape(value) if shape is None else shape
        dataset = store.require_dataset("x", (None, *shape), dtype, **options)
        try:
            store.put(0, x=value)
            store.flush()
            with h5py.File(store.status()["store"]) as file:
                found = file["x"][:1]
            assert np.array_equal(dataset[:1], found)
            return found[0, ...]
        except h5writerd.Rejected:
            assert dataset.committed() == []
            raise
        finally:
            del store["x"]

    return put


@pytest.mark.parametrize("width", [384, 375])  # tiles of whole blocks, and tiles with a gap between
def test_chunks_of_small_tiles_are_stored_however_they_are_sent(path, width):
    data = np.random.default_rng(0).integers(1, 1 << 32, (4 * 1024 + 100, width), "u4")
    chunks = np.split(data, range(1024, len(data), 1024))
    with h5writerd.open(path) as store:
        for name in "xy":
            store.require_dataset(name, data.shape, "u4", rows=1024)
        store.put(0, x=chunks[1], y=chunks[1])
        store.put(0, x=chunks[0], y=chunks[0], replace=True)
        store.flush()  # the next tiles are spread over the freed space and the new
        store.put(1, x=np.asfortranarray(chunks[1]), y=chunks[1].astype("u8"))
        store.submit(2, x=chunks[2], y=chunks[2])
        slab = np.empty((64, width), "u4")
        with store.chunk(3) as chunk:
            for slab[:] in np.split(chunks[3], 16):
                chunk.write("x", slab)
                chunk.write("y", slab)
        store.put(4, x=chunks[4], y=chunks[4])
        assert np.array_equal(store["x"][:], data)
    with h5py.File(path) as file:
        assert file["x"].chunks == (32, width)
        assert np.array_equal(file["x"], data)
        assert np.array_equal(file["y"], data)


def test_a_chunk_of_a_huge_dataset_streams_in_bounded_memory(path):
    slab = np.ones((3, 256000), "f2")
    with h5writerd.open(path) as store:
        assert store.require_dataset("huge", (479, 8192, 256000), "f4").shape[2] == 256000
        store.require_dataset("x", (479, 192, 256000), "f4")
        tracemalloc.start()
        with store.chunk(478) as chunk:
            for n in range(64):
                slab[:, 0] = n
                chunk.write("x", slab)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 48 << 20  # a quarter of the chunk
    with h5py.File(path) as file:
        assert np.isnan(file["huge"][478, -1, -1])
        assert list(file["x"][478, :, 0]) == [n // 3 for n in range(192)]
    path.unlink()


@pytest.mark.parametrize("kind", ["as it is", "converted", "transposed"])
def test_a_put_does_not_copy_its_array(path, kind):
    data = np.ones((4096, 4096), "f8" if kind == "converted" else "f4")
    with h5writerd.open(path) as store:
        store.require_dataset("x", (1, *data.shape), "f4")
        tracemalloc.start()
        store.put(0, x=data.T if kind == "transposed" else data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    tile = 16 << 20
    assert peak < (1 << 19 if kind == "as it is" else 1.5 * tile)
    path.unlink()


def test_the_last_tenth_of_many_appends_costs_what_the_first_did(path):
    """Counts the bytes that the daemon writes, which a loaded machine does not change."""
    block = np.ones((100, 768), "f4")
    with h5writerd.open(path) as store:
        store.require_dataset("x", (None, 768), "f4", rows=100)
        counters = Path(f"/proc/{store.status()['pid']}/io")
        written = []
        for n in range(1000):
            if n % 100 == 0:
                written.append(int(counters.read_text().split()[3]))
            block[:, 0] = n
            assert store.append(x=block) == n
        written.append(int(counters.read_text().split()[3]))
    assert written[-1] - written[-2] < 1.5 * (written[1] - written[0])
    with h5py.File(path) as file:
        assert file["x"].shape == (100_000, 768)
        assert list(file["x"][::100, 0]) == list(range(1000))
    path.unlink()


def test_floats_are_rounded_as_numpy_rounds_them(through):
    assert list(through(np.array([7.9999, 127.99, 255.96], "f4"), "f2")) == [8, 128, 256]
    assert list(through([np.inf, -np.inf, 65519.0], "f2")) == [np.inf, -np.inf, 65504]


def test_bfloat16_reads_back_as_exact_float32(through):
    bits = np.array([0x3F80, 0xC020, 0x7F80], "u2")
    for value in (bits.view(ml_dtypes.bfloat16), [1, -2.5, np.inf]):
        found = through(value, "bfloat16")
        assert (found.dtype, list(found)) == ("f4", [1, -2.5, np.inf])


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (7e4, "f2"),
        (-7e4, ">f2"),
        (1e300, "f4"),
        (3.4e38, "bfloat16"),
        (1 + 1e300j, "c8"),
        (0.5, "i4"),
        (1.0, "i4"),
        (1j, "f8"),
        (256, "u1"),
        (-1, "u8"),
        (2**63, "i8"),
        (2**70, "i8"),
        (2, "?"),
        (2049, "f2"),
        (257, "bfloat16"),
        (2**63 - 1, "f8"),
        (b"four", "S3"),
        ("éé", h5py.string_dtype("utf-8", 3)),
        ("é", "S8"),
        ("1", "i4"),
        (1, "S8"),
        (np.datetime64("2020"), "i8"),
        ((True, 1.5, [1, 2, 70_000]), PADDED),
    ],
    ids=str,
)
def test_a_value_that_would_be_lost_is_refused(through, value, dtype):
    with pytest.raises(Mismatch, match="'x'"):
        through(value, dtype, ())


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (255, "u1"),
        (1, "?"),
        (True, "f4"),
        (2**40, "f4"),
        (-(2**63), "f8"),
        (2**63, "u8"),
        (3, "c8"),
    ],
)
def test_an_integer_goes_into_any_type_that_holds_it(through, value, dtype):
    assert through(value, dtype).item() == value


def test_a_misspelt_name_starts_no_dataset(path):
    with h5writerd.open(path) as store:
        store.put(0, logits=[1.0])
        with pytest.raises(Mismatch, match="Did you mean 'logits'"):
            store.put(1, logits=[1.0], logist=[1.0])
    with h5py.File(path) as file:
        assert (list(file), len(file["logits"])) == (["logits"], 1)


@pytest.mark.parametrize(("given", "declared"), [(">i4", "<i4"), ("<i4", ">i4"), (">f8", ">f8")])
def test_either_byte_order_gives_the_same_numbers(through, given, declared):
    found = through(np.array([1, -2, 70_000], given), declared)
    assert (found.dtype, list(found)) == (declared, [1, -2, 70_000])


@pytest.mark.parametrize("copies", [1, 200_000])
@pytest.mark.parametrize(
    "value",
    [
        np.array([True, False]),
        np.array([1 + 2j, -3j], "c8"),
        np.array([b"a\0b", b"", b"12345"]),
        np.array([(True, 1.5, [1, 2, 3]), (False, -2, [4, 5, 6])], PADDED),
        np.array([0, 2], h5py.enum_dtype({"RED": 0, "BLUE": 2}, "i1")),
    ],
    ids=lambda value: str(value.dtype),
)
def test_other_types_keep_their_dtype_and_values(through, value, copies):
    value = np.tile(value, copies)
    found = through(value, value.dtype, compression="gzip")
    assert found.dtype == value.dtype
    assert h5py.check_enum_dtype(found.dtype) == h5py.check_enum_dtype(value.dtype)
    assert np.array_equal(found, value)


def test_the_padding_of_a_record_does_not_make_it_another(path):
    records = [np.full(PADDED.itemsize, junk, "u1").view(PADDED).reshape(()) for junk in (1, 2)]
    with h5writerd.open(path) as store:
        for record in records:
            record["flag"], record["score"], record["top"] = True, 2, 3
            store.put(0, x=record)
        store.put(0, x=(True, 2, [3, 3, 3]))
        assert store.get(0)["x"] == records[0]


@pytest.mark.parametrize("side", [6, 1100])
def test_any_strides_read_back_equal(through, tmp_path, side):
    a = np.arange(side * (side + 1), dtype="i4").reshape(side, -1)
    np.save(tmp_path / "a.npy", a)
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    for view in (a.T, a[::-1], a[:, ::2], np.broadcast_to(a[0], a.shape), mapped):
        assert np.array_equal(through(view, "i4"), view)


def test_text_goes_into_fixed_size_utf8(through):
    prompts = ["héllo", "", "日本語"]
    for value in (prompts, np.array(prompts), np.array(prompts, object)):
        found = through(value, h5py.string_dtype("utf-8", 9))
        assert h5py.check_string_dtype(found.dtype).encoding == "utf-8"
        assert [each.decode() for each in found] == prompts


@pytest.mark.parametrize(
    ("value", "advice"),
    [(np.array(["text"]), "<U4.*string_dtype"), (np.array(["2020"], "M8[s]"), "datetime64.*int64")],
)
def test_a_type_that_cannot_be_stored_is_refused_with_advice(shared_store, value, advice):
    with pytest.raises(Unsupported, match=advice):
        shared_store.require_dataset("x", (None, 1), value.dtype)
    with pytest.raises(Unsupported, match=advice):
        shared_store.put(0, x=value)
    assert "x" not in shared_store


def test_torch_tensors_are_taken_as_they_come(through):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6.0, requires_grad=True).reshape(2, 3).T
    for value in (tensor, tensor.bfloat16()):
        for dtype in (torch.bfloat16, "f4"):
            assert through(value, dtype, (3, 2)).tolist() == tensor.tolist()


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_a_tile_is_compressed_only_if_it_shrinks(path, compression):
    noise = np.random.default_rng(0).integers(0, 1 << 32, 1 << 20, "u4")
    with h5writerd.open(path) as store:
        for name, data in (("noise", noise), ("small", noise & 0xFF)):
            store.require_dataset(name, (1, noise.size), "u4", compression=compression)[0] = data
    with h5py.File(path) as file:
        assert file["noise"].id.get_storage_size() == noise.nbytes
        assert file["small"].id.get_storage_size() < noise.nbytes / 3
        assert np.array_equal(file["noise"][0], noise)
        assert np.array_equal(file["small"][0], noise & 0xFF)


@pytest.mark.parametrize(
    "options",
    [
        {"chunks": (1, 7, 4), "compression": "lzf", "fletcher32": True},
        {"chunks": (1, 9, 10), "compression": "gzip", "shuffle": True},
        {"chunks": (1, 20, 3), "scaleoffset": 0},
        {"chunks": (1, 20, 10), **hdf5plugin.Blosc()},
        {"chunks": (1, 20, 10), **hdf5plugin.Bitshuffle()},
        {"chunks": (4, 6, 3), "compression": "gzip"},
        {},
    ],
    ids=["lzf", "gzip", "scaleoffset", "blosc", "bitshuffle", "shared", "contiguous"],
)
def test_an_adopted_dataset_is_read_and_written_in_its_own_tiles(path, options):
    data = np.arange(6 * 20 * 10, dtype="i4").reshape(6, 20, 10) // 7
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=data, **options)
    harness.ctl("adopt", path)
    with h5writerd.open(path) as store:
        assert np.array_equal(store["x"][:], data)
        data[1:3] *= -1
        store.put(1, x=data[1], replace=True)
        with store.chunk(2, replace=True) as chunk:
            for slab in np.split(data[2], 4):
                chunk.write("x", slab)
        assert np.array_equal(store["x"][:], data)
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], data)


def test_what_h5py_never_wrote_of_an_adopted_array_reads_as_fill(path):
    with h5py.File(path, "w") as file:
        file["x"] = np.ones((3, 90_000))
        file.create_dataset("sparse", (9000,), "i2", chunks=(100,), fillvalue=7)[250] = 1
        expected = file["sparse"][()]
    harness.ctl("adopt", path)
    with h5writerd.open(path) as store:
        assert np.array_equal(store["sparse"][()], expected)


def test_attributes_of_any_size_read_back_equal(path):
    text = json.dumps(list(range(160_000)))
    values = {"floats": np.linspace(0, 1, 10_000), "json": text, "nan": np.nan, "empty": ""}
    assert len(text) > 1e6
    with h5writerd.open(path) as store:
        store.require_dataset("x", (1,), "i1").attrs.update(values)
        np.testing.assert_equal(dict(store["x"].attrs), values)
    with h5py.File(path) as file:
        np.testing.assert_equal({name: file["x"].attrs[name] for name in values}, values)


def test_a_dataset_and_attributes_added_in_mid_run_survive_a_kill(daemon, path):
    with h5writerd.open(daemon.address()) as store:
        for i in range(3):
            store.put(i, x=i)
        late = store.require_dataset("group/late", (None, 2), "f4")
        for n in range(20):
            late.attrs[f"a{n}"] = n
        daemon.kill()
    harness.ctl("resume", "--store", path)
    with h5py.File(path) as file:
        assert list(file["x"]) == [0, 1, 2]
        assert [file["group/late"].attrs[f"a{n}"] for n in range(20)] == list(range(20))


def test_paths_and_names_stay_as_typed(tmp_path, monkeypatch):
    folder = tmp_path / ("é" * 100) / ("long name " * 10)
    folder.mkdir(parents=True)
    path, name = folder / "données 日本語.h5", "mes données/логиты 日本語"
    assert len(bytes(path)) > 300
    monkeypatch.setenv("H5WRITERD_RUNTIME_DIR", str(folder / "run"))
    with h5writerd.open(path) as store:
        store.put(0, {name: 7})
        assert (store.status()["store"], list(store.status()["datasets"])) == (str(path), [name])
        shown = harness.ctl("status", "--store", path).stdout
    assert str(path) in shown
    with h5py.File(path) as file:
        assert file[name][0] == 7
