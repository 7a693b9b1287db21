"""adopt, and the adoption that follows an edit, change no value unless an option says so."""

import os
import sys

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import tables
import xxhash
from h5py import h5d, h5p, h5s, h5t

import h5writerd
import raw
from harness import BUILD, ROOT, ctl, ctl_json, run
from ledger import manifest_of
from samples import contents, dump_logits, noise, put_mixed, write_mixed

# PyTables has no type for the boolean of h5py, and says so when it meets h5writerd_complete.
pytestmark = pytest.mark.filterwarnings("ignore:Unsupported type for attribute 'h5writerd_compl")

TEXT = h5py.string_dtype()


def named_missing(path, name):
    with h5py.File(path) as file:
        return np.reshape(file[name].attrs.get("h5writerd_missing", []), (-1, 2)).tolist()


def adopt_harmlessly(path, *options):
    before = contents(path)
    status = ctl_json("adopt", path, *options)
    assert contents(path) == before
    return status


def take_in_edit(path):
    before = contents(path)
    status = ctl_json("status", "--store", path)
    assert contents(path) == before
    return status


def test_a_dataset_keeps_the_chunks_that_another_lacks(path):
    images = noise(20, 8, 8)
    images[:, 0] = 0  # a black border does not make an image look unwritten
    with h5py.File(path, "w") as file:
        file["images"] = images
        file.create_dataset("labels", (20,), "i4")
    assert adopt_harmlessly(path)["missing"] == [[0, 19]]
    assert named_missing(path, "images") == []
    with h5writerd.open(path) as store:
        assert np.array_equal(store["images"][:], images)
        for i in store.missing():
            store.put(i, labels=i)
        store.finish()
    with h5py.File(path) as file:
        assert np.array_equal(file["images"], images)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_the_stub_of_a_writer_that_never_flushed_becomes_an_empty_store(path, libver):
    with h5py.File(path, "w", libver=libver):
        stub = path.read_bytes()
        ctl("adopt", path, status=3)
    path.write_bytes(stub + b"data")
    ctl("adopt", path, status=4)
    path.write_bytes(stub)
    with pytest.raises(h5writerd.Rejected, match="h5writerctl adopt"):
        h5writerd.open(path)
    assert "The store is empty" in ctl("adopt", path).stdout
    ctl("adopt", path, "--undo")
    assert path.read_bytes() == stub
    ctl("adopt", path)
    with h5writerd.open(path) as store:
        store.put(0, x=7)
    with h5py.File(path) as file:
        assert file["x"][:].tolist() == [7]


@pytest.mark.parametrize("byte", [b"\0", b"\1"])
def test_data_written_after_the_last_flush_is_announced_and_kept(path, byte):
    dump_logits(path, 4)
    with path.open("ab") as file:
        file.write(byte * 65536)
    before = path.read_bytes()
    said = "\n".join(adopt_harmlessly(path)["notices"])
    assert ("64.0 KiB longer than its header says" in said) == (byte != b"\0")
    with h5writerd.open(path) as store:
        store.put(5, logits=noise(256, 50))
    ctl("trim", "--store", path)
    assert path.read_bytes()[48 : len(before)] == before[48:]


def test_many_strings_are_left_to_h5py_for_the_true_reason(path):
    with h5py.File(path, "w") as file:
        file["words"] = ["word"] * 9000
    adopt_harmlessly(path)
    with h5writerd.open(path) as store, pytest.raises(h5writerd.Unsupported, match="vary in len"):
        store["words"][:]


def test_placeholders_are_missing_so_each_dataset_can_be_written_by_itself(path):
    dump_logits(path, 4)
    adopt_harmlessly(path)
    for name in ("logits", "chunk_index", "processed_chunks"):
        assert named_missing(path, name) == [[4, 6]]
    with h5writerd.open(path) as store:
        store["logits"][5] = noise(256, 50)
        assert list(store.missing()) == [4, 5, 6]
        store["chunk_index"][5] = 5
        store["processed_chunks"][5] = True
        assert list(store.missing()) == [4, 6]
    with h5py.File(path) as file:
        assert file["chunk_index"][:].tolist() == [0, 1, 2, 3, -1, 5, -1]


