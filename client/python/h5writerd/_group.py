"""The tree of names in a store."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from h5writerd._arrays.convert import as_array, converted
from h5writerd._arrays.dtypes import as_dtype, type_fields
from h5writerd._arrays.layout import as_count, normal_name
from h5writerd._arrays.values import base64_of
from h5writerd._client import commits
from h5writerd._dataset import Dataset
from h5writerd._errors import Mismatch, NotFound, Unsupported, concerning
from h5writerd._node import Node
from h5writerd._wire import Json


class Group(Node):
    """The root of a store, or a group. A group is made when a name is first stored under it."""

    def __repr__(self) -> str:
        return f"<h5writerd.Group {self._path!r} of {self._client.peer.target.name}>"

    def require_dataset(
        self,
        name: str,
        shape: Any,
        dtype: Any,
        *,
        rows: int | Literal["ragged"] | None = None,
        fillvalue: Any = None,
        compression: Literal["gzip", "zstd"] | None = None,
    ) -> Dataset:
        """Creates a dataset, or checks that the one of that name is the same.

        The dataset grows if `shape[0]` is None. A chunk is one row by default. It has `rows` rows
        if that is a number, and any number of rows if it is "ragged". An existing dataset's fill
        value and compression are compared only if they are given.
        """
        path = self._join(name)
        with concerning(f"dataset {path!r}"):
            definition = _definition(shape, dtype, rows, fillvalue, compression)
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
        if isinstance(array, Group) or (isinstance(array, Dataset) and array.rows != "whole"):
            raise Unsupported(
                f"{self._client.peer.target.name}: h5py would make {name!r} a link to "
                f"{array.name!r}, but a store has no links, and a copy would miss later chunks. "
                "For links, write the file with h5writerd.File. To copy a dataset as it is now, "
                "assign dataset[...]"
            )
        commits.put_whole(self._client, self._join(name), array)

    def __delitem__(self, name: str) -> None:
        self._client.window.drain()
        try:
            self._client.session.call("delete", name=self._join(name))
        except Mismatch as error:
            if error.code == "not_found":
                raise NotFound(str(error)) from None
            raise
        self._client.layouts = {}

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
