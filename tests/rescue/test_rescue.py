"""doctor and repair on files that h5py wrote."""

import itertools
import os
import random
import struct
import subprocess
import sys

import h5py
import numpy as np
import pytest

from harness import ctl, ctl_json, run
from rescue import damage

FORMATS = pytest.mark.parametrize("libver", [None, "latest"])
DATA = np.arange(1, 1 + 50 * 256, dtype="f4").reshape(50, 256)


def create(file, name="x", data=DATA, **options):
    defaults = {"chunks": (1, *data.shape[1:]), "maxshape": (None, *data.shape[1:])}
    return file.create_dataset(name, data=data, **{**defaults, **options})


def cut_at_row(path, name, row):
    with h5py.File(path) as file:
        offset = file[name].id.get_chunk_info_by_coord((row, 0)).byte_offset
    os.truncate(path, offset + 1)


@pytest.fixture
def truncated(path):
    with h5py.File(path, "w") as file:
        create(file)
    cut_at_row(path, "x", 40)
    return path


@FORMATS
def test_a_healthy_file_is_left_alone(path, libver):
    with h5py.File(path, "w", libver=libver, track_order=True) as file:
        create(file, "a/b/x", compression="gzip", shuffle=True, fletcher32=True)
        create(file, "lzf", compression="lzf")
        create(file, "scaled", scaleoffset=2)
        file.create_dataset("planned", (9, 4), "i4", chunks=(1, 4))[:3] = 1
        file.create_dataset("hollow", (3, 0), "i4", chunks=(1, 4), maxshape=(None, None))
        file.update(scalar=1, text=["a", "b"], empty=h5py.Empty("f4"), kind=np.dtype("i2"))
        file.update(soft=h5py.SoftLink("/nowhere"), far=h5py.ExternalLink("absent.h5", "/"))
        file["a/b/loop"] = file["a"]
    before = path.read_bytes()
    for command in ("doctor", "repair"):
        report = ctl_json(command, path)
        assert (report["problems"], report["lost_rows"]) == ([], {})
        assert report["unwritten_rows"] == {"/planned": [[3, 8]]}
        assert report["datasets"]["/a/b/x"] == {"rows": 50, "intact": 50}
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_a_truncated_file_keeps_its_whole_rows_and_undo_restores_every_byte(truncated):
    before = truncated.read_bytes()
    text = ctl("doctor", truncated, status=1).stdout
    assert "shorter than its header says" in text
    assert "/x: 40 of 50 rows intact; lost: 40-49" in text
    assert text.endswith(f"Next: h5writerctl repair {truncated}\n")
    assert damage.repair(truncated)["lost_rows"] == {"/x": [[40, 49]]}
    with h5py.File(truncated) as file:
        assert np.array_equal(file["x"], DATA[:40])
    assert ctl_json("repair", truncated)["fixes"] == []
    ctl("repair", truncated, "--undo")
    assert truncated.read_bytes() == before
    assert "no repair to take back" in ctl("repair", truncated, "--undo", status=1).stderr


def test_undo_refuses_a_file_that_changed_since(truncated):
    damage.repair(truncated)
    with h5py.File(truncated, "r+") as file:
        file["more"] = DATA
    before = truncated.read_bytes()
    assert "changed since" in ctl("repair", truncated, "--undo", status=1).stderr
    assert truncated.read_bytes() == before


@pytest.mark.parametrize(("option", "status"), [("--undo", 1), ("--guess", 0)])
def test_rows_refilled_in_the_end_that_a_repair_added_are_never_cut_off(path, option, status):
    with h5py.File(path, "w") as file:
        file["x"] = DATA
    os.truncate(path, path.stat().st_size // 2)
    damage.repair(path)
    with h5py.File(path, "r+") as file:
        file["x"][:] = DATA
    ctl("repair", path, option, status=status)
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], DATA)