def test_a_sparse_volume_is_a_whole_array_unless_chunks_are_asked_for(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("v", (64, 64, 64), "u1", chunks=(16, 16, 16))[10:40, 10:40, 10:40] = 1
    assert adopt_harmlessly(path)["missing"] == []
    with h5writerd.open(path) as store:
        assert store["v"][:].sum() == 27_000
    ctl("adopt", path, "--undo")
    assert adopt_harmlessly(path, "--rows", 1)["missing"] == [[0, 63]]


@pytest.mark.parametrize("seed", range(int(os.environ.get("H5WRITERD_TEST_PATCHWORKS", "6"))))
def test_patchy_files_change_only_where_a_producer_writes(path, seed):
    random = np.random.default_rng(seed)
    with h5py.File(path, "w", libver=random.choice(["earliest", "v110"])) as file:
        for name in "abc":
            dataset = file.create_dataset(
                name,
                (12, 6),
                "i4",
                chunks=(int(random.choice([1, 2, 5])), int(random.choice([2, 4, 6]))),
                maxshape=[None, (None, 6), (20, None)][random.integers(3)],
                compression=[None, "gzip"][random.integers(2)],
                fillvalue=random.choice([0, 7]),
            )
            for _ in range(random.integers(5)):
                top, bottom = sorted(random.integers(13, size=2))
                dataset[top:bottom, : random.choice([3, 6, 6])] = random.integers(-1, 99)
            if random.random() < 0.3:
                dataset.attrs["h5writerd_missing"] = np.sort(random.integers(12, size=2))
        model = {name: file[name][:] for name in file}
    rows = int(random.choice([1, 2, 3]))
    adopt_harmlessly(path, "--rows", rows)
    for chunk in random.integers(12 // rows, size=3):
        name = str(random.choice(list(model)))
        block = np.full((rows, 6), 100 + chunk, "i4")
        model[name][chunk * rows :][:rows] = block
        with h5writerd.open(path) as store:
            store.put(int(chunk), {name: block if rows > 1 else block[0]}, replace=True)
        with h5py.File(path, "r+") as file:  # the next start adopts it again
            for name, values in model.items():
                assert np.array_equal(file[name], values), name
            file.attrs["edits"] = file.attrs.get("edits", 0) + 1
    missing = take_in_edit(path)["missing"]
    assert ctl_json("verify", "--store", path)["bad"] == []
    manifest_of(path).unlink()
    assert adopt_harmlessly(path)["missing"] == missing


@pytest.mark.parametrize("chunks", [None, (4, 8)])
def test_named_rows_count_only_if_they_were_written_since(path, chunks):
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", data=noise(12, 16), chunks=chunks)
        x[2, 9:] = x[3] = x[10:] = 0  # as a cut leaves them
        x.attrs["h5writerd_missing"] = [0, 0, 2, 3, 6, 11]
    status = adopt_harmlessly(path)
    assert status["missing"] == [[0, 0], [2, 3], [10, 11]]
    assert any("rows 6-9 count" in notice for notice in status["notices"])


def test_a_stale_mark_does_not_lengthen_a_dataset(path):
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", data=noise(8, 4), maxshape=(None, 4))
        x.attrs["h5writerd_missing"] = [5, 99]
    assert adopt_harmlessly(path)["committed"] == 8


def test_what_h5py_wrote_outside_the_chunks_of_a_store_stays_readable(path):
    write_mixed(path)
    with h5py.File(path, "r+") as file:
        file["big"][3], file["label"][4], file["block"][10] = 3, 4, 10
        file["tokens"].resize(len(file["tokens"]) + 5, 0)
        file["tokens"][-5:-2] = 7
        file["big"].resize(7, 0)
    status = take_in_edit(path)
    assert status["missing"] == [[3, 4], [6, 7]]
    assert any("/label: rows 4 stay missing" in notice for notice in status["notices"])
    with h5writerd.open(path) as store:
        with pytest.raises(h5writerd.Incomplete):
            store["label"][4]
        put_mixed(store, 3)
        del store["tokens"]
    with h5py.File(path) as file:
        assert np.array_equal(file["big"][3], noise(20000, seed=3))
        assert file["label"][:].tolist() == [0, 1, 2, 3, 4, 5]


def test_a_stitched_file_takes_a_chunk_from_the_shard_that_committed_it(tmp_path):
    shards = [tmp_path / "a.h5", tmp_path / "b.h5"]
    for number, shard in enumerate(shards):
        with h5py.File(shard, "w") as file:
            x = file.create_dataset("x", (2, 4), "i4", chunks=(1, 2))
            x[number], x[1 - number, :2] = number + 1, 9
        ctl("adopt", shard)
    ctl("stitch", tmp_path / "all.h5", *shards)
    with h5py.File(tmp_path / "all.h5") as file:
        assert file["x"][:].tolist() == [[1] * 4, [2] * 4]


@pytest.mark.parametrize("option", [("--upto", 3), ("--done", "flag")])
def test_an_option_counts_the_rows_that_it_hides_before_it_does(path, option):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (10, 4), "f4", chunks=(1, 4))[:8] = 1
        file["flag"] = np.arange(10) < 3
    before = path.read_bytes()
    words = f"{option[0]} hides 5 stored rows of /x: 3-7."
    assert words in ctl("adopt", path, *option, "--dry-run").stdout
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])
    assert words in ctl("adopt", path, *option).stdout
    with h5py.File(path) as file:
        assert file["x"][:].sum() == 3 * 4


