"""Attributes and small whole arrays as the values of the protocol, and back."""

from __future__ import annotations

import base64
import sys
from typing import Any

import numpy as np

from h5writerd._arrays.convert import as_array, converted
from h5writerd._arrays.dtypes import (
    Array,
    check_longdouble,
    from_wire,
    longdouble_note,
    metadata_of,
    to_wire,
    type_fields,
)
from h5writerd._errors import Mismatch, Unsupported
from h5writerd._wire import Json


def base64_of(array: Array) -> str:
    return base64.b64encode(converted(array, array.dtype).tobytes()).decode()


def is_empty(value: object) -> bool:
    """Whether it is an h5py.Empty. There can be none unless the caller has imported h5py."""
    h5py = sys.modules.get("h5py")
    return h5py is not None and isinstance(value, h5py.Empty)


def value_array(value: Any) -> Array:
    """As as_array(), but str and bytes have a varying length, as they do in h5py."""
    if isinstance(value, (str, bytes)) and not isinstance(value, np.bytes_):
        return np.array(value, object)
    if isinstance(value, np.ndarray) and "vlen" in metadata_of(value.dtype):
        return value
    array = as_array(value)
    was_fixed = getattr(getattr(value, "dtype", None), "kind", "") == "S"
    if array.dtype.kind in "UT" or (array.dtype.kind == "S" and not was_fixed):
        return np.array(value, object)
    return array


def encode(value: Any) -> Json:
    if is_empty(value):
        return {"type": to_wire(np.dtype(value.dtype)), "shape": None, "data": ""}
    array = value_array(value)
    if array.dtype.kind != "O":
        return {**type_fields(array.dtype), "shape": list(array.shape), "data": base64_of(array)}
    items = array.ravel().tolist()
    base = metadata_of(array.dtype).get("vlen", str)
    form: Any
    note = {}
    if base not in (str, bytes):
        form = {"vlen": to_wire(np.dtype(base))}
        note = longdouble_note(np.dtype(base))
        encoded = [base64_of(converted(as_array(item), np.dtype(base))) for item in items]
    elif all(isinstance(item, (str, bytes)) for item in items):
        ascii_only = items and all(isinstance(item, bytes) for item in items)
        form = "bytes" if base is bytes or (ascii_only and not array.dtype.metadata) else "str"
        encoded = [base64.b64encode(_text_bytes(item)).decode() for item in items]
    else:
        raise Unsupported(
            f"HDF5 has no type for this {type(value).__name__}. Store json.dumps() of it"
        )
    return {"type": form, "shape": list(array.shape), "items": encoded, **note}


def _text_bytes(text: str | bytes) -> bytes:
    try:
        data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    except UnicodeEncodeError as error:
        raise Mismatch(f"text is not valid Unicode: {error}") from None
    if b"\0" in data:
        raise Mismatch("HDF5 would cut this string at its NUL. Store numpy.void(data) instead")
    return data


def decode(value: Json) -> Any:
    """Returns an array, or h5py.Empty for a value that has no shape."""
    check_longdouble(value)
    form, shape = value["type"], value["shape"]
    text = form in ("str", "bytes")
    if text:
        dtype = np.dtype("O", metadata={"vlen": str if form == "str" else bytes})
    elif isinstance(form, dict) and "vlen" in form:
        dtype = np.dtype("O", metadata={"vlen": from_wire(form["vlen"])})
    else:
        dtype = from_wire(form)
    if shape is None:
        import h5py

        return h5py.Empty(dtype)
    if dtype.kind != "O":
        return np.ndarray(shape, dtype, bytearray(base64.b64decode(value["data"])))
    array = np.empty(len(value["items"]), dtype)
    for at, item in enumerate(value["items"]):
        data = base64.b64decode(item)
        if text:
            array[at] = data.decode(errors="surrogateescape")
        else:
            array[at] = np.frombuffer(bytearray(data), from_wire(form["vlen"]))
    return array.reshape(shape)
