"""Where libhdf5 would give fill for a source of a virtual dataset, h5writerd.Reader raises."""

import os
import resource
import shutil
import sys

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import h5writerd
from harness import ctl, run

VALUES = np.arange(1, 13).reshape(6, 2)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Even chunks are in one shard and odd ones in the other, whose name libhdf5 must escape."""
    folder = tmp_path_factory.mktemp("shards")
    shards = [folder / "even.h5", folder / "100%b odd.h5"]
    for first, shard in enumerate(shards):
        with h5writerd.open(shard, total=6) as store:
            store.require_dataset("x", VALUES.shape, "i8")
            store.require_dataset("grows", (None, 2), "i8")
            store.require_dataset("ragged", (None,), "i8", rows="ragged")
            for i in range(first, 6, 2):
                store.put(i, x=VALUES[i], grows=VALUES[i], ragged=VALUES[i])
    ctl("stitch", folder / "whole.h5", *shards)
    return folder


@pytest.fixture
def whole(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run") / "whole.h5"


@pytest.fixture
def odd(whole):
    return whole.with_name("100%b odd.h5")


def virtual(path, sources, name="x"):
    """Row i comes from the dataset "x" of source i."""
    layout = h5py.VirtualLayout((len(sources), 2), "i8")
    for i, source in enumerate(sources):
        layout[i] = h5py.VirtualSource(str(source), "x", (1, 2))
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset(name, layout)


def one_row(path, value):
    with h5py.File(path, "w") as file:
        file["x"] = [[value, value]]
    return path


READS = {
    "slice": lambda x: x[:],
    "row": lambda x: x[-1],
    "list": lambda x: x[[0, 3]],
    "column": lambda x: x[..., 1],
    "mask": lambda x: x[VALUES == 4],
    "array": np.asarray,
    "astype": lambda x: x.astype("f4")[:],
    "loop": list,
}


def test_shards_that_are_all_there_read_as_in_h5py(tmp_path):
    shards = [tmp_path / f"{name}.h5" for name in "abc"]
    for shard, chunks in zip(shards, [(0, 1, 5), (2, 4), ()], strict=True):
        with h5writerd.open(shard, total=6) as store:
            store.require_dataset("bands", (17, 2), "i8", rows=3)
            store.require_dataset("ragged", (None,), "i8", rows="ragged")
            store.require_dataset("unwritten", (6,), "i8")
            store["whole"] = np.arange(100_000)
            for i in chunks:
                store.put(i, bands=np.full((2 if i == 5 else 3, 2), i + 1), ragged=np.arange(i))
    ctl("stitch", whole := tmp_path / "whole.h5", *shards)
    with (
        h5py.File(whole) as file,
        h5writerd.Reader(whole) as reader,
        pytest.warns(h5writerd.MissingChunksWarning),
    ):
        for name in file:
            assert_array_equal(reader[name][:], file[name][:], name)


@pytest.mark.parametrize("read", READS)
def test_an_absent_shard_is_named_until_it_is_back(whole, odd, read):
    odd.rename(away := odd.with_name("away"))
    with h5writerd.Reader(whole) as reader:
        with pytest.raises(FileNotFoundError, match="100%b odd.h5"):
            READS[read](reader["x"])
        for key in (0, np.s_[::2], [2, 4], np.s_[3:3]):
            assert_array_equal(reader["x"][key], VALUES[key])
        away.rename(odd)
        assert_array_equal(READS[read](reader["x"]), READS[read](VALUES))


def test_a_shard_that_goes_after_another_dataset_was_read_is_named(whole, odd):
    with h5writerd.Reader(whole) as reader:
        assert_array_equal(reader["x"][:], VALUES)
        odd.unlink()
        with pytest.raises(FileNotFoundError, match="odd.h5"):
            reader["grows"][:]


def test_a_file_of_the_same_name_in_the_current_folder_is_no_shard(whole, odd, monkeypatch):
    monkeypatch.chdir(whole.parent.parent)
    odd.unlink()
    shutil.copy(whole.with_name("even.h5"), odd.name)
    with h5writerd.Reader(whole) as reader, pytest.raises(FileNotFoundError):
        reader["x"][:]


@pytest.mark.parametrize("stranger", ["not HDF5", "without the dataset"])
def test_another_file_in_a_shards_place_is_named(whole, odd, stranger):
    odd.unlink()
    if stranger == "not HDF5":
        odd.write_text("text\n" * 1000)
    else:
        h5py.File(odd, "w").close()
    with h5writerd.Reader(whole) as reader, pytest.raises((OSError, h5writerd.Incomplete)) as error:
        reader["x"][:]
    assert odd.name in str(error.value)


def test_rows_that_a_shard_has_dropped_since_are_named(whole, odd):
    ctl("resume", "--from", 3, "--store", odd)
    with h5writerd.Reader(whole) as reader:
        assert_array_equal(reader["x"][:3], VALUES[:3])
        for name, row in (("x", 3), ("grows", 3), ("ragged", 8)):
            with pytest.raises(h5writerd.Incomplete, match=f"odd.h5 no longer has row {row}"):
                reader[name][:]


def test_a_lack_of_descriptors_gives_an_error_or_the_values(tmp_path, path):
    virtual(path, [one_row(tmp_path / f"{i}.h5", i + 1).name for i in range(6)])
    code = """
