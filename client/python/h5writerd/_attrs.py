"""The attributes of the root, a group or a dataset."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

import numpy as np

from h5writerd._arrays import values
from h5writerd._arrays.convert import as_array, converted
from h5writerd._arrays.dtypes import as_dtype
from h5writerd._client.client import Client
from h5writerd._errors import Mismatch, NotFound, concerning
from h5writerd._wire import Json


class Attributes(MutableMapping[str, Any]):
    """As h5py's `attrs`. Every change is durable when it returns."""

    def __init__(self, client: Client, path: str) -> None:
        self._client = client
        self._path = path

    def __getitem__(self, name: str) -> Any:
        try:
            reply = self._client.session.call("attrs", path=self._path, name=_checked(name))
        except Mismatch as error:
            raise NotFound(str(error)) from None
        value = reply["value"]
        array = values.decode(value)
        return array if value["shape"] is None else array[()]

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise NotFound(f"/{self._path} has no attribute {name!r}")
        self._set({name: None})

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __repr__(self) -> str:
        return f"<h5writerd attributes of /{self._path}>"

    def update(self, other: Any = (), /, **named: Any) -> None:
        """Sets several attributes in one commit: all of them or none."""
        encoded = {}
        for name, value in dict(other, **named).items():
            with concerning(f"attribute {name!r}"):
                encoded[_checked(name)] = values.encode(value)
        if encoded:
            self._set(encoded)

    def create(self, name: str, data: Any, shape: Any = None, dtype: Any = None) -> None:
        """Sets an attribute with a given shape or dtype."""
        if dtype is not None and not values.is_empty(data):
            dtype = as_dtype(dtype)
            if dtype.kind == "O":
                data = np.array(data, dtype)
            else:
                data = converted(as_array(data, dtype), dtype.base)
        self[name] = data if shape is None else values.value_array(data).reshape(shape)

    def modify(self, name: str, value: Any) -> None:
        """Sets an attribute, keeping the dtype that it has."""
        self.create(name, value, dtype=getattr(self.get(name), "dtype", None))

    def _names(self) -> list[str]:
        names: list[str] = self._client.session.call("attrs", path=self._path)["names"]
        return names

    def _set(self, attrs: Json) -> None:
        self._client.session.call("set_attrs", path=self._path, attrs=attrs)


def _checked(name: object) -> str:
    if not isinstance(name, str) or not name or "\0" in name:
        raise Mismatch(f"{name!r} is not a name for an attribute")
    return name
