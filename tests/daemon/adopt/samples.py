"""Files and stores to adopt, and all that stock h5py sees in one."""

import os
import signal

import h5py
import numpy as np

import h5writerd
from harness import CTL, run


def is_killed(call, nth, *arguments):
    trace = ["strace", "-f", "-qq", "-o", "/dev/null", "-e", f"trace={call}"]
    kill = ["-e", f"inject={call}:signal=KILL:when={nth}"]
    # LeakSanitizer does not work under ptrace.
    options = f"{os.environ.get('ASAN_OPTIONS', '')}:detect_leaks=0"
    status = run(*trace, *kill, CTL, *arguments, status=None, env={"ASAN_OPTIONS": options})
    assert status.returncode in (0, -signal.SIGKILL), status.stderr
    return status.returncode != 0


def frozen(value):
    array = np.asarray(value)
    if array.dtype.hasobject:
        return repr(array.tolist())
    return array.dtype, array.shape, array.tobytes()


def contents(path, marks=False):
    """All that stock h5py sees."""
    found = {}

    def note(name, item):
        for key in item.attrs:
            if marks or not key.startswith("h5writerd_"):
                found[name, key] = frozen(item.attrs[key])
        is_dataset = isinstance(item, h5py.Dataset)
        found[name] = (item.dtype, item.dtype.metadata, frozen(item[()])) if is_dataset else None

    with h5py.File(path) as file:
        note("/", file)
        file.visititems(note)
    found.pop(("/", "h5writerd_commit"), None)
    return found


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(1, 99, shape).astype("f4")


def dump_logits(path, stop, libver=None, **filters):
    with h5py.File(path, "w", libver=libver) as file:
        shape = (7, 256, 50)
        logits = file.create_dataset("logits", shape, "f4", chunks=(1, 102, 50), **filters)
        index = file.create_dataset("chunk_index", data=np.full(7, -1))
        processed = file.create_dataset("processed_chunks", (7,), bool)
        file.attrs.update(n_ctx=256, n_vocab=50, total_chunks=7)
        for i in range(stop):
            logits[i], index[i], processed[i] = noise(256, 50, seed=i), i, True


def put_mixed(store, i):
    store.put(
        i,
        big=noise(20000, seed=i),
        label=i,
        block=noise(3, 2, seed=i),
        tokens=np.arange(i % 4 * 100),
    )


def write_mixed(path):
    with h5writerd.open(path, fingerprint={"model": "é"}, total=8) as store:
        store.require_dataset("big", (None, 20000), "f4", compression="gzip")
        store.require_dataset("label", (None,), "i8", fillvalue=-1)
        store.require_dataset("block", (None, 2), "f4", rows=3)
        store.require_dataset("tokens", (None,), "i8", rows="ragged")
        store.require_dataset("small", (None,), "f4")
        del store["small"]
        store["table"] = noise(8, 30000)
        store["note"] = "text"
        store["big"].attrs["unit"] = "nat"
        for i in (5, 0, 2, 1):
            put_mixed(store, i)
