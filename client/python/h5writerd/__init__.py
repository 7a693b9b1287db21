"""Write chunks into one HDF5 file, durably, through the h5writerd daemon."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from h5writerd._attrs import Attributes
from h5writerd._dataset import Dataset
from h5writerd._errors import (
    Conflict,
    Corrupt,
    Denied,
    Error,
    Incomplete,
    Mismatch,
    NoSpace,
    OutcomeUnknown,
    Rejected,
    Unavailable,
    Unsupported,
)
from h5writerd._group import Group
from h5writerd._ranges import Chunks
from h5writerd._store import Store, open
from h5writerd._stream import ChunkWriter

if TYPE_CHECKING:
    from h5writerd._reader import MissingChunksWarning, Reader

__all__ = [
    "Attributes",
    "ChunkWriter",
    "Chunks",
    "Conflict",
    "Corrupt",
    "Dataset",
    "Denied",
    "Error",
    "Group",
    "Incomplete",
    "Mismatch",
    "MissingChunksWarning",
    "NoSpace",
    "OutcomeUnknown",
    "Reader",
    "Rejected",
    "Store",
    "Unavailable",
    "Unsupported",
    "open",
]


def __getattr__(name: str) -> Any:
    """Imports the parts that need h5py, Dask or Ray only when they are used."""
    if name in ("Reader", "MissingChunksWarning"):
        return getattr(importlib.import_module("h5writerd._reader"), name)
    if name in ("dask", "ray"):
        return importlib.import_module(f"h5writerd.{name}")
    raise AttributeError(f"module 'h5writerd' has no attribute {name!r}")
