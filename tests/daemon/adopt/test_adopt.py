"""Files that h5py wrote become stores, and stores survive h5py and the loss of their manifest."""

import os
import shutil

import h5py
import hdf5plugin
import numpy as np
import pytest

import h5writerd
from harness import CTL, ctl, ctl_json, run
from ledger import manifest_of
from samples import contents, dump_logits, noise, put_mixed, write_mixed


@pytest.mark.parametrize(
    ("libver", "filters", "options"),
    [
        (None, {}, []),
        ("latest", {"compression": "gzip", "shuffle": True}, ["--done", "processed_chunks"]),
        (None, {"compression": "lzf", "fletcher32": True}, ["--done", "chunk_index"]),
    ],
)
def test_a_stopped_run_is_finished_and_equals_an_uninterrupted_one(path, libver, filters, options):
    whole = path.with_name("whole.h5")
    dump_logits(whole, 7, libver, **filters)
    dump_logits(path, 4, libver, **filters)
    with h5py.File(path, "r+") as file:
        file["logits"][4, :102] = 1  # the chunk that it stopped in
    before = path.read_bytes()

    assert ctl_json("adopt", path, *options)["missing"] == [[4, 6]]
    assert path.read_bytes()[48 : len(before)] == before[48:]
    with h5py.File(path) as file:
        assert file["chunk_index"][:].tolist() == [0, 1, 2, 3, -1, -1, -1]
        assert file["logits"][4:].sum() == (0 if options else 102 * 50)

    with h5writerd.open(path) as store:
        store.require_dataset("logits", (7, 256, 50), "f4")
        store.require_dataset("chunk_index", (7,), "i8", fillvalue=-1)
        for i in store.missing():
            store.put(i, logits=noise(256, 50, seed=i), chunk_index=i, processed_chunks=True)
        store.finish()
        assert np.array_equal(store.get(2)["logits"], noise(256, 50, seed=2))
    assert contents(path) == contents(whole)
    assert ctl_json("verify", "--store", path)["bad"] == []


def test_the_newest_format_is_adopted_by_any_libhdf5(path):
    with h5py.File(path, "w", libver="latest") as file:
        for name, limits in {"fixed": None, "rows": (None, 9), "both": (None, None)}.items():
            options = {"chunks": (1, 4), "maxshape": limits, "compression": "gzip"}
            file.create_dataset(name, data=noise(300, 9), **options)
        file.create_dataset("single", data=np.ones(5, "c8"), compression="gzip")
        file.create_dataset("arrays", (4,), "(3,2)f4")[:] = noise(4, 3, 2)
        file.attrs.update(yes=True, no=False, complex=1j)
    before = contents(path)
    assert ctl_json("adopt", path)["committed"] == 300
    assert contents(path) == before


def test_every_kind_of_object_reads_the_same_afterwards(path):
    text = h5py.string_dtype()
    record = np.dtype([("a", "u1"), ("b", ">f8", (2,)), ("c", "S3")], align=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("main", data=noise(12, 300, 40), chunks=(5, 64, 16), compression="gzip")
        file["plain"] = noise(12, 3).astype(">f2")
        file["groupe é/records"] = np.ones(12, record)
        file.create_dataset("zstd", data=noise(12, 9), **hdf5plugin.Zstd())
        file.create_dataset("blosc", data=noise(50, 90), **hdf5plugin.Blosc())
        file.create_dataset("scaled", data=np.arange(500), scaleoffset=0)
        file.create_dataset("growing", data=noise(3, 3), maxshape=(None, None))
        file.create_dataset("sparse", (9000,), "i2", chunks=(100,), fillvalue=7)[250] = 1
        file.create_dataset("unwritten", (30000,), "f8")
        file.create_dataset("names", data=[f"n{i}" for i in range(12)], dtype=text)
        file.create_dataset("lines", data=["x" * (i % 50) for i in range(5000)], dtype=text)
        file.create_dataset("colour", data=[0, 1], dtype=h5py.enum_dtype({"R": 0, "G": 1}, "i1"))
        file["when"] = np.array([1, 2], "M8[s]").astype(h5py.opaque_dtype(np.dtype("M8[s]")))
        file["pairs"] = np.array([(1, "one")], [("n", "i4"), ("word", text)])
        file.update(scalar=2j, word="héllo", empty=h5py.Empty("f4"), none=np.zeros((0, 3)))
        file["prime"] = np.arange(30011)
        file.create_group("a/b").attrs.update(t="", nan=np.nan, words=["a", "b"], flag=True)
        file["main"].attrs.update(grid=noise(2, 2), empty=h5py.Empty("i1"), raw=np.void(b"\0\1"))
    before = contents(path)

    status = ctl_json("adopt", path)
    assert (status["committed"], status["complete"]) == (12, True)
    assert contents(path) == before
    assert ctl_json("verify", "--store", path)["bad"] == []
    manifest_of(path).unlink()
    assert ctl_json("adopt", path)["complete"]
    with h5writerd.open(path) as store:
        store.put(6, {"main": noise(12, 300, 40)[6]}, replace=True)
        assert np.array_equal(store["prime"][:], np.arange(30011))
        assert store["sparse"][150:350:100].tolist() == [7, 1]
    assert contents(path) == before
    with h5py.File(path) as file:
        assert file["growing"].maxshape == (None, None)


@pytest.mark.parametrize(
    ("flags", "missing"),
    [
        ([True, False, True, False, False], [[1, 1], [3, 4]]),
        ([0, 1, 1, 0, 0], [[0, 0], [3, 4]]),
        ([0, 1, 2, 0, 0], [[3, 4]]),
        ([0, 1, 2, 3, 4], []),
        ([0, -1, 2, -1, -1], [[1, 1], [3, 4]]),
        ([0.0, -2.5, 1.0, 3.0, np.nan], [[4, 4]]),
    ],
)
def test_done_knows_flags_indices_and_placeholders(path, flags, missing):
    with h5py.File(path, "w") as file:
        file.update(x=noise(5, 8), done=flags)
    assert ctl_json("adopt", path, "--done", "done")["missing"] == missing
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["done"][:], flags)


