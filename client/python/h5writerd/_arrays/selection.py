"""Indexing as in h5py: by integers, slices, an ellipsis, and lists or masks of one axis."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from h5writerd._arrays.dtypes import Array
from h5writerd._errors import Mismatch, OutOfRange


def expand(key: Any, rank: int) -> list[Any]:
    """Turns a key into one index for each of `rank` axes."""
    indexes = list(key) if isinstance(key, tuple) else [key]
    at = next((at for at, each in enumerate(indexes) if each is Ellipsis), len(indexes))
    before, after = indexes[:at], indexes[at + 1 :]
    if len(before) + len(after) > rank:
        raise OutOfRange(f"{len(before) + len(after)} indices are too many for {rank} axes")
    return [*before, *[slice(None)] * (rank - len(before) - len(after)), *after]


def positions(index: Any, size: int) -> int | range | Array:
    """What an index picks of an axis, counted from its start."""
    if isinstance(index, slice):
        return range(size)[index]
    if np.ndim(index) == 0:
        try:
            return range(size)[operator.index(index)]
        except IndexError:
            raise OutOfRange(f"index {index} is outside an axis of {size}") from None
        except TypeError:
            raise Mismatch(f"{index!r} is not an index") from None
    array = np.asarray(index)
    if array.dtype == bool and array.shape == (size,):
        return np.flatnonzero(array)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise Mismatch(f"a list index must be integers, or {size} booleans")
    if ((array < -size) | (array >= size)).any():
        raise OutOfRange(f"a list index reaches outside an axis of {size}")
    return np.where(array < 0, array.astype(np.int64) + size, array).astype(np.int64)


def bounds(picked: int | range | Array) -> range:
    """The shortest range that holds all the positions."""
    if isinstance(picked, int):
        return range(picked, picked + 1)
    if not len(picked):
        return range(0)
    ends = [picked[0], picked[-1]] if isinstance(picked, range) else picked.tolist()
    return range(min(ends), max(ends) + 1)


def narrow(array: Array, axis: int, picked: int | range | Array) -> Any:
    """Takes the positions `picked` from an axis that has already been cut to bounds(picked)."""
    index: Any
    if isinstance(picked, int):
        index = 0
    elif isinstance(picked, range):
        index = slice(None, None, picked.step)
    else:
        index = picked - bounds(picked).start
    return array[(*[slice(None)] * axis, index)]
