"""doctor raises no alarm about a healthy file, and neither repair nor any advice does harm.

$H5WRITERD_TEST_DAMAGE_SEEDS=2000 tries that many damaged files.
"""

import os
import random
import zlib

import h5py
import numpy as np
import pytest

from harness import ctl, ctl_json
from rescue import damage

SEEDS = int(os.environ.get("H5WRITERD_TEST_DAMAGE_SEEDS", "12"))
DATA = np.arange(1, 1 + 50 * 256, dtype="f4").reshape(50, 256)
GROWING = {"chunks": (1, 256), "maxshape": (None, 256)}


def check_healthy(path):
    before = path.read_bytes()
    for command in ("repair", "doctor"):
        report = ctl_json(command, path, "--read-all")
        assert (report["problems"], report["fixes"], report["next"]) == ([], [], None)
    assert path.read_bytes() == before
    assert not os.path.exists(f"{path}.undo")
    return report


@pytest.mark.parametrize(
    ("offset", "content", "words"),
    [
        (20, b"\3", "early versions of HDF5"),
        (20, b"\1", "libhdf5 ignores"),
        (None, b"tail", "4 B longer"),
        (None, bytes(1 << 20), "1.00 MiB longer"),
    ],
    ids=["ancient flags", "ignored flag", "spare bytes", "padding"],
)
def test_an_oddity_that_readers_ignore_gets_a_note(path, offset, content, words):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=DATA, **GROWING)
    damage.overwrite(path, offset or path.stat().st_size, content)
    (note,) = check_healthy(path)["notes"]
    assert words in note


def test_rows_not_yet_written_in_a_closed_file_get_a_note(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=DATA, **GROWING).resize(60, axis=0)
        file.create_dataset("volume", (8, 8), "u1", chunks=(4, 4))[0, 0] = 1
    report = check_healthy(path)
    assert report["unwritten_rows"] == {"/x": [[50, 59]], "/volume": [[0, 7]]}
    assert "/volume is sparse" in report["notes"][0]
    assert "from 50 on are not written yet" in report["notes"][1]


def write_pandas(path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"a": range(99), "b": ["text"] * 99, "c": [True] * 99})
    frame.to_hdf(path, key="fixed")
    frame.to_hdf(path, key="table", format="table", data_columns=True)
    frame.to_hdf(path, key="packed", format="table", complevel=1, complib="blosc")


def write_pytables(path):
    tables = pytest.importorskip("tables")
    with tables.open_file(path, "w") as file:
        checked = tables.Filters(complevel=1, fletcher32=True)
        columns = {"when": tables.Time64Col(), "flag": tables.BoolCol(), "z": tables.ComplexCol(8)}
        file.create_table("/", "table", columns, filters=checked).append([(True, 1.5, 1j)])
        file.create_earray("/", "empty", tables.Float32Atom(), (0, 4))
        file.create_carray("/", "sparse", tables.Int8Atom(), (999, 999))[5, 5] = 1
        file.create_vlarray("/", "objects", tables.ObjectAtom(), filters=tables.Filters(1)).append(
            {"a": 1}
        )
        file.root.table.attrs.nothing = ""


def write_anndata(path):
    anndata = pytest.importorskip("anndata")
    cells = anndata.AnnData(DATA, obs={"kind": ["a", "b"] * 25}, uns={"note": "text", "none": {}})
    cells.write_h5ad(path, compression="gzip")


