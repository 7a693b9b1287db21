"""The tree of names in a store."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from h5writerd import _h5py_habits as habits
from h5writerd._arrays.convert import as_array, converted
from h5writerd._arrays.dtypes import as_dtype, type_fields
from h5writerd._arrays.layout import as_count, normal_name
from h5writerd._arrays.values import base64_of
from h5writerd._client import commits
from h5writerd._dataset import Dataset
from h5writerd._errors import Mismatch, NotFound, Unsupported, concerning, looking_up
from h5writerd._node import Node
from h5writerd._wire import Json

_NOT_GIVEN: Any = object()  # so that a call with h5py's data= gets its advice


class Group(Node):
    """The root of a store, or a group. A group is made when a name is first stored under it."""

    def __repr__(self) -> str:
        return f"<h5writerd.Group {self._path!r} of {self._client.peer.target.name}>"

    if not TYPE_CHECKING:  # a type checker would take any name for an attribute

        def __getattr__(self, name):
            raise habits.no_attribute(self, name, habits.GROUP_CALLS)

    def require_dataset(
        self,
        name: str,
        shape: Any = _NOT_GIVEN,
        dtype: Any = _NOT_GIVEN,
        *,
        rows: int | Literal["ragged"] | None = None,
        fillvalue: Any = None,
        compression: Literal["gzip", "zstd"] | None = None,
        chunks: Any = None,
        **h5py_options: Any,
    ) -> Dataset:
        """Creates a dataset, or checks that the one of that name is the same.

        The dataset grows if `shape[0]` is None. A chunk is one row by default. It has `rows` rows
        if that is a number, and any number of rows if it is "ragged". `chunks` is the shape of a
        tile, as in h5py. An existing dataset's fill value, compression and tiles are compared only
        if they are given.
        """
        habits.refuse_dataset_options(h5py_options)
        if shape is _NOT_GIVEN or dtype is _NOT_GIVEN:
            raise TypeError("require_dataset() needs a shape and a dtype")
        path = self._join(name)
        with concerning(f"dataset {path!r}"):
            definition = _definition(shape, dtype, rows, fillvalue, compression)
            if chunks is not None and chunks is not True:  # with True, h5py too chooses them
                definition["chunks"] = _tile(chunks, as_dtype(dtype).shape)
                self._client.session.require_revision("chunks=")
        self._client.define([{"name": path, **definition}])
        return Dataset(self._client, path)

    def __getitem__(self, name: str) -> Any:
        """A Dataset or a Group."""
        path = self._join(name)
        layouts, groups = self._client.describe(path)
        if path in layouts:
            return Dataset(self._client, path)
        if layouts or groups or not path:
            return Group(self._client, path)
        raise NotFound(f"{self._client.peer.target.name} has no dataset {path!r}")

    def __setitem__(self, name: str, array: Any) -> None:
        """Stores or replaces a whole array, which has no chunks and is never missing."""
        if _would_be_linked(array):
            raise habits.no_link(self._client.peer.target.name, name)
        commits.put_whole(self._client, self._join(name), array)

    def __delitem__(self, name: str) -> None:
        self._client.window.drain()
        with looking_up():
            self._client.session.call("delete", name=self._join(name))
        self._client.forget_layouts()

    def __contains__(self, name: object) -> bool:
        if not isinstance(name, str):
            return False
        path = self._join(name)
        if not path:  # the root
            return True
        layouts, groups = self._client.describe(path)
        return bool(layouts or groups)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def keys(self) -> list[str]:
        """The names of the datasets and groups that lie directly in this one."""
        layouts, groups = self._client.describe(self._path)
        below = (path[len(self._path) :].lstrip("/") for path in (*layouts, *groups))
        return sorted({path.partition("/")[0] for path in below if path})

    def items(self) -> list[tuple[str, Any]]:
        return [(name, self[name]) for name in self]

    def _join(self, name: str) -> str:
        path = normal_name(name)
        return path if name.startswith("/") else normal_name(f"{self._path}/{path}")


def _would_be_linked(value: Any) -> bool:
    if isinstance(value, Group) or (isinstance(value, Dataset) and value.rows != "whole"):
        return True
    h5py = sys.modules.get("h5py")
    return h5py is not None and isinstance(
        value, h5py.SoftLink | h5py.ExternalLink | h5py.HardLink | h5py.Group
    )


def _tile(chunks: Any, element_shape: tuple[int, ...]) -> list[int]:
    if chunks is False:
        raise Unsupported("a dataset with chunks always has tiles. Leave chunks=False out")
    sizes = chunks if hasattr(chunks, "__iter__") else [chunks]
    return [*(as_count(size, "each size in chunks=") for size in sizes), *element_shape]


def _definition(shape: Any, dtype: Any, rows: Any, fillvalue: Any, compression: Any) -> Json:
    element = as_dtype(dtype)
    sizes = [*(shape if hasattr(shape, "__iter__") else [shape]), *element.shape]
    if not sizes:
        raise Mismatch("chunks need an axis to lie along. For a scalar, use store[name] = value")
    definition: Json = {
        **type_fields(element.base),
        "shape": [
            None if size is None and axis == 0 else as_count(size, f"axis {axis} of the shape")
            for axis, size in enumerate(sizes)
        ],
        "rows": rows if rows in (None, "ragged") else as_count(rows, 'rows, if not "ragged",'),
    }
    if fillvalue is not None:
        fill = converted(as_array(fillvalue, element.base), element.base)
        if fill.size != 1:
            raise Mismatch(f"the fill value must be one element, not {fill.size}")
        definition["fill"] = base64_of(fill)
    if compression is not None:
        if compression not in ("gzip", "zstd"):
            raise Unsupported(f'compression must be "gzip" or "zstd", not {compression!r}')
        definition["compression"] = compression
    return definition