def test_another_file_called_undo_is_not_overwritten(truncated):
    other = truncated.with_suffix(".h5.undo")
    other.write_text("my notes")
    assert "Move it away" in ctl("repair", truncated, status=1).stderr
    assert other.read_text() == "my notes"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"libver": "latest"},
        {"libver": "latest", "track_order": True},
        {"userblock_size": 1024},
        {"fs_strategy": "page", "fs_page_size": 4096},
    ],
    ids=str,
)
def test_repair_keeps_everything_else(path, options):
    attrs = {f"note {i}": "é" * i for i in range(20)}
    with h5py.File(path, "w", **options) as file:
        for i in range(30):
            file[f"group/{i}"] = [i, 0]
        file["link"] = h5py.SoftLink("/group/7")
        file.attrs["pointer"] = file["group/3"].ref
        x = file.create_dataset("x", (0, 256), "f4", chunks=(1, 256), maxshape=(None, 256))
        x.attrs.update(attrs)
        x.resize(53, axis=0)
        x[:50] = DATA
        damage.abandon(file)
    if "userblock_size" in options:
        damage.overwrite(path, 0, b"mine")
    start = path.read_bytes()[:4]

    assert damage.repair(path)["lost_rows"] == {"/x": [[50, 52]]}
    assert path.read_bytes()[:4] == start
    with h5py.File(path, "r+") as file:
        file["later"] = DATA
        assert np.array_equal(file["x"], DATA)
        assert {name: file["x"].attrs[name] for name in attrs} == attrs
        assert [list(file[f"group/{i}"]) for i in range(30)] == [[i, 0] for i in range(30)]
        assert (file["link"][0], file[file.attrs["pointer"]][0]) == (7, 3)


@pytest.mark.parametrize("count", [1, 8, 20])
@pytest.mark.parametrize("track_order", [False, True])
def test_rows_are_named_beside_attributes_of_the_latest_format(path, count, track_order):
    attrs = {f"flag {i}": True for i in range(count)}
    with h5py.File(path, "w", libver="latest") as file:
        x = file.create_dataset("x", DATA.shape, "f4", chunks=(1, 256), track_order=track_order)
        x.attrs.update(attrs)
        x[:40] = DATA[:40]
        damage.abandon(file)
    assert damage.repair(path)["lost_rows"] == {"/x": [[40, 49]]}
    with h5py.File(path, "r+") as file:
        file["x"].attrs["later"] = attrs["later"] = 1
        found = dict(file["x"].attrs)
        assert list(found.pop("h5writerd_missing")) == [40, 49]
        assert found == attrs
        assert np.array_equal(file["x"][:40], DATA[:40])


def test_a_file_of_4_tib_is_mended_by_writing_a_few_mib(path):
    shape, tile = (540, 8192, 256000), (1, 102, 256000)
    early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(path, "w") as file:
        file["vocabulary"] = shape[2]
        x = file.create_dataset("x", shape, "f4", chunks=tile, dcpl=early, fill_time="never")
        x[474, -1, -3:] = 7
        cut = x.id.get_chunk_info_by_coord((535, 0, 0)).byte_offset
        assert x.id.get_num_chunks() > 40_000
    os.truncate(path, cut)
    before = path.stat()
    assert before.st_size > 4 << 40
    assert ctl_json("doctor", path, status=1)["lost_rows"] == {"/x": [[535, 539]]}
    assert ctl_json("repair", path)["lost_rows"] == {"/x": [[535, 539]]}
    grown = (path.stat().st_blocks - before.st_blocks) * 512
    assert grown + path.with_suffix(".h5.undo").stat().st_size < 16 << 20
    with h5py.File(path) as file:
        assert file["x"].id.get_num_chunks() == 535 * 81
        assert list(file["x"][474, -1, -4:]) == [0, 7, 7, 7]


INDEXES = {
    "version 1 B-tree": (None, (4500, 2), (None, 2), b"TREE\x01\x00"),
    "fixed array": ("latest", (40, 3), (50, 7), b"FADB"),
    "paged fixed array": ("latest", (1500, 2), (1500, 2), b"FADB"),
    "extensible array": ("latest", (400, 3), (None, 5), b"EADB"),
    "extensible array on axis 1": ("latest", (30, 20), (40, None), b"EADB"),
    "version 2 B-tree": ("latest", (4000, 2), (None, None), b"BTLF"),
}


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("kind", INDEXES)
def test_each_kind_of_index_gives_up_only_the_tiles_of_a_wiped_node(path, kind, compression):
    libver, shape, maxshape, signature = INDEXES[kind]
    data = np.arange(1, 1 + np.prod(shape)).reshape(shape)
    with h5py.File(path, "w", libver=libver) as file:
        create(file, data=data, chunks=(1, 1), maxshape=maxshape, compression=compression)
    report = ctl_json("doctor", path)
    assert report["datasets"] == {"/x": {"rows": len(data), "intact": len(data)}}

    damage.overwrite(path, path.read_bytes().rindex(signature), bytes(16))
    lost = damage.expand(damage.repair(path)["lost_rows"]["/x"])
    with h5py.File(path, "r+") as file:
        x = file["x"]
        x.resize(shape)
        assert set(np.flatnonzero((x[:] != data).any(axis=1))) == lost
        assert "fixed" in kind or np.count_nonzero(x) > data.size * 0.8
        x[min(lost) :] = data[min(lost) :]
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], data)