def create(file, name, stored, shape, prepare=None):
    creation = h5p.create(h5p.DATASET_CREATE)
    if prepare:
        prepare(creation)
    space = h5s.create_simple(shape)
    return h5py.Dataset(h5d.create(file.id, name.encode(), stored, space, dcpl=creation))


def properties(path):
    found = {}
    with h5py.File(path) as file:
        for name, dataset in file.items():
            creation = dataset.id.get_create_plist()
            found[name] = (
                (creation.get_layout(), dataset.chunks, dataset.maxshape),
                (dataset.compression, dataset.shuffle, dataset.fletcher32),
                (creation.fill_value_defined(), creation.get_fill_time(), repr(dataset.fillvalue)),
                dataset.id.get_type().encode(),
                dataset.attrs.get_id("note").get_type().encode(),
            )
    return found


def test_how_a_dataset_was_created_stays_through_every_kind_of_adoption(path):
    spaced = h5t.py_create(TEXT, logical=True)
    spaced.set_strpad(h5t.STR_SPACEPAD)
    with h5py.File(path, "w") as file:
        make = file.create_dataset
        make("fixed", data=noise(40, 900), chunks=(2, 900), fillvalue=0)
        make("roomy", data=noise(40, 2), chunks=(4, 2), maxshape=(90, 6), fill_time="never")
        make("wide", data=noise(40, 3), chunks=(4, 2), maxshape=(40, None))
        make("empty", (0, 4), "f4", chunks=(8, 4), maxshape=(None, 4), compression="gzip")
        make("thin", (40, 0), "i2", chunks=(8, 4), maxshape=(50, 9), fillvalue=3, shuffle=True)
        make("words", data=["a", "bc"], dtype=TEXT, maxshape=(None,), compression="gzip")
        make("lists", (3,), h5py.vlen_dtype("i4"), chunks=(2,), compression="gzip")[1] = [1, 2]
        make("unsaid", (3,), TEXT, chunks=(4,), maxshape=(9,), fillvalue="?")[0] = "said"
        make("unsaid_long", (9000,), TEXT, chunks=(9000,), fillvalue="?")[0] = "said"
        make("small", (3,), "f8", fillvalue=2.5)
        create(file, "spaced", spaced, (2,))[:] = ["a", "b"]
        create(file, "compact", h5t.STD_I8LE, (2,), lambda it: it.set_layout(h5d.COMPACT))[:] = 1
        for dataset in file.values():
            h5py.h5a.create(dataset.id, b"note", spaced, h5s.create(h5s.SCALAR))
        file["fixed"].attrs["h5writerd_inferred"] = [3, 4]
    before = properties(path)
    adopt_harmlessly(path)
    assert properties(path) == before
    with h5writerd.open(path) as store:
        assert store["words"][:].tolist() == ["a", "bc"]
    with h5py.File(path, "r+") as file:
        file["words"].resize((3,))
        file["words"][2] = "def"
    take_in_edit(path)
    assert properties(path) == before
    manifest_of(path).unlink()
    adopt_harmlessly(path)
    assert properties(path) == before
    with h5py.File(path) as file:
        assert file["fixed"].attrs["h5writerd_inferred"].tolist() == [3, 4]


def test_an_undefined_fill_value_stays_undefined(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=noise(4, 4), chunks=(1, 4), fill_time="ifset")
    # h5py cannot ask for it. This is a fill message of version 2, whose fourth byte says "defined".
    defined = bytes([5, 0, 8, 0, 1, 0, 0, 0, 2, 3, 2, 1])
    data = path.read_bytes()
    assert data.count(defined) == 1
    path.write_bytes(data.replace(defined, defined[:-1] + b"\0"))
    adopt_harmlessly(path)
    with h5py.File(path) as file:
        assert file["x"].id.get_create_plist().fill_value_defined() == h5d.FILL_VALUE_UNDEFINED


