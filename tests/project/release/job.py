"""usage: job.py TARGET [kill-midway | kill-at-the-end]

Writes the store that fixtures/make_format_1.py describes, with whichever release's client comes
first on the path, and prints that client's folder. It keeps to what the oldest release offers.
"""

import os
import sys

import numpy as np

import h5writerd
import harness
from fixtures import make_format_1 as made
from fixtures.make_format_1 import arrays, declare


def check(store):
    assert list(store.missing()) == [1]
    for name, array in store.get(3).items():
        assert np.array_equal(array, made.values(name, 3)), name
    try:
        store.put(3, arrays(4))
    except h5writerd.Conflict:
        return
    raise AssertionError("a complete chunk took other bytes")


def main(target, event=None):
    print(os.path.dirname(h5writerd.__file__), flush=True)
    with h5writerd.open(target, total=made.TOTAL, fingerprint=made.FINGERPRINT) as store:
        pid = store.status()["pid"]
        declare(store)
        store.put(next(store.claim()), arrays(1))
        store.put(1, arrays(1))
        store.drop(1)
        if event == "kill-midway":
            harness.kill(pid)
        store.submit(2, arrays(2)).result()
        with store.chunk(3) as chunk:
            for name, array in arrays(3).items():
                chunk.write(name, array)
        if event == "kill-at-the-end":
            # Publishes are then slow and far apart, so the last commits are in the manifest alone.
            store["flags"].attrs.update({f"a{i}": i for i in range(5000)})
            store.flush()
        store.put(4, arrays(4))
        store.put(5, arrays(5))
        store.put(0, arrays(0), replace=True)
        if event == "kill-at-the-end":
            harness.kill(pid)
            os._exit(0)
        check(store)


if __name__ == "__main__":
    main(*sys.argv[1:])
