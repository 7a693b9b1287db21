"""doctor claims only what it checked, and names the damage that h5py would meet."""

import os
import struct

import h5py
import hdf5plugin
import numpy as np
import pytest

from harness import ctl, ctl_json
from rescue import damage

FORMATS = pytest.mark.parametrize("libver", [None, "latest"])
TEXT = h5py.string_dtype()


def failing_rows(path, name):
    with h5py.File(path) as file:
        return {i for i in range(len(file[name])) if damage.read_row(file[name], i) is None}


def replace_once(path, old, new):
    content = path.read_bytes()
    assert content.count(old) == 1
    damage.overwrite(path, content.index(old), new)


@pytest.mark.parametrize(
    "options",
    [{}, {"chunks": (1, 1 << 20)}, {"chunks": (1, 1 << 20), "compression": "lzf"}],
    ids=["contiguous", "tiled", "compressed"],
)
def test_only_rows_that_were_read_are_intact(path, options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=np.ones((20, 1 << 20), "u1"), **options)
    text = ctl("doctor", path).stdout
    assert "no problem found in what was read" in text
    assert "/x: 16 of 20 rows intact; present, not read: 0-3" in text
    assert ctl_json("repair", path)["unchecked_rows"] == {"/x": [[0, 3]]}
    report = damage.follow(ctl_json("doctor", path))
    assert report["datasets"] == {"/x": {"rows": 20, "intact": 20}}
    assert (report["unchecked_rows"], report["next"]) == ({}, None)


def test_rows_that_no_option_reads_are_never_intact(path):
    data = np.arange(40).reshape(10, 4)
    with h5py.File(path, "w") as file:
        file.create_dataset("plugin", data=data, **hdf5plugin.Bitshuffle())
        file.create_dataset("external", data=data, external=f"{path}.raw")
        layout = h5py.VirtualLayout(data.shape, data.dtype)
        layout[:] = h5py.VirtualSource("absent.h5", "x", data.shape)
        file.create_virtual_dataset("virtual", layout)
    report = ctl_json("doctor", path, "--read-all")
    names = ("/plugin", "/external", "/virtual")
    assert report["unchecked_rows"] == {name: [[0, 9]] for name in names}
    assert report["datasets"] == {name: {"rows": 10, "intact": 0} for name in names}
    assert any("filters (32008)" in note for note in report["notes"])
    assert ctl_json("doctor", path)["next"] is None


def test_a_report_on_many_unread_datasets_stays_short(path):
    with h5py.File(path, "w") as file:
        for i in range(50):
            file.create_dataset(f"x{i}", data=[1, 2], scaleoffset=0)
    text = ctl("doctor", path).stdout
    assert "and 40 more with rows that are present, not read" in text
    assert "(30 more, which --json lists)" in text
    assert len(text.splitlines()) < 40


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_bad_sector_is_named_and_its_tile_is_kept(path, compression):
    data = np.random.default_rng(0).integers(0, 9, (8, 4096))
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", data=data, chunks=(1, 4096), compression=compression)
        offset = x.id.get_chunk_info(3).byte_offset + 1000
    before = path.read_bytes()
    env = {**damage.preload("bad_sector"), "BAD_OFFSET": str(offset)}
    report = ctl_json("repair", path, env=env, status=1)
    assert "failed to read rows 3 (Input/output error)" in report["problems"][0]
    assert (report["unchecked_rows"], report["lost_rows"]) == ({"/x": [[3, 3]]}, {})
    assert path.read_bytes() == before


def strings(count):
    return np.array([f"name {i}" * 200 for i in range(count)], TEXT)


def records(count):
    fields = [("flag", "?"), ("names", TEXT, (2,)), ("inner", [("n", "f4"), ("text", TEXT)])]
    return np.array([(True, (s, s), (1, s)) for s in strings(count)], fields)


def lists(count):
    values = np.empty(count, h5py.vlen_dtype("i8"))
    values[:] = [np.arange(200 + i % 7) for i in range(count)]
    return values


def lists_of_strings(count):
    values = np.empty(count, h5py.vlen_dtype(TEXT))
    values[:] = [strings(1 + i % 2) for i in range(count)]
    return values


def compact():
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_layout(h5py.h5d.COMPACT)
    return {"dcpl": creation}


def named_type(file):
    file["kind"] = TEXT
    return {"dtype": file["kind"]}


