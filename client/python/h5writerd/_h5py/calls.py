"""Wrappers for h5py's methods, which act on what happened in a callback once libhdf5 has returned.

They raise the failure of a file (P4), and deal with an open that was refused (P5).
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import h5py
from h5py._objects import phil

from h5writerd._h5py import links, open_file, pacing
from h5writerd._h5py.driver import Driver
from h5writerd._h5py.interrupts import exclusive, whole_call
from h5writerd._h5py.open_file import OpenFile, files

Method = Callable[..., Any]


def checked(method: Method, *, changes: bool, takes_name: bool = False) -> Method:
    """With `takes_name`, the first argument is a path, which may lead through an external link."""

    @functools.wraps(method)
    @whole_call
    def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
        if not files:
            return method(self, *arguments, **options)
        with phil:
            file = open_file.of_object(self)
            if file is None:
                if isinstance(self, h5py.Dataset):
                    links.check_sources(self)
                return method(self, *arguments, **options)
            if changes:
                _begin_change(file)
            file.raise_failure()
            if options and options.get("elink_swmr"):  # with which get() would find nothing
                raise links.refusal(self)
            refused = Driver.refused_opens
            try:
                result = method(self, *arguments, **options)
            except Exception:
                file.raise_failure()
                if Driver.refused_opens == refused:
                    raise
            else:
                file.raise_failure()
                if Driver.refused_opens == refused:
                    return result
            Driver.refused_opens = refused  # so that a call around this one sees nothing
            if not takes_name:
                raise links.refusal(self)
            return _call_beyond_link(call, self, list(arguments), options)

    return call


@exclusive
def _begin_change(file: OpenFile) -> None:
    file.driver.check()
    pacing.note_change(file)


def _call_beyond_link(
    call: Method, group: h5py.Group, arguments: list[Any], options: dict[str, Any]
) -> Any:
    name = arguments.pop(0) if arguments else options.pop("name")
    if not isinstance(name, (str, bytes)):
        raise links.refusal(group)
    path = name.encode() if isinstance(name, str) else name
    if call.__name__ in ("__contains__", "__setitem__", "__delitem__") or options.get("getlink"):
        # These concern the last link itself, so only its group is looked up.
        parent, _, last = path.rpartition(b"/")
    else:
        parent, last = path, b""
    try:
        target, path = links.follow(group, parent, options.get("elink_mode"))
    except KeyError:
        if call.__name__ == "__contains__":
            return False
        if call.__name__ == "get":
            return arguments[0] if arguments else options.get("default")
        raise
    if target is group:  # no link, so it was the source of a virtual dataset
        raise links.refusal(group)
    path = path + b"/" + last if last else path
    return call(target, path.decode() if isinstance(name, str) else path, *arguments, **options)


def checked_shape(getter: Method) -> Method:
    """The shape of a virtual dataset may depend on its sources. This one is called very often."""

    @functools.wraps(getter)
    def shape(self: h5py.Dataset) -> Any:
        with phil:
            refused = Driver.refused_opens
            try:
                return getter(self)
            finally:
                if Driver.refused_opens != refused:
                    Driver.refused_opens = refused
                    raise links.refusal(self) from None

    return shape
