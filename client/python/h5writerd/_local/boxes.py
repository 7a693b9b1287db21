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
from h5writerd._local.direct_io import DirectFile, Extent, Probe

# The sign's position, then the position and size of the exponent and of the mantissa.
BFLOAT16_FIELDS = (15, 7, 8, 0, 7)
# Below this, finding tiles one by one in Python costs more than h5py's copy does.
SMALLEST_TILE = 32 << 10
ADDRESS_LIMIT = 1 << 16  # tiles whose place each dataset remembers, at about 100 bytes each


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


def _unflat(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The index of the element at that position of a C-ordered array."""
    index = []
    for length in reversed(shape):
        position, coordinate = divmod(position, length)
        index.append(coordinate)
    return tuple(reversed(index))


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
        self._row = math.prod(self._shape[1:])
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
        self._offset = dataset.id.get_offset() if self._is_contiguous() else None
        self._tiles = None
        tile = dataset.chunks
        if tile and _is_run(tile, self._shape) and not dataset.id.get_create_plist().get_nfilters():
            is_large = math.prod(tile) * self._stored.itemsize >= SMALLEST_TILE
            self._tiles = _Tiles(dataset, file, self._stored.itemsize) if is_large else None

    def _is_contiguous(self) -> bool:
        layout = self._id.get_create_plist().get_layout()
        return bool(layout == h5py.h5d.CONTIGUOUS and self._id.get_storage_size())

    def read(self, key: Any) -> NDArray[Any] | None:
        """What h5py would give for `key`, or None if h5py should be asked."""
        stored = self._read_stored(key) if self._usable else None
        if stored is None:
            return None
        if self._bfloat16:  # the upper half of a float32; libhdf5 would widen it bit by bit
            widened: NDArray[Any] = np.left_shift(stored, 16, dtype=np.uint32)
            return widened.view(np.float32)
        return stored

    def _read_stored(self, key: Any) -> NDArray[Any] | None:
        shape = self._shape
        if type(key) is int and len(shape) > 1 and 0 <= key < shape[0]:
            # For one small row, parsing the key would be much of the cost.
            row = self._read_run(key * self._row, self._row, shape[1:])
            if row is not None:
                return row
        if (box := parse_box(key, shape)) is None:
            return None
        run = None
        if _is_run(box.sizes, shape):
            run = self._read_run(_flat(box.start, shape), math.prod(box.sizes), box.shape)
        return self._read_unconverted(box) if run is None and self._bfloat16 else run

    def _read_run(self, first: int, count: int, shape: tuple[int, ...]) -> NDArray[Any] | None:
        """Those elements, or None if they cannot be read straight from the file."""
        extents, item = None, self._stored.itemsize
        if self._offset is not None:
            extents = [(self._offset + first * item, count * item)]
        elif self._tiles is not None:
            extents = self._tiles.extents(first, first + count)
        return np.ndarray(shape, self._stored, self._file.gather(extents)) if extents else None

    def _read_unconverted(self, box: Box) -> NDArray[Any]:
        stored = np.empty(box.sizes, self._stored)
        selection = self._id.get_space()
        selection.select_hyperslab(box.start, box.sizes)
        self._id.read(h5py.h5s.create_simple(box.sizes), selection, stored, self._type)
        return stored.reshape(box.shape)


class _Tiles:
    """Finds the plain tiles of a dataset, each of which is one run of its array."""

    def __init__(self, dataset: h5py.Dataset, file: DirectFile, item: int) -> None:
        self._id, self._shape, self._file, self._item = dataset.id, dataset.shape, file, item
        tile = dataset.chunks
        cut = next((axis for axis, size in enumerate(tile) if size != 1), len(tile) - 1)
        self._span = math.prod(tile)
        self._line = math.prod(self._shape[cut:])  # tiles begin anew after so many elements
        self._addresses: dict[int, int] = {}  # by the position of a tile's first element
        self._probe: Probe | None = None

    def extents(self, first: int, stop: int) -> list[Extent] | None:
        """Where elements `first` to `stop` lie, or None if one of their tiles is not stored."""
        extents = []
        while first < stop:
            in_line = first % self._line
            skipped = in_line % self._span
            address = self._addresses.get(first - skipped) or self._locate(first - skipped)
            if address is None:
                return None
            count = min(self._span - skipped, self._line - in_line, stop - first)
            extents.append((address + skipped * self._item, count * self._item))
            first += count
        return extents

    def _locate(self, start: int) -> int | None:
        # get_chunk_info_by_coord walks the whole index on every call; a raw read looks it up.
        origin = _unflat(start, self._shape)
        with h5py_lock:
            probe = self._probe = self._probe or Probe(self._span * self._item)
            try:
                address = self._file.locate(
                    probe, lambda: self._id.read_direct_chunk(origin, out=probe.buffer)
                )
            except (RuntimeError, OSError):  # no such tile; h5py will repeat any other error
                return None
        if len(self._addresses) >= ADDRESS_LIMIT:
            self._addresses.clear()
        if address is not None:
            self._addresses[start] = address
        return address
