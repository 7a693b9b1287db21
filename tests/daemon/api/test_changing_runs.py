"""Resizing, asking about some datasets alone, and rolling only those back, spoken by hand."""

import json
import shutil

import h5py
import numpy as np
import pytest

import h5writerd
import harness
from raw import greeted


@pytest.fixture
def wire(daemon):
    with greeted(daemon.address()) as wire:
        yield wire


@pytest.fixture
def store(daemon):
    with h5writerd.open(daemon.address()) as store:
        yield store


def refusal(reply):
    assert "error" in reply, reply
    return reply["message"]


def write_two_passes(store, total=4, second=4):
    store.require_dataset("x", (total,), "i4")
    for i in range(total):
        store.put(i, x=10 + i)
    store.require_dataset("y", (None,), "i4", rows="ragged")
    for i in range(second):
        store.put(i, y=[20 + i] * i)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_finished_run_grows_and_shows_fill_in_its_new_rows(store, wire, path, compression):
    store.require_dataset("x", (6, 50), "f4", rows=2, compression=compression)
    for i in range(3):
        store.put(i, x=np.full((2, 50), i))
    store.finish()
    assert wire.call("resize", total=5)["missing"] == [[3, 4]]
    with h5py.File(path) as file:
        assert not file.attrs["h5writerd_complete"]
        assert np.array_equal(file["x"][:, 0], [0, 0, 1, 1, 2, 2, *[np.nan] * 4], equal_nan=True)


def test_a_resize_never_cuts_off_a_chunk(store, wire, path):
    store.require_dataset("x", (6,), "i4")
    for i in range(4):
        store.put(i, x=i + 1)
    assert f"resume {path} --from 3" in refusal(wire.call("resize", total=3))
    assert wire.call("resize", total=4)["complete"]
    with h5py.File(path) as file:
        assert list(file["x"]) == [1, 2, 3, 4]


@pytest.mark.parametrize("length", [10, None])
def test_a_short_chunk_stays_the_last(store, wire, length):
    store.require_dataset("x", (length,), "i4", rows=4)
    store.put(2, x=[1, 2])
    assert wire.call("resize", total=3)["datasets"]["x"]["shape"] == [10]
    assert "--from 2`" in refusal(wire.call("resize", total=4))
    wire.call("rollback", **{"from": 2})
    assert wire.call("resize", total=4)["total"] == 4


def test_a_length_is_for_the_datasets_that_it_suits(store, wire):
    store.require_dataset("x", (8,), "i4", rows=4)
    store.require_dataset("flat", (80,), "i4", rows=40)
    store.require_dataset("one", (2,), "i4")

    def lengths(**arguments):
        return [each["shape"][0] for each in wire.call("resize", **arguments)["datasets"].values()]

    assert lengths(total=3, length=10) == [10, 120, 3]
    assert lengths(total=3, length=100) == [10, 100, 3]
    assert "in any dataset" in refusal(wire.call("resize", total=3, length=50))


@pytest.mark.parametrize("total", [-1, 1.5, "3", None, 2**61, 2**62])
def test_a_total_that_cannot_be_changes_nothing(store, wire, total):
    store.require_dataset("x", (2, 100), "i4")
    refusal(wire.call("resize", total=total))
    assert wire.call("status")["total"] == 2


def test_undo_gives_up_no_chunk_that_a_resize_has_left_outside(store, wire, path):
    write_two_passes(store)
    wire.call("rollback", **{"from": 1})
    wire.call("resize", total=2)
    assert "2-3" in refusal(wire.call("undo"))
    wire.call("resize", total=4)
    assert wire.call("undo")["restored"] == [[1, 3]]
    with h5py.File(path) as file:
        assert list(file["x"]) == [10, 11, 12, 13]


@pytest.mark.parametrize("length", [10, None])
def test_undo_gives_up_a_short_chunk_only_when_told_to(store, wire, daemon, path, length):
    store.require_dataset("x", (length,), "i4", rows=4)
    store["x"][0:4] = [1] * 4
    store.put(2, x=[3, 3])
    wire.call("rollback", **{"from": 0})
    wire.call("resize", total=4)
    with h5writerd.open(daemon.address()) as again:
        again.put(3, x=[4] * 4)
    assert "--drop-misfits" in refusal(wire.call("undo"))
    assert harness.ctl_json("undo", "--drop-misfits", "--store", path)["restored"] == [[0, 0]]
    with h5py.File(path) as file:
        assert list(file["x"]) == [1] * 4 + [0] * 8 + [4] * 4


