"""Applies HDF5's filters to a tile. It encodes with shuffle, gzip and zstd, and decodes any."""

from __future__ import annotations

import contextlib
import io
import math
import struct
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from h5writerd._arrays.dtypes import Array
from h5writerd._errors import Corrupt, Unsupported
from h5writerd._wire import Bytes, Json

DEFLATE, SHUFFLE, ZSTD = 1, 2, 32015
_OURS = {DEFLATE, SHUFFLE, ZSTD}
_UNKNOWN = 65000  # from here up, filter ids are for private use

_local = threading.local()


def can_encode(filters: list[Json]) -> bool:
    """Whether encode() knows these filters. An adopted dataset may have others."""
    ids = [each["id"] for each in filters]
    return ids in ([DEFLATE], [ZSTD], [SHUFFLE, DEFLATE], [SHUFFLE, ZSTD])


def encode(filters: list[Json], data: Bytes, element_size: int) -> Bytes:
    for each in filters:
        if each["id"] == SHUFFLE:
            data = _shuffle(data, element_size)
        elif each["id"] == DEFLATE:
            from isal import isal_zlib

            data = isal_zlib.compress(data, 1)
        else:
            import zstandard

            if not hasattr(_local, "zstd"):
                _local.zstd = zstandard.ZstdCompressor(level=1, write_content_size=True)
            data = _local.zstd.compress(data)
    return data


def _shuffle(data: Bytes, size: int) -> Bytes:
    """Gathers the first bytes of all elements in one plane, then their second bytes, and so on."""
    source = np.frombuffer(data, np.uint8)
    planes = np.empty((size, len(source) // size), np.uint8)
    if size in (2, 4, 8):
        # A narrowing cast keeps each element's first byte, and unlike a strided copy it is
        # vectorised. Starting one byte further on gives the next plane.
        for at in range(size):
            np.copyto(planes[at, :-1], source[at : at - size].view(f"<u{size}"), casting="unsafe")
        planes[:, -1] = source[-size:]
    else:
        planes[...] = source.reshape(-1, size).T
    return planes.reshape(-1).data


def _unshuffle(data: Bytes, size: int) -> Bytes:
    planes = np.frombuffer(data, np.uint8).reshape(size, -1)
    elements = np.empty(planes.shape[::-1], np.uint8)
    for at, plane in enumerate(planes):
        elements[:, at] = plane
    return elements.reshape(-1).data


def decode(
    filters: list[Json], mask: int, data: Bytes, tile: tuple[int, ...], fill: Array
) -> Array:
    """A stored tile as an array. Bit n of `mask` says that it skipped filter n."""
    applied = [each["id"] for at, each in enumerate(filters) if not mask & (1 << at)]
    try:
        if _OURS.issuperset(applied) and SHUFFLE not in applied[1:]:
            for step in reversed(applied):
                data = _unshuffle(data, fill.nbytes) if step == SHUFFLE else _decompress(step, data)
        else:
            data = _decode_in_h5py(filters, mask, data, math.prod(tile) * fill.itemsize)
        return np.frombuffer(data, fill.dtype).reshape(tile)
    except (OSError, ValueError) as error:
        raise Corrupt(f"a tile does not decode: {error}") from None


def _decompress(compressor: int, data: Bytes) -> bytes:
    failure: Any
    decompress: Callable[[Bytes], bytes]
    if compressor == DEFLATE:
        from isal import isal_zlib

        decompress, failure = isal_zlib.decompress, isal_zlib.error
    else:
        import zstandard

        decompress = zstandard.ZstdDecompressor().decompressobj().decompress
        failure = zstandard.ZstdError
    try:
        return decompress(data)
    except failure as error:
        raise ValueError(error) from None


def _decode_in_h5py(filters: list[Json], mask: int, data: Bytes, size: int) -> Bytes:
    """Lets libhdf5 read the tile, from a file in memory that has the same pipeline.

    Filters rewrite their parameters when a dataset is created, some (bitshuffle) wrongly if that
    was done before. So the file is made with unknown ids, which are then replaced in its bytes.
    The earliest format has no checksum over them.
    """
    import h5py

    with contextlib.suppress(ImportError):
        import hdf5plugin  # noqa: F401 - registers its filters

    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((size,))
    for at, each in enumerate(filters):
        if not mask & (1 << at) and not h5py.h5z.filter_avail(each["id"]):
            raise Unsupported(f"h5py lacks HDF5 filter {each['id']}. Install hdf5plugin")
        properties.set_filter(_UNKNOWN + at, h5py.h5z.FLAG_OPTIONAL, tuple(each["params"]))
    made = io.BytesIO()
    with h5py.File(made, "w", libver="earliest") as file:
        space = h5py.h5s.create_simple((size,))
        dataset = h5py.h5d.create(file.id, b"tile", h5py.h5t.STD_U8LE, space, dcpl=properties)
        dataset.write_direct_chunk((0,), bytes(data), mask)
    image = made.getvalue()
    for at, each in enumerate(filters):
        rest = (0, h5py.h5z.FLAG_OPTIONAL, len(each["params"]))  # after the id: no name
        stand_in, real = (struct.pack("<4H", n, *rest) for n in (_UNKNOWN + at, each["id"]))
        image = image.replace(stand_in, real, 1)
    with h5py.File(io.BytesIO(image), "r") as file:
        plain: memoryview = file["tile"][()].data
    return plain
