"""The rows of missing chunks, as the attributes of a store's dataset list them."""

from __future__ import annotations

import json
from typing import NamedTuple

import h5py
import numpy as np

from h5writerd._local.rows import Runs, joined


class Gaps(NamedTuple):
    rows: Runs
    chunk_rows: int
    """How many rows a chunk has. It is 0 if the dataset has no fixed number."""


def read_gaps(dataset: h5py.Dataset) -> Gaps:
    """A dataset that no store wrote has no gaps."""
    chunk_rows = json.loads(dataset.attrs.get("h5writerd_layout", "{}")).get("rows") or 1
    if not isinstance(chunk_rows, int) or chunk_rows < 0:
        # A missing chunk takes no rows of a ragged dataset. The gap is in its NAME_spans.
        return Gaps(joined([]), 0)
    listed = dataset.attrs.get("h5writerd_missing", ())
    first, last = np.asarray(listed, np.int64).reshape(-1, 2).T
    return Gaps(Runs(first * chunk_rows, (last + 1) * chunk_rows), chunk_rows)
