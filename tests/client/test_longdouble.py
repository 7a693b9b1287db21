"""A client and a daemon whose machines differ in longdouble never take one kind for the other."""

import h5py
import numpy as np
import pytest

import h5writerd

pytestmark = pytest.mark.skipif(np.dtype(np.longdouble).itemsize != 16, reason="no such type here")
THIRDS = np.ones(3, np.longdouble) / 3
RECORD = np.dtype([("n", "u1"), ("z", np.clongdouble, (2,))])
LISTS = np.array([THIRDS, THIRDS[:1]], h5py.vlen_dtype(np.longdouble))

WRITES = {
    "declare": lambda store: store.require_dataset("x", (2,), np.longdouble),
    "record": lambda store: store.require_dataset("x", (2,), RECORD),
    "first put": lambda store: store.put(0, x=THIRDS),
    "small array": lambda store: store.__setitem__("x", THIRDS),
    "large array": lambda store: store.__setitem__("x", THIRDS.repeat(100_000)),
    "attribute": lambda store: store.attrs.update(x=THIRDS),
    "lists": lambda store: store.attrs.update(x=LISTS),
}


@pytest.fixture
def become_foreign(monkeypatch):
    """From then on, the client takes its machine's longdouble to be another than the daemon's."""
    other = 113 if np.finfo(np.longdouble).nmant == 63 else 64
    return lambda: monkeypatch.setattr("h5writerd._arrays.dtypes.LONGDOUBLE_BITS", other)


def test_a_foreign_client_stores_no_longdouble(path, become_foreign):
    become_foreign()
    with h5writerd.open(path) as store:
        for write in WRITES.values():
            with pytest.raises(h5writerd.Unsupported, match="longdouble.* another architecture"):
                write(store)
        assert not list(store)


def test_a_foreign_client_uses_all_of_a_store_but_its_longdouble(path, become_foreign):
    with h5writerd.open(path) as store:
        store.put(0, x=THIRDS, plain=1.5)
        store["small"] = store.attrs["a"] = THIRDS
        assert (store["x"][0] == THIRDS).all() and (store.attrs["a"] == THIRDS).all()
    become_foreign()
    with h5writerd.open(path) as store:
        for use in (
            lambda: store.put(1, x=THIRDS),
            lambda: store["x"][0],
            lambda: store["small"][:],
            lambda: store.attrs["a"],
        ):
            with pytest.raises(h5writerd.Unsupported, match="longdouble of another architecture"):
                use()
        assert store["plain"][0] == 1.5
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["x"], [THIRDS], strict=True)
