"""h5writerctl import: what numpy saved is what h5py reads."""

import fcntl
import os
import signal
import subprocess

import h5py
import ml_dtypes
import numpy as np
import pytest
from numpy.lib import format as npy

import h5writerd
import harness

INNER = np.dtype([("a", "u1"), ("b", ">f8", (2, 3))], align=True)
RECORD = np.dtype([("é'\"\\", "<i2"), ("inner", INNER, (2,)), ("text", "S3")], align=True)


def counting(shape, dtype="<i4"):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source.npy"


@pytest.fixture
def load(source, path):
    def run(*arguments, name="x", **options):
        command = ("import", source, "--store", path, "--dataset", name, *arguments)
        return harness.ctl(*command, **options)

    return run


def assert_stored(path, array, name="x"):
    with h5py.File(path) as file:
        assert file[name].dtype == array.dtype
        assert np.array_equal(file[name][...], array)


ARRAYS = {
    "big-endian": lambda: counting((7, 3), ">f8"),
    "bool": lambda: counting(5) % 2 == 0,
    "complex": lambda: counting((4, 2), "<c8") * 1j,
    "bytes": lambda: np.array([b"a", b"bcd"]),
    "records": lambda: counting(6, RECORD),
    "scalar": lambda: np.array(2.5, "<f2"),
    "longdouble scalar": lambda: np.array(1, np.longdouble) / 3,
    "empty": lambda: counting((0, 3)),
    "many rows": lambda: counting(300_001),
    "streamed rows": lambda: counting((2, 1_200_001)),
    "fortran": lambda: np.asfortranarray(counting((5, 3, 4, 2))),
    "fortran, blocks of rows": lambda: counting((2100, 4100)).T,
    "fortran, rows over a block": lambda: counting((1100, 1000, 2), "<c16").repeat(2, 1).T,
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_an_array_reads_back_equal(source, path, load, kind):
    array = ARRAYS[kind]()
    np.save(source, array)
    load()
    assert_stored(path, array)
    assert "Imported 0 rows" in load().stdout


@pytest.mark.parametrize(("version", "field"), [((1, 0), "é\t"), ((2, 0), "é"), ((3, 0), "名")])
def test_every_version_of_the_format_is_read(source, path, load, version, field):
    array = counting(3, [(field, "<i4")])
    with open(source, "wb") as file:
        npy.write_array(file, array, version)
    load()
    assert_stored(path, array)


def test_a_header_from_python_2_is_read(source, path, load):
    header = b"{'descr': [(u'a', '<i4')], 'fortran_order': False, 'shape': (2L,), }\n"
    array = counting(2, [("a", "<i4")])
    source.write_bytes(b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header + array.tobytes())
    load()
    assert_stored(path, array)


def test_arrays_of_one_length_share_a_store(source, path, load):
    arrays = {"features": counting((50, 40_000)), "labels": counting(50)}
    for name, array in arrays.items():
        np.save(source, array)
        load(name=name)
    for name, array in arrays.items():
        assert_stored(path, array, name)


@pytest.mark.parametrize(("order", "cut", "whole"), [("C", 39, 5), ("F", 9, 7)])
def test_a_cut_file_gives_every_whole_row_and_can_be_finished(
    source, path, load, order, cut, whole
):
    array = np.asarray(counting((10, 2)) + 1, order=order)
    np.save(source, array)
    os.truncate(source, source.stat().st_size - cut)
    assert f"{10 - whole} of its 10 rows are missing" in load().stderr
    with h5py.File(path) as file:
        assert np.array_equal(file["x"][:whole], array[:whole])
        assert list(file.attrs["h5writerd_missing"]) == [whole, 9]
    np.save(source, array)
    assert f"Imported {10 - whole} rows" in load().stdout
    assert_stored(path, array)


def test_a_cut_within_a_chunk_leaves_that_chunk_missing_until_it_follows(source, path, load):
    np.save(source, counting(10))
    os.truncate(source, source.stat().st_size - 11)
    for _ in range(2):
        notes = load("--rows", 4).stderr
        assert "6 of its 10 rows are missing" in notes
        assert "3 whole rows" in notes
    with h5py.File(path) as file:
        assert not file.attrs["h5writerd_complete"]
        assert list(file.attrs["h5writerd_missing"]) == [1, 2]
    np.save(source, counting(10))
    assert "Imported 6 rows" in load().stdout
    assert_stored(path, counting(10))


def test_a_cut_file_is_shortened_only_on_request(source, path, load):
    np.save(source, counting(10))
    os.truncate(source, source.stat().st_size - 11)
    for options in (["--rows", 4, "--shorten"], []):
        assert "3 of its 10 rows are missing" in load(*options).stderr
    np.save(source, counting(10))
    assert "another --dataset" in load(status=1).stderr
    assert_stored(path, counting(7))


@pytest.mark.parametrize("names", [("cut", "labels"), ("labels", "cut")])
def test_a_cut_file_shares_a_store_with_a_whole_one(source, path, load, names):
    array = counting(131_074)  # two rows to a chunk, but the cut asks for one
    for name in names:
        np.save(source, array)
        if name == "cut":
            os.truncate(source, 128 + 4 * 1001)
        load(name=name)
    with h5py.File(path) as file:
        assert not file.attrs["h5writerd_complete"]
        assert np.array_equal(file["cut"][:1000], array[:1000])
    assert_stored(path, array, "labels")


def test_further_arrays_are_refused_and_each_can_be_chosen(source, path, load):
    arrays = [counting((6, 4)), np.asfortranarray(counting((6, 3), "f8")), counting(()) + 7]
    with open(source, "wb") as file:
        for array in arrays:
            np.save(file, array)
    assert "--array 1" in load(status=1).stderr
    assert "its last is --array 2" in load("--array", 3, status=1).stderr
    assert not path.exists()
    for number, array in enumerate(arrays):
        load("--array", number, name=f"a{number}")
        assert_stored(path, array, f"a{number}")


@pytest.mark.parametrize(
    ("tail", "status", "words"),
    [(b"\x93NU", 1, "further arrays"), (bytes(16), 1, "--array 0"), (b"\n", 0, "less than a row")],
    ids=["a cut header", "a row", "a spare byte"],
)
def test_bytes_after_the_array_are_never_passed_over_in_silence(source, load, tail, status, words):
    np.save(source, counting((6, 4)))
    source.write_bytes(source.read_bytes() + tail)
    assert words in load(status=status).stderr


def test_bfloat16_is_imported_as_numbers(source, path, load):
    values = counting((5, 3), "f4") / 4
    np.save(source, values.astype(ml_dtypes.bfloat16))
    load()
    assert_stored(path, values)
    np.save(source, np.load(source))  # numpy alone forgets that they were numbers
    assert "view(ml_dtypes.bfloat16)" in load(name="opaque").stderr


def quad(number):
    """A float64 other than 0 as the longdouble of aarch64."""
    bits = int(np.float64(number).view("u8"))
    exponent = (bits >> 52 & 0x7FF) - 1023 + 16383
    return (bits >> 63 << 127 | exponent << 112 | bits % 2**52 << 60).to_bytes(16, "little")


on_x86 = pytest.mark.skipif(np.finfo(np.longdouble).nmant != 63, reason="needs x87's longdouble")
FOREIGN = {
    "whole numbers": ("<f16", b"".join(map(quad, range(1, 9)))),
    "fractions": ("<f16", b"".join(map(quad, np.random.default_rng(0).normal(size=8)))),
    "after many zeros": ("<f16", bytes(3 << 20) + quad(0.1)),
    "big-endian": (">f16", quad(3)[::-1]),
    "complex": ("<c32", bytes(16) + quad(-2)),
    "a field": ([("n", "u1"), ("x", "<f16", (2,))], bytes(33 + 17) + quad(5)),
    "pairs of doubles": ("<f16", np.array([1.5, 0]).tobytes()),
}


@on_x86
@pytest.mark.parametrize("kind", FOREIGN)
def test_longdouble_of_another_architecture_is_refused(source, path, load, kind):
    dtype, content = FOREIGN[kind]
    np.save(source, np.frombuffer(content, dtype))
    assert "longdouble values are in the format of another" in load(status=1).stderr
    assert not path.exists()


@on_x86
def test_native_longdouble_is_imported_whatever_its_padding_holds(source, path, load):
    array = np.zeros((3, 40_000), np.longdouble)
    array[2, :4] = [np.longdouble(1) / 3, -np.inf, np.finfo(np.longdouble).max, 7]
    array.view("u2")[:, 7::8] = 0x3FFF
    np.save(source, array)
    load()
    assert_stored(path, array)


def test_a_source_under_a_lease_is_waited_for(source, path, load):
    np.save(source, counting(3))
    with open(source) as holder:
        before = signal.signal(signal.SIGIO, lambda *_: holder.close())
        try:
            fcntl.fcntl(holder, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            load()
            assert holder.closed
        finally:
            signal.signal(signal.SIGIO, before)
    assert_stored(path, counting(3))


def test_an_import_that_is_killed_goes_on_where_it_was(daemon, source, path, load):
    array = counting((120_000, 64))
    np.save(source, array)
    command = [harness.CTL, "import", source, "--store", path, "--dataset", "x"]
    with subprocess.Popen(command) as first:
        harness.wait_for(lambda: harness.ctl_json("status")["committed"])
        first.kill()
    daemon.kill()
    committed = harness.ctl_json("status", "--store", path)["committed"]
    assert f"Imported {len(array) - committed} rows" in load().stdout
    assert_stored(path, array)


@pytest.mark.parametrize("width", [2, 100_000, 1_200_000])
def test_another_source_is_not_mixed_in(source, path, load, width):
    np.save(source, counting((6, width)))
    load()
    harness.ctl("resume", "--from", 3, "--store", path)
    np.save(source, counting((6, width)) + 1)
    assert "other data" in load(status=1).stderr
    assert harness.ctl_json("status", "--store", path)["committed"] == 3


def test_stored_chunks_that_cannot_be_compared_with_the_source_are_named(source, path, load):
    array = counting((6, 100_000))
    with h5writerd.open(path) as store:
        store.require_dataset("x", array.shape, array.dtype, compression="gzip")[0] = array[0]
    np.save(source, array)
    assert "cannot be compared" in load().stderr
    assert_stored(path, array)


def header_only(text):
    return b"\x93NUMPY\2\0" + len(text).to_bytes(4, "little") + text.encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (np.array(["text"]), "numpy.char.encode"),
        (np.array([None]), "Python objects"),
        (np.zeros(1, [("when", "M8[s]")]), "field 'when'"),
        (np.zeros(1, ml_dtypes.float8_e4m3fn), "float8"),
        (np.zeros(1, [("w", ml_dtypes.float8_e5m2)]), "ml_dtypes"),
        (header_only(str({"descr": "<f12", "fortran_order": False, "shape": ()})), "longdouble"),
        (b"PK\3\4", ".npz"),
        (b"", "not a .npy"),
        (b"\x93NUMPY\1\0\x76\0{'descr'", "cut short"),
        (b"\x93NUMPY\4\0\0\0\0\0", "version 4"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "limit"),
        (header_only("[" * 100_000), "nested"),
        (
            header_only(str({"descr": "<f4", "fortran_order": False, "shape": (2**40,) * 2})),
            "limit",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_imported_is_refused_before_a_store_exists(
    source, path, load, content, cause
):
    if isinstance(content, bytes):
        source.write_bytes(content)
    else:
        np.save(source, content)
    assert cause in load(status=1).stderr
    assert not path.exists()