VARYING = {
    "strings": (strings, lambda file: {}),
    "compact": (strings, lambda file: compact()),
    "named type": (strings, named_type),
    "columns": (lambda n: strings(3 * n).reshape(n, 3), lambda file: {"chunks": (7, 2)}),
    "records": (records, lambda file: {"compression": "gzip"}),
    "lists": (lists, lambda file: {}),
    "lists of strings": (lists_of_strings, lambda file: {}),
}


@FORMATS
@pytest.mark.parametrize("kind", VARYING)
def test_the_rows_of_a_damaged_heap_are_those_that_h5py_cannot_read(path, kind, libver):
    values, options = VARYING[kind]
    with h5py.File(path, "w", libver=libver) as file:
        file.create_dataset("x", data=values(100), **options(file))
    assert ctl_json("doctor", path)["datasets"] == {"/x": {"rows": 100, "intact": 100}}

    damage.overwrite(path, path.read_bytes().index(b"GCOL"), bytes(48))
    failing = failing_rows(path, "x")
    assert 0 < len(failing) < 100
    report = ctl_json("repair", path, status=1)
    assert damage.expand(report["lost_rows"]["/x"]) == failing == failing_rows(path, "x")
    again = ctl_json("doctor", path, status=1)
    assert "heap" in again["beyond_repair"][0]
    assert (again["datasets"]["/x"]["intact"], again["next"]) == (100 - len(failing), None)


def test_an_old_damaged_heap_is_not_read_until_all_is(path):
    values = np.empty(20, h5py.vlen_dtype("u1"))
    values[:] = [np.ones(1_000_000 + i, "u1") for i in range(20)]
    with h5py.File(path, "w") as file:
        file["x"] = values
    damage.overwrite(path, path.read_bytes().index(b"GCOL"), b"junk")
    report = ctl_json("doctor", path)
    assert failing_rows(path, "x") == {0} < damage.expand(report["unchecked_rows"]["/x"])
    assert damage.follow(report, status=1)["lost_rows"] == {"/x": [[0, 0]]}


def test_strings_that_a_killed_writer_never_set_are_not_intact(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (500,), TEXT)[:3] = ["a", "b", ""]
        damage.abandon(file)
    path.write_bytes(path.read_bytes())  # without the holes that the copy made
    assert damage.repair(path)["lost_rows"] == {"/x": [[3, 499]]}


def test_an_attribute_in_a_damaged_heap_is_named(path):
    with h5py.File(path, "w") as file:
        file.create_group("g").attrs["units"] = "metres"
    damage.overwrite(path, path.read_bytes().index(b"GCOL"), bytes(16))
    assert "/g: its attribute units cannot be read" in ctl("doctor", path, status=1).stdout