import os, sys, numpy.ma, h5writerd  # numpy would import numpy.ma in mid-read
for spare in range(9):
    with h5writerd.Reader(sys.argv[1]) as reader:
        x, taken = reader["x"], []
        try:
            while True:
                taken.append(os.dup(0))
        except OSError:
            os.closerange(taken[-1] + 1 - spare, taken[-1] + 1)
        try:
            print(x[:, 0].tolist())
        except OSError as error:
            print("ulimit" if "ulimit -n" in str(error) else error)
        for descriptor in taken[: len(taken) - spare]:
            os.close(descriptor)
"""

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    outcomes = run(sys.executable, "-c", code, path, preexec_fn=limit, input="").stdout
    assert set(outcomes.splitlines()) == {"ulimit", "[1, 2, 3, 4, 5, 6]"}


def test_sources_of_sources_are_checked(tmp_path, path):
    virtual(path, [one_row(tmp_path / "data.h5", 5)])
    virtual(path, ["."], "outer")
    with h5writerd.Reader(path) as reader:
        assert reader["outer"][:].tolist() == [[5, 5]]
    os.remove(tmp_path / "data.h5")
    with h5writerd.Reader(path) as reader, pytest.raises(FileNotFoundError, match="data.h5"):
        reader["outer"][:]


def test_a_source_behind_an_external_link_is_checked(tmp_path, path):
    with h5py.File(tmp_path / "links.h5", "w") as file:
        file["x"] = h5py.ExternalLink(one_row(tmp_path / "data.h5", 5).name, "x")
    virtual(path, ["links.h5"])
    with h5writerd.Reader(path) as reader:
        os.rename(tmp_path / "data.h5", tmp_path / "away")
        with pytest.raises(h5writerd.Incomplete, match="links.h5"):
            reader["x"][:]
        os.rename(tmp_path / "away", tmp_path / "data.h5")
        assert reader["x"][:].tolist() == [[5, 5]]


def test_sources_are_found_wherever_libhdf5_finds_them(tmp_path, path, monkeypatch):
    for folder in ("prefix", "current"):
        (tmp_path / folder).mkdir()
    for value, name in enumerate(["moved.h5", "prefix/a.h5", "current/b.h5"], 1):
        one_row(tmp_path / name, value)
    virtual(path, [tmp_path / "gone" / "moved.h5", "a.h5", "b.h5"])
    monkeypatch.setenv("HDF5_VDS_PREFIX", str(tmp_path / "prefix"))
    monkeypatch.chdir(tmp_path / "current")
    with h5writerd.Reader(path) as reader:
        assert reader["x"][:, 0].tolist() == [1, 2, 3]