def test_what_has_to_change_is_announced(path):
    with h5py.File(path, "w") as file:
        file["plain"] = noise(4, 99)
        file.create_dataset("vast", data=noise(4), chunks=(1,), maxshape=(10**9,))
        file.create_dataset("ordered", data=1, track_order=True)
    said = "\n".join(adopt_harmlessly(path)["notices"])
    assert "/plain: the layout changes from contiguous to chunked" in said
    assert "/vast: axis 0 of maxshape becomes unlimited" in said
    assert "not in order of creation" in said


def odd_integer(precision, offset):
    odd = h5t.STD_I32LE.copy()
    odd.set_precision(precision)
    odd.set_offset(offset)
    odd.set_size(4)
    return odd


def in_a_record(field):
    record = h5t.create(h5t.COMPOUND, field.get_size())
    record.insert(b"n", 0, field)
    return record


def foreign_long_double():
    """That of aarch64 on x86, and the other way round."""
    wide = h5t.IEEE_F64LE.copy()
    wide.set_size(16)
    wide.set_precision(128)
    mantissa = 112 if np.finfo(np.longdouble).nmant != 112 else 64
    wide.set_fields(mantissa + 15, mantissa, 15, 0, mantissa)
    wide.set_ebias(16383)
    return wide


@pytest.mark.parametrize(
    "stored",
    [odd_integer(16, 5), odd_integer(20, 0), in_a_record(odd_integer(9, 3)), foreign_long_double()],
    ids=["offset", "precision", "record", "longdouble"],
)
def test_numbers_that_numpy_lays_out_otherwise_are_kept_and_not_misread(path, stored):
    plain = np.dtype([("n", "f8")] if stored.get_class() == h5t.COMPOUND else "f8")
    values = np.full((2, 3), -1, plain)
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"x", stored, h5s.create_simple((2, 3))).write(h5s.ALL, h5s.ALL, values)
    ctl("adopt", path)
    with h5writerd.open(path) as store:
        with pytest.raises(h5writerd.Unsupported, match="h5py"):
            store["x"][0]
        with pytest.raises(h5writerd.Unsupported, match="h5py"):
            store.put(0, x=np.zeros(3, plain), replace=True)
    found = np.zeros_like(values)
    with h5py.File(path) as file:
        file["x"].id.read(h5s.ALL, h5s.ALL, found)
    assert np.array_equal(found, values)


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize != 16, reason="longdouble has another size")
def test_a_store_of_longdouble_is_refused_by_name_on_another_architecture(path):
    with h5writerd.open(path) as store:
        store.put(0, x=np.ones(3, np.longdouble))
    ours = b'"long_double":%d' % (np.finfo(np.longdouble).nmant + 1)
    lines = [line.split(b',"sum"')[0] for line in manifest_of(path).read_bytes().splitlines()]
    moved = [line.replace(ours, b'"long_double":106') for line in lines]
    sealed = [b'%s,"sum":"%016x"}\n' % (line, xxhash.xxh3_64_intdigest(line)) for line in moved]
    manifest_of(path).write_bytes(b"".join(sealed))
    refusal = ctl("status", "--store", path, status=4).stderr
    assert "longdouble is of another architecture" in refusal


def test_the_default_fill_of_a_swapped_longdouble_is_nan(path):
    with h5writerd.open(path) as store:
        store.require_dataset("x", (2,), np.dtype(np.longdouble).newbyteorder())
    with h5py.File(path) as file:
        assert np.isnan(file["x"][:]).all()


def test_a_type_over_64_kib_is_refused_by_name(path):
    def record(fields):
        return np.zeros((), [(f"field_{i:05}", "u1") for i in range(fields)])

    with h5writerd.open(path) as store:
        store.attrs["fits"] = record(2400)
        with pytest.raises(h5writerd.Unsupported, match=r'attribute "big".*limit of 64 KiB'):
            store.attrs["big"] = record(2600)
        with pytest.raises(h5writerd.Unsupported, match=r'dataset "big".*limit of 64 KiB'):
            store["big"] = record(2600)
    with h5py.File(path) as file:
        assert len(file.attrs["fits"].dtype) == 2400


def test_the_daemon_skips_a_dot_in_a_name_as_h5py_does(daemon, path):
    with raw.greeted(daemon.address()) as wire:
        dataset = wire.define("./a/./b/.", 1, 4)
        assert dataset["name"] == "a/b"
        assert wire.put(dataset, 0, b"1234") == 0
    daemon.stop()
    with h5py.File(path) as file:
        assert file["a/./b"][0].tobytes() == b"1234"


