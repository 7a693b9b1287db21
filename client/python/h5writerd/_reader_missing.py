"""Warns about reads of rows that a store lists as missing."""

from __future__ import annotations

import json
import warnings
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray


class MissingChunksWarning(UserWarning):
    """A read covered chunks that were never committed, and got the fill value for them."""


def _selected_rows(key: Any, shape: tuple[int, ...]) -> range | NDArray[Any]:
    """The ascending rows of axis 0 that a key, which h5py has accepted, selects."""
    parts = [p for p in (key if isinstance(key, tuple) else (key,)) if not isinstance(p, str)]
    if len(parts) > len(shape) and parts[0] is Ellipsis:
        del parts[0]
    first = parts[0] if parts else Ellipsis
    if first is Ellipsis or isinstance(first, h5py.RegionReference):
        return range(shape[0])
    if isinstance(first, slice):
        return range(shape[0])[first]
    if isinstance(first, h5py.MultiBlockSlice):
        start, stride, count, block = first.indices(shape[0])
        return np.ravel(np.add.outer(start + stride * np.arange(count), np.arange(block)))
    index = np.asarray(first)
    if index.dtype == bool and index.ndim:
        return np.unique(np.nonzero(index)[0])
    return np.unique(index.astype(np.int64) % shape[0])


class MissingChunks:
    """The gaps of one dataset, as its attributes give them."""

    def __init__(self, dataset: h5py.Dataset, path: str) -> None:
        self._label = f"{path}: {dataset.name}"
        self._shape = dataset.shape
        rows = json.loads(dataset.attrs.get("h5writerd_layout", "{}")).get("rows") or 1
        # A ragged dataset has no rows for a missing chunk. Its spans do, and warn.
        self._rows = rows if isinstance(rows, int) else 0
        listed = dataset.attrs.get("h5writerd_missing", ()) if self._rows > 0 else ()
        self._gaps = np.asarray(listed, np.int64).reshape(-1, 2)

    def warn(self, key: Any) -> None:
        chunk = self._first_missing(key) if len(self._gaps) and self._shape[0] else None
        if chunk is not None:
            warnings.warn(
                f"{self._label}: this read includes chunk {chunk}, which is missing and reads as "
                "the fill value. `h5writerctl status` lists the missing chunks.",
                MissingChunksWarning,
                stacklevel=3,
            )

    def _first_missing(self, key: Any) -> int | None:
        rows = _selected_rows(key, self._shape)
        starts, stops = self._gaps[:, 0] * self._rows, (self._gaps[:, 1] + 1) * self._rows
        if isinstance(rows, range):
            # For each gap, the first selected row that is not before it.
            steps = np.maximum(0, -((rows.start - starts) // rows.step))
            reached = rows.start + steps * rows.step
            hits = reached[reached < np.minimum(stops, rows.stop)]
        else:
            gap = np.searchsorted(starts, rows, "right") - 1
            hits = rows[(gap >= 0) & (rows < stops[gap])]
        return int(hits[0]) // self._rows if len(hits) else None
