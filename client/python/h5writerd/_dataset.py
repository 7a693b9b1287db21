"""A dataset of a store, indexed by rows as in h5py."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from h5writerd import _h5py_habits as habits
from h5writerd._arrays import codec, selection
from h5writerd._arrays.convert import as_array, converted
from h5writerd._arrays.dtypes import Array, Dtype
from h5writerd._arrays.layout import Layout, Shape, as_count
from h5writerd._arrays.pieces import check_values
from h5writerd._client import commits, fetch
from h5writerd._client.client import Client
from h5writerd._errors import Conflict, Incomplete, Mismatch, NotReached, OutOfRange, Unsupported
from h5writerd._node import Node
from h5writerd._ranges import Chunks, runs


class Dataset(Node):
    """Made by `require_dataset` and `store[name]`. Thread-safe, picklable and fork-safe."""

    def __init__(self, client: Client, path: str) -> None:
        super().__init__(client, path)
        # For a ragged dataset, the start, stop and number of each chunk when we last looked.
        self._spans: Array = np.empty((0, 3), np.int64)

    def __reduce__(self) -> tuple[object, ...]:
        return Dataset, (self._client, self._path)

    def __repr__(self) -> str:
        return f"<h5writerd.Dataset {self._path!r} of {self._client.peer.target.name}>"

    if not TYPE_CHECKING:  # a type checker would take any name for an attribute

        def __getattr__(self, name):
            raise habits.no_attribute(self, name, habits.DATASET_CALLS)

    @property
    def _layout(self) -> Layout:
        """The cached layout, except for a whole array, which may have been replaced since."""
        layout = self._client.layouts.get(self._path)
        return self._client.current(self._path) if layout is None or layout.whole else layout

    @property
    def shape(self) -> Shape:
        """As it is now, since any client may resize the run. A fixed shape outlasts close()."""
        layout = self._client.layouts.get(self._path)
        if self or layout is None or layout.grows or layout.whole:
            layout = self._client.current(self._path)
        return layout.shape

    @property
    def maxshape(self) -> tuple[int | None, ...]:
        layout = self._layout
        return (None, *layout.shape[1:]) if layout.grows else self.shape

    @property
    def chunks(self) -> Shape | None:
        """The shape of a tile, which h5py calls a chunk."""
        layout = self._layout
        return None if layout.in_header else layout.tile

    @property
    def dtype(self) -> Dtype:
        return self._layout.dtype

    @property
    def ndim(self) -> int:
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int | str | None:
        """As given to `require_dataset`, or "whole" for an array without chunks."""
        return self._layout.rows

    @property
    def fillvalue(self) -> Any:
        layout = self._layout
        return None if layout.in_header else layout.fill[()]

    @property
    def compression(self) -> str | None:
        ids = [each["id"] for each in self._layout.filters]
        if codec.DEFLATE in ids:
            return "gzip"
        return "zstd" if codec.ZSTD in ids else None

    def committed(self) -> Chunks:
        """The chunks that this dataset has, whether or not the others do."""
        layout = self._client.current(self._path)
        return Chunks(self._client.session.call("chunks", dataset=layout.id)["committed"])

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise TypeError(f"{self._path!r} is a scalar, and has no length")
        return shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        """Reads through the daemon. Rows of a missing chunk raise Incomplete."""
        if isinstance(key, str):
            return self[...][key]
        layout = self._client.current(self._path)
        if layout.in_header:
            return layout.value if layout.value.shape is None else layout.value[key]
        indexes = selection.expand(key, len(layout.shape))
        if layout.grows and isinstance(indexes[0], int | np.integer) and not layout.ragged:
            _check_reached(layout, int(indexes[0]))
        picked = list(map(selection.positions, indexes, layout.shape))
        box = [selection.bounds(each) for each in picked]
        rows = picked[0]
        if isinstance(rows, int) or (isinstance(rows, range) and abs(rows.step) == 1):
            array = self._read(layout, box)
        else:  # read only the wanted rows, since those in between may be missing, or many
            wanted, picked[0] = np.unique(np.asarray(rows, np.int64), return_inverse=True)
            row_runs = runs(wanted.tolist()) or [range(0)]
            parts = [self._read(layout, [run, *box[1:]]) for run in row_runs]
            array = np.concatenate(parts, dtype=layout.dtype)
        for axis in reversed(range(len(picked))):
            array = selection.narrow(array, axis, picked[axis])
        return array

    def _read(self, layout: Layout, box: list[range]) -> Array:
        out = np.zeros([len(axis) for axis in box], layout.dtype)
        if out.size and layout.ragged:
            self._read_ragged(layout, box, out)
        elif out.size:
            chunks = range(box[0][0] // layout.chunk_rows, box[0][-1] // layout.chunk_rows + 1)
            if fetch.read_box(self._client.session, layout, chunks, box, out) < len(out):
                raise Incomplete(f"{self._path!r}: a short chunk lacks some of those rows")
        return out

    def _read_ragged(self, layout: Layout, box: list[range], out: Array) -> None:
        session = self._client.session

        def read_known() -> bool:
            """Reads by the spans that we know, and returns whether they covered every row."""
            starts, stops, numbers = self._spans.T
            out[...] = layout.fill
            chunks = runs(numbers[(starts < box[0].stop) & (stops > box[0].start)].tolist())
            covered = sum(fetch.read_box(session, layout, run, box, out) for run in chunks)
            return covered == len(out)

        try:
            if read_known():
                return
        except Incomplete:
            pass  # a chunk has been dropped since we looked
        reply = session.call("chunks", dataset=layout.id)
        spans = [
            (place.start, place.start + place.rows, place.chunk)
            for run in Chunks(reply["committed"]).ranges
            for place in fetch.locate(session, layout, run)
        ]
        self._spans = np.array(spans, np.int64).reshape(-1, 3)
        # With nothing missing, rows that no chunk holds were left by a replacement: they are fill.
        if not read_known() and reply["missing"]:
            raise Incomplete(
                f"{self._path!r}: some of rows {box[0][0]} to {box[0][-1]} belong to no chunk. "
                f"Missing: {Chunks(reply['missing'])}"
            )

    def __setitem__(self, key: Any, value: Any) -> None:
        """Does a `put` for each chunk that the rows cover. They share their syncs."""
        self._client.session.require_writable()
        commits.with_fresh_layouts(self._client, self._assign, key, value)

    def _assign(self, key: Any, value: Any) -> None:
        layout = self._layout
        rows, *rest = selection.expand(key, len(layout.shape)) or [slice(None)]
        if not all(map(_covers, rest, layout.shape[1:])):
            raise Mismatch(f"{self._path!r} takes whole rows. To stream a row, use store.chunk(i)")
        if layout.whole and _covers(rows, layout.shape[0] if layout.shape else 0):
            commits.put_whole(self._client, self._path, _as_replacement(layout, value))
            return
        layout = commits.writable(self._client, self._path)
        if layout.ragged:
            raise Unsupported(
                f"the daemon places the rows of {self._path!r}. Use store.put(i, ...)"
            )
        array = as_array(value, layout.dtype)
        if not isinstance(rows, slice):
            start, array = self._row(rows), array[np.newaxis]
        else:
            if not layout.grows and not _ends_before(rows, layout.shape[0]):
                layout = self._client.current(self._path)  # the run may have been resized
            start = self._first_row(layout, rows, array)
        self._put_rows(layout, start, array)

    def _row(self, index: Any) -> int:
        if isinstance(index, int | np.integer) and index < 0:
            index = index + len(self)
        return as_count(index, "a row")

    def _first_row(self, layout: Layout, rows: slice, array: Array) -> int:
        """Checks that the array fits the slice, and returns where the slice starts."""
        start = self._row(rows.start or 0)
        if rows.stop is not None:
            stop = self._row(rows.stop)
        elif layout.grows:
            stop = start + len(np.atleast_1d(array))
        else:
            stop = layout.shape[0]
        if not layout.grows:
            stop = min(stop, layout.shape[0])
        wanted = (max(0, stop - start), *layout.shape[1:])
        if rows.step not in (None, 1):
            raise Mismatch(f"{self._path!r} takes consecutive rows, not a step of {rows.step}")
        if array.shape != wanted:
            raise Mismatch(f"those rows of {self._path!r} have shape {wanted}, not {array.shape}")
        return start

    def _put_rows(self, layout: Layout, start: int, array: Array) -> None:
        step, stop = layout.chunk_rows, start + len(array)
        if not layout.grows and stop > layout.shape[0]:
            raise OutOfRange(f"row {stop - 1} is outside {self._path!r}, of {layout.shape[0]} rows")
        may_end_short = layout.grows or stop == layout.shape[0]
        if start % step or (stop % step and not may_end_short):
            raise Mismatch(
                f"rows {start} to {stop - 1} are not whole chunks: "
                f"those of {self._path!r} have {step} rows. Start and end at multiples of that, "
                "or write one chunk in parts with store.chunk(i)"
            )

        def chunks() -> Iterator[tuple[int, Array]]:
            for at in range(0, len(array), step):
                part = array[at, ...] if layout.rows is None else array[at : at + step]
                yield (start + at) // step, part

        if len(array) > step and array.dtype != layout.dtype:
            for _, chunk in chunks():  # so that a bad value is found before any chunk is stored
                check_values(layout, layout.check_slab(chunk))
        try:
            commits.put_each(self._client, self._path, chunks())
        except Conflict as error:
            if error.code == "conflict":  # the daemon's advice names an argument of put()
                error.args = (f"{error}. Only store.put() takes replace=, not an assignment",)
            raise


def _covers(index: Any, size: int) -> bool:
    return isinstance(index, slice) and range(size)[index] == range(size)


def _ends_before(rows: slice, length: int) -> bool:
    return isinstance(rows.stop, int | np.integer) and bool(0 <= rows.stop < length)


def _check_reached(layout: Layout, row: int) -> None:
    if row >= layout.shape[0]:
        raise NotReached(f"row {row} of {layout.name!r} is missing: it ends at {layout.shape[0]}")


def _as_replacement(layout: Layout, value: Any) -> Any:
    """The value in the shape and dtype of the whole array that it is assigned to."""
    if layout.dtype.hasobject:
        return value
    array = as_array(value, layout.dtype)
    if array.shape != layout.shape:
        raise Mismatch(f"{layout.name!r} has the shape {layout.shape}, not {array.shape}")
    return converted(array, layout.dtype)
