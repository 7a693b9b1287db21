"""What a user of h5py types at a store either works or names the call that does."""

import h5py
import pytest

import h5writerd


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ('f.create_dataset("y", (3,), "f4")', "require_dataset(name, shape, dtype)"),
        ('f.create_dataset("y", data=[1])', "store[name] = array"),
        ('f["g"].create_dataset("y", (0,), maxshape=(None,))', "(None, ...)"),
        ('f.create_group("h")', 'require_dataset("group/x"'),
        ('f.require_group("h")', "h5writerd.File"),
        ('f["g/x"].resize(5, axis=0)', "store.resize(total)"),
        ('f.require_dataset("y", (0,), "f4", maxshape=(None,))', "(None, ...)"),
        ('f.require_dataset("y", data=[1])', "store[name] = array"),
        ('f.require_dataset("y", (3,), "f4", compression="gzip", shuffle=True)', "by itself"),
        ('f["y"] = h5py.SoftLink("/g/x")', "h5writerd.File"),
        ('f["y"] = h5py.ExternalLink("other.h5", "/x")', "h5writerd.File"),
        ('f.get("g/x")', "store['g/x']"),
        ('h5writerd.open(path, "w")', "open(path) creates the store or goes on"),
        ('h5writerd.open(path, mode="w")', "overwrite=True"),
        ('h5writerd.open(path, mode="r+")', "open(path)"),
        ('h5writerd.open(path, "wb")', '"r" and "a"'),
    ],
)
def test_the_error_names_the_call_that_works_and_nothing_changes(path, typed, advice):
    with h5writerd.open(path, "a") as store:
        store.require_dataset("g/x", (3,), "i4")[0] = 1
        with pytest.raises(h5writerd.Rejected) as raised:
            exec(typed, {"f": store, "path": path, "h5py": h5py, "h5writerd": h5writerd})
        assert advice in str(raised.value)
        assert (store.keys(), store["g"].keys(), store.committed()) == (["g"], ["x"], [0])


def test_other_mistakes_get_pythons_usual_errors(path):
    with h5writerd.open(path) as store:
        assert not hasattr(store, "create_dataset")
        with pytest.raises(AttributeError, match="'Store' object has no attribute 'putt'"):
            store.putt(0, x=1)
        with pytest.raises(TypeError, match="'row'"):
            store.require_dataset("x", (3,), "i4", row=2)
        with pytest.raises(TypeError, match="dtype"):
            store.require_dataset("x", (3,))


def test_an_append_that_leaves_out_a_dataset_says_so_once(path, caplog):
    with h5writerd.open(path) as store, h5writerd.open(path) as other:
        store["whole"] = 1
        store.require_dataset("g/x", (None,), "i4", rows="ragged")
        store.append({"/g/x": [1]})
        assert caplog.messages == []
        store.require_dataset("y", (None,), "i4")
        for client in (store, store, other):
            client.put(client.append({"/g/x": [1]}), y=1)
        store.append({"g/x": [1], "y": 1})
        assert store.committed() == [1, 2, 3, 4]
    assert len(caplog.messages) == 2
    assert "left out 'y', so chunk 1 is not complete" in caplog.messages[0]
    assert "put(3, ...)" in caplog.messages[1]
