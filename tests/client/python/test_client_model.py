"""Random work on a real store, against a numpy model, with h5py as the judge.

$H5WRITERD_MODEL_EXAMPLES sets the number of stores.
"""

import os
import shutil
import tempfile
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401 - h5py reads zstd through it
import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import h5writerd
import harness

TOTAL = 5
RECORD = np.dtype([("a", "u1"), ("b", "f4")], align=True)
DTYPES = ["?", "u1", ">i2", "i8", "f2", "f4", ">f8", "c8", "S3", ml_dtypes.bfloat16, RECORD]
chunks = st.integers(0, TOTAL - 1)


class Model:
    """One dataset: its definition, and the array of each chunk that it has."""

    def __init__(self, dtype, tail, rows, grows, short, compression):
        self.dtype, self.tail, self.rows = np.dtype(dtype), tail, rows
        self.compression = compression
        self.step = rows if isinstance(rows, int) else 1
        self.length = TOTAL * self.step - min(short, self.step - 1)
        self.grows = grows or rows == "ragged"
        self.chunks = {}

    def declare(self, store, name):
        shape = (None if self.grows else self.length, *self.tail)
        store.require_dataset(name, shape, self.dtype, rows=self.rows, compression=self.compression)

    def make(self, i, seed):
        rng = np.random.default_rng(seed)
        if self.rows == "ragged":
            shape = (int(rng.integers(5)), *self.tail)
        elif self.rows is None:
            shape = self.tail
        else:
            shape = (min(self.step, self.length - i * self.step), *self.tail)
        array = rng.integers(0, 100, shape).astype(self.dtype)
        return array.copy("F") if seed % 2 else array

    def check_file(self, file, name):
        dataset = file[name]
        found = dataset[()]
        expected = np.zeros_like(found)
        if dataset.dtype.kind == "f":
            expected[...] = np.nan
        elif dataset.dtype.kind == "c":
            expected[...] = dataset.fillvalue
        end = 0
        if self.rows == "ragged":
            spans = file[f"{name}_spans"][()]
            assert {i for i, span in enumerate(spans) if span[0] >= 0} == set(self.chunks)
        for i, array in self.chunks.items():
            rows = array[np.newaxis] if self.rows is None else array
            start = spans[i, 0] if self.rows == "ragged" else i * self.step
            assert self.rows != "ragged" or spans[i, 1] == start + len(rows)
            expected[start : start + len(rows)] = rows
            end = max(end, start + len(rows))
        if self.rows != "ragged":
            assert dataset.shape == (end if self.grows else self.length, *self.tail)
        assert np.array_equal(found, expected, equal_nan=found.dtype.kind in "fc")


models = st.builds(
    Model,
    dtype=st.sampled_from(DTYPES),
    tail=st.sampled_from([(), (1,), (5,), (3, 7), (2, 1, 3), (3001,), (70_001,), (301, 257)]),
    rows=st.sampled_from([None, None, 1, 3, 8, "ragged"]),
    grows=st.booleans(),
    short=st.integers(0, 2),
    compression=st.sampled_from([None, "gzip", "zstd"]),
)


class StoreAgainstModel(RuleBasedStateMachine):
    store = None

    @initialize(datasets=st.lists(models, min_size=1, max_size=3))
    def create(self, datasets):
        self.path = Path(tempfile.mkdtemp(prefix="h5writerd-model-")) / "store.h5"
        self.models = dict(zip(["a", "group/b", "c"], datasets, strict=False))
        self.rollbacks = []
        self.open()

    def open(self):
        self.store = h5writerd.open(self.path, total=TOTAL)
        for name, model in self.models.items():
            model.declare(self.store, name)

    def teardown(self):
        if self.store is not None:
            try:
                self.read_through_the_daemon()
                self.read_the_file()
            finally:
                self.store.close()
                shutil.rmtree(self.path.parent)

    def complete(self):
        return [i for i in range(TOTAL) if all(i in m.chunks for m in self.models.values())]

    @rule(
        order=st.lists(chunks, min_size=1, max_size=4),
        seed=st.integers(0, 3),
        skip=st.integers(0, 8),
        replace=st.booleans(),
        way=st.sampled_from(["put", "submit", "chunk"]),
    )
    def write(self, order, seed, skip, replace, way):
        names = [name for at, name in enumerate(self.models) if at != skip] or ["a"]
        for i in order:
            arrays = {name: self.models[name].make(i, seed + 4 * i) for name in names}
            if i in self.complete() and not replace and not self.holds(i, arrays):
                with pytest.raises(h5writerd.Conflict):
                    self.store.put(i, arrays)
                continue
            if way == "chunk":
                self.stream(i, arrays, replace)
            else:
                getattr(self.store, way)(i, arrays, replace=replace)
            for name, array in arrays.items():
                self.models[name].chunks[i] = array
        if way == "submit":
            self.store.flush()

    def holds(self, i, arrays):
        return all(np.array_equal(self.models[n].chunks[i], a) for n, a in arrays.items())

    def stream(self, i, arrays, replace):
        with self.store.chunk(i, replace=replace) as chunk:
            for name, array in arrays.items():
                for slab in np.array_split(array, 3) if array.ndim else [array]:
                    chunk.write(name, slab)

    @rule(i=chunks)
    def drop(self, i):
        self.store.drop(i)
        for model in self.models.values():
            model.chunks.pop(i, None)

    @rule(kill=st.booleans())
    def restart(self, kill):
        if kill:
            harness.kill(self.store.status()["pid"])
        else:
            self.store.close()
            self.open()

    def administer(self, *command):
        harness.ctl(*command, "--store", self.path)
        self.store.close()
        self.open()

    @rule(start=chunks)
    def roll_back(self, start):
        dropped = {
            name: {i: model.chunks.pop(i) for i in list(model.chunks) if i >= start}
            for name, model in self.models.items()
        }
        if any(dropped.values()):
            self.rollbacks.append(dropped)
            self.administer("resume", "--from", start)

    @precondition(lambda self: self.rollbacks)
    @rule()
    def undo(self):
        since = {i for model in self.models.values() for i in model.chunks}
        for name, dropped in self.rollbacks.pop().items():
            self.models[name].chunks.update({i: a for i, a in dropped.items() if i not in since})
        self.administer("undo")

    @rule()
    def read_through_the_daemon(self):
        assert self.store.committed() == self.complete()
        for i in range(TOTAL):
            if i in self.complete():
                assert self.holds(i, self.store.get(i))
            else:
                with pytest.raises(h5writerd.Incomplete):
                    self.store.get(i)

    @rule()
    def read_the_file(self):
        self.store.flush()
        with h5py.File(self.path) as file:
            for name, model in self.models.items():
                model.check_file(file, name)
            assert file.attrs["h5writerd_complete"] == (len(self.complete()) == TOTAL)


TestStoreAgreesWithItsModel = StoreAgainstModel.TestCase
TestStoreAgreesWithItsModel.settings = settings(
    max_examples=int(os.environ.get("H5WRITERD_MODEL_EXAMPLES", 30)),
    stateful_step_count=15,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
