"""h5py's File, with a commit for each flush."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import h5py

from h5writerd._errors import Unsupported
from h5writerd._h5py import hooks, opening
from h5writerd._h5py.errors import file_error
from h5writerd._h5py.open_file import plain_init
from h5writerd._h5py.transaction import Transaction


class File(h5py.File):  # type: ignore[misc]
    """An h5py.File that a crash leaves as it was at a flush.

    `flush()` and `close()` commit all changes since the last commit, or none, and return when they
    are durable. A failure raises an exception that is both an OSError and an h5writerd.Error.

    `target` is a path, or the address of a file under `h5writerd --root`, for which `token` and
    `cafile` are as in h5writerd.open. A writer waits for another for up to `timeout` seconds. The
    modes and the other options are h5py's.
    """

    def __init__(
        self,
        target: str | bytes | os.PathLike[str],
        mode: str = "r",
        *,
        token: str | None = None,
        cafile: str | os.PathLike[str] | None = None,
        timeout: float | None = 600,
        **h5py_options: Any,
    ) -> None:
        hooks.install()
        if opening.is_servable(target, h5py_options):
            access = opening.Access.of(token, cafile, timeout)
            opening.open_as(self, target, mode, h5py_options, access, strict=True)
        elif isinstance(target, h5py.h5f.FileID):
            plain_init(self, target, mode, **h5py_options)
        else:
            raise file_error(
                Unsupported,
                f"{target!r}: h5writerd.File takes a path or an address, and no driver. "
                "Use h5py.File for anything else",
            )

    def transaction(self) -> AbstractContextManager[File]:
        """A block whose changes are committed together at its end, or not at all.

        Earlier changes are committed on entry. Inside it `flush` commits nothing, `close` raises,
        and a nested block joins it. An exception discards its changes and closes the file.
        """
        return Transaction(self)


def protect_h5py(
    *,
    every: float | None = None,
    remote: Mapping[Any, str] | None = None,
    token: str | None = None,
    cafile: str | os.PathLike[str] | None = None,
    timeout: float | None = 600,
) -> None:
    """From now on, each h5py.File that is opened by path for writing acts as an h5writerd.File.

    With `every`, open files are also committed that often, in seconds, which may be in the middle
    of an item. `remote` maps folders to the addresses through which their files are written. The
    other arguments are those of File. A later call replaces the settings, unless it gives none.
    """
    hooks.protect(every, remote, opening.Access.of(token, cafile, timeout))