@FORMATS
@pytest.mark.parametrize("stop", [1, 0.8], ids=["to the end", "in the middle"])
def test_zeros_that_cover_an_index_are_no_data(path, libver, stop):
    data = np.random.default_rng(0).random((400, 256))
    with h5py.File(path, "w", libver=libver, rdcc_nbytes=0) as file:
        x = file.create_dataset("x", (0, 256), "f8", chunks=(1, 256), maxshape=(None, 256))
        y = file.create_dataset("y", (20, 256), "f8")
        for i in range(400):
            x.resize(i + 1, axis=0)
            x[i] = data[i]
            if i == 230:
                y[:] = data[:20]
    size = path.stat().st_size
    damage.overwrite(path, size // 2, bytes(int(size * stop) - size // 2))
    report = damage.repair(path)
    with h5py.File(path) as file:
        for name, rows in (("/x", 400), ("/y", 20)):
            right = {i for i, row in enumerate(file[name][:]) if np.array_equal(row, data[i])}
            assert damage.named_rows(file[name]) == set(range(rows)) - right
            assert report["datasets"][name]["intact"] == len(right)
            assert ctl_json("doctor", path)["datasets"][name]["intact"] == len(right)
    assert "--guess" not in str(report["next"]) or stop < 1


def test_zeros_that_cover_a_compressed_tile_are_no_data(path):
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", (2, 512), "f8", chunks=(1, 512), compression="gzip")
        y = file.create_dataset("y", (50, 512), "f8")
        x[0] = 1
        file.flush()
        y[:] = 1
        x[1] = np.random.default_rng(0).random(512)
        start = y.id.get_offset() + 45 * 4096
    damage.overwrite(path, start, bytes(path.stat().st_size - start))
    assert damage.repair(path)["lost_rows"] == {"/x": [[1, 1]], "/y": [[45, 49]]}


@FORMATS
@pytest.mark.parametrize("flagged", [True, False])
def test_data_written_after_the_last_flush_is_reported_and_kept(path, libver, flagged):
    with h5py.File(path, "w", libver=libver) as file:
        file["x"] = np.ones(10)
        if flagged:
            damage.abandon(file)
    tail, end = np.arange(1, 1 << 18).tobytes(), path.stat().st_size
    damage.overwrite(path, end, tail)
    assert ctl_json("doctor", path, status=1)["unflushed_bytes"] == len(tail)
    verdict, *rest = ctl("repair", path).stdout.splitlines()
    assert verdict.endswith("repaired, without the data that was written after the last flush")
    assert any("2.00 MiB of that belongs to no dataset" in line for line in rest)
    h5py.File(path, "r+").close()
    assert path.read_bytes()[end:].startswith(tail)


def test_a_few_bytes_past_the_end_are_a_problem_if_they_hold_data(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=np.ones((40, 8)), chunks=(1, 8))
    damage.overwrite(path, 40, struct.pack("<Q", path.stat().st_size - 64))
    assert failing_rows(path, "x") == {39}
    assert damage.repair(path)["unflushed_bytes"] == 0
    assert failing_rows(path, "x") == set()


def element_size(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=np.ones(99), chunks=(33,))
    replace_once(path, struct.pack("<II", 33, 8), struct.pack("<II", 33, 4))


def compact_size(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=np.ones(99), **compact())
    replace_once(path, struct.pack("<QQ", 99, 99), struct.pack("<QQ", 90, 90))


def unused_bits(path):
    with h5py.File(path, "w") as file:
        file["x"] = np.ones(99, "i8")
    replace_once(path, b"\x08\0\0\0\0\0\x40\0", b"\x08\0\0\0\0\0\x08\0")


def wide_tile_sizes(path):
    """As JLD2 and PureHDF wrote them. The message has room to spare in a header of version 1."""
    with h5py.File(path, "w") as file:
        tile = file.create_dataset("x", data=np.ones(99), chunks=(99,)).id.get_chunk_info(0)
    content = path.read_bytes()
    old = content[content.index(struct.pack("<II", 99, 8)) - 11 :][:19]
    replace_once(path, old, struct.pack("<5B2HBQ", 4, 2, 0, 2, 2, 99, 8, 1, tile.byte_offset))


@pytest.mark.skipif(h5py.version.hdf5_version_tuple < (2,), reason="h5py must have HDF5 2")
@pytest.mark.parametrize("write", [element_size, compact_size, unused_bits, wide_tile_sizes])
def test_a_dataset_that_hdf5_2_refuses_is_named(path, write):
    write(path)
    with h5py.File(path) as file, pytest.raises(KeyError):
        file["x"]
    before = path.read_bytes()
    for command in ("doctor", "repair"):
        (problem,) = ctl_json(command, path, status=1)["beyond_repair"]
        assert problem.startswith("/x: ")
        assert "HDF5 2 refuses" in problem
    assert path.read_bytes() == before


@pytest.mark.parametrize("chunks", [None, (1, 256)])
def test_rows_cut_from_a_layout_of_hdf5_1_4_are_named(path, chunks):
    data = np.arange(1, 1 + 50 * 256, dtype="f4").reshape(50, 256)
    with h5py.File(path, "w") as file:
        start = file.create_dataset("x", data=data, chunks=chunks).id.get_offset()
    content = path.read_bytes()
    address = struct.pack("<Q", start or content.index(b"TREE\x01"))
    head = content.index((b"\x03\x02\x03" if chunks else b"\x03\x01") + address) - 8
    # The old form is longer, so it goes where the header has its spare room.
    spare = head + 32
    while content[spare : spare + 2] != b"\0\0":
        spare += 8 + struct.unpack_from("<H", content, spare + 2)[0]
    body = struct.pack("<3B5x8s3I", 2, 3, 2 if chunks else 1, address, *(chunks or data.shape), 4)
    for offset, new in ((head, b"\0"), (spare, b"\x08"), (spare + 8, body)):
        damage.overwrite(path, offset, new)
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], data)

    os.truncate(path, len(content) - 2500)
    assert damage.repair(path)["lost_rows"] == {"/x": [[47, 49]]}
    with h5py.File(path) as file:
        assert np.array_equal(file["x"][:47], data[:47])