def sample_frame():
    frame = pd.DataFrame({"x": noise(50), "n": np.arange(50), "flag": np.arange(50) < 5})
    frame["word"] = [f"w{i}" for i in range(50)]
    frame["when"] = pd.date_range("2020-01-01", periods=50)
    return frame


@pytest.mark.parametrize(
    "options",
    [{"format": "fixed"}, {"format": "table", "data_columns": True, "complevel": 1}],
    ids=["fixed", "table"],
)
def test_pandas_reads_its_file_after_adopt(path, options):
    frame = sample_frame()
    frame.to_hdf(path, key="frame", **options)
    frame[:0].to_hdf(path, key="empty", format="fixed")
    ctl("adopt", path)
    pd.testing.assert_frame_equal(pd.read_hdf(path, "frame"), frame)
    assert pd.read_hdf(path, "empty").columns.equals(frame.columns)
    if options["format"] == "table":
        pd.testing.assert_frame_equal(pd.read_hdf(path, "frame", where="n >= 45"), frame[45:])
        frame.to_hdf(path, key="frame", append=True, **options)
        ctl("status", "--store", path)
        assert len(pd.read_hdf(path, "frame", where="n >= 45")) == 10


def test_pytables_reads_its_file_after_adopt(path):
    rows = np.array([(i, i / 2, b"r%d" % i, i < 9) for i in range(99)], "i4,f8,S5,?")
    with tables.open_file(path, "w", title="all kinds") as file:
        file.create_table("/", "table", rows).cols.f0.create_csindex()
        file.create_array("/", "array", noise(99, 300)).attrs.pickled = {"a": 1}
        file.create_carray("/", "carray", obj=noise(7, 9), filters=tables.Filters(5, "blosc"))
        file.create_earray("/", "earray", tables.Int16Atom(), (3, 0)).append(np.ones((3, 2)))
        file.create_earray("/", "unused", tables.Int16Atom(), (0, 3))
        file.create_vlarray("/", "objects", tables.ObjectAtom()).append({"b": 2})
    ctl("adopt", path)
    with tables.open_file(path) as file:
        root = file.root
        assert file.title == "all kinds"
        assert np.array_equal(root.table.read_where("f0 > 90"), rows[91:])
        assert np.array_equal(root.table.read_sorted("f0"), rows)
        assert np.array_equal(root.array.read(), noise(99, 300))
        assert np.array_equal(root.carray.read(), noise(7, 9))
        assert (root.array.attrs.pickled, root.objects.read()) == ({"a": 1}, [{"b": 2}])
        assert (root.earray.extdim, root.earray.nrows, root.unused.extdim) == (1, 2, 0)


def test_anndata_reads_its_file_after_adopt(path):
    kinds = pd.Categorical(["a", "b"] * 25)
    cells = pd.DataFrame({"kind": kinds, "n": np.arange(50)}, [f"c{i}" for i in range(50)])
    written = anndata.AnnData(noise(50, 400), cells, uns={"note": "x"}, obsm={"p": noise(50, 2)})
    with anndata.settings.override(allow_write_nullable_strings=True):
        written.write_h5ad(path, compression="gzip")
    before = anndata.read_h5ad(path)
    ctl("adopt", path)
    after = anndata.read_h5ad(path)
    pd.testing.assert_frame_equal(after.obs, before.obs)
    assert np.array_equal(after.X, written.X)
    assert np.array_equal(after.obsm["p"], written.obsm["p"])
    assert after.uns == {"note": "x"}


def test_the_check_of_foreign_files_passes_ours_and_fails_a_harmful_adopt(tmp_path):
    files, harmful = tmp_path / "files", tmp_path / "h5writerctl"
    files.mkdir()
    dump_logits(files / "run.h5", 4)
    with h5py.File(files / "linked.h5", "w") as file:
        file["link"] = h5py.SoftLink("/")
    check = [sys.executable, ROOT / "scripts/lib/check_foreign_files.py", files, "--build"]
    assert run(*check, BUILD).stdout.split("\n")[1:3] == ["    1 refused", "    1 adopted"]
    harmful.write_text(
        f'#!/bin/sh\n[ "$1$3" = adopt ] && set -- "$@" --upto 1\nexec "{BUILD}/h5writerctl" "$@"\n'
    )
    harmful.chmod(0o755)
    assert "value of /logits" in run(*check, tmp_path, status=1).stdout