def test_the_pages_of_a_long_extensible_array_are_read(path):
    rows = [0, 131_060, 133_000, 140_000, 600_000]
    with h5py.File(path, "w", libver="latest") as file:
        x = file.create_dataset("x", (600_001,), "i4", chunks=(1,), maxshape=(None,))
        x[rows] = 1
    gaps = [[a + 1, b - 1] for a, b in itertools.pairwise(rows)]
    assert ctl_json("doctor", path)["unwritten_rows"] == {"/x": gaps}


@FORMATS
@pytest.mark.parametrize("options", [{}, {"chunks": (50, 256)}], ids=["contiguous", "one tile"])
def test_cut_data_without_an_index_is_named(path, libver, options):
    with h5py.File(path, "w", libver=libver) as file:
        file.create_dataset("x", data=DATA, **options)
    os.truncate(path, path.stat().st_size - 2500)
    first = 0 if options else 47
    assert damage.repair(path)["lost_rows"] == {"/x": [[first, 49]]}
    with h5py.File(path) as file:
        assert np.array_equal(file["x"][:first], DATA[:first])


@pytest.mark.parametrize("options", [{}, {"chunks": (8, 100)}], ids=["contiguous", "tiled"])
def test_rows_that_a_killed_writer_never_reached_are_named(path, options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (500, 256), "f4", **options)[:50] = DATA
        damage.abandon(file)
    assert damage.repair(path)["lost_rows"] == {"/x": [[50, 499]]}


def test_listed_tiles_that_a_power_cut_left_as_zeros_are_named(path):
    with h5py.File(path, "w") as file:
        offset = create(file).id.get_chunk_info(44).byte_offset
        damage.abandon(file)
    damage.overwrite(path, offset, bytes(DATA[44:].nbytes))
    assert damage.repair(path)["lost_rows"] == {"/x": [[44, 49]]}


def test_datasets_of_one_length_keep_one_length(path):
    with h5py.File(path, "w") as file:
        create(file, "x").resize(53, axis=0)
        create(file, "y", DATA[:49]).resize(53, axis=0)
        damage.abandon(file)
    assert damage.repair(path)["lost_rows"] == {"/x": [[50, 52]], "/y": [[49, 52]]}
    with h5py.File(path) as file:
        assert len(file["x"]) == len(file["y"]) == 50


def test_read_all_finds_an_old_tile_that_does_not_decompress(path):
    with h5py.File(path, "w") as file:
        x = create(file, data=np.ones((20, 1 << 20), "u1"), compression="gzip")
        offset = x.id.get_chunk_info(1).byte_offset
    damage.overwrite(path, offset + 20, b"rot")
    assert ctl_json("doctor", path, "--read-all", status=1)["lost_rows"] == {"/x": [[1, 1]]}
    assert ctl_json("repair", path, "--read-all")["lost_rows"] == {"/x": [[1, 1]]}
    with h5py.File(path) as file:
        assert list(file["x"][:3, 0]) == [1, 0, 1]


