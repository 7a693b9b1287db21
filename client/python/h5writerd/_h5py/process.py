"""What becomes of open files when the process forks or exits."""

from __future__ import annotations

import atexit
import os
import sys

import h5py
from h5py._objects import phil

from h5writerd._h5py import daemons, open_file
from h5writerd._h5py.interrupts import exclusive, uninterrupted


def watch() -> None:
    # h5py's exit handler enters libhdf5 without the lock, which crashes beside a daemon thread such
    # as our timer. So _Exit does that work instead.
    atexit.unregister(h5py._unregister_converters)
    atexit.register(_Exit().begin)
    if hasattr(os, "register_at_fork"):
        # With the lock, so that no other thread is in the middle of a commit.
        os.register_at_fork(
            before=phil.acquire, after_in_parent=phil.release, after_in_child=_start_child
        )


@uninterrupted
def _start_child() -> None:
    try:
        daemons.forget()
        for file in list(open_file.files.values()):
            file.disown()
    finally:
        phil.release()


class _Exit:
    """Closes the files that are left, or libhdf5 would call Python after that has ended.

    Other exit handlers may still write. Python drops its handlers only once all have run, so the
    work is done in __del__.
    """

    _has_begun = False

    def begin(self) -> None:
        self._has_begun = True

    @uninterrupted
    def __del__(self) -> None:
        # A handler that is registered during the exit never runs, but then no Python code is the
        # one to drop it. Otherwise this is multiprocessing, clearing the handlers of a new child.
        if self._has_begun or sys._getframe().f_back is None:
            phil.acquire()  # for good, so that no daemon thread opens another file
            try:
                _close_files()
            finally:
                h5py._unregister_converters()


@exclusive
def _close_files() -> None:
    for file in list(open_file.files.values()):
        file.abandon()
    daemons.remove_dead_sockets()
