"""Warns about reads of rows that a store lists as missing."""

from __future__ import annotations

import json
import warnings
from typing import Any

import h5py
import numpy as np

from h5writerd._reader_rows import Runs, selected_rows


class MissingChunksWarning(UserWarning):
    """A read covered chunks that were never committed, and got the fill value for them."""


class MissingChunks:
    """The gaps of one dataset, as its attributes give them."""

    def __init__(self, dataset: h5py.Dataset, path: str) -> None:
        self._label = f"{path}: {dataset.name}"
        self._shape = dataset.shape
        rows = json.loads(dataset.attrs.get("h5writerd_layout", "{}")).get("rows") or 1
        # A ragged dataset has no rows for a missing chunk. Its spans do, and warn.
        self._chunk_rows = rows if isinstance(rows, int) else 0
        listed = dataset.attrs.get("h5writerd_missing", ()) if self._chunk_rows > 0 else ()
        first, last = np.asarray(listed, np.int64).reshape(-1, 2).T
        self.rows = Runs(first * self._chunk_rows, (last + 1) * self._chunk_rows)

    def warn(self, key: Any) -> None:
        if not len(self.rows.starts):
            return
        row = self.rows.first_hit(selected_rows(key, self._shape))
        if row is not None:
            warnings.warn(
                f"{self._label}: this read includes chunk {row // self._chunk_rows}, which is "
                "missing and reads as the fill value. `h5writerctl status` lists the missing "
                "chunks.",
                MissingChunksWarning,
                stacklevel=3,
            )
