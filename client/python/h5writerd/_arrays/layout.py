"""A dataset as the daemon describes it, and the shapes that its chunks must have."""

from __future__ import annotations

import base64
import math
import operator
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from h5writerd import _wire as wire
from h5writerd._arrays import codec, values
from h5writerd._arrays.convert import is_padded
from h5writerd._arrays.dtypes import Array, Dtype, check_longdouble, from_wire
from h5writerd._errors import Mismatch, OutOfRange
from h5writerd._wire import Json

Shape = tuple[int, ...]
_Value = TypeVar("_Value")

SMALL_BYTES = 64 << 10
"""Up to this size, copying a chunk is cheaper than handling it in place."""

_ENCODE_LIMIT = 64 * wire.MIB
"""A larger tile is sent uncompressed, since each core holds a few tiles at a time."""


def normal_name(name: object) -> str:
    if not isinstance(name, str) or "\0" in name:
        raise Mismatch(f"{name!r} is not a name: it must be a string without NULs")
    return "/".join(part for part in name.split("/") if part not in ("", "."))


def ceil_div(count: int, size: int) -> int:
    """How many blocks of `size` it takes to cover `count`."""
    return (count + size - 1) // size


def as_count(value: Any, what: str) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise Mismatch(f"{what} must be an integer, not {value!r}") from None
    if not 0 <= count <= wire.INTEGER_LIMIT:
        raise OutOfRange(f"{what} must be from 0 to 2**63 - 1, not {count}")
    return count


class _cached(Generic[_Value]):
    """As functools.cached_property, which before Python 3.12 holds a lock for the whole class."""

    def __init__(self, compute: Callable[[Layout], _Value]) -> None:
        self._compute = compute

    def __get__(self, layout: Layout, _: object = None) -> _Value:
        value = vars(layout)[self._compute.__name__] = self._compute(layout)
        return value


