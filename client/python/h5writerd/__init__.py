"""Write chunks into one HDF5 file, durably, through the h5writerd daemon."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from h5writerd._reader import Reader

__all__ = [
    "Conflict",
    "Corrupt",
    "Denied",
    "Error",
    "Incomplete",
    "Mismatch",
    "NoSpace",
    "OutcomeUnknown",
    "Reader",
    "Rejected",
    "Unavailable",
    "Unsupported",
]


def __getattr__(name: str) -> Any:
    """Imports the parts that need h5py, Dask or Ray only when they are used."""
    if name == "Reader":
        return importlib.import_module("h5writerd._reader").Reader
    if name in ("dask", "ray"):
        return importlib.import_module(f"h5writerd.{name}")
    raise AttributeError(f"module 'h5writerd' has no attribute {name!r}")
