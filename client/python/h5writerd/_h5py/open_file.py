"""A file that is open through the daemon, and the list of those.

A *handle* is one of h5py's identifiers for the file or for an object in it. Several File objects
share one OpenFile. It holds no handle itself, so the file still closes when the last one goes.
"""

from __future__ import annotations

import contextlib
import copy
import errno
import traceback
import weakref
from collections.abc import Iterator
from typing import Any

import h5py
from h5py import h5f, h5i

from h5writerd._errors import Rejected
from h5writerd._h5py import daemons, datasets
from h5writerd._h5py.channel import Channel
from h5writerd._h5py.driver import Driver, FileObject
from h5writerd._h5py.errors import FileError, file_error
from h5writerd._h5py.interrupts import exclusive
from h5writerd._h5py.places import Place
from h5writerd._log import log

# As they are before the hooks.
plain_init, plain_close, plain_flush = h5py.File.__init__, h5py.File.close, h5f.flush

_NOTE = "_h5writerd_file"  # the attribute in which an object of h5py remembers its OpenFile

files: dict[object, OpenFile] = {}
"""The open files, by libhdf5's number for each."""


class OpenFile:
    def __init__(self, place: Place, channel: Channel, length: int, *, writable: bool) -> None:
        self.place = place
        self.writable = writable
        self.driver = Driver(place.name, channel, length)
        self.identity = place.identity()
        self.is_closed = False
        self.is_inherited = False  # from the parent of this process
        self.transactions: list[int] = []  # for each block that is under way, its file's handle
        self.changed_at: float | None = None  # the time of the first call since the last commit
        self._number: object = None
        self._first_handle: Any = lambda: None
        self._is_closing = False  # whether the release of the file object is expected
        self._is_released = False
        self._has_committed = False
        self._keeps_datasets = False

    def attach(self, file: h5py.File, mode: str, options: dict[str, Any]) -> None:
        """Has libhdf5 open the file, as `file`."""
        file_object = FileObject(self.driver, self._on_release)
        try:
            plain_init(
                file, self.place.name, mode, driver="fileobj", fileobj=file_object, **options
            )
        except BaseException as error:
            # h5py's frames hold a property list with the file object. If a traceback kept that past
            # the end of Python, libhdf5 would crash as it released the object.
            for each in (error, error.__context__, self.driver.failure):
                if each is not None:
                    traceback.clear_frames(each.__traceback__)
            raise
        self.driver.is_open = True
        self._first_handle = weakref.ref(file.id)  # first, since the next line reads, and may fail
        self._number = file.id.fileno
        files[self._number] = self
        setattr(file, _NOTE, self)

    def handles(self) -> Iterator[Any]:
        """Yields handles of the file itself, through which every open object can be reached."""
        if self._is_released:
            return
        if first := self._first_handle():
            yield first
        for kinds in (h5f.OBJ_FILE, h5f.OBJ_ALL & ~h5f.OBJ_FILE):
            for each in h5f.get_obj_ids(types=kinds):
                with contextlib.suppress(Exception):  # it is closed by now, or a type of no file
                    if of_handle(handle := h5i.get_file_id(each)) is self:
                        yield handle

    def handle(self) -> Any:
        """One of those, or None if libhdf5 has closed the file."""
        return next(self.handles(), None)

    def raise_failure(self) -> None:
        if self.driver.failure is not None:
            self._keep_datasets()
            raise copy.copy(self.driver.failure) from None

    @exclusive
    def _keep_datasets(self) -> None:
        if not self._keeps_datasets and (handle := self.handle()) is not None:
            self._keeps_datasets = True
            datasets.keep_open(handle)

    @exclusive
    def flush(self, handle: Any, scope: int = h5f.SCOPE_LOCAL) -> None:
        """Commits, unless a transaction is under way."""
        self.driver.check()
        self.raise_failure()
        if self.transactions or not self.writable:
            return
        try:
            plain_flush(handle, scope)
            self.driver.commit()
        finally:
            self.raise_failure()
        self.changed_at = None
        if not self._has_committed:  # which may have put a new file in the place of an old one
            self._has_committed = True
            self.identity = self.place.identity()

    @exclusive
    def close(self, file: h5py.File, *, commit: bool) -> None:
        """Closes one File. Closing the last one commits in any case, and ends the file."""
        if file.id.id in self.transactions and not self.is_inherited:
            raise file_error(
                Rejected,
                f"{self.place.name} cannot be closed inside a transaction. "
                "Leave the `with` block to commit it, or raise an exception to discard it",
            )
        self._close_handle(file)
        if (other := self.handle()) is None:
            self._end(commit=True)
        elif commit and not self.is_inherited:
            self.flush(other)
        if not self.is_inherited:
            self.raise_failure()

    @exclusive
    def close_all(self, *, commit: bool) -> None:
        """Closes every handle, and ends the file. A failure is left in the driver."""
        for handle in list(self.handles()):
            if handle:
                file = h5py.File.__new__(h5py.File)
                plain_init(file, handle)
                self._close_handle(file)
        self._end(commit=commit)

    def abandon(self) -> None:
        """For a program that did not close the file, and so cannot be told of a failure."""
        self.close_all(commit=True)
        self._report_failure()

    def disown(self) -> None:
        """For a forked child."""
        self.is_inherited = True
        self.driver.fail(
            file_error(
                Rejected,
                f"{self.place.name} was opened before this process was forked, and only the parent "
                "can use it. Close it before the fork, and open it in each process that needs it",
                errno.EBADF,
            )
        )
        self._keep_datasets()

    def _close_handle(self, file: h5py.File) -> None:
        self._is_closing = True
        try:
            if (failure := datasets.close(file.id)) is not None:
                self.driver.fail(failure)
            plain_close(file)
        except Exception as error:  # what it has written may not be a whole file
            self.driver.fail(error)
        finally:
            self._is_closing = False

    @exclusive
    def _on_release(self) -> None:
        self._is_released = True
        if self.driver.is_open and not self._is_closing and not self.is_closed:
            self._end(commit=True)
            self._report_failure()

    def _end(self, *, commit: bool) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        files.pop(self._number, None)
        channel = self.driver.close(commit=commit and self.writable and not self.transactions)
        if channel is not None:
            daemons.keep_idle(channel)

    def _report_failure(self) -> None:
        if self.driver.failure is not None and not self.is_inherited:
            log.error("%s", self.driver.failure.strerror or self.driver.failure)


def of_handle(handle: Any) -> OpenFile | None:
    """The file that a handle belongs to, if that is one of ours."""
    if not files or not handle:
        return None
    if isinstance(handle, h5py.h5a.AttrID):
        handle = h5i.get_file_id(handle)
    try:
        return files.get(handle.fileno)
    except FileError as failure:  # it had to read the object's header
        return next((file for file in files.values() if file.driver.failure is failure), None)


def of_object(subject: Any) -> OpenFile | None:
    """Likewise for a File, Group, Dataset or AttributeManager."""
    try:
        file: OpenFile | None = subject.__dict__[_NOTE]
    except KeyError:
        file = subject.__dict__[_NOTE] = of_handle(subject._id)
    return None if file is None or file.is_closed else file


def at(place: Place) -> OpenFile | None:
    """The file in that place, if this process has it open and can still use it."""
    identity = place.identity() if files else None
    for file in list(files.values()):
        if identity is not None and file.identity == identity:
            file.driver.check()
            if file.driver.failure is None:
                return file
    return None