@FORMATS
def test_a_name_without_a_header_is_removed(path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        create(file)
        address = h5py.h5o.get_info(file.create_dataset("new", (1,), "u1").id).addr
    damage.overwrite(path, address, bytes(40))
    assert "/new is lost" in damage.repair(path)["problems"][0]
    with h5py.File(path) as file:
        assert list(file) == ["x"]
        assert np.array_equal(file["x"], DATA)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (bytes(5000), "starts with zeros"),
        (b"a,b\n1,2\n", "not an HDF5 file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x89HDF\r\n\x1a\n\0\0", "no data reached"),
        (b"\x89HDF\r\n\x1a\n" + b"\x77" * 200, "superblock is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_hopeless_file_gets_a_plain_statement(path, content, words):
    path.write_bytes(content)
    for command in ("doctor", "repair"):
        assert words in ctl(command, path, status=1).stdout
    assert path.read_bytes() == content


def test_a_file_that_was_never_flushed_says_so(path):
    with h5py.File(path, "w"):
        start = path.read_bytes()
    path.write_bytes(start)
    said = ctl("repair", path, status=1).stdout
    assert "No data reached the file" in said and "--like" not in said
    damage.overwrite(path, 4096, DATA.tobytes())
    assert "header never reached the disk" in ctl("doctor", path, status=1).stdout


def test_discard_edits_is_only_for_stores(truncated):
    before = truncated.read_bytes()
    assert "is for stores" in ctl("repair", truncated, "--discard-edits", status=2).stderr
    assert truncated.read_bytes() == before


def test_what_is_not_a_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for command in ("doctor", "repair"):
        assert "No such file" in ctl(command, tmp_path / "absent", status=3).stderr
        assert "not a regular file" in ctl(command, tmp_path / "pipe", status=1).stderr


WRITER = """
import h5py, sys
file = h5py.File(sys.argv[1], "w", libver="latest", locking=sys.argv[2] != "unlocked")
file["x"] = [1]
if sys.argv[2] == "swmr":
    file.swmr_mode = True
file.flush()
print(flush=True)
input()
"""


@pytest.mark.parametrize("mode", ["locked", "unlocked", "swmr"])
def test_a_file_that_is_being_written_is_refused(path, mode):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, path, mode], **pipes) as writer:
        writer.stdout.readline()
        before = path.read_bytes()
        assert f"process {writer.pid}" in ctl("doctor", path, status=1).stdout
        assert f"process {writer.pid}" in ctl("repair", path, status=3).stderr
        assert path.read_bytes() == before
        writer.kill()
    assert "write flag" in damage.repair(path)["problems"][0]


PROBE = """
import fcntl, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
with open(sys.argv[1], "r+b") as file:
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    print(flush=True)
    signal.sigtimedwait([signal.SIGIO], 60)
"""


@pytest.mark.parametrize(("command", "suffix"), [("doctor", ""), ("repair", ".undo")])
def test_a_probe_for_readers_is_waited_out(truncated, command, suffix):
    ctl("repair", truncated)
    holder = [sys.executable, "-c", PROBE, f"{truncated}{suffix}"]
    with subprocess.Popen(holder, stdout=subprocess.PIPE) as probe:
        if not probe.stdout.readline():
            pytest.skip("this file system has no leases")
        assert ctl_json(command, truncated)["problems"] == []


def test_a_group_that_crashes_libhdf5_is_linked_anew(path, monkeypatch):
    # The child is meant to crash, which ASan would report as a finding.
    monkeypatch.setenv("ASAN_OPTIONS", os.environ.get("ASAN_OPTIONS", "") + ":handle_segv=0")
    with h5py.File(path, "w") as file:
        create(file)
    # The root group's B-tree becomes its own child, and libhdf5 recurses without end.
    node = path.read_bytes().index(b"TREE\x00")
    damage.overwrite(path, node + 5, b"\x01")
    damage.overwrite(path, node + 32, struct.pack("<Q", node))
    assert "list of members is damaged" in damage.repair(path)["problems"][0]
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], DATA)


@FORMATS
def test_random_damage_never_crashes_repair_and_can_be_undone(path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        create(file, "g/x", DATA[:9, :2], compression="gzip").attrs["a"] = "text"
        damage.abandon(file)
    sound = path.read_bytes()
    places = [i for i, byte in enumerate(sound) if byte]
    for seed in range(25):
        chance, content = random.Random(seed), bytearray(sound)
        content[chance.choice(places)] ^= 1 << chance.randrange(8)
        path.write_bytes(content)
        assert ctl("repair", path, status=None).returncode in (0, 1), seed
        ctl("repair", path, "--undo", status=None)
        assert path.read_bytes() == content, seed


def test_names_stay_text(tmp_path):
    path = tmp_path / "my résumé.h5"
    with h5py.File(path, "w") as file:
        create(file, "a\x1b[2J\n").resize(51, axis=0)
        damage.abandon(file)
    text = ctl("doctor", path, status=1).stdout
    assert "\x1b" not in text
    run("sh", "-c", text.splitlines()[-1].removeprefix("Next: "))
    assert ctl_json("doctor", path)["problems"] == []
