"""Warns about reads of rows that a store lists as missing."""

from __future__ import annotations

import warnings
from typing import Any

import h5py

from h5writerd._local.gaps import read_gaps
from h5writerd._local.rows import selected_rows


class MissingChunksWarning(UserWarning):
    """A read covered chunks that were never committed, and got the fill value for them."""


class MissingChunksCheck:
    """Checks the reads of one dataset."""

    def __init__(self, dataset: h5py.Dataset, path: str) -> None:
        self._label = f"{path}: {dataset.name}"
        self._shape = dataset.shape
        self._gaps = read_gaps(dataset)

    def warn(self, key: Any) -> None:
        """Warns if `key` selects a row of a missing chunk."""
        if not len(self._gaps.rows.starts):
            return
        row = self._gaps.rows.first_hit(selected_rows(key, self._shape))
        if row is not None:
            warnings.warn(
                f"{self._label}: this read includes chunk {row // self._gaps.chunk_rows}, which is "
                "missing and reads as the fill value. `h5writerctl status` lists the missing "
                "chunks.",
                MissingChunksWarning,
                stacklevel=3,
            )
