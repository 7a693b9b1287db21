"""External links and virtual datasets, which libhdf5 cannot follow out of our files (P5).

We follow an external link ourselves, and open its file as any other. A virtual dataset is refused
where libhdf5 would give the fill value in place of a source.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import h5py
from h5py import h5d, h5g, h5l

from h5writerd._connection import paths
from h5writerd._connection.address import is_address
from h5writerd._errors import Unsupported
from h5writerd._h5py import open_file, opening, places
from h5writerd._h5py.errors import FileError, file_error

_LINK_LIMIT = 16  # as in libhdf5


def refusal(subject: Any) -> FileError:
    """For a call in which libhdf5 tried to open another file."""
    if isinstance(subject, h5py.Dataset):
        return file_error(
            Unsupported,
            f"{subject.file.filename}: {subject.name} is a virtual dataset, whose sources cannot "
            "be reached while h5writerd has the file open. Close it, and open its path in mode 'r'",
        )
    return file_error(
        Unsupported,
        f"{os.fsdecode(h5py.h5f.get_name(subject._id))}: this call cannot follow an external link "
        "while h5writerd has the file open. Open the linked file, or look the object up first",
    )


def follow(group: h5py.Group, name: bytes, mode: str | None) -> tuple[h5py.Group, bytes]:
    """Returns a group and a path from it that mean the same, with no external link on the way.

    Raises KeyError if a link leads nowhere.
    """
    path = name
    for _ in range(_LINK_LIMIT):
        if (found := _first_link(group, path)) is None:
            return group, path
        parent, value, rest = found
        if isinstance(value, tuple):
            group = _open_linked(group, os.fsdecode(value[0]), mode)
            value = value[1]
        else:
            group = h5py.Group(parent)
        path = b"/".join([value, *rest])
    raise KeyError(f"Unable to open {os.fsdecode(name)!r} (too many links)")


def _first_link(group: h5py.Group, path: bytes) -> tuple[Any, Any, list[bytes]] | None:
    """The group that holds the first soft or external link, its value, and the names after it."""
    parent = h5g.open(group.id, b"/" if path.startswith(b"/") else b".")
    names = [name for name in path.split(b"/") if name not in (b"", b".")]
    for at, name in enumerate(names):
        if not isinstance(parent, h5g.GroupID) or not parent.links.exists(name):
            break
        if parent.links.get_info(name).type != h5l.TYPE_HARD:
            return parent, parent.links.get_val(name), names[at + 1 :]
        parent = h5py.h5o.open(parent, name)
    return None


def _open_linked(group: h5py.Group, name: str, wanted_mode: str | None) -> h5py.File:
    holder = group.file
    if is_address(holder.filename):
        raise refusal(group)
    opened = open_file.of_object(group)
    real_path = opened.place.local_path if opened else None
    path = next(filter(os.path.isfile, _candidates(name, holder, real_path, "HDF5_EXT_PREFIX")), "")
    cause: object = "there is no such file"
    # As libhdf5 does, for writing if the link's own file is. Failing that, reading still works.
    for mode in dict.fromkeys([wanted_mode or holder.mode, "r"] if path else []):
        file = h5py.File.__new__(h5py.File)
        try:
            opening.open_as(file, path, mode, {}, opening.Access(timeout=0), strict=False)
        except OSError as error:
            if mode == "r" and error.errno is not None:  # the link is sound, but its file is busy
                raise
            cause = str(error)
        else:
            return file
    raise KeyError(f"Unable to open the external file {name!r} ({cause})")


def _candidates(name: str, holder: h5py.File, real_path: str | None, setting: str) -> Iterator[str]:
    """Where libhdf5's H5F_prefix_open_file looks for a file that `holder` names, in order."""
    if os.path.isabs(name):
        yield name
        name = os.path.basename(name)
    named = os.path.abspath(holder.filename)
    real_path = real_path or paths.real(named)
    if paths.real(named) != real_path:  # the working folder has changed since
        named = real_path
    prefixes = filter(None, os.environ.get(setting, "").split(":"))  # also on Windows
    for folder in (*prefixes, os.path.dirname(named), os.getcwd(), os.path.dirname(real_path)):
        yield os.path.join(folder, name)


def check_sources(dataset: h5py.Dataset) -> None:
    """For a dataset of plain h5py: raises if it is virtual, over a file that we are writing."""
    try:
        sources = dataset.__dict__["_h5writerd_sources"]
    except KeyError:
        sources = dataset.__dict__["_h5writerd_sources"] = _source_places(dataset)
    for place in sources:
        if open_file.at(place) is not None:
            raise file_error(
                Unsupported,
                f"{dataset.file.filename}: {dataset.name} is a virtual dataset, whose source "
                f"{place.name} cannot be reached while h5writerd has it open. Close that first",
            )


def _source_places(dataset: h5py.Dataset) -> list[places.Place]:
    if not dataset.id or (layout := dataset.id.get_create_plist()).get_layout() != h5d.VIRTUAL:
        return []
    names = {layout.get_virtual_filename(at) for at in range(layout.get_virtual_count())} - {"."}
    holder = dataset.file
    found = (
        next(filter(os.path.isfile, _candidates(name, holder, None, "HDF5_VDS_PREFIX")), None)
        for name in names
    )
    return [places.locate(path, None, None) for path in found if path is not None]