def test_upto_hides_real_data_but_keeps_a_placeholder(path):
    with h5py.File(path, "w") as file:
        file.update(x=noise(6, 8), ones=np.ones(6), label=[1, 2, 3, 4, 999, 999])
    assert "missing: 3-5" in ctl("adopt", path, "--upto", 3).stdout
    with h5py.File(path) as file:
        assert not file["x"][3:].any()
        assert file["ones"][:].tolist() == [1, 1, 1, 0, 0, 0]
        assert file["label"][:].tolist() == [1, 2, 3, 999, 999, 999]
    assert "store already" in ctl("adopt", path, "--upto", 2, status=1).stderr


def test_rows_that_look_unwritten_are_pointed_out(path):
    with h5py.File(path, "w") as file:
        file.update(x=noise(3, 8), index=[0, 1, -1])
    assert "looks unwritten in /index" in ctl("adopt", path).stdout


def test_rows_that_repair_cut_off_are_missing_chunks(path):
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", (9, 4000), "f4", chunks=(1, 4000), maxshape=(None, 4000))
        x[:] = noise(9, 4000)
        end = x.id.get_chunk_info(6).byte_offset
    os.truncate(path, end)
    ctl("repair", path, status=None)
    assert ctl_json("adopt", path)["missing"] == [[6, 8]]
    with h5writerd.open(path) as store:
        store.require_dataset("x", (9, 4000), "f4", fillvalue=-1)
        store["x"][6:] = noise(9, 4000)[6:]
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], noise(9, 4000))
        assert file["x"].fillvalue == 0


def test_an_appended_file_goes_on_growing(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=noise(5, 4), maxshape=(None, 4), compression="gzip")
    assert ctl_json("adopt", path)["next"] == 5
    with h5writerd.open(path) as store:
        assert store.append(x=np.ones(4)) == 5
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], [*noise(5, 4), np.ones(4)])


def test_chunks_cover_the_tiles_of_a_filter_that_only_libhdf5_reads(path):
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", (10, 90), "f4", chunks=(4, 90), **hdf5plugin.Bitshuffle())
        x[:4] = noise(10, 90)[:4]
    assert "multiple of 4" in ctl("adopt", path, "--rows", 3, status=1).stderr
    assert ctl_json("adopt", path)["missing"] == [[1, 2]]
    with h5writerd.open(path) as store:
        store["x"][4:] = noise(10, 90)[4:]
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], noise(10, 90))


OBSTACLES = {
    "a soft link (/bad)": lambda file: file.update(bad=h5py.SoftLink("/x")),
    "an external link (/bad)": lambda file: file.update(bad=h5py.ExternalLink("o.h5", "/x")),
    "a second name for one object (/y)": lambda file: file.update(y=file["/"]),
    "a named type (/bad)": lambda file: file.update(bad=np.dtype("f4")),
    "references (/bad)": lambda file: file.create_dataset("bad", (1,), h5py.ref_dtype),
    'references in attribute "r" (/x)': lambda file: file["x"].attrs.update(r=file.ref),
    "dimension scales (/x)": lambda file: (
        file["x"].dims[0].attach_scale(file.create_dataset("t", data=[1, 2]))
    ),
    "a user block (/)": lambda file: None,
}


