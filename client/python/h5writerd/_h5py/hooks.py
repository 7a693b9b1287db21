"""Changes h5py's classes, once, so that every way to flush or close one of our files commits.

The changes must be in h5py itself, because it makes plain objects, such as `dataset.file`. For any
other file they do what h5py does. Only protect() changes how files are opened.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any

import h5py
from h5py import h5f
from h5py._objects import phil

from h5writerd._errors import Unsupported
from h5writerd._h5py import calls, datasets, interrupts, open_file, opening, pacing, places, process
from h5writerd._h5py.errors import file_error
from h5writerd._h5py.interrupts import exclusive
from h5writerd._h5py.transaction import Transaction

_OLDEST = (3, 9)

# The methods that are wrapped: their class, whether they change the file, whether they take a path.
_CHECKED = [
    ("Group", False, True, "__getitem__ __contains__ get"),
    ("Group", True, True, "__setitem__ __delitem__ create_group create_dataset require_dataset"),
    ("Group", True, False, "move copy create_virtual_dataset"),
    ("Dataset", False, False, "__getitem__ read_direct"),
    ("Dataset", True, False, "__setitem__ write_direct resize"),
    ("AttributeManager", True, False, "create modify __delitem__"),
]

_is_installed = False
_access = opening.Access()


@exclusive
def install() -> None:
    global _is_installed
    if _is_installed:
        return
    _check_h5py()
    interrupts.defer_handlers()
    process.watch()
    for owner, changes, takes_name, names in _CHECKED:
        for name in names.split():
            method = getattr(getattr(h5py, owner), name)
            wrapped = calls.checked(method, changes=changes, takes_name=takes_name)
            setattr(getattr(h5py, owner), name, wrapped)
    h5py.Dataset.shape = h5py.Dataset.shape.getter(calls.checked_shape(h5py.Dataset.shape.fget))
    h5py.Dataset.flush = _committing(h5py.Dataset.flush)
    h5py.Dataset.__del__ = _drop_dataset
    h5py.File.flush = _committing(h5py.File.flush)
    h5py.File.close = _close
    h5py.File.swmr_mode = h5py.File.swmr_mode.setter(_refusing_swmr(h5py.File.swmr_mode.fset))
    h5py.File.transaction = _transaction
    h5f.flush = _flush_handle
    if getattr(h5py._hl.base, "dlapl", None) is not None:
        h5py.Group._lapl = property(_link_access)
    _is_installed = True


def protect(every: float | None, remote: Mapping[Any, str] | None, access: opening.Access) -> None:
    global _access
    if every is not None and not every > 0:
        raise ValueError(f"every must be a number of seconds above 0, not {every!r}")
    if h5py.File.__init__ is _init and (every, remote, access) == (None, None, opening.Access()):
        return  # a program that asks for it may also run under `python -m h5writerd --every`
    install()
    places.set_remote_folders(remote or {}, access.token, access.cafile)
    pacing.configure(every)
    _access = access
    h5py.File.__init__ = _init


def _check_h5py() -> None:
    needed = [f"{owner}.{name}" for owner, *_, names in _CHECKED for name in names.split()]
    needed += ["Dataset.shape.fget", "Dataset.flush", "File.flush", "File.swmr_mode.fset"]
    needed += ["h5fd.fileobj_driver", "h5f.FileID.reopen", "h5f.FileID.fileno"]
    needed += ["_unregister_converters"]
    lacks = [f"h5py.{name}" for name in needed if not _has(name)]
    if "fileobj" not in h5py.registered_drivers():
        lacks.append("the driver 'fileobj'")
    if not lacks and not _keeps_handles_in_id():
        lacks.append("h5py.AttributeManager._id")
    is_old = tuple(map(int, re.findall(r"\d+", h5py.__version__)[:2])) < _OLDEST
    if is_old or lacks:
        cause = "is too old" if is_old else f"lacks {', '.join(lacks)}"
        raise file_error(
            Unsupported,
            f"h5py {h5py.__version__} {cause}, so h5writerd cannot protect its files. "
            "Install a release of h5py from 3.9 to 3.16, or a later h5writerd",
        )


def _has(path: str) -> bool:
    return (
        functools.reduce(lambda at, name: getattr(at, name, None), path.split("."), h5py)
        is not None
    )


def _keeps_handles_in_id() -> bool:
    with h5py.File("h5writerd-probe", "w", driver="core", backing_store=False) as file:
        return all("_id" in getattr(each, "__dict__", ()) for each in (file, file.attrs))


@functools.wraps(open_file.plain_init)
def _init(self: h5py.File, name: Any, mode: str = "r", *arguments: Any, **options: Any) -> None:
    named = dict(zip(opening.OPTION_NAMES, arguments, strict=False))
    if len(named) == len(arguments) and opening.is_servable(name, named | options):
        opening.open_as(self, name, mode, dict(**named, **options), _access, strict=False)
    else:
        open_file.plain_init(self, name, mode, *arguments, **options)
        opening.warn_if_unprotected(name, mode, named | options)


def _committing(plain: calls.Method) -> calls.Method:
    @functools.wraps(plain)
    def flush(self: Any) -> None:
        with phil:
            if (file := open_file.of_object(self)) is None or not self._id:
                plain(self)
            else:
                file.flush(self._id)

    return flush


@functools.wraps(open_file.plain_flush)
def _flush_handle(obj: Any, scope: int = h5f.SCOPE_LOCAL) -> None:
    with phil:
        if (file := open_file.of_handle(obj)) is None:
            open_file.plain_flush(obj, scope)
        else:
            file.flush(obj, scope)


@functools.wraps(open_file.plain_close)
def _close(self: h5py.File) -> None:
    with phil:
        if not self._id or (file := open_file.of_object(self)) is None:
            open_file.plain_close(self)
        else:
            # A look at the file in the middle of an item must not commit half of it.
            file.close(self, commit=not getattr(self, opening.READER_NOTE, False))


@exclusive
def _drop_dataset(self: h5py.Dataset) -> None:
    if open_file.files and self.__dict__.get("_id") and (file := open_file.of_object(self)):
        datasets.close_last(self, file.driver.fail)


def _link_access(self: h5py.Group) -> Any:
    """Older releases of h5py follow links with the default driver, which protects nothing."""
    return h5py._hl.base.dlapl if open_file.of_object(self) is None else None


def _transaction(self: h5py.File) -> Transaction:
    """See h5writerd.File.transaction."""
    return Transaction(self)


def _refusing_swmr(plain: calls.Method) -> calls.Method:
    def set_swmr_mode(self: h5py.File, value: bool) -> None:
        if value and open_file.of_object(self) is not None:
            raise file_error(
                Unsupported,
                f"{self.filename}: SWMR cannot be used, since the file is locked while h5writerd "
                "writes it for h5py. For readers beside a writer, write it with h5writerd.open",
            )
        plain(self, value)

    return set_swmr_mode
