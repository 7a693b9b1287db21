"""The one name of a file that has many spellings."""

from __future__ import annotations

import ctypes
import os
import sys

from h5writerd._concurrency.signals import ignoring_system_errors

_PATH_BYTES = 4096  # at least any system's PATH_MAX


def real(path: str) -> str:
    """An absolute path with no links. The part that exists is in the case that the disk has."""
    if sys.platform == "win32":
        return _real_on_windows(path)
    path = os.path.realpath(path)
    return _as_libc_spells(path) if sys.platform == "darwin" else path


def folder(path: str) -> str:
    """Likewise for a folder that a user has named. By `S:` they mean all of that drive."""
    drive, rest = os.path.splitdrive(path)
    return real(drive + os.sep if drive and not rest else path)


def _real_on_windows(path: str) -> str:
    """It also gives a mapped drive as the share that it stands for."""
    path = os.path.abspath(path)
    with ignoring_system_errors():  # a share that asks for a password still has a name
        path = os.path.realpath(path)
    # The forms for long paths, which realpath keeps.
    if path.upper().startswith("\\\\?\\UNC\\"):
        return "\\" + path[len("\\\\?\\UNC") :]
    return path.removeprefix("\\\\?\\") if path[5:6] == ":" else path


def _as_libc_spells(path: str) -> str:
    """Python's realpath keeps the case that was typed. The daemon uses libc's, which does not."""
    realpath, resolved = ctypes.CDLL(None).realpath, ctypes.create_string_buffer(_PATH_BYTES)
    realpath.restype = ctypes.c_char_p
    if os.path.exists(path) and realpath(os.fsencode(path), resolved):
        return os.fsdecode(resolved.value)
    parent, name = os.path.split(path)
    return os.path.join(_as_libc_spells(parent), name) if name else path
