"""A sink for Ray Data."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import ray
from ray.data import Datasink
from ray.data.block import BlockAccessor

from h5writerd._errors import Conflict, Mismatch, Unsupported
from h5writerd._shards import Shards, ShardTarget
from h5writerd._store import Store

__all__ = ["H5Sink"]

if tuple(map(int, ray.__version__.split(".")[:2])) < (2, 41):
    # Older ones do not hand a sink what its tasks returned.
    raise ImportError(f"h5writerd.ray needs Ray 2.41 or later, not {ray.__version__}. Upgrade it")

PUTS_AT_ONCE = 16  # they share the daemon's syncs


class _Outcome(NamedTuple):
    """What one task did. Ray keeps this only from the attempt that succeeded."""

    chunks: list[int]
    differed: list[int]  # those that the job had already stored, with other bytes


def _has_lossy_nulls(array: Any) -> bool:
    """Whether an Arrow array has a null at any depth, except among floats, where it is NaN."""
    if pa.types.is_floating(array.type):
        return False
    if array.null_count:
        return True
    if isinstance(array, pa.ExtensionArray):
        return _has_lossy_nulls(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return _has_lossy_nulls(array.dictionary_decode())
    if isinstance(array, pa.StructArray):
        return any(map(_has_lossy_nulls, array.flatten()))
    return hasattr(array, "flatten") and _has_lossy_nulls(array.flatten())


def _arrow_columns(block: Any) -> Iterator[tuple[str, Any]]:
    """The columns of an Arrow or pandas block that have a way to mark nulls."""
    if isinstance(block, pa.Table):
        yield from zip(block.column_names, block.columns, strict=True)
        return
    for name, column in block.items():
        if hasattr(column.array, "__arrow_array__") or column.dtype == "category":
            yield name, pa.chunked_array(pa.array(column))


def _refuse_nulls(block: Any, store: Store) -> None:
    """Raises Mismatch for nulls. A single one makes Ray turn a column's integers into floats."""
    for name, column in _arrow_columns(block):
        if not any(map(_has_lossy_nulls, column.chunks)):
            continue
        # Ray finds no type for a block in which the column has only nulls.
        if pa.types.is_null(column.type) and name in store and store[name].dtype.kind == "f":
            continue
        raise Mismatch(
            f"the column {name!r}, of type {column.type}, has nulls, and HDF5 has none. Replace "
            "them with a value such as -1, or make it a column of floats, where they become NaN."
        )


class H5Sink(Datasink):  # type: ignore[misc]
    """Each row is the chunk that the column `index` names, and each other column a dataset.

    A list of targets shares the chunks out. Other options go to `h5writerd.open`.
    """

    def __init__(
        self, target: ShardTarget | Sequence[ShardTarget], index: str = "chunk", **options: Any
    ) -> None:
        self._index = index
        self._shards = Shards(target, **options)
        self._refresh()

    def _refresh(self) -> None:
        """Asks each store which chunks it has."""
        found = [(store.committed(), store.status()["total"]) for store in self._shards.each()]
        self._shards.held = [committed for committed, _ in found]
        self._total: int | None = found[0][1]

    def missing(self) -> list[int]:
        """The chunks that no target has. Build the input from these, to compute only them."""
        if self._total is None:
            raise Unsupported("the number of chunks is unknown: give H5Sink a total")
        return self._shards.missing(self._total)

    def close(self) -> None:
        """Lets go of the stores. The end of a write does this too."""
        self._shards.close()

    @property
    def supports_distributed_writes(self) -> bool:
        """A path or a Unix socket means something only on the driver's node."""
        return self._shards.remote

    def write(self, blocks: Iterable[Any], ctx: Any) -> _Outcome:
        outcome = _Outcome([], [])
        with contextlib.ExitStack() as stack:
            count = len(self._shards)
            stores = [stack.enter_context(self._shards.borrow(n)) for n in range(count)]
            pool = stack.enter_context(ThreadPoolExecutor(PUTS_AT_ONCE))

            def put(row: tuple[int, dict[str, Any]]) -> None:
                chunk, arrays = row
                size = sum(getattr(array, "nbytes", 0) for array in arrays.values())
                store = stores[self._shards.route(chunk, size)]
                try:
                    store.put(chunk, arrays)
                except Conflict:
                    # A retried task may round differently. Its first result stands.
                    if self._shards.holder(chunk) is not None or chunk not in store.committed():
                        raise
                    outcome.differed.append(chunk)
                outcome.chunks.append(chunk)

            for block in blocks:
                _refuse_nulls(block, stores[0])
                list(pool.map(put, self._rows(block)))
        return outcome

    def _rows(self, block: Any) -> Iterator[tuple[int, dict[str, Any]]]:
        accessor = BlockAccessor.for_block(block)
        if not accessor.num_rows():
            return
        columns = dict(accessor.to_numpy())
        chunks = columns.pop(self._index, None)
        if chunks is None or not np.issubdtype(chunks.dtype, np.integer) or chunks.ndim != 1:
            raise Mismatch(
                f"each row needs its chunk's number in an integer column {self._index!r}, or the "
                f"one that index= names. The other columns are {list(columns)}."
            )
        for row, chunk in enumerate(chunks.tolist()):
            yield chunk, {name: column[row] for name, column in columns.items()}

    def on_write_complete(self, write_result: Any) -> None:
        self._refresh()
        self.close()
        outcomes = write_result.write_returns
        rows = Counter(chunk for outcome in outcomes for chunk in outcome.chunks)
        clashes = sorted({i for outcome in outcomes for i in outcome.differed if rows[i] > 1})
        if clashes:
            raise Conflict(
                f"rows that differ have the same {self._index!r}, such as {clashes[0]}, and only "
                f"one of them was stored. Chunks affected: {len(clashes)}."
            )

    def on_write_failed(self, error: Exception) -> None:
        with contextlib.closing(self):
            self._refresh()
