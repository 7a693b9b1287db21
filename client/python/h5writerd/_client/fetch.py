"""Reads chunks through the daemon, and checks their hashes."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64

from h5writerd import _wire as wire
from h5writerd._arrays import codec
from h5writerd._arrays.dtypes import Array
from h5writerd._arrays.layout import Layout, ceil_div
from h5writerd._connection.request import Message
from h5writerd._connection.session import Session
from h5writerd._errors import Corrupt, Incomplete, Rejected
from h5writerd._wire import Bytes, Json

Box = Sequence[range]
"""A part of a dataset: a range with step 1 on each axis."""

_AHEAD = 4  # reads in flight
_RUN_BYTES = 16 * wire.MIB  # of small chunks read in one go
_TRIES = 3
"""How often a read may fail although its chunk seems not to have moved. Once proves no damage,
since a chunk that was replaced twice may lie where it lay before."""


class Place(NamedTuple):
    """Where a chunk lies."""

    chunk: int
    start: int
    rows: int
    digest: str | None
    """The checksum of its rows, if it shares tiles."""
    tiles: list[list[Any]]
    """Otherwise the number, size, filter mask and checksum of each of its tiles."""


def locate(session: Session, layout: Layout, chunks: range) -> Iterator[Place]:
    """Asks where the chunks lie. A missing one raises Incomplete."""
    at = chunks.start
    while at < chunks.stop:
        reply = session.call("locate", dataset=layout.id, chunk=at, count=chunks.stop - at)
        for entry in reply["chunks"]:
            yield Place(at, *entry)
            at += 1


def read_chunk(session: Session, layout: Layout, place: Place) -> Array:
    """Reads one chunk. If it has moved since it was located, this raises Corrupt or Rejected."""
    box = [range(place.start, place.start + place.rows), *map(range, layout.shape[1:])]
    out = np.empty([len(axis) for axis in box], layout.dtype)
    _BoxFetcher(session, layout, box, out).read([place])
    return out


def read_together(session: Session, layouts: list[Layout], chunk: int) -> dict[str, Array]:
    """Reads one chunk of several datasets, never a mix of before and after a replacement."""

    def places() -> list[Place]:
        return [next(locate(session, each, range(chunk, chunk + 1))) for each in layouts]

    before, failures = places(), 0
    while True:
        failure, arrays = None, {}
        try:
            for layout, place in zip(layouts, before, strict=True):
                array = read_chunk(session, layout, place)
                arrays[layout.name] = array[0] if layout.rows is None else array
        except (Corrupt, Rejected, Incomplete) as error:
            failure = error
        after = places()
        if after == before and failure is None:
            return arrays
        failures = failures + 1 if after == before else 0
        if failure is not None and failures == _TRIES:
            raise failure
        before = after


def read_box(session: Session, layout: Layout, chunks: range, box: Box, out: Array) -> int:
    """Fills `out`, which is `box`, from those chunks. Returns how many of its rows they hold."""
    fetcher, covered = _BoxFetcher(session, layout, box, out), 0
    for places in _batches(layout, locate(session, layout, chunks)):
        failures = 0
        while True:
            try:
                fetcher.read(places)
                break
            except (Corrupt, Rejected, Incomplete):
                now = list(locate(session, layout, range(places[0].chunk, places[-1].chunk + 1)))
                failures = failures + 1 if now == places else 0
                if failures == _TRIES:
                    raise
                places = now
        covered += sum(len(_overlap(box[0], each.start, each.rows)) for each in places)
    return covered


def _batches(layout: Layout, places: Iterable[Place]) -> Iterator[list[Place]]:
    """Gathers small chunks, so that one request can read many."""
    batch: list[Place] = []
    rows, limit = 0, _RUN_BYTES // max(1, layout.sent_bytes(1))
    for place in places:
        batch.append(place)
        rows += place.rows
        if rows >= limit:
            yield batch
            batch, rows = [], 0
    if batch:
        yield batch


def _overlap(axis: range, start: int, size: int) -> range:
    return range(max(axis.start, start), min(axis.stop, start + size))


class _BoxFetcher:
    """Fills `out`, which is the part `box` of a dataset, from the chunks that it is given."""

    def __init__(self, session: Session, layout: Layout, box: Box, out: Array) -> None:
        self._session = session
        self._layout = layout
        self._box = box
        self._out = out

    def read(self, places: list[Place]) -> None:
        if not self._layout.shared:
            self._read_tiles(places)
            return
        run: list[Place] = []
        for place in places:
            if run and place.rows and place.start != run[-1].start + run[-1].rows:
                self._read_shared(run)
                run = []
            if place.rows:
                run.append(place)
        if run:
            self._read_shared(run)

    def _read_tiles(self, places: list[Place]) -> None:
        layout = self._layout
        for place in places:
            # h5py writes only the tiles that it must, so an adopted array may lack some.
            if len(place.tiles) < ceil_div(place.rows, layout.tile[0]) * math.prod(layout.grid):
                blank = np.broadcast_to(layout.fill, (place.rows, *layout.shape[1:]))
                self._copy_in([place.start, *[0] * len(layout.grid)], blank)
        wanted = [
            (place, tile)
            for place in places
            for tile in place.tiles
            if self._slices(self._corner(tile[0]), layout.tile) is not None
        ]
        stored = self._fetch([({"tile": tile}, 0, size) for _, (tile, size, _, _) in wanted])
        for (place, (tile, _, mask, digest)), data in zip(wanted, stored, strict=True):
            self._check(place, digest, wire.digest(data))
            block = codec.decode(layout.filters, mask, data, layout.tile, layout.fill)
            corner = self._corner(tile)
            self._copy_in(corner, block[: place.start + place.rows - corner[0]])

    def _read_shared(self, run: list[Place]) -> None:
        """Reads chunks that lie one behind the other. A hash covers all columns of a chunk."""
        layout, first = self._layout, run[0].start
        row = math.prod(layout.tile[1:]) * layout.dtype.itemsize
        size = sum(place.rows for place in run) * row
        columns = range(math.prod(layout.grid))
        hashers = [xxh3_64() for _ in run]
        stored = self._fetch([({"column": column}, first * row, size) for column in columns])
        for column, data in zip(columns, stored, strict=True):
            view = memoryview(data)
            for place, hasher in zip(run, hashers, strict=True):
                offset = (place.start - first) * row
                hasher.update(view[offset : offset + place.rows * row])
            block = np.frombuffer(data, layout.dtype).reshape(-1, *layout.tile[1:])
            self._copy_in([first, *self._corner(column)[1:]], block)
        for place, hasher in zip(run, hashers, strict=True):
            self._check(place, place.digest, hasher.intdigest())

    def _fetch(self, extents: list[tuple[Json, int, int]]) -> Iterator[Bytes]:
        """The bytes of each extent, with a few reads always under way."""
        requests = (
            Message(
                {"op": "read", "dataset": self._layout.id, **where}
                | {"offset": offset + at, "size": min(wire.READ_LIMIT, size - at)}
            )
            for where, offset, size in extents
            for at in range(0, size, wire.READ_LIMIT)
        )
        started: deque[Message] = deque()
        for _, _, size in extents:
            parts = []
            for _ in range(0, size, wire.READ_LIMIT):
                for request in itertools.islice(requests, _AHEAD - len(started)):
                    self._session.start(request)
                    started.append(request)
                parts.append(self._session.finish(started.popleft()).payload)
            data = parts[0] if len(parts) == 1 else b"".join(parts)
            if len(data) != size:
                raise Corrupt(f"dataset {self._layout.name!r}: the stored bytes end too soon")
            yield data

    def _check(self, place: Place, expected: str | None, found: int) -> None:
        if expected is not None and int(expected, 16) != found:
            raise Corrupt(
                f"{self._session.peer.target.name}: chunk {place.chunk} of {self._layout.name!r} "
                "fails its checksum. `h5writerctl verify` lists all that is damaged, and changes "
                "no data. Put those chunks again with replace=True"
            )

    def _corner(self, tile: int) -> list[int]:
        """The index of a tile's first element. Tiles are numbered in C order."""
        corner = []
        counts, widths = self._layout.grid, self._layout.tile[1:]
        for count, width in zip(reversed(counts), reversed(widths), strict=True):
            tile, at = divmod(tile, count)
            corner.append(at * width)
        return [tile * self._layout.tile[0], *corner[::-1]]

    def _slices(
        self, corner: list[int], shape: Sequence[int]
    ) -> tuple[tuple[slice, ...], tuple[slice, ...]] | None:
        """Where a block meets the box: as an index of the box, and of the block."""
        common = [_overlap(*each) for each in zip(self._box, corner, shape, strict=True)]
        if not all(common):
            return None

        def within(origin: Iterable[int]) -> tuple[slice, ...]:
            return tuple(
                slice(c.start - o, c.stop - o) for c, o in zip(common, origin, strict=True)
            )

        return within(axis.start for axis in self._box), within(corner)

    def _copy_in(self, corner: list[int], block: Array) -> None:
        if (slices := self._slices(corner, block.shape)) is not None:
            self._out[slices[0]] = block[slices[1]]
