"""The fast way to read: a key that selects one run of the array becomes extents of the file."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py._objects import phil as h5py_lock
from numpy.typing import NDArray

from h5writerd._arrays.selection import expand
from h5writerd._errors import OutOfRange
from h5writerd._local.direct_io import DirectFile, Extent

# The sign's position, then the position and size of the exponent and of the mantissa.
BFLOAT16_FIELDS = (15, 7, 8, 0, 7)
# Below this, finding tiles one by one in Python costs more than h5py's copy does.
SMALLEST_TILE = 32 << 10


class Box(NamedTuple):
    """A selection of integers and unit-step slices."""

    start: tuple[int, ...]
    sizes: tuple[int, ...]
    shape: tuple[int, ...]  # of the result: `sizes` without the axes that an integer took


def parse_box(key: Any, shape: tuple[int, ...]) -> Box | None:
    """Returns None if the key is no box, or is wrong or empty. h5py deals with those."""
    try:
        parts = expand(key, len(shape))
    except OutOfRange:
        return None
    start, count, kept = [], [], []
    for part, length in zip(parts, shape, strict=True):
        if isinstance(part, slice):
            span = range(length)[part]
            if span.step != 1 or not span:
                return None
            kept.append(len(span))
        elif isinstance(part, int | np.integer) and -length <= int(part) < length:
            position = int(part) % length
            span = range(position, position + 1)
        else:
            return None
        start.append(span.start)
        count.append(len(span))
    return Box(tuple(start), tuple(count), tuple(kept)) if kept else None


def _is_run(count: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Whether a box of this size is contiguous in a C-ordered array."""
    first = next((axis for axis, size in enumerate(count) if size != 1), len(count))
    return count[first + 1 :] == shape[first + 1 :]


def _flat(index: tuple[int, ...], shape: tuple[int, ...]) -> int:
    """The position of an element in a C-ordered array."""
    position = 0
    for coordinate, length in zip(index, shape, strict=True):
        position = position * length + coordinate
    return position


class BoxReader:
    """Reads boxes of one dataset with no conversion by libhdf5."""

    def __init__(self, dataset: h5py.Dataset, file: DirectFile) -> None:
        self._id = dataset.id
        self._file = file
        self._shape: tuple[int, ...] = dataset.shape or ()
        self._tile: tuple[int, ...] | None = dataset.chunks
        self._type = dataset.id.get_type()
        self._bfloat16 = (
            isinstance(self._type, h5py.h5t.TypeFloatID)
            and self._type.get_fields() == BFLOAT16_FIELDS
            and self._type.get_ebias() == 127
            and self._type.get_order() == h5py.h5t.ORDER_LE
            and self._type.get_size() == 2
        )
        self._stored = np.dtype("<u2") if self._bfloat16 else dataset.dtype
        self._usable = self._bfloat16 or (
            not self._stored.hasobject
            and not self._stored.subdtype
            and self._type == h5py.h5t.py_create(self._stored, logical=True)
        )
        self._unfiltered = dataset.id.get_create_plist().get_nfilters() == 0
        self._offset = dataset.id.get_offset() if self._is_contiguous() else None

    def _is_contiguous(self) -> bool:
        layout = self._id.get_create_plist().get_layout()
        return bool(layout == h5py.h5d.CONTIGUOUS and self._id.get_storage_size())

    def read(self, key: Any) -> NDArray[Any] | None:
        """What h5py would give for `key`, or None if h5py should be asked."""
        box = parse_box(key, self._shape) if self._usable else None
        if box is None:
            return None
        if extents := self._extents(box):
            stored = self._file.gather(extents).view(self._stored).reshape(box.shape)
        elif self._bfloat16:
            stored = self._read_unconverted(box)
        else:
            return None
        if self._bfloat16:  # the upper half of a float32; libhdf5 would widen it bit by bit
            return np.left_shift(stored, 16, dtype=np.uint32).view(np.float32)
        return stored

    def _read_unconverted(self, box: Box) -> NDArray[Any]:
        stored = np.empty(box.sizes, self._stored)
        selection = self._id.get_space()
        selection.select_hyperslab(box.start, box.sizes)
        self._id.read(h5py.h5s.create_simple(box.sizes), selection, stored, self._type)
        return stored.reshape(box.shape)

    def _extents(self, box: Box) -> list[Extent] | None:
        """Where the box lies in the file, or None if it cannot be read straight from there."""
        if not self._unfiltered or not _is_run(box.sizes, self._shape):
            return None
        first, count = _flat(box.start, self._shape), math.prod(box.sizes)
        item = self._stored.itemsize
        if self._offset is not None:
            return [Extent(self._offset + first * item, count * item)]
        tile = self._tile
        if tile and _is_run(tile, self._shape) and math.prod(tile) * item >= SMALLEST_TILE:
            return self._tile_extents(tile, first, first + count)
        return None

    def _tile_extents(self, tile: tuple[int, ...], first: int, stop: int) -> list[Extent] | None:
        """Where elements `first` to `stop` lie, or None if one of their tiles is not stored."""
        item = self._stored.itemsize
        probe = np.empty(math.prod(tile) * item, np.uint8)  # never touched
        extents = []
        while first < stop:
            index = tuple(map(int, np.unravel_index(first, self._shape)))
            origin = tuple(i - i % size for i, size in zip(index, tile, strict=True))
            address = self._locate(origin, probe)
            if address is None:
                return None
            skipped = first - _flat(origin, self._shape)
            held = math.prod(
                min(size, length - i)
                for i, size, length in zip(origin, tile, self._shape, strict=True)
            )
            count = min(held - skipped, stop - first)
            extents.append(Extent(address + skipped * item, count * item))
            first += count
        return extents

    def _locate(self, origin: tuple[int, ...], probe: NDArray[np.uint8]) -> int | None:
        # get_chunk_info_by_coord walks the whole index on every call; a raw read looks it up.
        with h5py_lock:
            try:
                return self._file.locate(
                    probe, lambda: self._id.read_direct_chunk(origin, out=probe)
                )
            except (RuntimeError, OSError):  # no such tile; h5py will repeat any other error
                return None
