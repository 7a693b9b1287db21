"""Shards read as one file in stock h5py."""

import h5py
import numpy as np
import pytest

import h5writerd
from harness import ctl, ctl_json

ARRAY = np.arange(9 * 20000, dtype="f4").reshape(9, 20000)
BLOCKS = np.arange(26)


def write_shard(path, chunks, dtype="f4", fingerprint="run"):
    path.parent.mkdir(exist_ok=True, parents=True)
    with h5writerd.open(path, fingerprint=fingerprint) as store:
        store.require_dataset("g/x 100%", ARRAY.shape, dtype)
        store.require_dataset("blocks", BLOCKS.shape, "i8", rows=3, fillvalue=-1)
        store.require_dataset("tokens", (None,), "i8", rows="ragged")
        store["table"] = ARRAY[:3]
        store["blocks"].attrs["unit"] = "m"
        store.attrs[path.stem] = 1
        for i in chunks:
            store.put(i, {"g/x 100%": ARRAY[i]}, blocks=BLOCKS[3 * i :][:3], tokens=np.full(i, i))
    return path


def test_two_shards_read_as_the_whole_array_also_after_a_move(tmp_path, monkeypatch):
    folder = tmp_path / "before"
    write_shard(folder / "out" / "even.h5", [0, 2, 4, 5, 8])
    write_shard(folder / "disk %b" / "odd.h5", [7, 1, 3, 6])
    result = ctl_json("stitch", "out/all.h5", "out/even.h5", "disk %b/odd.h5", cwd=folder)
    assert (result["committed"], result["missing"], result["complete"]) == (9, [], True)

    folder.rename(tmp_path / "after")
    monkeypatch.chdir("/")
    with h5py.File(tmp_path / "after" / "out" / "all.h5") as file:
        assert file["g/x 100%"].is_virtual
        assert np.array_equal(file["g/x 100%"], ARRAY)
        assert np.array_equal(file["blocks"], BLOCKS)
        assert np.array_equal(file["table"], ARRAY[:3])
        for i, (start, stop) in enumerate(file["tokens_spans"]):
            assert file["tokens"][start:stop].tolist() == [i] * i
        assert (file.attrs["even"], file.attrs["odd"], file["blocks"].attrs["unit"]) == (1, 1, "m")
        assert file.attrs["h5writerd_complete"]
        assert "h5writerd_missing" not in file.attrs


def test_gaps_are_named_until_a_served_shard_fills_them(tmp_path):
    out = tmp_path / "all.h5"
    shards = write_shard(tmp_path / "a.h5", [0, 1, 2]), write_shard(tmp_path / "b.h5", [5, 6, 7])
    assert "missing: 3-4, 8" in ctl("stitch", out, *shards).stdout
    with h5py.File(out) as file:
        assert not file.attrs["h5writerd_complete"]
        for item in (file, file["blocks"], file["tokens_spans"]):
            assert item.attrs["h5writerd_missing"].tolist() == [3, 4, 8, 8]
        assert np.isnan(file["g/x 100%"][3:5]).all()
        assert file["tokens_spans"][8].tolist() == [-1, -1]

    with h5writerd.open(shards[0]) as store:
        store.put(8, {"g/x 100%": ARRAY[8]}, blocks=BLOCKS[24:], tokens=[8])
        assert ctl_json("stitch", out, *shards)["missing"] == [[3, 4]]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"chunks": [1, 2, 3]}, "both hold chunks 1-2"),
        ({"chunks": [3], "dtype": "f8"}, "another dtype"),
        ({"chunks": [3], "fingerprint": "other"}, "another run"),
    ],
)
def test_shards_that_do_not_fit_together_are_refused(tmp_path, second, words):
    shards = write_shard(tmp_path / "a.h5", [0, 1, 2]), write_shard(tmp_path / "b.h5", **second)
    assert words in ctl("stitch", tmp_path / "all.h5", *shards, status=1).stderr
    assert not (tmp_path / "all.h5").exists()


def test_a_shard_is_never_overwritten_and_a_foreign_file_is_no_shard(tmp_path):
    shard = write_shard(tmp_path / "a.h5", [0])
    foreign = tmp_path / "foreign.h5"
    with h5py.File(foreign, "w") as file:
        file["x"] = ARRAY[:1]
    before = shard.read_bytes()
    assert "exists" in ctl("stitch", shard, foreign, status=1).stderr
    assert shard.read_bytes() == before
    assert "not a store" in ctl("stitch", tmp_path / "all.h5", foreign, status=1).stderr
