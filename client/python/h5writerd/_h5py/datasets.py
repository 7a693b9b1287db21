"""Closes the datasets of a file that may have failed, without crashing the process.

Closing a dataset writes its cached chunks, and may have to read their index first. If that read
fails, libhdf5 frees the dataset all the same. h5py closes with H5Idec_ref, which then keeps the
identifier, and the next use of it is a crash. H5Dclose removes the identifier in any case, but h5py
does not offer it.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import h5py
from h5py import h5d, h5f, h5i

from h5writerd._h5py.interrupts import exclusive


def _loaded_library() -> ctypes.PyDLL:
    """The libhdf5 that h5py has loaded. Only Windows does not find it through h5py's own module."""
    if sys.platform == "win32":
        find = ctypes.WinDLL("kernel32").GetModuleHandleW
        find.restype = ctypes.c_void_p
        if handle := find("hdf5.dll"):
            return ctypes.PyDLL("hdf5.dll", handle=handle)
    return ctypes.PyDLL(h5d.__file__)


_library = _loaded_library()
_h5dclose = getattr(_library, "H5Dclose", None)


def keep_open(handle: Any) -> None:
    """Leaves it to close() to close the open datasets of a file, even if the program drops them."""
    for dataset in h5f.get_obj_ids(handle, h5f.OBJ_DATASET):
        h5i.inc_ref(dataset)


def close(handle: Any) -> Exception | None:
    """Closes the datasets that were opened through a file's handle. Returns the first failure."""
    failures: list[Exception] = []
    for dataset in h5f.get_obj_ids(handle, h5f.OBJ_DATASET | h5f.OBJ_LOCAL):
        while _h5dclose is not None and dataset.valid:
            if (failure := _let_go(dataset.id)) is not None:
                failures.append(failure)
    return failures[0] if failures else None


def close_last(dataset: h5py.Dataset, fail: Callable[[Exception], None]) -> None:
    """For a Dataset that is being finalised: sees to it that h5py's close is not the last one."""
    if _h5dclose is not None:
        # Python releases the attributes in order, so h5py's identifier goes before this one.
        dataset.__dict__["_h5writerd_last"] = _LastReference(dataset.id, fail)


class _LastReference:
    def __init__(self, handle: Any, fail: Callable[[Exception], None]) -> None:
        self._number, self._fail = handle.id, fail
        h5i.inc_ref(handle)

    @exclusive
    def __del__(self) -> None:
        is_open = _library.H5Iis_valid(ctypes.c_int64(self._number)) > 0
        if is_open and (failure := _let_go(self._number)) is not None:
            self._fail(failure)


def _let_go(number: int) -> Exception | None:
    """Drops one reference to a dataset, and returns the failure of that, if any."""
    assert _h5dclose is not None
    try:
        if _h5dclose(ctypes.c_int64(number)) < 0:
            return RuntimeError("libhdf5 could not close a dataset")
    except Exception as error:  # from a callback
        return error
    return None