def write_netcdf(path):
    netcdf = pytest.importorskip("netCDF4")
    with netcdf.Dataset(path, "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 256)
        file.createVariable("t", "f4", ("time", "x"), zlib=True, fletcher32=True)[:50] = DATA
        file.createVariable("late", "f4", ("time", "x"))[:5] = DATA[:5]
        file.createVariable("unused", "i2", ("x",))
        file.createVariable("names", str, ("time",), fill_value="none")[3] = "text"
        file.createVariable("ragged", file.createVLType("i4", "list"), ("x",))[0] = np.ones(3, "i4")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("write", [write_pandas, write_pytables, write_anndata, write_netcdf])
def test_the_files_of_other_libraries_are_healthy(path, write):
    write(path)
    report = check_healthy(path)
    assert all("packed" in name for name in report["unchecked_rows"])
    assert any(counts["intact"] > 0 for counts in report["datasets"].values())


def write_own_tiles(file):
    """Tiles that libhdf5 reads, though it would not have written them so."""
    options = {"shape": (5, 256), "dtype": "f4", "chunks": (2, 256)}
    x = file.create_dataset("x", compression="gzip", **options).id
    x.write_direct_chunk((0, 0), zlib.compress(DATA[:2].tobytes()) + bytes(7))
    x.write_direct_chunk((2, 0), zlib.compress(DATA[2:5].tobytes()))
    x.write_direct_chunk((4, 0), zlib.compress(DATA[4].tobytes()))
    y = file.create_dataset("y", data=DATA[:5], fletcher32=True, **options).id
    tile = y.read_direct_chunk((0, 0))[1]
    y.write_direct_chunk((0, 0), tile[:-4] + bytes(tile[i] for i in (-3, -4, -1, -2)))


@pytest.mark.parametrize("closed", [True, False])
def test_tiles_that_a_program_filtered_itself_are_kept(path, closed):
    with h5py.File(path, "w") as file:
        write_own_tiles(file)
        if not closed:
            damage.abandon(file)
    if closed:
        check_healthy(path)
    else:
        assert damage.repair(path)["lost_rows"] == {"/x": [[0, 1]]}
    with h5py.File(path) as file:
        assert np.array_equal(file["x"][:4], DATA[:4])
        assert np.array_equal(file["y"], DATA[:5])
        assert file["x"].id.get_num_chunks() == 3


@pytest.mark.parametrize("other", [False, True], ids=["its own values", "another tile's"])
def test_an_entry_that_is_too_long_is_dropped_only_if_it_leads_to_another_tile(path, other):
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", data=DATA, compression="gzip", **GROWING)
        tile, target = x.id.get_chunk_info(7), x.id.get_chunk_info(8 if other else 7)
        damage.abandon(file)
    entry = path.read_bytes().index(tile.byte_offset.to_bytes(8, "little"))
    damage.overwrite(path, entry - 32, (target.size + 9).to_bytes(4, "little"))
    damage.overwrite(path, entry, target.byte_offset.to_bytes(8, "little"))
    assert damage.repair(path)["lost_rows"] == {"/x": [[7, 7]]}
    with h5py.File(path) as file:
        assert np.array_equal(file["x"][7], 0 * DATA[7] if other else DATA[7])
        assert np.array_equal(file["x"][8], DATA[8])


def test_one_bad_tile_costs_a_closed_file_only_its_rows(path):
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", data=DATA, compression="gzip", **GROWING)
        x.resize(60, axis=0)
        offset = x.id.get_chunk_info(7).byte_offset
    damage.overwrite(path, offset + 20, b"rot")
    report = damage.repair(path)
    assert (report["lost_rows"], report["unwritten_rows"]) == ({"/x": [[7, 7]]}, {"/x": [[50, 59]]})
    with h5py.File(path) as file:
        assert len(file["x"]) == 60


def test_repair_refuses_to_write_where_array_data_lies(path):
    with h5py.File(path, "w") as file:
        place = file.create_dataset("y", data=np.ones(30)).id.get_offset().to_bytes(8, "little")
        x = file.create_dataset("x", data=DATA, **GROWING)
        x.resize(60, axis=0)
        header = h5py.h5o.get_info(x.id).addr
        damage.abandon(file)
    # The header of x, which has to change, becomes the data of y.
    damage.overwrite(
        path, path.read_bytes().index(b"\3\1" + place) + 2, header.to_bytes(8, "little")
    )
    before = path.read_bytes()
    assert ctl_json("repair", path, status=1)["fixes"] == []
    assert path.read_bytes() == before


def test_the_advised_repair_sees_what_doctor_saw(path):
    with h5py.File(path, "w") as file:
        data = np.ones((20, 1 << 20), "u1")
        x = file.create_dataset("x", data=data, chunks=(1, 1 << 20), compression="gzip")
        offset = x.id.get_chunk_info(1).byte_offset
    damage.overwrite(path, offset + 20, b"rot")
    diagnosis = damage.follow(ctl_json("doctor", path), status=1)
    assert damage.follow(diagnosis)["lost_rows"] == {"/x": [[1, 1]]}


@pytest.mark.parametrize("obstacle", [None, "dimension scale", "unflushed data"])
def test_adopt_is_advised_only_where_it_works_and_costs_nothing(path, obstacle):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=DATA, **GROWING).resize(60, axis=0)
        if obstacle == "dimension scale":
            file["axis"] = np.arange(256)
            file["x"].dims[1].attach_scale(file["axis"])
        damage.abandon(file)
    if obstacle == "unflushed data":
        damage.overwrite(path, path.stat().st_size, DATA.tobytes())
    report = damage.repair(path)
    if obstacle is None:
        assert damage.follow(report)["missing"] == [[50, 59]]
    else:
        assert report["next"] is None