@pytest.mark.parametrize("words", OBSTACLES)
def test_what_cannot_be_kept_is_refused_by_name_and_nothing_changes(path, words):
    with h5py.File(path, "w", userblock_size=512 if "user" in words else None) as file:
        file["x"] = noise(2, 2)
        OBSTACLES[words](file)
    before = path.read_bytes(), path.stat().st_mode
    assert words in ctl("adopt", path, status=1).stderr
    assert (path.read_bytes(), path.stat().st_mode) == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_virtual_dataset_is_refused_as_that_and_not_as_damage(path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        layout = h5py.VirtualLayout((2, 2), "f4")
        layout[:] = h5py.VirtualSource(file.create_dataset("x", data=noise(2, 2)))
        file.create_virtual_dataset("v", layout)
    assert "a virtual dataset (/v)" in ctl("adopt", path, status=1).stderr


def test_a_damaged_file_is_sent_to_the_doctor(path):
    dump_logits(path, 3)
    data = path.read_bytes()
    at = data.index(b"TREE\1")
    path.write_bytes(data[:at] + b"XXXX" + data[at + 4 :])
    assert "h5writerctl doctor" in ctl("adopt", path, status=4).stderr
    assert not manifest_of(path).exists()


def test_a_group_with_a_damaged_header_is_not_adopted(path):
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset("g/x", data=noise(4, 4), chunks=(1, 4))
        file["after"] = np.arange(4)
        file["g"].attrs["note"] = "in a second block of the header"
    data = bytearray(path.read_bytes())
    data[data.index(b"OCHK") + 20] ^= 1
    path.write_bytes(data)
    assert "/g: incorrect metadata checksum" in ctl("adopt", path, status=4).stderr


def test_a_program_whose_file_is_gone_still_reads_in_a_child(path):
    dump_logits(path, 3)
    program = shutil.copy(CTL, path.with_name("program"))
    with open(program, "rb") as opened:
        os.unlink(program)
        run(f"/proc/self/fd/{opened.fileno()}", "adopt", path, pass_fds=[opened.fileno()])
    assert manifest_of(path).exists()


def finish_mixed(path):
    with h5writerd.open(path, fingerprint={"model": "é"}) as store:
        assert list(store.missing()) == [3, 4, 6, 7]
        for i in store.missing():
            put_mixed(store, i)
        store.finish()
        for i in range(8):
            chunk = store.get(i)
            assert np.array_equal(chunk["tokens"], np.arange(i % 4 * 100))
            assert np.array_equal(chunk["block"], noise(3, 2, seed=i))
    assert ctl_json("verify", "--store", path)["bad"] == []


def test_a_store_comes_back_without_its_manifest(path):
    write_mixed(path)
    before = contents(path, marks=True)
    copy = shutil.copy(path, path.with_name("copy.h5"))
    ctl("adopt", copy)
    after = contents(copy, marks=True)
    for found in (before, after):
        del found["/", "h5writerd_store_id"]
    assert after == before
    with pytest.raises(h5writerd.Mismatch):
        h5writerd.open(copy, fingerprint={"model": "other"})
    finish_mixed(copy)


def test_what_h5py_adds_between_two_runs_is_kept(path):
    write_mixed(path)
    with h5py.File(path, "r+") as file:
        file.attrs["comment"] = "added"
        file["extra"] = np.arange(6)  # as long as the datasets with chunks
    finish_mixed(path)
    with h5py.File(path) as file:
        assert file.attrs["comment"] == "added"
        assert file["extra"][:].tolist() == list(range(6))
        assert file.attrs["h5writerd_complete"]


def test_checksums_outlive_an_edit(path):
    write_mixed(path)
    with h5py.File(path, "r+") as file:
        file.attrs["comment"] = "added"
        places = [file[name].id.get_chunk_info(0).byte_offset for name in ("big", "label")]
    with path.open("r+b") as raw:
        for place in places:
            raw.seek(place + 9)
            raw.write(b"\xa5\x5a")
    bad = ctl_json("verify", "--store", path, status=1)["bad"]
    assert sorted((each["dataset"], each["chunk"]) for each in bad) == [("big", 0), ("label", 1)]


def test_what_h5py_removes_between_two_runs_is_named(path):
    write_mixed(path)
    with h5py.File(path, "r+") as file:
        del file["block"]
        file["big"].resize(2, axis=0)
    status = ctl_json("status", "--store", path)
    assert status["missing"] == [[2, 7]]
    notices = "\n".join(status["notices"])
    assert "/big no longer has chunks 2, 5" in notices
    assert "/block is gone, with its chunks 0-2, 5" in notices


def test_no_flipped_byte_crashes_adopt_or_lets_a_refusal_change_the_file(path):
    dump_logits(path, 1, compression="gzip")
    data = path.read_bytes()
    places = np.flatnonzero(np.frombuffer(data[:4096], "u1"))
    random = np.random.default_rng(6)
    for _ in range(int(os.environ.get("H5WRITERD_TEST_FLIPS", "30"))):
        flipped = bytearray(data)
        flipped[random.choice(places)] ^= 1 << random.integers(8)
        path.write_bytes(flipped)
        result = ctl("adopt", path, status=None)
        assert result.returncode in (0, 1, 4), result.stderr
        if result.returncode == 0:
            manifest_of(path).unlink()
        else:
            assert path.read_bytes() == flipped
