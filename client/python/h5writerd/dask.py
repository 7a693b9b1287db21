"""Stores Dask arrays."""

from __future__ import annotations

import contextlib
import functools
import math
import uuid
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from h5writerd._errors import Conflict, Mismatch
from h5writerd._shards import Shards, ShardTarget

__all__ = ["to_hdf5"]


def to_hdf5(
    array: Any,
    target: ShardTarget | Sequence[ShardTarget],
    name: str,
    *,
    rows: int | None = None,
    fillvalue: Any = None,
    compression: Literal["gzip", "zstd"] | None = None,
    **options: Any,
) -> int:
    """Stores `array` as the dataset `name`, computing only the chunks that are missing.

    A chunk is `rows` whole rows: by default as many as the dataset already has in a chunk, or else
    as the largest block has. A list of targets shares the chunks out. Other options go to
    `h5writerd.open`. Returns the number of chunks that were computed.
    """
    if not array.ndim:
        raise Mismatch(f"{name} has no axis to cut into chunks: use store[name] = array.compute()")
    if any(map(math.isnan, array.shape)):
        raise Mismatch(f"the shape of {name} is unknown: call array.compute_chunk_sizes() first")
    name = name.strip("/")
    with contextlib.closing(Shards(target, **options)) as shards:
        for store in shards.each():
            if rows is None:
                rows = store[name].rows if name in store else max(1, *array.chunks[0])
            dataset = store.require_dataset(
                name,
                array.shape,
                array.dtype,
                rows=rows,
                fillvalue=fillvalue,
                compression=compression,
            )
            shards.held.append(dataset.committed())
        step = rows or 1
        missing = shards.missing(math.ceil(len(array) / step))
        shards.held = []  # it has none of those chunks, and would travel with every task
        if missing:
            blocks = array.rechunk((step, *array.shape[1:]))
            size = step * math.prod(array.shape[1:]) * array.dtype.itemsize
            written = blocks.map_blocks(
                functools.partial(_put, shards, name, step, size),
                name=f"h5writerd-{uuid.uuid4().hex}",  # never taken for an earlier call's result
                chunks=(1,) * array.ndim,
                meta=np.empty((0,) * array.ndim, bool),
            )
            written.blocks[missing].compute()
    return len(missing)


def _put(
    shards: Shards,
    name: str,
    step: int,
    size: int,
    block: NDArray[Any],
    block_id: tuple[int, ...] = (),
) -> NDArray[np.bool_]:
    chunk = block_id[0]
    with shards.borrow(shards.route(chunk, size)) as store:
        dataset = store[name]
        try:
            dataset[chunk * step : chunk * step + len(block)] = block
        except Conflict:
            # Dask may run a task twice, with results that differ in rounding. The first stands.
            if chunk not in dataset.committed():
                raise
    return np.ones((1,) * block.ndim, bool)
