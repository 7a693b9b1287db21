"""The Python client's calls, against a real daemon, with h5py as the judge."""

import gc
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import h5writerd
import harness
from h5writerd import Conflict, Incomplete, Mismatch, Unsupported, _errors


@pytest.fixture
def store(path):
    with h5writerd.open(path) as opened:
        yield opened


def in_file(store, name):
    store.flush()
    with h5py.File(store.status()["store"]) as file:
        return file[name][()]


def numbers(*shape, dtype="f4"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def assert_same(found, expected):
    assert type(found) is type(expected)
    assert getattr(found, "dtype", None) == getattr(expected, "dtype", None)
    np.testing.assert_equal(*(np.asarray(each).tolist() for each in (found, expected)))


def test_every_error_of_the_daemon_has_its_exception():
    table = re.findall(
        r'X\(ERROR_\w+, "(\w+)", \d, "(\w+)"\)', (harness.ROOT / "base/error.h").read_text()
    )
    for code, name in table:
        error = _errors.from_reply({"error": code, "exception": name, "message": "why"})
        assert (type(error), error.code, str(error)) == (getattr(h5writerd, name), code, "why")
    exported = {
        name
        for name, value in vars(h5writerd).items()
        if isinstance(value, type) and issubclass(value, h5writerd.Error)
    }
    assert exported == {name for _, name in table} | {"Error"}


def test_the_import_leaves_optional_packages_alone():
    code = "import h5writerd, sys; print(*sys.modules)"
    loaded = harness.run(sys.executable, "-c", code).stdout.split()
    assert not {"h5py", "torch", "ml_dtypes", "isal", "zstandard", "dask", "ray"} & set(loaded)


def test_a_second_run_writes_only_what_is_missing(path):
    def run(chunks):
        with h5writerd.open(path, fingerprint={"model": "a", "layers": 2}) as store:
            store.require_dataset("x", (8, 3), "f4")
            store.require_dataset("index", (8,), "i8", fillvalue=-1)
            missing = store.missing()
            for i in chunks or missing:
                store.put(i, x=np.full(3, i), index=i)
            return missing

    assert run([0, 1, 2, 5]) == range(8)
    with h5py.File(path) as file:
        assert list(file["index"]) == [0, 1, 2, -1, -1, 5, -1, -1]
        assert np.isnan(file["x"][3]).all()
    missing = run(None)
    assert missing == [3, 4, 6, 7]
    assert (missing[-1], missing[1:3], np.int64(6) in missing, 5 in missing) == (7, [4, 6], 1, 0)
    with h5py.File(path) as file:
        assert list(file["x"][:, 0]) == list(range(8))


def test_another_fingerprint_is_refused_until_the_store_is_overwritten(path):
    with h5writerd.open(path, fingerprint={"model": "old", "n": 1}) as store:
        store.put(0, x=1)
        with pytest.raises(h5writerd.Rejected):
            h5writerd.open(path, overwrite=True)
    h5writerd.open(path, fingerprint={"n": np.int64(1), "model": "old"}).close()
    with pytest.raises(Mismatch, match="old.*new|new.*old"):
        h5writerd.open(path, fingerprint={"model": "new"})
    with h5writerd.open(path, fingerprint={"model": "new"}, overwrite=True) as store:
        assert "x" not in store
        assert store.append(y=2) == 0


def test_finish_names_the_gaps_and_needs_a_total(store):
    for i in (0, 1, 3):
        store.put(i, x=i)
    with pytest.raises(Unsupported, match="total"):
        store.missing()
    with pytest.raises(h5writerd.Error, match="total"):
        store.finish()
    with pytest.raises(Incomplete, match="2"):
        store.finish(4)
    store.submit(2, x=2)
    store.finish(4)
    assert store.status()["complete"]


def test_a_complete_chunk_changes_only_on_request(store):
    store.require_dataset("a", (2,), "i4")
    store.require_dataset("b", (2,), "i4")
    store.put(0, a=1)
    store.put(0, a=2)
    assert store.committed() == []
    assert store["a"].committed() == [0]
    store.put(0, b=3)
    store.put(0, a=2, b=3)
    with pytest.raises(Conflict):
        store.put(0, a=4, b=3)
    assert store.get(0) == {"a": 2, "b": 3}
    store.put(0, a=4, replace=True)
    assert store.get(0) == {"a": 4, "b": 3}
    store.drop(0)
    with pytest.raises(Incomplete):
        store.get(0)


@pytest.mark.parametrize(
    ("chunk", "arrays"),
    [
        (4, {"x": numbers(2, 3)}),
        (-1, {"x": numbers(2, 3)}),
        (0.5, {"x": numbers(2, 3)}),
        (0, {"x": numbers(3, 2)}),
        (0, {"x": numbers(3, 3)}),
        (0, {"x": numbers(1, 3)}),
        (0, {"x": numbers(6)}),
        (0, {"x": [[1, 2, 3], [4]]}),
        (0, {"x": None}),
        (0, {"x": numbers(2, 3), "whole": [1]}),
        (0, numbers(2, 3)),
        (0, {}),
    ],
)
def test_a_bad_put_stores_nothing(store, chunk, arrays):
    dataset = store.require_dataset("x", (4, 2, 3), "f4")
    store["whole"] = [0]
    with pytest.raises(Mismatch):
        store.put(chunk, arrays)
    assert dataset.committed() == []


def test_require_dataset_checks_what_it_is_given(store):
    store.require_dataset("x", (4, 2), "f4", fillvalue=7, compression="gzip")
    dataset = store.require_dataset("/x", [4, np.int32(2)], np.float32)
    assert (dataset.shape, dataset.dtype, len(dataset)) == ((4, 2), "f4", 4)
    assert (dataset.fillvalue, dataset.compression, dataset.rows) == (7, "gzip", None)
    for other in ({"shape": (4, 3)}, {"dtype": "f8"}, {"rows": 2}, {"fillvalue": 0}):
        with pytest.raises(Mismatch):
            store.require_dataset("x", **{"shape": (4, 2), "dtype": "f4", **other})
    with pytest.raises(Unsupported, match="gzip"):
        store.require_dataset("y", (4,), "f4", compression="lzf")


def test_datasets_that_another_producer_declared_are_found(store, path):
    store.put(0, x=1)
    with h5writerd.open(path) as other:
        other.require_dataset("y", (None,), "i2")
        del other["x"]
        other.require_dataset("x", (None, 2), "i2")
    store.put(0, x=[1, 2])
    store.put(0, y=3)
    assert store.committed() == [0]


def test_pad_extends_the_first_axis_with_fill(store):
    store.require_dataset("row", (2, 3, 2), "i4", fillvalue=-1)
    store.require_dataset("rows", (6,), "i4", rows=3, fillvalue=-2)
    with pytest.raises(Mismatch, match="pad=True"):
        store.put(0, rows=[1, 2])
    store.put(0, row=[[1, 2]], rows=[1, 2], pad=True)
    assert in_file(store, "row")[0].tolist() == [[1, 2], [-1, -1], [-1, -1]]
    assert store["rows"][:3].tolist() == [1, 2, -2]


def test_assignment_is_by_rows_and_covers_whole_chunks(store):
    dataset = store.require_dataset("x", (10, 2), "i2", rows=4)
    data = numbers(10, 2, dtype="i8")
    for key in (slice(1, 5), slice(0, 3), 0, slice(0, 8, 2), (slice(0, 4), 0)):
        with pytest.raises(Mismatch):
            dataset[key] = data[key]
    with pytest.raises(Mismatch, match="fit"):
        dataset[:] = data * 2000
    assert store.committed() == []
    dataset[:8] = data[:8]
    with pytest.raises(Incomplete):
        dataset[7:9]
    dataset[-2:, ...] = data[8:]
    assert np.array_equal(in_file(store, "x"), data)


@pytest.mark.parametrize("shape", [(6, 5, 4), (6, 900, 700)])
def test_reads_index_as_numpy_does(store, shape):
    data = numbers(*shape)
    dataset = store.require_dataset("x", shape, "f4")
    dataset[...] = data
    for key in np.s_[
        2, -1, 1:4, ::2, ::-1, 4:2, ..., (), (1, 2, 3), (..., 1), [0, 3, 4], np.arange(6) > 3
    ]:
        assert np.array_equal(dataset[key], data[key]), key
    assert np.array_equal(dataset[1:5, -3:, ::3], data[1:5, -3:, ::3])
    with pytest.raises(IndexError):
        dataset[6]


def test_ragged_chunks_lie_in_commit_order(store):
    tokens = store.require_dataset("tokens", (None,), "i4", rows="ragged")
    for i, ids in ((2, [1, 2, 3]), (0, []), (3, [4])):
        store.put(i, tokens=ids)
    assert tokens[1:].tolist() == [2, 3, 4]
    assert store.get(0)["tokens"].shape == (0,)
    spans = in_file(store, "tokens_spans").tolist()
    assert spans[1:] == [[-1, -1], [0, 3], [3, 4]]
    assert spans[0][0] == spans[0][1] >= 0
    assert store["tokens_spans"][2].tolist() == [0, 3]


def test_whole_arrays_have_no_chunks(store):
    store.require_dataset("x", (2,), "i1")
    for value in (3.5, numbers(3, 2), numbers(0, 4), numbers(700, 1001).T, np.bytes_(b"abc")):
        store["meta/whole"] = value
        assert np.array_equal(store["meta"]["whole"][()], value)
        assert np.array_equal(in_file(store, "meta/whole"), value)
    assert store.missing() == [0, 1]
    assert list(store) == ["meta", "x"]
    del store["meta"]
    assert "meta/whole" not in store
    with pytest.raises(KeyError):
        store["meta"]
    with pytest.raises(KeyError):
        del store["meta"]


def test_attributes_read_back_as_h5py_would_give_them(store, path, tmp_path):
    ragged = np.array([np.arange(2), np.arange(3)], h5py.vlen_dtype("i8"))
    values = [1, 2.5, True, 1j, "é", b"raw", ["a", "bc"], [b"a"], [], np.float16(3), ragged]
    values += [np.bytes_(b"fixed"), np.void(b"\0\1"), numbers(2, 3), h5py.Empty("f4")]
    store.attrs.update({f"a{i}": value for i, value in enumerate(values)})
    store.flush()
    with h5py.File(tmp_path / "plain.h5", "w") as plain, h5py.File(path) as ours:
        for i, value in enumerate(values):
            plain.attrs["a"] = value
            for found in (store.attrs[f"a{i}"], ours.attrs[f"a{i}"]):
                assert_same(found, plain.attrs["a"])
    del store.attrs["a0"]
    assert "a0" not in store.attrs
    assert store.attrs.get("a0") is None
    with pytest.raises(Unsupported, match="json"):
        store.attrs["config"] = {"a": 1}


@pytest.mark.parametrize("width", [4, 300_000])
@pytest.mark.parametrize("window", [1 << 20, 4 << 20])
def test_submit_lets_the_caller_reuse_its_buffer(store, monkeypatch, width, window):
    monkeypatch.setattr("h5writerd._client.window.WINDOW_BYTES", window)
    store.require_dataset("x", (12, width), "i4")
    buffer, futures = np.empty(width, "i4"), []
    for i in range(12):
        buffer[:] = i
        futures.append(store.submit(i, x=buffer))
    buffer[:] = -1
    assert [future.result(harness.PATIENCE) for future in futures] == list(range(12))
    assert (in_file(store, "x") == np.arange(12)[:, None]).all()


def test_more_submits_than_the_window_holds_all_arrive(store):
    for i in range(10_000):
        store.submit(i, x=i)
    assert np.array_equal(in_file(store, "x"), np.arange(10_000))


@pytest.mark.parametrize("then", ["submit", "flush", "close"])
def test_a_failed_submit_is_raised_again_once(store, then):
    store.put(0, x=1)
    assert isinstance(store.submit(0, x=2).exception(harness.PATIENCE), Conflict)
    with pytest.raises(Conflict):
        store.submit(1, x=1) if then == "submit" else getattr(store, then)()
    store.close()


def test_a_callback_may_use_the_store(store):
    done = threading.Event()
    store.submit(0, x=0).add_done_callback(lambda _: (store.put(1, x=1), store.flush(), done.set()))
    assert done.wait(harness.PATIENCE)
    assert store.committed() == [0, 1]


@pytest.mark.parametrize("width", [3, 300_000])
def test_a_value_that_fails_late_in_a_chunk_stores_nothing(store, width):
    store.require_dataset("x", (1, 8, width), "f2")
    data = np.zeros((8, width))
    data[-1, -1] = 7e4
    for write in (store.put, store.submit):
        with pytest.raises(Mismatch, match="infinite"):
            write(0, x=data)
    assert store.committed() == []
    store.put(0, x=data / 10)
    assert store["x"][0, -1, -1] == 7000


@pytest.mark.parametrize("rows", [None, 50, "ragged"])
@pytest.mark.parametrize("width", [2, 30_000])
def test_a_streamed_chunk_is_the_same_as_a_put(store, rows, width):
    shape = (None, 50, width) if rows is None else (None, width)
    store.require_dataset("x", shape, "f4", rows=rows, compression="zstd")
    store.require_dataset("n", (None,), "i8")
    data = numbers(47, width, dtype="f8")
    with store.chunk(0, pad=True) as chunk:
        for slab in np.split(data, [1, 1, 4, 30]):
            chunk.write("x", slab)
        chunk.write("n", 47)
    assert np.array_equal(store.get(0)["x"][:47], data)
    store.put(0, x=data, n=47, pad=True)  # other bytes would conflict


def test_a_streamed_chunk_that_fails_stores_nothing(store):
    store.require_dataset("x", (1, 4, 300_000), "f4")
    slab = numbers(3, 300_000)
    with pytest.raises(ZeroDivisionError), store.chunk(0) as chunk:
        chunk.write("x", slab)
        raise ZeroDivisionError
    for slabs in (1, 2):
        with pytest.raises(Mismatch, match="shape"), store.chunk(0) as chunk:
            for _ in range(slabs):
                chunk.write("x", slab)
    assert store.committed() == []


@pytest.mark.parametrize("width", [100, 500_000])
def test_a_damaged_chunk_is_never_returned(path, width):
    data = np.random.default_rng(0).integers(0, 1 << 62, (2, width))
    with h5writerd.open(path) as store:
        store.require_dataset("x", data.shape, "i8")[:] = data
    image = path.read_bytes()
    with path.open("r+b") as file:
        for found in re.finditer(re.escape(data[1, 5].tobytes()), image):
            file.seek(found.start())
            file.write(b"damaged!")
    with h5writerd.open(path) as store:
        assert np.array_equal(store["x"][0], data[0])
        for read in (lambda: store.get(1), lambda: store["x"][:]):
            with pytest.raises(h5writerd.Corrupt, match="chunk 1"):
                read()


def test_threads_share_a_store(store):
    store.require_dataset("x", (None, 40_000), "i8")
    appended = {}

    def work(thread):
        for n in range(thread * 20, thread * 20 + 20):
            appended[n] = store.append(x=np.full(40_000, n))
            assert store["x"][appended[n]][-1] == n

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert sorted(appended.values()) == list(range(80))


def test_a_path_is_unsupported_on_windows(path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(Unsupported, match="tcp://"):
        h5writerd.open(path)


def test_a_closed_store_is_false_with_its_groups_and_datasets(store):
    nodes = [store, store.require_dataset("g/x", (0,), "i4"), store["g"]]
    assert all(nodes)
    store.close()
    assert not any(nodes)


def test_a_dot_in_a_name_is_the_group_itself(store):
    store.require_dataset("./a/./b", (3,), "i4")[0] = 5
    store.put(1, {"a/./b": 6})
    store.put(2, {"a/b/.": 7})
    assert store["a"]["."]["./b"].name == "/a/b"
    assert "." in store
    assert in_file(store, "a/./b").tolist() == [5, 6, 7]


@pytest.mark.parametrize("source", ["g/x", "g/x_spans", "g", "/"])
def test_what_h5py_would_link_is_not_copied_in_silence(store, source):
    store.require_dataset("g/x", (None,), "i4", rows="ragged")
    store.put(0, {"g/x": [1, 2]})
    with pytest.raises(Unsupported, match=r"h5writerd\.File"):
        store["link"] = store[source]
    assert "link" not in store
    store["copy"] = store["g/x"][...]
    assert in_file(store, "copy").tolist() == [1, 2]


def write_by(how, store, row):
    if how == "submit":
        store.submit(0, x=row)
        store.flush()
    elif how == "chunk":
        with store.chunk(0) as chunk:
            chunk.write("x", row)
    else:
        store["x"][:2] = [row, row]


@pytest.mark.parametrize("how", ["submit", "chunk", "assignment"])
@pytest.mark.parametrize("width", [2, 3])
def test_writing_recovers_after_another_client_redeclares_a_dataset(store, path, how, width):
    store.require_dataset("x", (None, 2), "i4")
    with h5writerd.open(path) as other:
        del other["x"]
        other.require_dataset("x", (None, width), "i8")
    row = [7] * width
    if width == 2 and how != "assignment":  # it is on its way before anything can tell
        with pytest.raises(Mismatch):
            write_by(how, store, row)
    write_by(how, store, row)
    assert in_file(store, "x")[0].tolist() == row


def test_a_notebook_cell_that_overwrites_can_be_run_again(path):
    stores = []
    for run in range(3):
        stores.append(h5writerd.open(path, overwrite=True))
        assert stores[-1].append(x=run) == 0
        stores[-1].submit(1, x=run)
    assert [bool(each) for each in stores] == [False, False, True]
    stores[-1].close()
    with h5py.File(path) as file:
        assert list(file["x"]) == [2, 2]


def test_overwrite_leaves_the_stores_of_other_files_open(path, tmp_path):
    other = h5writerd.open(tmp_path / "other.h5")
    h5writerd.open(path, overwrite=True).close()
    other.put(0, x=1)
    other.close()


def test_open_has_no_unknown_outcome_when_nothing_was_sent(path, tmp_path, monkeypatch):
    refusal = '{"error": "storage", "exception": "OutcomeUnknown", "message": "I/O error"}'
    program = tmp_path / "h5writerd"
    program.write_text(f"#!/bin/sh\necho '{refusal}'\nexit 5\n")
    program.chmod(0o755)
    monkeypatch.setenv("H5WRITERD_DAEMON", str(program))
    with pytest.raises(h5writerd.Unavailable, match="I/O error"):
        h5writerd.open(path, total=3)


def test_a_store_that_is_dropped_disconnects(path):
    store = h5writerd.open(path, total=2)
    store.put(next(store.claim()), x=1)
    gc.disable()
    try:
        del store
        harness.wait_for(lambda: harness.daemon_pid(path) is None, "the daemon to stop")
    finally:
        gc.enable()
