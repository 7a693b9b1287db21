"""numpy's dtypes as the types of the protocol, and back."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np
from numpy.typing import NDArray

from h5writerd._errors import Mismatch, Unsupported

Array = NDArray[Any]
Dtype = np.dtype[Any]

LONGDOUBLE_BITS = int(np.finfo(np.longdouble).nmant) + 1  # C's LDBL_MANT_DIG

TEXT_ADVICE = (
    'Declare text with a fixed size in bytes, as dtype=h5py.string_dtype("utf-8", 200), '
    "and put str values into it"
)
_ADVICE = {
    "U": TEXT_ADVICE,
    "T": TEXT_ADVICE,
    "O": f'Elements must have a fixed size. {TEXT_ADVICE}. For lists, use rows="ragged"',
    "M": 'Store times as integers, with array.astype("int64"), and the unit as an attribute',
    "m": 'Store durations as integers, with array.astype("int64"), and the unit as an attribute',
}


def bfloat16() -> Dtype:
    import ml_dtypes

    dtype: Dtype = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_extension(dtype: Dtype) -> bool:
    """Whether it comes from ml_dtypes, as bfloat16 does. Its `kind` then means nothing."""
    return dtype.type.__module__ == "ml_dtypes"


def metadata_of(dtype: Dtype) -> dict[str, Any]:
    """The metadata in which h5py notes enums, encodings and variable lengths."""
    return dict(dtype.metadata or ())


def is_utf8(dtype: Dtype) -> bool:
    return metadata_of(dtype).get("h5py_encoding") == "utf-8"


def as_dtype(wanted: Any) -> Dtype:
    """As numpy.dtype(), but it also takes "bfloat16" and the dtypes of torch."""
    if type(wanted).__module__ == "torch":
        wanted = str(wanted).removeprefix("torch.")
    if isinstance(wanted, str) and wanted == "bfloat16":
        return bfloat16()
    try:
        dtype: Dtype = np.dtype(wanted)
    except (TypeError, ValueError) as error:
        raise Mismatch(f"{wanted!r} is not a dtype: {error}") from None
    return dtype


def to_wire(dtype: Dtype) -> Any:
    """The protocol's type for a dtype. Raises Unsupported, with advice, if it has none."""
    metadata = metadata_of(dtype)
    if is_extension(dtype):
        if dtype != bfloat16():
            raise Unsupported(f"dtype {dtype} cannot be stored. Use bfloat16, float16 or float32")
        return "bfloat16"
    if dtype.subdtype is not None:
        return {"array": to_wire(dtype.base), "shape": list(dtype.shape)}
    if dtype.names is not None and dtype.fields is not None:
        fields = [
            {"name": name, "offset": dtype.fields[name][1], "type": to_wire(dtype[name])}
            for name in dtype.names
        ]
        return {"size": dtype.itemsize, "fields": fields}
    if dtype.kind in _ADVICE or not dtype.itemsize:
        advice = _ADVICE.get(dtype.kind, 'Give it a size, as in "S16"')
        raise Unsupported(f"dtype {dtype} cannot be stored. {advice}")
    if "enum" in metadata:
        members = {name: int(number) for name, number in metadata["enum"].items()}
        return {"enum": dtype.str, "members": members}
    return {"utf8": dtype.itemsize} if is_utf8(dtype) else dtype.str


def _has_longdouble(dtype: Dtype) -> bool:
    if dtype.base.names is not None:
        return any(_has_longdouble(dtype.base[name]) for name in dtype.base.names)
    return dtype.base.str[1:] in ("f16", "c32")


def longdouble_note(dtype: Dtype) -> dict[str, int]:
    """The field that says which kind of longdouble this machine has, if the dtype holds one.

    The same 16 bytes are different numbers on different architectures.
    """
    return {"long_double": LONGDOUBLE_BITS} if _has_longdouble(dtype) else {}


def type_fields(dtype: Dtype) -> dict[str, Any]:
    """The fields that give the type of a dataset or of a value in a request."""
    return {"type": to_wire(dtype), **longdouble_note(dtype)}


def check_longdouble(holder: dict[str, Any]) -> None:
    """Refuses a dataset's description, or a value, that has another machine's longdouble."""
    if holder.get("long_double", LONGDOUBLE_BITS) != LONGDOUBLE_BITS:
        raise Unsupported(
            f"{holder.get('name', 'this value')} has the longdouble of another architecture, with "
            f"a precision of {holder['long_double']} bits where this machine has "
            f"{LONGDOUBLE_BITS}. Use it on a machine like the daemon's"
        )


def from_wire(form: Any) -> Dtype:
    """The dtype, with the metadata that h5py would give it."""
    if isinstance(form, str):
        return as_dtype(form)
    if "utf8" in form:
        return np.dtype(f"S{form['utf8']}", metadata={"h5py_encoding": "utf-8"})
    if "enum" in form:
        return np.dtype(str(form["enum"]), metadata={"enum": form["members"]})
    if "array" in form:
        return as_dtype((from_wire(form["array"]), tuple(form["shape"])))
    if "fields" in form:
        fields = form["fields"]
        return as_dtype(
            {
                "names": [each["name"] for each in fields],
                "formats": [from_wire(each["type"]) for each in fields],
                "offsets": [each["offset"] for each in fields],
                "itemsize": form["size"],
            }
        )
    return _from_hdf5(base64.b64decode(form["hdf5"]), form["size"])


def _from_hdf5(encoded: bytes, size: int) -> Dtype:
    """The dtype of an adopted type that the protocol can give only in HDF5's own encoding."""
    import h5py

    stored = h5py.h5t.decode(encoded)
    try:
        dtype: Dtype | None = stored.dtype
    except (TypeError, ValueError):  # such as a float of more precision than numpy has here
        dtype = None
    if dtype is not None and dtype.hasobject:
        raise Unsupported("the elements of this adopted dataset vary in length. Use h5py for it")
    if dtype is None or dtype.itemsize != size or not _is_native(stored):
        raise Unsupported(
            "numpy has no dtype with this adopted type's bytes: it may have a bit offset, an odd "
            "precision, padding with spaces or another machine's longdouble. Use h5py for it"
        )
    return dtype


def _is_native(stored: Any) -> bool:
    """Whether h5py would hand over the bytes of an HDF5 type without converting them."""
    from h5py import h5t

    kind = stored.get_class()
    if kind == h5t.COMPOUND:
        return all(_is_native(stored.get_member_type(i)) for i in range(stored.get_nmembers()))
    if kind in (h5t.ARRAY, h5t.ENUM):
        return _is_native(stored.get_super())
    if kind == h5t.INTEGER:
        return bool(stored.get_precision() == 8 * stored.get_size())
    if kind == h5t.FLOAT:
        plain = h5t.py_create(stored.dtype)
        return all(
            getattr(stored, name)() == getattr(plain, name)()
            for name in ("get_size", "get_order", "get_fields", "get_ebias", "get_norm")
        )
    return bool(kind != h5t.STRING or stored.get_strpad() != h5t.STR_SPACEPAD)
