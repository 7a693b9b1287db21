"""A chunk that is written slab after slab."""

from __future__ import annotations

from typing import Any

import numpy as np

from h5writerd import _wire as wire
from h5writerd._arrays.convert import as_array, converted
from h5writerd._arrays.dtypes import Array
from h5writerd._arrays.layout import Layout
from h5writerd._arrays.pieces import band_length, pieces
from h5writerd._client.client import Client
from h5writerd._client.commits import with_fresh_layouts, writable
from h5writerd._concurrency.threads import Mutex
from h5writerd._connection.request import Commit, Upload
from h5writerd._errors import Error, Mismatch, Rejected


class _Part:
    """One dataset's share of the chunk."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.length = 0  # of all the slabs so far
        self.sent = 0  # how much of that length has been sent
        self.kept: list[Array] = []  # copies of the rest, which does not yet fill a band

    def keep(self, slab: Array) -> None:
        if len(slab):
            self.kept.append(converted(slab, self.layout.dtype))

    def take(self) -> Array:
        """Removes what is kept, and returns it as one array."""
        dtype, kept, self.kept = self.layout.dtype, self.kept, []
        return np.concatenate([np.empty((0, *self.layout.chunk_tail), dtype), *kept], dtype=dtype)


class ChunkWriter:
    """What `Store.chunk` gives. It commits when its `with` block ends without an exception."""

    def __init__(self, client: Client, chunk: int, replace: bool, pad: bool) -> None:
        self._client = client
        self._chunk = chunk
        self._flags = wire.REPLACE if replace else 0
        self._pad = pad
        self._mutex = Mutex(client.peer.target.name)
        self._parts: dict[int, _Part] = {}
        self._upload: Upload | None = None
        self._failure: BaseException | None = None

    def __enter__(self) -> ChunkWriter:
        self._parts, self._failure = {}, None
        self._upload = self._client.session.begin_upload()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._mutex.run(self._end, (kind is None,))

    def write(self, name: str, slab: Any) -> None:
        """Adds a slab along the chunk's first axis, or sets a scalar. The slab may be reused."""
        try:
            self._mutex.run(self._write, (name, slab))
        except Error:
            raise
        except BaseException as interrupt:
            self._failure = interrupt  # the caller cannot tell whether the slab was added
            raise

    def _write(self, name: str, slab: Any) -> None:
        if self._upload is None:
            raise Rejected("write() belongs inside `with store.chunk(i) as chunk:`")
        if self._failure is not None:
            raise self._failure
        part, array = with_fresh_layouts(self._client, self._check, name, slab)
        try:
            self._parts[part.layout.id] = part
            self._add(self._upload, part, array)
        except BaseException as error:
            self._failure = error  # some of the slab may have gone out
            raise

    def _check(self, name: str, slab: Any) -> tuple[_Part, Array]:
        layout = writable(self._client, name)
        array = layout.check_slab(as_array(slab, layout.dtype))
        part = self._parts.get(layout.id) or _Part(layout)
        part.layout = layout  # it may have been resized since the last slab
        layout.check_length(part.length + len(array), self._chunk, pad=True)
        return part, array

    def _end(self, commit: bool) -> None:
        upload, self._upload = self._upload, None
        assert upload is not None
        request = None
        try:
            if commit:
                request = self._last_pieces(upload)
        finally:
            if request is None:
                self._client.session.discard(upload)
        if request is not None:
            self._commit(request)

    def _add(self, upload: Upload, part: _Part, array: Array) -> None:
        """Sends each band that the slab completes, and keeps the rest for the next slab."""
        band, kept = band_length(part.layout), part.length - part.sent
        part.length += len(array)
        if band is not None and kept + len(array) >= band:
            if kept:
                part.keep(array[: band - kept])
                self._send(upload, part, part.take(), band)
                array = array[band - kept :]
            whole = len(array) - len(array) % band
            self._send(upload, part, array[:whole], whole)
            array = array[whole:]
        part.keep(array)

    def _send(self, upload: Upload, part: _Part, array: Array, length: int) -> None:
        self._client.session.stream(upload, pieces(part.layout, array, length))
        part.sent += length

    def _last_pieces(self, upload: Upload) -> Commit:
        if self._failure is not None:
            raise self._failure
        if not self._parts:
            raise Mismatch(f"nothing was written to chunk {self._chunk}")
        entries = b""
        for part in self._parts.values():
            self._follow_resize(part)
            length = part.layout.check_length(part.length, self._chunk, self._pad)
            self._send(upload, part, part.take(), length - part.sent)
            entries += part.layout.part(length)
        request = Commit(self._chunk, self._flags, entries, ())
        request.upload = upload if any(part.sent for part in self._parts.values()) else None
        return request

    def _follow_resize(self, part: _Part) -> None:
        """How long a short chunk must be depends on where its dataset ends by now."""
        layout = part.layout
        if isinstance(layout.rows, int) and not layout.grows and part.length < layout.rows:
            now = self._client.current(layout.name)
            part.layout = now if now.id == layout.id else layout

    def _commit(self, request: Commit) -> None:
        try:
            self._client.session.run(request)
        except Rejected as error:
            self._client.forget_stale_layouts(error)
            # After a lost connection the commit was resent without its pieces. The daemon refuses
            # that unless it had the first one, and the loss is then the cause to report.
            if request.upload is None or self._client.session.pipeline.is_alive(request.upload):
                raise
            raise self._client.session.lost_upload() from None
