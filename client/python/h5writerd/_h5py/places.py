"""Finds the daemon and the path that the name of a file leads to."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from h5writerd._connection import address
from h5writerd._connection.address import Target

_remote_folders: list[tuple[str, str]] = []
"""Each folder, with a final separator, and its address. The deepest comes first."""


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
            return not status.st_nlink
        return not stat.S_ISDIR(status.st_mode)  # for which the daemon has h5py's error


def set_remote_folders(folders: Mapping[Any, str]) -> None:
    for target in folders.values():
        address.parse_file(target, None, None)
    resolved = {
        os.path.join(os.path.realpath(os.fsdecode(folder)), ""): target
        for folder, target in folders.items()
    }
    _remote_folders[:] = sorted(resolved.items(), reverse=True)


def locate(name: str, token: str | None, cafile: str | os.PathLike[str] | None) -> Place:
    if address.is_address(name):
        daemon, path = address.parse_file(name, token, cafile)
        return Place(name, daemon, _normalised(path), None)
    local_path = os.path.realpath(name)
    for folder, target in _remote_folders:
        if local_path.startswith(folder):
            daemon, path = address.parse_file(target, token, cafile)
            rest = os.fsencode(local_path.removeprefix(folder).replace(os.sep, "/"))
            return Place(name, daemon, _normalised(posixpath.join(path, rest)), local_path)
    return Place(name, None, os.fsencode(local_path), local_path)


def _normalised(path: bytes) -> bytes:
    """It leaves `..`, which is for the daemon to judge."""
    return b"/".join(part for part in path.split(b"/") if part not in (b"", b"."))