class Layout:
    """One dataset, at the moment when the daemon described it.

    If the elements of an adopted dataset are arrays, their axes count as further axes of the
    dataset, as they do in numpy.

    Attributes:
        in_header: It is a small array that lies in the file's header. `value` has it.
        whole: It is stored and replaced as a whole, and has no chunks.
        ragged: Each chunk has any number of rows.
        spans: It is the NAME_spans of a ragged dataset, which the daemon writes.
        chunked: Producers put chunks into it.
        shared: Its chunks are small, so several share a tile.
        grows: Its first axis has no fixed length.
        version: Differs once it has been declared anew or resized.
    """

    def __init__(self, description: Json) -> None:
        self.description = description
        self.name: str = description["name"]
        self.id: int = description.get("id", 0)
        self.in_header = description.get("value") is not None
        self.rows: int | str | None = "whole" if self.in_header else description.get("rows")
        self.whole = self.rows == "whole"
        self.ragged = self.rows == "ragged"
        self.spans = bool(description.get("spans"))
        self.chunked = not self.whole and not self.spans
        self.shared = bool(description.get("shared"))
        self.filters: list[Json] = description.get("filters") or []
        self.grows = not self.in_header and description["shape"][:1] == [None]
        self.version = (self.id, description.get("shape"))

    @_cached
    def value(self) -> Any:
        return values.decode(self.description["value"])

    @_cached
    def _element(self) -> Dtype:
        check_longdouble(self.description)
        return self.value.dtype if self.in_header else from_wire(self.description["type"])

    @_cached
    def dtype(self) -> Dtype:
        return self._element.base

    @_cached
    def shape(self) -> Shape:
        if self.in_header:
            return tuple(self.value.shape or ())
        first, *rest = self.description["shape"]
        return (self.description["length"] if self.grows else first, *rest, *self._element.shape)

    @_cached
    def tile(self) -> Shape:
        return (*self.description["tile"], *self._element.shape)

    @_cached
    def fill(self) -> Array:
        return np.ndarray((), self._element, base64.b64decode(self.description["fill"]))

    @_cached
    def chunk_rows(self) -> int:
        """The rows of a full chunk, unless it is ragged."""
        if self.whole:
            return self.shape[0]
        return self.rows if isinstance(self.rows, int) else 1

    @_cached
    def grid(self) -> Shape:
        """How many tiles there are along axes 1 and up."""
        return tuple(ceil_div(n, t) for n, t in zip(self.shape[1:], self.tile[1:], strict=True))

    @_cached
    def tile_bytes(self) -> int:
        return math.prod(self.tile) * self.dtype.itemsize

    @_cached
    def encodes(self) -> bool:
        """Whether the client compresses the tiles."""
        is_small = self.tile_bytes <= _ENCODE_LIMIT
        return not self.shared and codec.can_encode(self.filters) and is_small

    @_cached
    def padded(self) -> bool:
        return is_padded(self.dtype)

    @_cached
    def direct_shape(self) -> Shape | None:
        """The shape of an array whose bytes can be sent as they are, as a chunk's only piece.

        It is None unless all chunks are small and need neither cutting, padding nor compression.
        """
        if self.ragged or self.encodes or self.padded or self.tile[1:] != self.shape[1:]:
            return None
        full = (self.chunk_rows, *self.shape[1:])
        if not self.shared and self.tile != full:
            return None
        if not self.grows and self.shape[0] % self.chunk_rows:  # the last chunk is short
            return None
        if math.prod(full) * self.dtype.itemsize > SMALL_BYTES:
            return None
        return full[1:] if self.rows is None else full

    def sent_bytes(self, rows: int) -> int:
        """The size of a chunk's pieces before compression."""
        if not self.shared:
            rows = ceil_div(rows, self.tile[0]) * self.tile[0]
        return rows * math.prod(self.grid) * math.prod(self.tile[1:]) * self.dtype.itemsize

    # What follows is in terms of the array that a caller puts. Where `rows` is None, a chunk is
    # `ds[i]`, so that array lacks the dataset's axis 0. A chunk's *length* is that of the array's
    # first axis, and 1 for a scalar.

    @_cached
    def chunk_tile(self) -> Shape:
        """A tile's shape on the axes of a chunk."""
        return (self.tile[1:] or (1,)) if self.rows is None else self.tile

    @_cached
    def chunk_tail(self) -> Shape:
        """A chunk's shape after its first axis."""
        return self.shape[2:] if self.rows is None else self.shape[1:]

    @_cached
    def tiles_follow_array(self) -> bool:
        """Whether a chunk's own tiles are its bytes, cut at even steps and sent unchanged."""
        if self.shared or self.encodes or self.padded:
            return False
        cut = next((axis for axis, size in enumerate(self.tile) if size != 1), len(self.tile) - 1)
        fits = cut == 0 or self.shape[cut] % self.tile[cut] == 0
        return fits and self.tile[cut + 1 :] == self.shape[cut + 1 :]

    def full_length(self, chunk: int | None) -> int | None:
        """The length of that chunk when it is full, or None if the dataset is ragged."""
        if self.rows is None:
            return self.shape[1] if len(self.shape) > 1 else 1
        if self.ragged:
            return None
        left = self.shape[0] - (chunk or 0) * self.chunk_rows
        return self.chunk_rows if self.grows or left <= 0 else min(self.chunk_rows, left)

    def ends_short_at(self, chunk: int | None) -> bool:
        """Whether the fixed shape cuts that chunk short, which a resize may change."""
        if chunk is None or self.grows or not isinstance(self.rows, int):
            return False
        return self.full_length(chunk) != self.rows

    def check_slab(self, slab: Array) -> Array:
        """Checks all axes but the first, and returns the array with at least one axis."""
        if self.rows is None and len(self.shape) == 1:
            if slab.shape == ():
                return slab.reshape(1)
        elif slab.shape[1:] == self.chunk_tail and slab.ndim:
            return slab
        elif slab.shape == (0,):
            return slab.reshape(0, *self.chunk_tail)
        raise self._wrong_shape(slab.shape, None)

    def check_length(self, length: int, chunk: int | None, pad: bool) -> int:
        """Returns the length that a chunk will have when stored. `chunk` is None in an append."""
        full = self.full_length(chunk)
        if full is None or length == full:
            return length
        if length < full and pad:
            return full
        if 0 < length < full and self.rows is not None and (self.grows or chunk is None):
            return length  # only the daemon knows whether this is the last chunk
        advice = ". Pass pad=True to extend it with the fill value" if length < full else ""
        raise self._wrong_shape((length, *self.chunk_tail), chunk, advice)

    def _wrong_shape(self, shape: Shape, chunk: int | None, advice: str = "") -> Mismatch:
        wanted = self.shape[1:] if self.rows is None else (self.full_length(chunk), *self.shape[1:])
        return Mismatch(f"a chunk of {self.name!r} has the shape {wanted}, not {shape}{advice}")

    @_cached
    def full_part(self) -> bytes:
        return self.part(self.chunk_rows)

    def part(self, length: int) -> bytes:
        """This dataset's entry in the commit of a chunk of that length."""
        return wire.PART.pack(self.id, 1 if self.rows is None else length)
