"""Write HDF5 files durably, through the h5writerd daemon.

Start with `h5writerd.File` for any h5py program, with `h5writerd.open` for a run of numbered
chunks, or with `h5writerd.Reader` to read a local file.
"""

# The classes that users see lie in the modules beside this one, whose names appear in tracebacks
# and pickles. The work is done in subpackages, each of which explains itself in its __init__.py.
# A layer imports only those below it, which tests/client/python/test_client_layers.py checks.
#
#   __main__, _startup/                 `python -m h5writerd`
#   dask, ray, _shards                  writing from a cluster
#   _store, _group, _dataset, ...       what open() returns
#   _h5py_habits                        what it says to those who call it as they would h5py
#   _reader, _reader_missing            the Reader
#   _file                               File and protect_h5py
#   _h5py/                              h5py on top of the daemon
#   _client/, _local/                   chunks through the daemon; the bytes of a local file
#   _connection/, _arrays/              requests and replies; arrays as bytes
#   _concurrency/                       locks and threads that survive Ctrl-C
#   _errors, _log, _ranges, _wire       exceptions, the logger, chunk numbers and frames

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
    from h5writerd._file import File, protect_h5py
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
    "File",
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
    "protect_h5py",
]


def __getattr__(name: str) -> Any:
    """Imports the parts that need h5py, Dask or Ray only when they are used."""
    if name in ("Reader", "MissingChunksWarning"):
        return getattr(importlib.import_module("h5writerd._reader"), name)
    if name in ("File", "protect_h5py"):
        return getattr(importlib.import_module("h5writerd._file"), name)
    if name in ("dask", "ray"):
        return importlib.import_module(f"h5writerd.{name}")
    raise AttributeError(f"module 'h5writerd' has no attribute {name!r}")
