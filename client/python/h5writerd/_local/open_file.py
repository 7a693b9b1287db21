"""A file that a Reader has open, and the other files that it leads to."""

from __future__ import annotations

import contextlib
import os
import weakref

import h5py

from h5writerd._local.direct_io import DirectFile

TILE_CACHE = 16 << 20  # decoded tiles, for each open dataset


class OpenFile:
    """One open file. It closes when nothing refers to it, and at exit, before libhdf5 does."""

    def __init__(self, path: str) -> None:
        self.path = path
        with contextlib.ExitStack() as stack:
            self.direct = stack.enter_context(contextlib.closing(DirectFile(path)))
            try:
                self.h5 = stack.enter_context(h5py.File(self.direct, "r", rdcc_nbytes=TILE_CACHE))
            except OSError as error:
                raise OSError(
                    f"{path}: {error}. `h5writerctl doctor` says what is wrong."
                ) from None
            self._stack = stack.pop_all()
        self.close = weakref.finalize(self, self._stack.close)
        self._linked: dict[str, OpenFile] = {}
        self._by_name: dict[str, h5py.File] = {}

    def open_by_name(self, path: str) -> h5py.File:
        """This file, or one that it names, as plain h5py opens it.

        libhdf5 can follow a name to another file only from a file that it opened by name.
        """
        if path not in self._by_name:
            file = h5py.File(path, "r", rdcc_nbytes=TILE_CACHE)
            self._by_name[path] = self._stack.enter_context(file)
        return self._by_name[path]

    def resolve(self, name: str) -> str:
        """The path of a file that this one names."""
        folder = os.path.dirname(self.path)
        places = (os.path.join(folder, name), os.path.join(folder, os.path.basename(name)), name)
        return next(filter(os.path.exists, places), places[0])

    def linked(self, name: str) -> OpenFile:
        """The file that an external link names. It stays open for as long as this one."""
        if name not in self._linked:
            self._linked[name] = OpenFile(os.path.abspath(self.resolve(name)))
            self._stack.callback(self._linked[name].close)
        return self._linked[name]