@pytest.mark.parametrize("hidden", [False, True])
def test_guessing_is_not_advised_where_the_tiles_may_be_another_datasets(path, hidden):
    with h5py.File(path, "w", rdcc_nbytes=0) as file:
        x, y = (file.create_dataset(name, DATA.shape, "f4", **GROWING) for name in "xy")
        y[0] = -1
        for i in range(50):
            x[i], y[i] = DATA[i], -1
        header = h5py.h5o.get_info(y.id).addr
    damage.overwrite(path, path.read_bytes().rindex(b"TREE\x01"), b"junk")
    if hidden:
        damage.overwrite(path, header, b"junk")
    report = ctl_json("repair", path, status=int(hidden))
    if hidden:
        assert report["next"] is None
    else:
        assert damage.follow(report)["inferred_rows"] == {"/x": [[0, 49]]}
        with h5py.File(path) as file:
            assert np.array_equal(file["x"], DATA)


@pytest.mark.parametrize("width", [2, 25, 256, 512])
@pytest.mark.parametrize("earlier", [1, 500])
def test_small_tiles_that_lie_before_their_index_do_not_shift_a_guess(path, width, earlier):
    data = np.arange(1, 1 + 50 * width, dtype="f4").reshape(50, width)
    with h5py.File(path, "w") as file:
        file["earlier"] = np.ones(earlier, "f4")
        file.create_dataset("x", data=data, chunks=(1, width), maxshape=(None, width))
    damage.overwrite(path, path.read_bytes().rindex(b"TREE\x01"), b"junk")
    inferred = sorted(
        damage.expand(ctl_json("repair", path, "--guess")["inferred_rows"].get("/x", []))
    )
    with h5py.File(path) as file:
        assert np.array_equal(file["x"][:][inferred], data[inferred])
    assert width < 512 or len(inferred) == 50


@pytest.mark.parametrize("doubt", ["fixed shape", "too few tiles"])
def test_guessing_is_not_advised_where_the_writer_may_not_have_appended(path, doubt):
    order = random.Random(0).sample(range(50), 50 if doubt == "fixed shape" else 40)
    maxshape = None if doubt == "fixed shape" else (None, 256)
    with h5py.File(path, "w", rdcc_nbytes=0) as file:
        x = file.create_dataset("x", DATA.shape, "f4", chunks=(1, 256), maxshape=maxshape)
        for i in order:
            x[i] = DATA[i]
    damage.overwrite(path, path.read_bytes().rindex(b"TREE\x01"), b"junk")
    report = ctl_json("repair", path)
    assert report["next"] is None and "--guess" in report["notes"][0]
    assert ctl_json("repair", path, "--guess")["next"] is None


def test_repair_is_not_advised_where_it_would_refuse(path):
    with h5py.File(path, "w", libver="latest") as file:
        damage.abandon(file)
    path.with_suffix(".h5.undo").write_text("my notes")
    report = ctl_json("doctor", path, status=1)
    assert report["next"] is None
    assert "Move it away" in report["notes"][0]


def write_mixed(path, chance):
    with h5py.File(path, "w", libver=chance.choice([None, "latest"]), rdcc_nbytes=0) as file:
        options = {"dtype": "f4", "chunks": (chance.choice([1, 3]), 128), "maxshape": (None, 256)}
        plain = file.create_dataset("plain", (60, 256), **options)
        packed = file.create_dataset("packed", (60, 256), compression="gzip", **options)
        whole = file.create_dataset("whole", DATA.shape, "f4")
        for i in range(48):
            plain[i] = packed[i] = whole[i] = DATA[i]
        if chance.random() < 0.5:
            damage.abandon(file)


def right_rows(path):
    found = {}
    for name in ("/plain", "/packed", "/whole"):
        try:
            with h5py.File(path) as file:
                x = file[name]
                found[name] = {
                    i for i in range(48) if np.array_equal(damage.read_row(x, i), DATA[i])
                }
        except (OSError, KeyError, RuntimeError):
            found[name] = set()
    return found


@pytest.mark.parametrize("seed", range(SEEDS))
def test_following_all_advice_loses_no_row_that_could_be_read(path, seed):
    chance = random.Random(seed)
    write_mixed(path, chance)
    size = path.stat().st_size
    start = chance.randrange(4096, size)
    damage.overwrite(path, start, bytes(min(chance.choice([64, 4096, size]), size - start)))
    readable = right_rows(path)
    report = damage.parse(ctl("doctor", path, "--json", status=None))
    for _ in range(4):
        if not isinstance(report.get("next"), str):
            break
        report = damage.follow(report, status=None)
        for name, rows in right_rows(path).items():
            assert rows >= readable[name], (name, report)
    else:
        pytest.fail("the advice goes in circles")
