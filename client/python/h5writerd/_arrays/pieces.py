"""Cuts arrays into pieces, one tile at a time, so that memory does not grow with a chunk."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from h5writerd import _wire as wire
from h5writerd._arrays import codec
from h5writerd._arrays.convert import assign
from h5writerd._arrays.dtypes import Array
from h5writerd._arrays.layout import Layout, Shape
from h5writerd._concurrency.pool import on_all_cores
from h5writerd._errors import Mismatch
from h5writerd._wire import Piece

Block = tuple[Array, Shape]
"""Part of an array, and the shape to which fill extends it."""


class LazyPieces:
    """The pieces of several arrays. Each iteration cuts them again, so that none has to be kept.

    `ready` are pieces that are already made. Each of `arrays` is the arguments of pieces().
    """

    def __init__(self, ready: list[Piece], arrays: list[tuple[Layout, Array, int]]) -> None:
        self._ready = ready
        self._arrays = arrays

    def __iter__(self) -> Iterator[Piece]:
        yield from self._ready
        for layout, array, length in self._arrays:
            yield from pieces(layout, array, length)

    def are_views(self) -> bool:
        """Whether cutting them makes no new bytes, so that keeping them costs no memory."""
        return all(_is_sent_as_it_is(*each) for each in self._arrays)


def band_length(layout: Layout) -> int | None:
    """The length of a *band*: the shortest slab of a chunk that can be sent before the rest.

    It is None if the chunk can only be sent whole.
    """
    if layout.shared and layout.rows is not None:
        return 1 if math.prod(layout.grid) == 1 else None
    return layout.chunk_tile[0]


def pieces(layout: Layout, array: Array, length: int) -> Iterator[Piece]:
    """The pieces of a chunk, or of some bands of one, with its first axis filled to `length`."""
    if _is_sent_as_it_is(layout, array, length):
        return _views(layout, array)
    blocks = _blocks(layout, array, length)
    if layout.encodes and (length > layout.chunk_tile[0] or math.prod(layout.grid) > 1):
        return on_all_cores(partial(_piece, layout), blocks)
    return map(partial(_piece, layout), blocks)


def check_values(layout: Layout, array: Array) -> None:
    """Raises Mismatch now if a value would later fail to convert."""
    if array.dtype != layout.dtype:
        for block in _blocks(layout, array, len(array)):
            _plain(layout, block)


def _is_sent_as_it_is(layout: Layout, array: Array, length: int) -> bool:
    """Whether the array is whole tiles of its own, one after another, in their stored form."""
    return (
        layout.tiles_follow_array
        and len(array) == length
        and length % layout.chunk_tile[0] == 0
        and array.dtype == layout.dtype
        and array.flags.c_contiguous
    )


def _views(layout: Layout, array: Array) -> Iterator[Piece]:
    data, size = array.reshape(-1).view(np.uint8).data, layout.tile_bytes
    for start in range(0, len(data), size):
        tile = data[start : start + size]
        digest = wire.digest(tile)
        yield Piece(layout.id, wire.TILE, digest, digest, tile)


def _blocks(layout: Layout, array: Array, length: int) -> Iterator[Block]:
    """The block of each piece, in the order in which the daemon expects them."""
    height, *widths = layout.chunk_tile
    if array.shape == layout.chunk_tile and length == height:
        yield array, array.shape
        return
    spans = [
        [slice(at, at + width) for at in range(0, size, width)]
        for size, width in zip(layout.chunk_tail, widths, strict=True)
    ]
    if layout.shared and layout.rows is not None:
        height = max(1, wire.MIB // (math.prod(widths) * layout.dtype.itemsize))
        for column in itertools.product(*spans):
            for top in range(0, length, height):
                shape = (min(height, length - top), *widths)
                yield array[(slice(top, top + height), *column)], shape
    else:
        for top in range(0, length, height):
            for column in itertools.product(*spans):
                yield array[(slice(top, top + height), *column)], layout.chunk_tile


def _plain(layout: Layout, block: Block) -> memoryview:
    """A block's bytes before compression. They are the caller's own memory if that will do."""
    source, shape = block
    full = source.shape == shape
    usable = full and source.dtype == layout.dtype and source.flags.c_contiguous
    if not usable or layout.padded:
        tile = (np.zeros if layout.padded else np.empty)(shape, layout.dtype)
        if not full:
            _fill_around(tile, source.shape, layout.fill)
        try:
            assign(tile[tuple(map(slice, source.shape))], source)
        except Mismatch as error:
            raise Mismatch(f"dataset {layout.name!r}: {error}") from None
        source = tile
    return source.reshape(-1).view(np.uint8).data


def _fill_around(tile: Array, inner: Shape, fill: Array) -> None:
    """Fills all of the tile but its leading corner, which has the shape `inner`."""
    for axis, size in enumerate(inner):
        if size < tile.shape[axis]:
            edge = tile[(*map(slice, inner[:axis]), slice(size, None))]
            assign(edge, np.broadcast_to(fill, edge.shape))


def _piece(layout: Layout, block: Block) -> Piece:
    plain = _plain(layout, block)
    plain_hash = wire.digest(plain)
    if layout.encodes:
        encoded = codec.encode(layout.filters, plain, layout.fill.nbytes)
        if len(encoded) < len(plain):
            return Piece(layout.id, wire.ENCODED_TILE, plain_hash, wire.digest(encoded), encoded)
    kind = wire.ROWS if layout.shared else wire.TILE
    return Piece(layout.id, kind, plain_hash, plain_hash, plain)
