"""Closes the datasets of a file that may have failed, without crashing the process.

Closing a dataset writes its cached chunks, and may have to read their index first. If that read
fails, libhdf5 frees the dataset all the same. h5py closes with H5Idec_ref, which then keeps the
identifier, and the next use of it is a crash. H5Dclose removes the identifier in any case, but h5py
does not offer it.
"""

from __future__ import annotations

import ctypes
from typing import Any

from h5py import h5d, h5f, h5i

# The libhdf5 that h5py has loaded is found through h5py's own module. On Windows it is not.
_h5dclose = getattr(ctypes.PyDLL(h5d.__file__), "H5Dclose", None)


def keep_open(handle: Any) -> None:
    """Leaves it to close() to close the open datasets of a file, even if the program drops them."""
    for dataset in h5f.get_obj_ids(handle, h5f.OBJ_DATASET):
        h5i.inc_ref(dataset)


def close(handle: Any) -> Exception | None:
    """Closes the datasets that were opened through a file's handle. Returns the first failure."""
    failures: list[Exception] = []
    for dataset in h5f.get_obj_ids(handle, h5f.OBJ_DATASET | h5f.OBJ_LOCAL):
        while _h5dclose is not None and dataset.valid:
            try:
                if _h5dclose(ctypes.c_int64(dataset.id)) < 0:
                    failures.append(RuntimeError("libhdf5 could not close a dataset"))
            except Exception as error:  # from a callback
                failures.append(error)
    return failures[0] if failures else None
