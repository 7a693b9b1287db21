"""A block whose changes are committed together, or not at all."""

from __future__ import annotations

import h5py

from h5writerd._errors import Rejected, Unsupported
from h5writerd._h5py import open_file
from h5writerd._h5py.errors import file_error
from h5writerd._h5py.interrupts import exclusive


class Transaction:
    """It is a class, not a generator, so that no interrupt comes between its steps and `with`."""

    def __init__(self, file: h5py.File) -> None:
        if not file:
            raise ValueError("A transaction needs an open file")
        found = open_file.of_object(file)
        if found is None or not found.writable:
            raise file_error(
                Unsupported,
                f"{file.filename}: a transaction needs a file that h5writerd has open for writing",
            )
        self._file = file
        self._open_file = found
        self._handle: int = file.id.id

    @exclusive
    def __enter__(self) -> h5py.File:
        if not self._file:
            raise ValueError("A transaction needs an open file")
        self._open_file.flush(self._file.id)
        self._open_file.transactions.append(self._handle)
        return self._file

    @exclusive
    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        file = self._open_file
        file.transactions.remove(self._handle)
        if kind is not None:
            file.close_all(commit=False)
            return
        if file.is_closed:
            raise file_error(
                Rejected,
                f"{file.place.name}: nothing of this transaction was committed, since an exception "
                "in a block that had joined it closed the file. Open the file again to go on",
            )
        try:
            file.flush(file.handle())
        except BaseException:
            file.close_all(commit=False)
            raise
