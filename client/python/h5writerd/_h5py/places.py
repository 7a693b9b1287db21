"""Finds the daemon and the path that the name of a file leads to."""

from __future__ import annotations

import os
import posixpath
import stat
import sys
from collections.abc import Hashable, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

from h5writerd._connection import address, paths
from h5writerd._connection.address import Target

_CaFile = str | os.PathLike[str] | None

_remote_folders: list[tuple[PurePath, str]] = []
"""Each folder, and its address. The deepest comes first."""
_remote_token: str | None = None
_remote_cafile: _CaFile = None
"""For files in those folders, unless whoever opens one has its own."""


class Place(NamedTuple):
    name: str
    """What the program called the file."""
    daemon: Target | None
    """None for the private daemon."""
    path: bytes
    """The file's path under the daemon's root."""
    local_path: str | None
    """Where this machine sees the file, with links resolved. None for an address."""

    def identity(self) -> Hashable:
        """What is the same for all names of a file. None if a local file does not exist."""
        if self.daemon is not None:
            return self.daemon.socket_path, self.daemon.host, self.daemon.port, self.path
        try:
            status = os.stat(self.path)
        except OSError:
            return None
        return status.st_dev, status.st_ino

    def is_special(self) -> bool:
        """Whether it is a device, say, or a file that has only a name such as /proc/self/fd/3."""
        if self.daemon is not None:
            return False
        try:
            status = os.stat(self.name)
        except OSError:
            return False
        if stat.S_ISREG(status.st_mode):
            # Windows also counts no links for a file that it may not open.
            return not status.st_nlink and sys.platform != "win32"
        return not stat.S_ISDIR(status.st_mode)  # for which the daemon has h5py's error


def set_remote_folders(folders: Mapping[Any, str], token: str | None, cafile: _CaFile) -> None:
    global _remote_token, _remote_cafile
    for target in folders.values():
        address.parse_file(target, None, None)
    resolved = {
        PurePath(paths.folder(os.fsdecode(folder))): target for folder, target in folders.items()
    }
    _remote_folders[:] = sorted(resolved.items(), reverse=True)
    _remote_token, _remote_cafile = token, cafile


def locate(name: str, token: str | None, cafile: _CaFile) -> Place:
    if address.is_address(name):
        daemon, path = address.parse_file(name, token, cafile)
        return Place(name, daemon, _normalised(path), None)
    local_path = paths.real(name)
    for folder, target in _remote_folders:
        if folder in PurePath(local_path).parents:  # in any case, on Windows
            token, cafile = token or _remote_token, cafile or _remote_cafile
            daemon, path = address.parse_file(target, token, cafile)
            rest = os.fsencode(PurePath(local_path).relative_to(folder).as_posix())
            return Place(name, daemon, _normalised(posixpath.join(path, rest)), local_path)
    return Place(name, None, os.fsencode(local_path), local_path)


def _normalised(path: bytes) -> bytes:
    """It leaves `..`, which is for the daemon to judge."""
    return b"/".join(part for part in path.split(b"/") if part not in (b"", b"."))