def test_chunks_are_listed_for_some_datasets_alone(store, wire):
    assert wire.call("chunks", names=["x"], **{"from": 2})["next"] == 2
    write_two_passes(store, second=1)
    store.put(2, y=[1])
    assert wire.call("chunks", names=["/x"])["missing"] == []
    both = wire.call("chunks", names=["y", "x", "y"])
    assert (both["committed"], both["missing"]) == ([[0, 0], [2, 2]], [[1, 1], [3, 3]])
    after = [wire.call("chunks", names=["y"], **{"from": i})["next"] for i in range(5)]
    assert after == [1, 1, 3, 3, 4]
    store["table"] = np.arange(3)
    for names in (["z"], ["table"], ["y_spans"], [1], "x"):
        refusal(wire.call("chunks", names=names))


def test_a_rollback_of_one_dataset_spares_and_protects_the_others(store, wire, daemon, path):
    write_two_passes(store)
    status = wire.call("rollback", names=["y"], **{"from": 1})
    assert status["dropped"] == [[1, 3]]
    assert {name: each["committed"] for name, each in status["datasets"].items()} == {
        "x": 4,
        "y": 1,
        "y_spans": 1,
    }
    with h5writerd.open(daemon.address()) as again:
        with pytest.raises(h5writerd.Conflict):
            again.put(2, x=0)
        again.put(2, y=[7])
    daemon.kill()
    assert harness.ctl_json("undo", "--store", path)["restored"] == [[1, 1], [3, 3]]
    with h5py.File(path) as file:
        assert list(file["x"]) == [10, 11, 12, 13]
        rows = [list(file["y"][start:stop]) for start, stop in file["y_spans"]]
        assert rows == [[], [21], [7], [23] * 3]


def test_a_rollback_that_takes_nothing_leaves_nothing_to_undo(store, wire):
    write_two_passes(store, second=2)
    status = wire.call("rollback", names=["y"], **{"from": 2})
    assert (status["dropped"], status["undo"], status["datasets"]["x"]["committed"]) == ([], 0, 4)


def test_a_chosen_tile_is_what_h5py_finds(wire, path):
    def define(name, chunks):
        definition = {"name": name, "type": "<f4", "shape": [8, 4000], "rows": 4, "chunks": chunks}
        return wire.call("define", datasets=[definition])

    assert define("x", [2, 1500])["notices"] == []
    assert "exists with chunks [2, 1500], not [4, 10]" in refusal(define("x", [4, 10]))
    assert define("x", None)["datasets"][0]["tile"] == [2, 1500]
    assert "holds 40 B" in define("tiny", [1, 10])["notices"][0]
    for chunks in ([2], [0, 5], [1, 4001], [-1, 5], True, [2**40, 4000], [2**20, 1], [2**11, 4000]):
        refusal(define("bad", chunks))
    wire.call("flush")
    with h5py.File(path) as file:
        assert file["x"].chunks == (2, 1500)


@pytest.mark.parametrize(
    ("language", "resize", "rows"),
    [
        (None, "store.resize(4, length=14)", "ds[a:b] = x"),
        ("c", "h5writer_resize(store, 4, 14)", "h5writer_submit"),
        ("shell", "store.h5 --total 4 --length 14`", "the rows that it has"),
    ],
)
def test_a_changed_run_is_told_a_safe_step_in_its_own_words(store, daemon, language, resize, rows):
    store.require_dataset("x", (12,), "i4", rows=4)
    store.put(1, x=[1, 2, 3, 4])
    with greeted(daemon.address(), language=language) as wire:

        def declare(**changes):
            definition = {"name": "x", "type": "<i4", "shape": [12], "rows": 4, **changes}
            return refusal(wire.call("define", datasets=[definition]))

        messages = [
            declare(shape=[14]),
            declare(rows=2),
            refusal(wire.call("open", total=5)),
            declare(name="y", shape=[16]),
            declare(shape=[4]),
            declare(shape=[14], type="<i8"),
        ]
    assert resize in messages[0]
    assert rows in messages[1]
    assert ["resize" in each for each in messages[2:]] == [True, True, False, False]
    assert not any("overwrite" in each or "afresh" in each for each in messages)
    assert language is None or not any(
        "store.resize" in each or "] = " in each for each in messages
    )


