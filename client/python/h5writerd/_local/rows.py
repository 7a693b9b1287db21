"""Which rows of axis 0 a key selects, and which runs of rows those fall into."""

from __future__ import annotations

from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

Rows = range | NDArray[np.int64]  # ascending
NO_ROW = 1 << 62  # past the end of any dataset


def selected_rows(key: Any, shape: tuple[int, ...]) -> Rows:
    """The rows that a key selects. For a wrong key, it may return any rows or raise an error."""
    if not shape:
        return range(1)  # a scalar counts as one row
    if not shape[0]:
        return range(0)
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
        starts = start + stride * np.arange(count, dtype=np.int64)
        return np.ravel(np.add.outer(starts, np.arange(block)))
    index = np.asarray(first)
    if index.dtype == bool and index.ndim:
        return np.unique(np.nonzero(index)[0])
    return np.unique(index.astype(np.int64) % shape[0])


class Runs(NamedTuple):
    """Run i is the rows from `starts[i]` up to, but without, `stops[i]`."""

    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    def first_hits(self, rows: Rows) -> NDArray[np.int64]:
        """For each run, the first of `rows` that lies in it, or NO_ROW."""
        if isinstance(rows, range):
            # The number of steps that it takes to reach the start of each run, rounded up.
            steps = np.maximum(0, -((rows.start - self.starts) // rows.step))
            reached = rows.start + steps * rows.step
            return np.where(reached < np.minimum(self.stops, rows.stop), reached, NO_ROW)
        reached = np.append(rows, NO_ROW)[np.searchsorted(rows, self.starts)]
        return np.where(reached < self.stops, reached, NO_ROW)

    def first_hit(self, rows: Rows) -> int | None:
        first = int(self.first_hits(rows).min(initial=NO_ROW))
        return None if first == NO_ROW else first

    def within(self, other: Runs) -> Runs:
        """The rows that are in both. Each must be ascending, with no overlap."""
        edges = np.unique(np.concatenate([*self, *other]))
        keep = self._contains(edges[:-1]) & other._contains(edges[:-1])
        return Runs(edges[:-1][keep], edges[1:][keep])

    def _contains(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        begun = np.searchsorted(self.starts, rows, "right")
        return begun > np.searchsorted(self.stops, rows, "right")


def one_run(start: int, stop: int) -> Runs:
    return Runs(np.array([start], np.int64), np.array([stop], np.int64))


def joined(several: list[Runs]) -> Runs:
    none = np.empty(0, np.int64)
    return Runs(
        np.concatenate([none, *(runs.starts for runs in several)]),
        np.concatenate([none, *(runs.stops for runs in several)]),
    )
