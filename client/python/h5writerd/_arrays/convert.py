"""Turns what callers hand in into arrays of a dataset's dtype, refusing what would be lost."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from h5writerd._arrays.dtypes import Array, Dtype, bfloat16, is_extension, is_utf8
from h5writerd._errors import Mismatch


def as_array(value: Any, dtype: Dtype | None = None) -> Array:
    """An array of the value's own type, with no copy if it can be helped.

    `dtype` is that of the destination. It only decides whether a tuple is a record or a list.
    """
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _from_tensor(torch, value)
    try:
        if dtype is not None and dtype.names and isinstance(value, (tuple, list)):
            return np.array(value, _with_object_fields(dtype))
        return _without_objects(np.asarray(value))
    except (TypeError, ValueError, RuntimeError) as error:
        raise Mismatch(f"a {type(value).__name__} did not convert to an array: {error}") from None


def _from_tensor(torch: Any, tensor: Any) -> Array:
    if tensor.is_meta:
        raise Mismatch("a tensor on the meta device has no values. Load or compute them first")
    if tensor.is_nested:
        raise Mismatch(
            "a nested tensor has no one shape. Pad it with to_padded_tensor(), or put each part "
            'of unbind() as a chunk of a dataset with rows="ragged"'
        )
    try:
        plain = _plain_tensor(torch, tensor)
        if plain.dtype == torch.bfloat16:
            return np.asarray(plain.view(torch.int16).numpy()).view(bfloat16())
        return np.asarray(plain.numpy())
    except (TypeError, ValueError, RuntimeError) as error:
        # Some of torch's messages go on to list every backend.
        cause = str(error).partition("\n")[0]
        raise Mismatch(
            f"a {type(tensor).__name__} of {tensor.dtype} did not convert to an array. Make a "
            f"plain tensor of it, with a dtype that numpy has. torch said: {cause}"
        ) from None


def _plain_tensor(torch: Any, tensor: Any) -> Any:
    """The same numbers, dense and on the host, in bfloat16 or a dtype that numpy has."""
    tensor = tensor.detach().cpu()
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    elif tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.float()
    return tensor.to_dense().resolve_conj().resolve_neg()


def _with_object_fields(dtype: Dtype) -> Dtype:
    """The same record with fields of Python objects, so that numpy converts no value unchecked."""
    if dtype.names is None:
        return np.dtype(object)
    return np.dtype([(n, _with_object_fields(dtype[n].base), dtype[n].shape) for n in dtype.names])


def _without_objects(array: Array) -> Array:
    """Gives an array of Python objects a plain dtype, unless it mixes text with other values."""
    if array.dtype.kind in "OT" and array.size:
        items = array.ravel().tolist()
        is_text = [isinstance(item, (str, bytes)) for item in items]
        if all(is_text) or not any(is_text):  # in a mix, numpy would turn 1 into "1"
            plain = np.array(items)
            return plain.reshape(array.shape + plain.shape[1:])
    return array


def is_padded(dtype: Dtype) -> bool:
    """Whether some bytes of a record belong to no field, and so may hold anything."""
    fields = [dtype[name] for name in dtype.names or ()]
    return bool(fields) and (
        sum(field.itemsize for field in fields) < dtype.itemsize
        or any(is_padded(field.base) for field in fields)
    )


def converted(array: Array, dtype: Dtype) -> Array:
    """A copy in that dtype, with zeros in the padding of records."""
    out = np.zeros(array.shape, dtype)
    assign(out, array)
    return out


def assign(out: Array, source: Array) -> None:
    """Does `out[...] = source`, but raises Mismatch if a value would be lost.

    The padding of records is left as it is.
    """
    if not source.size:
        return
    if out.dtype.names is not None:
        _assign_records(out, source)
    elif source.dtype == out.dtype:
        out[...] = source
    elif _kind(source.dtype) in "biufc" and _kind(out.dtype) in "biufc":
        _assign_numbers(out, source)
    elif source.dtype.kind in "SU" and out.dtype.kind == "S":
        _assign_text(out, source)
    elif source.dtype.kind == "S" and out.dtype == np.dtype(f"V{source.dtype.itemsize}"):
        out[...] = source.view(out.dtype)
    else:
        raise Mismatch(f"{source.dtype} values do not go into {out.dtype}")


def _kind(dtype: Dtype) -> str:
    if is_extension(dtype):
        return "i" if "int" in dtype.name else "f"
    return dtype.kind


def _assign_records(out: Array, source: Array) -> None:
    names = out.dtype.names or ()
    if set(source.dtype.names or ()) != set(names):
        raise Mismatch(f"{source.dtype} values do not go into records with the fields {names}")
    for name in names:
        field = as_array(source[name])
        if field.shape != out[name].shape:
            raise Mismatch(f"field {name!r} must have the shape {out.dtype[name].shape}")
        assign(out[name], field)


def _assign_text(out: Array, source: Array) -> None:
    if source.dtype.kind == "U":
        try:
            source = np.asarray(np.char.encode(source, "utf-8" if is_utf8(out.dtype) else "ascii"))
        except UnicodeEncodeError as error:
            advice = "" if is_utf8(out.dtype) else '. Declare h5py.string_dtype("utf-8", size)'
            raise Mismatch(f"text does not go into {out.dtype}: {error}{advice}") from None
    longest = int(np.max(np.char.str_len(source)))
    if longest > out.dtype.itemsize:
        raise Mismatch(f"a string of {longest} bytes would be cut to {out.dtype.itemsize}")
    out[...] = source


def _assign_numbers(out: Array, source: Array) -> None:
    have, want = _kind(source.dtype), _kind(out.dtype)
    if (have == "c" and want != "c") or (have == "f" and want in "biu"):
        raise Mismatch(
            f"{source.dtype} values do not go into {out.dtype} without loss. "
            "Convert them first if that is meant"
        )
    if is_extension(source.dtype):
        source = source.astype(np.float32 if have == "f" else np.int8)  # these hold every value
    if have in "iu" and want in "biu":
        _check_range(source, out.dtype)
        out[...] = source
        return
    with np.errstate(all="ignore"):
        out[...] = source
        if have in "iu":
            _check_exact(source, out)
        elif want == "c":
            _check_finite(source.real, out.real)
            _check_finite(source.imag, out.imag)
        elif have == "f" and (is_extension(out.dtype) or out.itemsize < source.itemsize):
            _check_finite(source, out)


def _check_range(source: Array, dtype: Dtype) -> None:
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for extreme in (int(source.min()), int(source.max())):
        if not low <= extreme <= high:
            raise Mismatch(f"{extreme} does not fit in {dtype}")


def _check_exact(source: Array, out: Array) -> None:
    """Checks that integers kept their values when they became floats."""
    stored = out.astype(np.float32) if is_extension(out.dtype) else out.real
    stored = stored.astype(np.result_type(stored.dtype, np.float64))
    limit = float(np.iinfo(source.dtype).max + 1)
    exact = np.isfinite(stored) & (stored < limit) & (stored.astype(source.dtype) == source)
    if not exact.all():
        raise Mismatch(f"{out.dtype} cannot hold the integer {source[~exact].flat[0]} exactly")


def _check_finite(source: Array, out: Array) -> None:
    """Checks that no finite value overflowed."""
    if out.itemsize == 2 and out.dtype.isnative:
        # np.isinf() is slow for half floats, so compare their bits without the sign.
        infinite = (out.view(np.uint16) & 0x7FFF) == np.array(np.inf, out.dtype).view(np.uint16)
    else:
        infinite = np.isinf(out)
    if infinite.any() and (lost := infinite & np.isfinite(source)).any():
        raise Mismatch(f"{source[lost].flat[0]} would become infinite in {out.dtype}")