def test_a_second_pass_that_forgets_rows_is_not_told_to_resize(store):
    store.require_dataset("x", (1050, 8), "f4", rows=100)
    with pytest.raises(h5writerd.Mismatch, match="has 100 rows in a chunk") as refused:
        store.require_dataset("best", (1050,), "i4")
    assert "resize" not in str(refused.value)


def test_a_wrong_fingerprint_names_the_keys_that_differ(wire):
    def opened(**fingerprint):
        return wire.call("open", fingerprint=json.dumps(fingerprint))

    opened(model="gpt2", seed=1, sampling={"p": 0.1, "k": 5}, old=None)
    message = refusal(opened(model="gpt2", seed=1, sampling={"p": 0.2, "k": 5}, new="é" * 300))
    assert "sampling.p is 0.1 in the store and 0.2 here" in message
    assert "old is null in the store and absent here" in message
    assert 'new is absent in the store and "éé' in message
    assert not any(word in message for word in ("model", "seed", "overwrite"))
    close = refusal(opened(model="gpt2", seed=1, sampling={"p": 0.1 + 2e-17, "k": 5}, old=None))
    assert "0.1 in the store and 0.1 here" not in close
    assert "and 96 more keys" in refusal(opened(**{f"k{i}": i for i in range(100)}))


def test_an_open_that_only_reads_records_nothing(store, wire, path):
    store.require_dataset("x", (None,), "i4")
    store.flush()
    manifest = path.with_name("store.h5.manifest")
    before = manifest.read_bytes()
    assert "error" not in wire.call("open", readonly=True, total=3, fingerprint='"a"')
    assert manifest.read_bytes() == before
    assert wire.call("status")["total"] is None
    assert "readonly" in refusal(wire.call("open", readonly=True, overwrite=True))


def test_a_file_that_was_renamed_alone_is_told_to_bring_its_manifest(path):
    with h5writerd.open(path) as store:
        write_two_passes(store)
    renamed = path.rename(path.with_name("renamed.h5"))
    with pytest.raises(h5writerd.Rejected, match=r"renamed, moved or .*renamed\.h5\.manifest"):
        h5writerd.open(renamed)
    assert "its manifest" in harness.ctl("status", "--store", renamed, status=1).stderr
    shutil.move(f"{path}.manifest", f"{renamed}.manifest")
    assert harness.ctl_json("status", "--store", renamed)["complete"]


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"chunks": (4, 3000)},
        {"chunks": (1, 3000), "maxshape": (8, 3000), "compression": "gzip"},
    ],
    ids=["contiguous", "edge tile", "limited"],
)
def test_an_adopted_file_grows_past_its_limit(path, start_daemon, layout):
    rows = np.arange(1, 13, dtype="i4").repeat(3000).reshape(12, 3000)
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=rows[:7], **layout)
        file["after"] = np.full((7, 2000), -1, "i4")
    harness.ctl("adopt", path)
    daemon = start_daemon(path)
    with greeted(daemon.address()) as wire:
        assert wire.call("resize", total=12)["missing"] == [[7, 11]]
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], np.where(rows <= 7, rows, 0))
        assert not file["after"][7:].any()
    with h5writerd.open(daemon.address()) as store:
        for i in store.missing():
            store.put(i, x=rows[i], after=np.full(2000, i))
        store.finish()
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], rows)
        assert list(file["after"][:, -1]) == [-1] * 7 + [7, 8, 9, 10, 11]


@pytest.mark.parametrize("how", ["edited", "manifest lost"])
def test_a_changed_run_is_adopted_again_as_it_was(path, start_daemon, how):
    daemon = start_daemon(path)
    with h5writerd.open(daemon.address()) as store, greeted(daemon.address()) as wire:
        write_two_passes(store)
        wire.call("resize", total=6)
        before = wire.call("rollback", names=["y"], **{"from": 2})
    daemon.stop()
    if how == "edited":
        with h5py.File(path, "r+") as file:
            file.attrs["note"] = 1
    else:
        path.with_name("store.h5.manifest").unlink()
        harness.ctl("adopt", path)
    after = harness.ctl_json("status", "--store", path)
    for status in (before, after):
        assert (status["total"], status["missing"]) == (6, [[2, 5]])
        assert [status["datasets"][name]["committed"] for name in "xy"] == [4, 2]
