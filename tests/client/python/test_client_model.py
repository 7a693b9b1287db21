"""Random work on a real store, against a numpy model, with h5py as the judge.

$H5WRITERD_MODEL_EXAMPLES sets the number of stores.
"""

import contextlib
import itertools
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

FIRST_TOTAL, LARGEST_TOTAL = 5, 7
RECORD = np.dtype([("a", "u1"), ("b", "f4")], align=True)
DTYPES = ["?", "u1", ">i2", "i8", "f2", "f4", ">f8", "c8", "S3", ml_dtypes.bfloat16, RECORD]
chunks = st.integers(0, LARGEST_TOTAL - 1)  # each is taken modulo the total
subsets = st.lists(st.booleans(), min_size=3, max_size=3)


class Model:
    """One dataset: its definition, and the array of each chunk that it has."""

    def __init__(self, dtype, tail, rows, grows, short, compression, tile_rows):
        self.dtype, self.tail, self.rows = np.dtype(dtype), tail, rows
        self.compression = compression
        self.step = rows if isinstance(rows, int) else 1
        self.short = min(short, self.step - 1)
        self.length = FIRST_TOTAL * self.step - self.short
        self.tile = tile_rows and (tile_rows * self.step, *(-(-size // 2) for size in tail))
        self.grows = grows or rows == "ragged"
        self.chunks = {}

    def declare(self, store, name):
        shape = (None if self.grows else self.length, *self.tail)
        store.require_dataset(
            name, shape, self.dtype, rows=self.rows, compression=self.compression, chunks=self.tile
        )

    def resized_length(self, total, length):
        if not self.grows and length is not None and -(-length // self.step) == total:
            return length
        if total == -(-self.length // self.step):
            return self.length
        return total * self.step - (self.short if self.grows else 0)

    def fits(self, i, array, length):
        """Whether a stored chunk may stay as it is, in a dataset of that many rows."""
        left = length - i * self.step
        if left <= 0 or not isinstance(self.rows, int):
            return left > 0
        return len(array) == min(self.step, left) or (self.grows and left <= self.step)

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
        assert self.tile in (None, dataset.chunks)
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
    tile_rows=st.sampled_from([None, None, 1, 2]),
)


class StoreAgainstModel(RuleBasedStateMachine):
    store = None

    @initialize(datasets=st.lists(models, min_size=1, max_size=3))
    def create(self, datasets):
        self.path = Path(tempfile.mkdtemp(prefix="h5writerd-model-")) / "store.h5"
        self.models = dict(zip(["a", "group/b", "c"], datasets, strict=False))
        self.rollbacks, self.total = [], FIRST_TOTAL
        self.open()

    def open(self):
        self.store = h5writerd.open(self.path, total=self.total)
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

    def complete(self, *names):
        counted = [self.models[name] for name in names or self.models]
        return [i for i in range(self.total) if all(i in model.chunks for model in counted)]

    @rule(
        order=st.lists(chunks, min_size=1, max_size=4),
        seed=st.integers(0, 3),
        skip=st.integers(0, 8),
        replace=st.booleans(),
        way=st.sampled_from(["put", "submit", "chunk"]),
    )
    def write(self, order, seed, skip, replace, way):
        names = [name for at, name in enumerate(self.models) if at != skip] or ["a"]
        for i in (each % self.total for each in order):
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

    @rule(which=st.integers(0, 2), first=chunks, count=st.integers(1, 4), seed=st.integers(0, 3))
    def assign(self, which, first, count, seed):
        name, model = list(self.models.items())[which % len(self.models)]
        if model.rows == "ragged":
            return
        numbers = range(self.total)[first % self.total :][:count]
        arrays = {i: model.make(i, seed + 4 * i) for i in numbers}
        parts = [each[np.newaxis] if model.rows is None else each for each in arrays.values()]
        rows, start = np.concatenate(parts, dtype=model.dtype), numbers[0] * model.step
        clashes = {
            i for i in self.complete() if i in arrays and not self.holds(i, {name: arrays[i]})
        }
        with pytest.raises(h5writerd.Conflict) if clashes else contextlib.nullcontext():
            self.store[name][start : start + len(rows)] = rows
        model.chunks.update({i: array for i, array in arrays.items() if i not in clashes})

    @rule(total=st.integers(1, LARGEST_TOTAL), short=st.integers(0, 2), by_another=st.booleans())
    def resize(self, total, short, by_another):
        fixed = [model for model in self.models.values() if not model.grows]
        length = total * fixed[0].step - short if fixed and 0 < short < fixed[0].step else None
        lengths = {model: model.resized_length(total, length) for model in self.models.values()}
        is_safe = all(m.fits(*chunk, n) for m, n in lengths.items() for chunk in m.chunks.items())
        with h5writerd.open(self.path) as another:
            store = another if by_another else self.store
            with contextlib.nullcontext() if is_safe else pytest.raises(h5writerd.Mismatch):
                store.resize(total, length=length)
        if is_safe:
            self.total = total
            for model, rows in lengths.items():
                model.length = rows

    @rule(i=chunks)
    def drop(self, i):
        i %= self.total
        self.store.drop(i)
        for model in self.models.values():
            model.chunks.pop(i, None)
        for dropped in self.rollbacks:
            for shelved in dropped.values():
                shelved.pop(i, None)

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
        start %= self.total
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
        shelved = [
            (self.models[name], i, array)
            for name, dropped in self.rollbacks[-1].items()
            for i, array in dropped.items()
        ]
        misfits = {(m, i) for m, i, array in shelved if not m.fits(i, array, m.length)}
        # The short end of a growing dataset comes back to a longer run, unless it has been passed.
        short_ends = {(model, i) for model, i in misfits if model.grows and i < self.total}
        given_up = since | {i for model, i in short_ends if i < max(model.chunks, default=0)}
        if any(i not in given_up for _, i in misfits - short_ends):
            harness.ctl("undo", "--store", self.path, status=1)
            return
        self.rollbacks.pop()
        for model, i, array in shelved:
            if i not in given_up:
                model.chunks[i] = array
        self.administer("undo")
        for name, model in self.models.items():
            for i in [i for i in model.chunks if (model, i) in short_ends]:
                model.chunks[i] = model.make(i, 0)  # in full, or it would have to stay the last
                self.store.put(i, {name: model.chunks[i]}, replace=True)

    @rule(subset=subsets)
    def claim(self, subset):
        names = list(itertools.compress(self.models, subset))
        missing = [i for i in range(self.total) if i not in self.complete(*names)]
        claims = self.store.claim(*names)
        assert list(itertools.islice(claims, len(missing) or None)) == missing
        for i in missing:
            self.store.release(i, *names)

    @rule(subset=subsets, start=chunks)
    def look_as_a_reader(self, subset, start):
        names = list(itertools.compress(self.models, subset))
        have = self.complete(*names)
        ahead = list(itertools.takewhile(have.__contains__, itertools.count(start)))
        would_wait = start + len(ahead) < self.total
        with h5writerd.open(self.path, total=self.total, readonly=True) as reader:
            assert reader.committed(*names) == have
            assert reader.missing(*names) == [i for i in range(self.total) if i not in have]
            followed = reader.follow(*names, start=start)
            assert list(itertools.islice(followed, len(ahead) if would_wait else None)) == ahead
            for name, i in itertools.product(names, have):
                assert self.holds(i, reader.get(i, name))

    @rule()
    def read_through_the_daemon(self):
        assert self.store.committed() == self.complete()
        for i in range(self.total):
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
            assert file.attrs["h5writerd_complete"] == (len(self.complete()) == self.total)


TestStoreAgreesWithItsModel = StoreAgainstModel.TestCase
TestStoreAgreesWithItsModel.settings = settings(
    max_examples=int(os.environ.get("H5WRITERD_MODEL_EXAMPLES", 30)),
    stateful_step_count=22,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
